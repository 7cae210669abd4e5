//! The order in which a read takes the next items of the partitions that it merges.

use std::cmp::Ordering;

use crate::series::item::Version;
use crate::time::Time;

/// The next item of one shard. The greatest is the one to return first.
pub struct Head {
    pub version: Version,
    pub shard: usize,
    pub is_packed: bool,
    pub is_reversed: bool,
}

impl Head {
    pub fn place(&self) -> (Time, &String) {
        (self.version.item.time, &self.version.item.id)
    }

    /// The greater of two writes of one item stands. A tie ends as it would within one partition.
    fn cmp_writes(&self, other: &Head) -> Ordering {
        let by_json = self.version.item.json.cmp(&other.version.item.json);
        let by_json = if self.is_packed { by_json.reverse() } else { by_json };
        let rank = |version: &Version| (version.written_micros, version.is_deletion());
        rank(&self.version).cmp(&rank(&other.version)).then(by_json)
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Head) -> Ordering {
        let order = self.place().cmp(&other.place());
        if self.is_reversed { order } else { order.reverse() }.then_with(|| self.cmp_writes(other))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Head) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Head) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}
