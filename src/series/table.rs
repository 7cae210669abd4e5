//! The rows of a series or of a window's results, and the index of their buckets.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use scylla::statement::prepared::PreparedStatement;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::RightOfWay;
use super::known_buckets::KnownBuckets;
use super::parts::Router;
use super::statements::{PARTITION, RowReads, WriteTimeReads};
use crate::cassandra::{Cassandra, TableName, TablePlan};
use crate::effect::Layout;
use crate::format::Coverage;
use crate::{Error, Result};

/// What all reads of one table may ask of Cassandra at one moment. Its heap holds each answer several times over.
const MAX_BYTES_IN_FLIGHT: usize = 96 << 20;
const COVERAGE_LASTS: Duration = Duration::from_secs(1);

pub struct Table {
    pub cassandra: Arc<Cassandra>,
    pub name: TableName,
    pub layout: Layout,
    /// Only a backfill's table has one.
    pub gives_way_to: Option<Arc<RightOfWay>>,
    pub(super) known: Mutex<KnownBuckets>,
    pub(super) router: Router,
    /// Whether the index has listed the sizes of large rows since the table was made.
    pub(super) lists_all_sizes: bool,
    coverage: Mutex<Option<(Instant, Coverage)>>,
    bytes_in_flight: Semaphore,
    pub(super) put: PreparedStatement,
    pub(super) delete: PreparedStatement,
    pub(super) put_bucket: PreparedStatement,
    /// The first statement reads forwards, and the second backwards.
    pub(super) list_buckets: [PreparedStatement; 2],
    find_entries: OnceCell<PreparedStatement>,
    list_partitions: OnceCell<PreparedStatement>,
    reads: RowReads,
    /// Only the parts of a split bucket are merged by write timestamp, which costs Cassandra more to give.
    reads_with_write_times: OnceCell<RowReads>,
    write_time_reads: OnceCell<WriteTimeReads>,
}

impl Table {
    /// Reading under another definition than the tables were filled under would miss rows in silence.
    pub async fn verify(cassandra: &Cassandra, name: &TableName, definition: &Value) -> Result<()> {
        match cassandra.definition(name).await? {
            Some(stored) => name.ensure_unchanged(&stored, definition),
            None => Err(Error::Incomplete(format!("the {} has no table yet; `tidemark run` creates it", name.label))),
        }
    }

    pub async fn attach(cassandra: Arc<Cassandra>, name: TableName, layout: Layout) -> Result<Table> {
        let (rows, buckets) = (cassandra.qualified(&name.rows), cassandra.qualified(&name.buckets));
        let list_buckets =
            format!("SELECT bucket FROM {buckets} WHERE name = ? AND idx = ? AND bucket >= ? AND bucket < ?");
        let statements = [
            // Unlike an insert, an update writes no marker for the row beside its cell.
            format!("UPDATE {rows} USING TIMESTAMP ? AND TTL ? SET item = ? {PARTITION} AND time = ? AND id = ?"),
            format!("DELETE FROM {rows} USING TIMESTAMP ? {PARTITION} AND time = ? AND id = ?"),
            format!("INSERT INTO {buckets} (name, idx, bucket) VALUES (?, ?, ?) USING TIMESTAMP ? AND TTL ?"),
            format!("{list_buckets} ORDER BY bucket DESC"),
            list_buckets,
        ];
        let comment = "SELECT comment FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
        let (prepared, reads, comments) = tokio::try_join!(
            futures::future::try_join_all(statements.map(|cql| cassandra.prepare(cql))),
            RowReads::prepare(&cassandra, &name, "time, id, item"),
            cassandra.select::<(String,)>(comment.into(), (&cassandra.keyspace, &name.buckets)),
        )?;
        let [put, delete, put_bucket, buckets_back, buckets] = prepared.try_into().expect("one for each statement");
        Ok(Table {
            router: Router::new(cassandra.partition_size().as_u64()),
            cassandra,
            name,
            layout,
            gives_way_to: None,
            known: Mutex::default(),
            coverage: Mutex::default(),
            lists_all_sizes: comments.iter().any(|(comment,)| comment == TablePlan::BUCKETS_COMMENT),
            bytes_in_flight: Semaphore::new(MAX_BYTES_IN_FLIGHT),
            put,
            delete,
            put_bucket,
            list_buckets: [buckets, buckets_back],
            find_entries: OnceCell::new(),
            list_partitions: OnceCell::new(),
            reads,
            reads_with_write_times: OnceCell::new(),
            write_time_reads: OnceCell::new(),
        })
    }

    pub(super) async fn reads(&self, with_write_times: bool) -> Result<&RowReads> {
        let prepare = || RowReads::prepare(&self.cassandra, &self.name, "time, id, item, WRITETIME(item)");
        if with_write_times { self.reads_with_write_times.get_or_try_init(prepare).await } else { Ok(&self.reads) }
    }

    pub(super) async fn write_time_reads(&self) -> Result<&WriteTimeReads> {
        self.write_time_reads.get_or_try_init(|| WriteTimeReads::prepare(&self.cassandra, &self.name)).await
    }

    pub(super) async fn find_entries(&self) -> Result<&PreparedStatement> {
        let buckets = self.cassandra.qualified(&self.name.buckets);
        let cql = format!("SELECT bucket FROM {buckets} WHERE name = ? AND idx = ? AND bucket IN ?");
        self.find_entries.get_or_try_init(|| self.cassandra.prepare(cql)).await
    }

    pub(super) async fn list_partitions(&self) -> Result<&PreparedStatement> {
        let cql = format!(
            "SELECT time, id, item FROM {} WHERE idx = ? AND bucket IN ? AND shard IN ? \
             AND (time, id) >= (?, ?) AND (time, id) < (?, ?) LIMIT ?",
            self.cassandra.qualified(&self.name.rows)
        );
        self.list_partitions.get_or_try_init(|| self.cassandra.prepare(cql)).await
    }

    /// While nothing is being filled, it is read at most once a second.
    pub async fn coverage(&self) -> Result<Coverage> {
        let known = *self.coverage.lock().expect("no holder panics");
        if let Some((_, coverage)) = known.filter(|(read_at, _)| read_at.elapsed() < COVERAGE_LASTS) {
            return Ok(coverage);
        }
        let (read_at, coverage) = (Instant::now(), self.cassandra.coverage(&self.name).await?);
        *self.coverage.lock().expect("no holder panics") = (!coverage.is_filling).then_some((read_at, coverage));
        Ok(coverage)
    }

    /// Waits until a page of this size may be asked for.
    pub(super) async fn room_for_page(&self, bytes: usize) -> SemaphorePermit<'_> {
        self.bytes_in_flight.acquire_many(bytes.min(MAX_BYTES_IN_FLIGHT) as u32).await.expect("it is never closed")
    }
}
