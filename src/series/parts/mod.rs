//! Keeps Cassandra's partitions small, by going on in further parts of a bucket once one is full.
//!
//! `sampling` tells how full a partition is, and `catalog` which parts a bucket has and which come next. `router`
//! decides where each write goes, through a `PartStore`, which `store` is for Cassandra. A row can be in several parts,
//! of which a reader keeps the latest write, and `superseded` finds those that must go.

mod catalog;
mod router;
mod sampling;
#[cfg(test)]
mod simulation;
mod store;
mod superseded;

use std::ops::Range;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

pub use catalog::Catalog;
pub use router::{Placement, Router};
pub use superseded::superseded;

use crate::Result;
use crate::format::parts::{BucketSpan, List};
use crate::time::Time;

/// Cassandra keeps a tombstone for this long by default.
pub const GRACE_SECONDS: i64 = 10 * 86_400;
const BUCKETS_AT_ONCE: usize = 16;

/// One Cassandra row that is to be written or deleted.
#[derive(Clone, Copy, Debug)]
pub struct RowWrite<'a> {
    pub shard: u16,
    pub time: Time,
    /// A packed block holds items up to this time.
    pub last_time: Time,
    pub id: &'a str,
    pub hash: u64,
    pub bytes: usize,
    pub written_micros: i64,
    pub is_deletion: bool,
}

/// When entries of the index expire, in seconds since the epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lifetime {
    /// An entry must last until this, to outlive the rows.
    pub needed: i64,
    /// A new entry lasts until this, which leaves time to spare.
    pub given: i64,
}

/// The writes to one bucket of one index value, by shard and then by time.
#[derive(Clone, Copy)]
pub struct BucketWrites<'a> {
    pub index: &'a str,
    pub bucket: BucketSpan,
    pub writes: &'a [RowWrite<'a>],
    pub lifetime: Lifetime,
    /// While the bucket is unsplit, there are no markers, and these rows have expired by this second.
    pub unsplit_until: i64,
    /// Whether this writer has not written to the bucket lately.
    pub is_new: bool,
}

/// Keys to add to one partition of the index.
pub struct Entries<'a> {
    pub list: List,
    pub index: &'a str,
    pub keys: Vec<i64>,
    pub expiry: i64,
}

/// What the writers of one table share. A read sees every write that has been acknowledged.
#[async_trait]
pub trait PartStore: Sync {
    async fn add(&self, entries: Vec<Entries<'_>>) -> Result<()>;

    /// Returns the keys in rising order.
    async fn keys(&self, list: List, index: &str, range: Range<i64>) -> Result<Vec<i64>>;

    /// Returns at least those of the sorted `keys` that the list has, in rising order.
    async fn find(&self, list: List, index: &str, keys: &[i64]) -> Result<Vec<i64>>;

    /// Returns the write timestamp that each of these rows has in one partition.
    async fn write_times(
        &self,
        index: &str,
        place: Time,
        shard: u16,
        rows: &[RowWrite<'_>],
    ) -> Result<Vec<Option<i64>>>;

    /// Whether any bucket of the table may be split.
    async fn is_split(&self) -> Result<bool>;

    async fn mark_split(&self) -> Result<()>;

    /// The highest write timestamp of any deletion.
    async fn last_deletion(&self) -> Result<Option<i64>>;

    async fn note_deletion(&self, written_micros: i64) -> Result<()>;
}

async fn some_at_once<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    futures::stream::iter(requests).buffer_unordered(BUCKETS_AT_ONCE).try_collect().await
}
