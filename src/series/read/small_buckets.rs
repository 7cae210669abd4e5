//! Reads several small buckets whole with one request, which costs Cassandra half as much as one for each partition.

use std::sync::Arc;

use scylla::value::CqlTimestamp;
use tokio_util::task::AbortOnDropHandle;

use super::buckets::Bucket;
use super::request::{ReadRequest, stamp};
use crate::Result;
use crate::series::item::{Item, Version};
use crate::series::sizes::unlisted_row_bytes;
use crate::time::Time;

/// Hosted services allow about this many in one `IN`.
const MAX_PARTITIONS: usize = 20;
/// An answer with this many rows may have been cut short.
const ROW_LIMIT: usize = 128;

pub struct SmallBuckets {
    pub buckets: Vec<Bucket>,
    /// It gives the items in the order of the read, or `None` if there are too many.
    pub answer: AbortOnDropHandle<Result<Option<Vec<Version>>>>,
}

impl SmallBuckets {
    pub fn fetch(query: &Arc<ReadRequest>, buckets: Vec<Bucket>) -> SmallBuckets {
        let read = query.clone().read_whole(buckets.iter().map(|bucket| stamp(bucket.start)).collect());
        SmallBuckets { buckets, answer: AbortOnDropHandle::new(tokio::spawn(read)) }
    }
}

impl ReadRequest {
    /// Returns how many buckets with so many items each should share a request. With 0, each partition has its own.
    pub fn buckets_a_request(&self, items_a_bucket: usize) -> usize {
        let table = &self.table;
        if self.id.is_some() || table.layout.is_packed || !table.lists_all_sizes {
            return 0;
        }
        (MAX_PARTITIONS / usize::from(table.layout.shards)).min(ROW_LIMIT / 2 / items_a_bucket.max(1))
    }

    pub fn may_share_request(&self, bucket: &Bucket) -> bool {
        !bucket.is_split && bucket.row_bytes == unlisted_row_bytes(self.table.layout)
    }

    /// Each partition's replicas may send up to the limit, before the coordinator cuts the whole.
    pub fn max_shared_bytes(&self, buckets: usize) -> usize {
        buckets * usize::from(self.table.layout.shards) * ROW_LIMIT * unlisted_row_bytes(self.table.layout)
    }

    async fn read_whole(self: Arc<Self>, buckets: Vec<CqlTimestamp>) -> Result<Option<Vec<Version>>> {
        let ReadRequest { table, index, range: std::ops::Range { start, end }, .. } = &*self;
        let (cassandra, shards) = (&table.cassandra, Vec::from_iter(0..table.layout.shards as i16));
        let _room = table.room_for_page(self.max_shared_bytes(buckets.len())).await;
        let values = (index, buckets, shards, stamp(start.time), &start.id, stamp(end.time), &end.id, ROW_LIMIT as i32);
        // With paging, Cassandra would read the partitions one after another.
        let answer = cassandra.session.execute_unpaged(table.list_partitions().await?, values).await;
        let rows =
            cassandra.rows::<(CqlTimestamp, String, String)>(answer.map_err(|error| cassandra.failed(error))?)?;
        if rows.len() == ROW_LIMIT {
            return Ok(None);
        }
        let mut items =
            Vec::from_iter(rows.into_iter().map(|(time, id, json)| Item { time: Time::from_millis(time.0), id, json }));
        items.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
        if self.is_reversed {
            items.reverse();
        }
        Ok(Some(items.into_iter().map(|item| Version { item, written_micros: 0 }).collect()))
    }
}
