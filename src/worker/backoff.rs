//! Waiting for a service: backing off, and saying so without flooding the log.

use std::time::Duration;

use tokio::time::Instant;

use super::Metrics;
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
pub const REMIND_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Backoff {
    pause: Duration,
    /// When the trouble was last logged.
    said: Option<Instant>,
    service: Option<&'static str>,
}

impl Backoff {
    /// Returns how long to wait before the next try.
    pub fn failed(&mut self, error: &Error, metrics: &Metrics) -> Duration {
        metrics.failed(error);
        let service = if let Error::Unavailable { service, .. } = error { Some(*service) } else { None };
        if service != self.service || self.said.is_none_or(|said| said.elapsed() >= REMIND_AFTER) {
            match service {
                Some(_) => tracing::warn!("{error}; waiting for it"),
                None => tracing::warn!("{error}; starting again from what is committed"),
            }
            (self.said, self.service) = (Some(Instant::now()), service);
        }
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, MAX_PAUSE);
        self.pause
    }

    pub fn succeeded(&mut self) {
        if let Some(service) = std::mem::take(self).service {
            tracing::info!("{service} is available");
        }
    }
}

/// Repeats `attempt`, which must be safe to repeat, for as long as a service is unavailable.
pub async fn retry_while_unavailable<T, Attempt: Future<Output = Result<T>>>(
    metrics: &Metrics,
    mut attempt: impl FnMut() -> Attempt,
) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Err(error @ Error::Unavailable { .. }) => tokio::time::sleep(backoff.failed(&error, metrics)).await,
            Err(error) => return Err(error),
            Ok(outcome) => {
                backoff.service.inspect(|service| metrics.succeeded(service));
                backoff.succeeded();
                return Ok(outcome);
            }
        }
    }
}
