//! The place of a partial in time.

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// Says where a partial belongs.
///
/// For tumbling and session windows it is the window: `from` inclusive, `to` exclusive. Hopping and sliding windows
/// overlap, so there it is the ends of the first and the last window that the partial is in, both inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Extent {
    pub from: Time,
    pub to: Time,
}

impl Extent {
    /// Returns the least extent that covers both.
    #[inline]
    pub fn joined(self, other: Extent) -> Extent {
        Extent { from: self.from.min(other.from), to: self.to.max(other.to) }
    }
}
