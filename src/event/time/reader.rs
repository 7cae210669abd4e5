//! Reads a time that is not the stream's own, and so may or may not be spelt as the stream's settings say.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::read_time;
use crate::config::TimeSettings;
use crate::time::Time;

/// The settings are tried in order.
#[derive(Clone)]
pub struct TimeReader(Arc<[TimeSettings]>);

impl TimeReader {
    pub fn new(stream: &TimeSettings) -> TimeReader {
        let (own, plain) = (stream.clone(), TimeSettings { format: None, unit: None, ..stream.clone() });
        TimeReader(if own.format.is_some() { [own, plain] } else { [plain, own] }.into())
    }

    pub fn only(settings: TimeSettings) -> TimeReader {
        TimeReader([settings].into())
    }

    /// Returns the time that a comparison's bound spells, and the reader for what is compared with it.
    pub fn for_bound(text: &str, stream: &TimeSettings) -> Option<(Time, TimeReader)> {
        // Where neither side names a zone, any one gives the right order.
        [stream.zone.clone(), Some(TimeZone::UTC)].into_iter().find_map(|zone| {
            let reader = TimeReader::new(&TimeSettings { zone, ..stream.clone() });
            Some((reader.read(|settings| read_time(text, settings, None)).ok()?.time, reader))
        })
    }

    /// If all settings fail, the cause is that of the first.
    #[inline]
    pub fn read<T>(&self, by: impl Fn(&TimeSettings) -> Result<T, String>) -> Result<T, String> {
        by(&self.0[0]).or_else(|cause| self.0[1..].iter().find_map(|settings| by(settings).ok()).ok_or(cause))
    }
}
