//! `publishers` in `[worker]`: over how many internal partitions a window's keys are spread.

use serde::{Deserialize, Deserializer, de::Error as _};

use super::{Config, Window};

/// Windows that were made before the setting existed have this many too.
pub const DEFAULT_PUBLISHERS: u32 = 8;
/// Every flush sends each publisher a message, in one transaction.
const MAX_PUBLISHERS: u32 = 256;

pub(super) fn count<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let count = u32::try_from(i64::deserialize(from)?).ok().filter(|count| (1..=MAX_PUBLISHERS).contains(count));
    count.ok_or_else(|| D::Error::custom(format!("`publishers` must be from 1 to {MAX_PUBLISHERS}")))
}

/// Returns how many internal partitions these windows use between them.
pub fn publishers_of<'a>(windows: impl Iterator<Item = &'a Window>) -> u32 {
    windows.map(|window| window.publishers).max().unwrap_or(0)
}

impl Config {
    /// Returns a copy in which the windows, in order, have the counts that were fixed when each was first defined.
    pub(crate) fn with_publishers(&self, counts: impl IntoIterator<Item = u32>) -> Config {
        let mut config = self.clone();
        config.windows.values_mut().zip(counts).for_each(|(window, count)| window.publishers = count);
        config
    }

    /// Returns how many partitions the internal topic must have, once the windows have their counts.
    pub(crate) fn needed_publishers(&self) -> u32 {
        publishers_of(self.windows.values()).max(self.worker.publishers)
    }
}
