//! What a writer remembers of the bucket index.

use compact_str::CompactString;
use foldhash::HashMap;

use crate::time::Time;

/// The buckets that this writer has put in the index. Forgetting one costs only a repeated write.
pub type KnownBuckets = HashMap<(CompactString, Time), KnownBucket>;

#[derive(Clone, Copy, Default)]
pub struct KnownBucket {
    /// When the index entry expires, in seconds since the epoch.
    pub expiry: i64,
    /// The class and the expiry of the last entry in the list of sizes.
    pub size: (u8, i64),
}
