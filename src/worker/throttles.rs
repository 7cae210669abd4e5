//! The limits on how often findings are logged.

use std::sync::{Mutex, MutexGuard};

use indexmap::IndexMap;

use crate::config::Config;
use crate::ingest::LogThrottle;

/// Each stream has one throttle, which all of a worker's consumers share so that more consumers do not log more.
pub struct LogThrottles(IndexMap<String, Mutex<LogThrottle>>);

impl LogThrottles {
    pub fn new(config: &Config) -> LogThrottles {
        LogThrottles(config.streams.keys().map(|stream| (stream.clone(), Mutex::default())).collect())
    }

    pub fn of(&self, stream: &str) -> MutexGuard<'_, LogThrottle> {
        self.0[stream].lock().expect("no holder panics")
    }
}
