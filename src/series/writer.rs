//! Writes rows in unlogged batches of one Cassandra partition each. Every write is idempotent.

use std::ops::Range;

use bytesize::ByteSize;
use compact_str::CompactString;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::batch::{Batch, BatchType};
use scylla::value::CqlTimestamp;

use super::{Table, packed};
use crate::Result;
use crate::stage::{Address, Layout, Placer, Row, Rows};
use crate::time::{Span, Time};

pub const MOST_BATCH_BYTES: usize = 256 << 10;
const REQUESTS_IN_FLIGHT: usize = 32;
/// Past this, Cassandra's own advice is to split a partition.
const LARGE_PARTITION: ByteSize = ByteSize::mib(100);
const MOST_KNOWN_BUCKETS: usize = 200_000;
/// As a write timestamp, it is later than any expiry.
const NEVER: i64 = 1 << 40;

/// The buckets that this writer has put in the index. Forgetting one costs only a repeated write.
pub(super) type KnownBuckets = HashMap<(CompactString, Time), Known>;

#[derive(Clone, Copy, Default)]
pub(super) struct Known {
    /// When the index entry expires, in seconds since the epoch.
    expiry: i64,
    bytes: u64,
}

/// The rows of one bucket of one index value.
struct Run {
    key: (CompactString, Time),
    bytes: u64,
    longest_ttl: Option<u32>,
}

enum Request {
    Rows(Range<usize>),
    /// A run, by its number, and when its index entry is to expire.
    Index(usize, i64),
}

struct Values<'a> {
    row: Row<'a>,
    most_ttl: u32,
}

impl SerializeRow for Values<'_> {
    fn serialize(&self, context: &RowSerializationContext<'_>, to: &mut RowWriter) -> Result<(), SerializationError> {
        let Row { address: Address { index, bucket, shard, time, id }, item, written_micros, ttl_seconds } = self.row;
        let (bucket, shard, time) = (CqlTimestamp(bucket.millis()), shard as i16, CqlTimestamp(time.millis()));
        match item {
            Some(item) => (written_micros, ttl_seconds.min(self.most_ttl) as i32, item, index, bucket, shard, time, id)
                .serialize(context, to),
            None => (written_micros, index, bucket, shard, time, id).serialize(context, to),
        }
    }

    fn is_empty(&self) -> bool {
        false
    }
}

impl Table {
    /// Returns once all are acknowledged. `rows` must be sorted.
    pub async fn write(&self, rows: &Rows) -> Result<()> {
        let now = Time::now();
        let most_ttl = ((Placer::LAST_EXPIRY - now).millis() / 1000).max(1) as u32;
        let (runs, mut requests) = plan(rows, self.layout);
        let now = now.millis() / 1000;
        let expiries = self.expiries_to_write(&runs, now, most_ttl);
        requests.extend(expiries.iter().enumerate().filter_map(|(run, expiry)| Some(Request::Index(run, (*expiry)?))));

        let session = &self.cassandra.session;
        let send = async |request| match request {
            Request::Index(run, expiry) => {
                let (index, bucket) = &runs[run].key;
                let ttl = if expiry == NEVER { 0 } else { (expiry - now) as i32 };
                // The expiry is the write timestamp, so that of several writers the longest life wins.
                session
                    .execute_unpaged(
                        &self.put_bucket,
                        (&self.name.rows, index.as_str(), CqlTimestamp(bucket.millis()), expiry, ttl),
                    )
                    .await
            }
            Request::Rows(range) if self.layout.is_packed => {
                let Row { address, written_micros, ttl_seconds, .. } =
                    rows.range(range.clone()).next().expect("no batch is empty");
                let ((id, block), slice) = (packed::pack(rows.range(range)), packed::slice(self.layout, address.time));
                let [bucket, slice] = [address.bucket, slice].map(|time| CqlTimestamp(time.millis()));
                let values = (
                    written_micros,
                    ttl_seconds.min(most_ttl) as i32,
                    block,
                    address.index,
                    bucket,
                    address.shard as i16,
                    slice,
                    id,
                );
                session.execute_unpaged(&self.put, values).await
            }
            Request::Rows(range) => {
                let statement = |row: &Row<'_>| if row.item.is_some() { &self.put } else { &self.delete };
                let values: Vec<_> = rows.range(range).map(|row| Values { row, most_ttl }).collect();
                if let [only] = &values[..] {
                    return session.execute_unpaged(statement(&only.row), only).await;
                }
                let statements = values.iter().map(|values| statement(&values.row).clone().into()).collect();
                let mut batch = Batch::new_with_statements(BatchType::Unlogged, statements);
                batch.set_is_idempotent(true);
                session.batch(&batch, values).await
            }
        };
        let sent = futures::stream::iter(requests).map(send).buffer_unordered(REQUESTS_IN_FLIGHT).map_ok(drop);
        sent.try_collect::<()>().await.map_err(|error| self.cassandra.failed(error))?;
        self.remember(runs, &expiries);
        Ok(())
    }

    /// An index entry is written again only when a row would outlive it, and then with time to spare.
    fn expiries_to_write(&self, runs: &[Run], now: i64, most_ttl: u32) -> Vec<Option<i64>> {
        /// A row's TTL starts when Cassandra applies it, which is a little after now.
        const SLACK_SECONDS: i64 = 60;
        let known = self.known.lock().expect("no holder panics");
        let expiry = |run: &Run| {
            let ttl = i64::from(run.longest_ttl?);
            let life = 2 * (ttl + SLACK_SECONDS);
            let (needed, given) = if ttl == 0 || life > most_ttl.into() {
                (NEVER, NEVER)
            } else {
                (now + ttl + SLACK_SECONDS, now + life)
            };
            known.get(&run.key).is_none_or(|known| known.expiry < needed).then_some(given)
        };
        runs.iter().map(expiry).collect()
    }

    fn remember(&self, runs: Vec<Run>, expiries: &[Option<i64>]) {
        let mut known = self.known.lock().expect("no holder panics");
        if known.len() > MOST_KNOWN_BUCKETS {
            known.clear();
        }
        let limit = LARGE_PARTITION.as_u64() * u64::from(self.layout.shards);
        for (run, expiry) in runs.into_iter().zip(expiries) {
            let (index, bucket) = run.key.clone();
            let known = known.entry(run.key).or_default();
            known.expiry = known.expiry.max(expiry.unwrap_or(0));
            known.bytes += run.bytes;
            // Once at the limit, and again each time that it doubles.
            if (known.bytes / limit).checked_ilog2() > ((known.bytes - run.bytes) / limit).checked_ilog2() {
                let size = known.bytes / u64::from(self.layout.shards);
                tracing::warn!("{}", self.too_large(&format!("the bucket at {bucket} of {index:?}"), size));
            }
        }
    }

    fn too_large(&self, which: &str, bytes: u64) -> String {
        let factor = (4 * bytes).div_ceil(LARGE_PARTITION.as_u64()).next_power_of_two();
        let bucket = Span::from_seconds((self.layout.bucket.millis() / 1000 / factor as i64).max(1));
        format!(
            "in the {}, {which} has partitions of {}, and Cassandra handles them well up to {LARGE_PARTITION}; \
             define it under a new name with bucket = \"{bucket}\" or shards = {}",
            self.name.label,
            ByteSize(bytes),
            u64::from(self.layout.shards) * factor,
        )
    }

    /// Says so if the node that answers has a partition that is too large. It sees what all workers wrote, once flushed.
    pub async fn oversized(&self) -> Option<String> {
        let cql = "SELECT mebibytes FROM system_views.max_partition_size WHERE keyspace_name = ? AND table_name = ?";
        let sizes =
            self.cassandra.select::<(f64,)>(cql.into(), (&self.cassandra.keyspace, &self.name.rows)).await.ok()?;
        let bytes = (sizes.first()?.0 * f64::from(1 << 20)) as u64;
        (bytes > LARGE_PARTITION.as_u64()).then(|| self.too_large("a bucket", bytes))
    }
}

fn plan(rows: &Rows, layout: Layout) -> (Vec<Run>, Vec<Request>) {
    const ROW_OVERHEAD_BYTES: usize = 80;
    const USUAL_COMPRESSION: usize = 5;
    let (mut runs, mut requests) = (Vec::<Run>::new(), Vec::new());
    let (mut partition, mut batch_bytes) = (None, 0);
    for (number, Row { address, item, ttl_seconds, .. }) in rows.iter().enumerate() {
        let bytes = ROW_OVERHEAD_BYTES + address.index.len() + address.id.len() + item.map_or(0, str::len);
        let slice = layout.is_packed.then(|| packed::slice(layout, address.time));
        let here = (address.index, address.bucket, address.shard, slice);
        let before = partition.replace(here);
        match requests.last_mut() {
            Some(Request::Rows(batch)) if before == Some(here) && batch_bytes + bytes <= MOST_BATCH_BYTES => {
                batch.end += 1
            }
            _ => {
                requests.push(Request::Rows(number..number + 1));
                batch_bytes = 0;
            }
        }
        batch_bytes += bytes;
        if before.is_none_or(|(index, bucket, ..)| (index, bucket) != (address.index, address.bucket)) {
            runs.push(Run { key: (address.index.into(), address.bucket), bytes: 0, longest_ttl: None });
        }
        if let Some(run) = runs.last_mut().filter(|_| item.is_some()) {
            run.bytes += (if layout.is_packed { bytes / USUAL_COMPRESSION } else { bytes }) as u64;
            let is_for_ever = ttl_seconds == 0 || run.longest_ttl == Some(0);
            run.longest_ttl = if is_for_ever { Some(0) } else { run.longest_ttl.max(Some(ttl_seconds)) };
        }
    }
    (runs, requests)
}
