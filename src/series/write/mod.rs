//! Writes rows in unlogged batches, and lists their buckets. Every write is idempotent.

mod plan;

use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt};
use scylla::cluster::ClusterState;
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;
use uuid::Uuid;

use super::packed;
use super::sizes::SizeEntry;
use super::table::Table;
use crate::Result;
use crate::effect::{Address, Row, Rows};
use crate::ingest::RowMapper;
use crate::time::{Span, Time};
use plan::BucketRows;
use plan::PartitionWrite;
use plan::Request;

/// Past this, Cassandra's own advice is to split a partition.
const LARGE_PARTITION: ByteSize = ByteSize::mib(100);
const REQUESTS_IN_FLIGHT: usize = 32;
const MAX_KNOWN_BUCKETS: usize = 200_000;
/// As a write timestamp, it is later than any expiry.
const NEVER: i64 = 1 << 40;

/// What one run has to add to the index.
#[derive(Clone, Copy, Default)]
struct Additions {
    expiry: Option<i64>,
    size: Option<(SizeEntry, i64)>,
}

/// One statement's values.
enum Values<'a> {
    Row(Row<'a>),
    /// The items of a packed row, which is otherwise like this one.
    Block(Row<'a>, String, Vec<u8>),
    Entry {
        table: &'a str,
        index: &'a str,
        bucket: Time,
        expiry: i64,
        ttl_seconds: i32,
    },
}

impl SerializeRow for Values<'_> {
    fn serialize(&self, context: &RowSerializationContext<'_>, to: &mut RowWriter) -> Result<(), SerializationError> {
        let stamp = |time: Time| CqlTimestamp(time.millis());
        let row = match *self {
            Values::Row(row) | Values::Block(row, ..) => row,
            // The expiry is the write timestamp, so that of several writers the longest life wins.
            Values::Entry { table, index, bucket, expiry, ttl_seconds } => {
                return (table, index, stamp(bucket), expiry, ttl_seconds).serialize(context, to);
            }
        };
        let Row { address: Address { index, bucket, shard, time, id }, item, written_micros, ttl_seconds } = row;
        let (ttl, bucket, shard, time) = (ttl_seconds as i32, stamp(bucket), shard as i16, stamp(time));
        match (self, item) {
            (Values::Block(_, id, block), _) => {
                (written_micros, ttl, block, index, bucket, shard, time, id).serialize(context, to)
            }
            (_, Some(item)) => (written_micros, ttl, item, index, bucket, shard, time, id).serialize(context, to),
            (_, None) => (written_micros, index, bucket, shard, time, id).serialize(context, to),
        }
    }

    fn is_empty(&self) -> bool {
        false
    }
}

/// One call of [`Table::write`].
struct Write<'a> {
    table: &'a Table,
    rows: &'a Rows,
    runs: &'a [BucketRows],
    now_seconds: i64,
    max_ttl: u32,
}

impl<'a> Write<'a> {
    fn capped(&self, row: Row<'a>) -> Row<'a> {
        Row { ttl_seconds: row.ttl_seconds.min(self.max_ttl), ..row }
    }

    fn first_values(&self, piece: &PartitionWrite) -> Values<'a> {
        match *piece {
            PartitionWrite::Rows { ref range, .. } => {
                let mut first = self.capped(self.rows.range(range.clone()).next().expect("no piece is empty"));
                if !self.table.layout.is_packed {
                    return Values::Row(first);
                }
                first.address.time = packed::slice(self.table.layout, first.address.time);
                let (id, block) = packed::pack(self.rows.range(range.clone()));
                Values::Block(first, id, block)
            }
            PartitionWrite::Entry { run, expiry } => {
                self.entry(&self.table.name.rows, run, self.runs[run].key.1, expiry)
            }
            PartitionWrite::Size { run, entry, expiry } => self.entry(&self.table.name.sizes, run, entry.key(), expiry),
        }
    }

    fn entry(&self, table: &'a str, run: usize, bucket: Time, expiry: i64) -> Values<'a> {
        let ttl_seconds = if expiry == NEVER { 0 } else { (expiry - self.now_seconds) as i32 };
        Values::Entry { table, index: &self.runs[run].key.0, bucket, expiry, ttl_seconds }
    }

    fn statement(&self, values: &Values<'_>) -> &'a PreparedStatement {
        match values {
            Values::Row(Row { item: None, .. }) => &self.table.delete,
            Values::Row(_) | Values::Block(..) => &self.table.put,
            Values::Entry { .. } => &self.table.put_bucket,
        }
    }

    /// Returns the replicas in order. A block goes alone, because its size is not known until it is packed.
    fn replicas(&self, piece: &PartitionWrite, cluster: &ClusterState) -> Option<Vec<Uuid>> {
        if self.table.layout.is_packed && matches!(piece, PartitionWrite::Rows { .. }) {
            return None;
        }
        let values = self.first_values(piece);
        let token = self.statement(&values).calculate_token(&values).ok()??;
        let nodes = cluster.get_token_endpoints(&self.table.cassandra.keyspace, &self.table.name.rows, token);
        let mut hosts: Vec<_> = nodes.iter().map(|(node, _)| node.host_id).collect();
        hosts.sort_unstable();
        Some(hosts).filter(|hosts| !hosts.is_empty())
    }

    async fn send_all(&self, pieces: Vec<PartitionWrite>) -> Result<()> {
        let cluster = self.table.cassandra.session.get_cluster_state();
        let requests = futures::stream::iter(plan::join(pieces, |piece| self.replicas(piece, &cluster)));
        requests.map(|request| self.send(request)).buffer_unordered(REQUESTS_IN_FLIGHT).try_collect().await
    }

    async fn send(&self, request: Request) -> Result<()> {
        let bytes = |piece: &PartitionWrite| if let PartitionWrite::Rows { bytes, .. } = piece { *bytes } else { 0 };
        let _turn = match &self.table.gives_way_to {
            Some(live) => Some(live.turn(request.iter().map(bytes).sum()).await),
            None => None,
        };
        let mut values = Vec::new();
        for piece in &request {
            if let PartitionWrite::Rows { range, .. } = piece {
                self.rows.warm(range.clone());
            }
            match piece {
                PartitionWrite::Rows { range, .. } if !self.table.layout.is_packed => {
                    values.extend(self.rows.range(range.clone()).map(|row| Values::Row(self.capped(row))))
                }
                _ => values.push(self.first_values(piece)),
            }
        }
        let (session, failed) = (&self.table.cassandra.session, |error| self.table.cassandra.failed(error));
        if let [only] = &values[..] {
            return session.execute_unpaged(self.statement(only), only).await.map(drop).map_err(failed);
        }
        let statements = values.iter().map(|values| self.statement(values).clone().into()).collect();
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, statements);
        batch.set_is_idempotent(true);
        session.batch(&batch, values).await.map(drop).map_err(failed)
    }
}

impl Table {
    /// Returns once all are acknowledged. `rows` must be sorted.
    pub async fn write(&self, rows: &Rows) -> Result<()> {
        let now_seconds = Time::now().millis() / 1000;
        let max_ttl = (RowMapper::LAST_EXPIRY.millis() / 1000 - now_seconds - 1).max(1) as u32;
        let (runs, mut pieces) = plan::cut(rows, self.layout);
        let additions = self.additions(&runs, now_seconds, max_ttl);
        let mut sizes = Vec::new();
        for (run, added) in additions.iter().enumerate() {
            pieces.extend(added.expiry.map(|expiry| PartitionWrite::Entry { run, expiry }));
            sizes.extend(added.size.map(|(entry, expiry)| PartitionWrite::Size { run, entry, expiry }));
        }

        let write = Write { table: self, rows, runs: &runs, now_seconds, max_ttl };
        // Sizes go first, so that a large row is never there without its warning.
        write.send_all(sizes).await?;
        write.send_all(pieces).await?;
        self.remember(runs, &additions);
        Ok(())
    }

    /// An index entry is written again only when a row would outlive it, and then with time to spare.
    fn additions(&self, runs: &[BucketRows], now: i64, max_ttl: u32) -> Vec<Additions> {
        /// A row's TTL starts when Cassandra applies it, which is a little after now.
        const SLACK_SECONDS: i64 = 60;
        let known = self.known.lock().expect("no holder panics");
        let additions = |run: &BucketRows| {
            let Some(ttl) = run.longest_ttl.map(i64::from) else { return Additions::default() };
            let life = 2 * (ttl + SLACK_SECONDS);
            let (needed, given) = if ttl == 0 || life > max_ttl.into() {
                (NEVER, NEVER)
            } else {
                (now + ttl + SLACK_SECONDS, now + life)
            };
            let known = known.get(&run.key).copied().unwrap_or_default();
            let size = SizeEntry::of_row(self.layout, run.key.1, run.largest_row_bytes);
            Additions {
                expiry: (known.expiry < needed).then_some(given),
                size: size.filter(|size| known.size.0 < size.class || known.size.1 < needed).map(|size| (size, given)),
            }
        };
        runs.iter().map(additions).collect()
    }

    fn remember(&self, runs: Vec<BucketRows>, additions: &[Additions]) {
        let mut known = self.known.lock().expect("no holder panics");
        if known.len() > MAX_KNOWN_BUCKETS {
            known.clear();
        }
        let limit = LARGE_PARTITION.as_u64() * u64::from(self.layout.shards);
        for (run, added) in runs.into_iter().zip(additions) {
            let (index, bucket) = run.key.clone();
            let known = known.entry(run.key).or_default();
            known.expiry = known.expiry.max(added.expiry.unwrap_or(0));
            known.size = added.size.map_or(known.size, |(size, expiry)| (size.class, expiry));
            known.bytes += run.bytes;
            // The warning comes once at the limit, and again each time that the size doubles.
            if (known.bytes / limit).checked_ilog2() > ((known.bytes - run.bytes) / limit).checked_ilog2() {
                let size = known.bytes / u64::from(self.layout.shards);
                tracing::warn!("{}", self.too_large(&format!("the bucket at {bucket} of {index:?}"), size));
            }
        }
    }

    fn too_large(&self, which: &str, bytes: u64) -> String {
        if self.name.is_by_id {
            return format!(
                "in the copy by key of the {}, {which} has partitions of {}, and Cassandra handles them well up to \
                 {LARGE_PARTITION}; give it fewer keys, or store = false",
                self.name.label,
                ByteSize(bytes),
            );
        }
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
        // Asked only once, because many users may not read this view.
        let answer = self.cassandra.session.query_unpaged(cql, (&self.cassandra.keyspace, &self.name.rows)).await;
        let sizes = self.cassandra.rows::<(f64,)>(answer.ok()?).ok()?;
        let bytes = (sizes.first()?.0 * f64::from(1 << 20)) as u64;
        (bytes > LARGE_PARTITION.as_u64()).then(|| self.too_large("a bucket", bytes))
    }
}
