//! The rows of a series or of a window's results, and the index of their buckets.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use scylla::statement::prepared::PreparedStatement;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::RightOfWay;
use super::known_buckets::KnownBuckets;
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
    /// Whether the index has listed the sizes of large rows since the table was made.
    pub(super) lists_all_sizes: bool,
    coverage: Mutex<Option<(Instant, Coverage)>>,
    bytes_in_flight: Semaphore,
    pub(super) put: PreparedStatement,
    pub(super) delete: PreparedStatement,
    pub(super) put_bucket: PreparedStatement,
    /// The first statement of each pair reads forwards, and the second backwards.
    pub(super) list_buckets: [PreparedStatement; 2],
    pub(super) list_rows: [PreparedStatement; 2],
    /// `None` where a guardrail forbids ALLOW FILTERING. Only some reads need it, so writers never ask.
    rows_of_id: OnceCell<Option<PreparedStatement>>,
    pub(super) rows_of_id_at: PreparedStatement,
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
        let partition = "WHERE idx = ? AND bucket = ? AND shard = ?";
        let list_buckets =
            format!("SELECT bucket FROM {buckets} WHERE name = ? AND idx = ? AND bucket >= ? AND bucket < ?");
        let select = format!("SELECT time, id, item FROM {rows} {partition}");
        let (list_rows, backwards) = match name.is_by_id {
            true => (format!("{select} AND id = ? AND time >= ? AND time < ?"), "id DESC, time DESC"),
            false => (format!("{select} AND (time, id) >= (?, ?) AND (time, id) < (?, ?)"), "time DESC, id DESC"),
        };
        let statements = [
            // Unlike an insert, an update writes no marker for the row beside its cell.
            format!("UPDATE {rows} USING TIMESTAMP ? AND TTL ? SET item = ? {partition} AND time = ? AND id = ?"),
            format!("DELETE FROM {rows} USING TIMESTAMP ? {partition} AND time = ? AND id = ?"),
            format!("INSERT INTO {buckets} (name, idx, bucket) VALUES (?, ?, ?) USING TIMESTAMP ? AND TTL ?"),
            format!("{list_buckets} ORDER BY bucket DESC"),
            list_buckets,
            format!("{list_rows} ORDER BY {backwards}"),
            list_rows,
            format!("{select} AND time IN ? AND id = ?"),
        ];
        let comment = "SELECT comment FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
        let (prepared, comments) = tokio::try_join!(
            futures::future::try_join_all(statements.map(|cql| cassandra.prepare(cql))),
            cassandra.select::<(String,)>(comment.into(), (&cassandra.keyspace, &name.buckets)),
        )?;
        let [put, delete, put_bucket, buckets_back, buckets, rows_back, rows, rows_of_id_at] =
            prepared.try_into().expect("one for each statement");
        Ok(Table {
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
            list_rows: [rows, rows_back],
            rows_of_id: OnceCell::new(),
            rows_of_id_at,
        })
    }

    pub(super) async fn rows_of_id(&self) -> Result<Option<&PreparedStatement>> {
        let cql = format!(
            "SELECT time, id, item FROM {} WHERE idx = ? AND bucket = ? AND shard = ? \
             AND time >= ? AND time < ? AND id = ? ALLOW FILTERING",
            self.cassandra.qualified(&self.name.rows)
        );
        Ok(self.rows_of_id.get_or_try_init(|| self.cassandra.prepare_if_allowed(cql)).await?.as_ref())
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
