//! All that the loops know of the world. A simulation puts its own in each place.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::backoff::retry_while_unavailable;
use super::metrics::Metrics;
use super::throttles::LogThrottles;
use crate::Result;
use crate::analyzer::FencedStore;
use crate::cassandra::{Cassandra, SnapshotId, TableName};
use crate::config::Config;
use crate::effect::{Layout, Rows};
use crate::format::{Committed, Coverage, Journal, JournalEntry};
use crate::kafka::{Broker, RecordLimits};
use crate::position::{Offset, Partition};
use crate::registry::SchemaSource;
use crate::results::ByKey;
use crate::series::{RightOfWay, Table};
use crate::spill::Scratch;
use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Options {
    /// Exit once all that the input holds now is stored, published and committed
    #[arg(long)]
    pub until_caught_up: bool,
    /// Go on past records that retention deleted before they were read, or a log that Kafka has truncated
    #[arg(long)]
    pub accept_loss: bool,
}

pub struct Services {
    pub config: Arc<Config>,
    pub options: Options,
    pub broker: Arc<dyn Broker>,
    /// There is no store if nothing in the configuration uses Cassandra.
    pub tables: Option<Arc<dyn TableStore>>,
    /// The analyzers are by name.
    pub analyzers: HashMap<String, Arc<dyn FencedStore>>,
    pub registry: Option<Arc<dyn SchemaSource>>,
    pub limits: RecordLimits,
    pub metrics: Arc<Metrics>,
    pub throttles: LogThrottles,
    pub clock: Box<dyn Fn() -> Time + Send + Sync>,
    pub new_scratch: Box<dyn Fn() -> Scratch + Send + Sync>,
    pub stop: CancellationToken,
}

impl Services {
    pub fn now(&self) -> Time {
        (self.clock)()
    }

    pub async fn journal(&self) -> Result<Journal> {
        Journal::new(self.broker.journal().await?)
    }

    pub async fn write_journal(&self, entries: impl IntoIterator<Item = JournalEntry>) -> Result<()> {
        let entries: Vec<_> = entries.into_iter().collect();
        if entries.is_empty() { Ok(()) } else { self.broker.write_journal(entries).await }
    }

    /// What a group has committed for these partitions so far.
    pub async fn committed<State>(&self, group: &str, partitions: &[Partition]) -> Result<Vec<Option<Committed<State>>>>
    where
        State: serde::Serialize + serde::de::DeserializeOwned,
    {
        Committed::decode_all(partitions, &self.broker.committed(group, partitions).await?)
    }

    /// Repeats a request that is safe to repeat, for as long as its service is unavailable.
    pub async fn retry<T, Request: Future<Output = Result<T>>>(&self, request: impl FnMut() -> Request) -> Result<T> {
        retry_while_unavailable(&self.metrics, request).await
    }

    /// Repeats a write that is safe to repeat until the service has acknowledged it.
    pub async fn store<Write: Future<Output = Result<()>>>(
        &self,
        service: &str,
        write: impl Fn() -> Write,
    ) -> Result<()> {
        self.retry(|| self.metrics.time(service, write())).await
    }

    /// Writes to all the tables side by side.
    pub async fn store_rows(self: Arc<Self>, tables: Vec<(TargetTable, Rows)>) -> Result<()> {
        let (mut writes, services) = (Vec::new(), &*self);
        for (to, mut rows) in tables.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            writes.push(async move {
                rows.sort();
                services.store("Cassandra", || services.tables().write(&to, &rows)).await
            });
        }
        try_join_all(writes).await.map(drop)
    }

    pub fn tables(&self) -> &dyn TableStore {
        self.tables.as_deref().expect("series and windows bring Cassandra with them")
    }
}

/// A table to write to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TargetTable {
    pub table: TableName,
    pub layout: Layout,
    /// Window results carry the hash of the definition that they were computed under.
    pub identity: Option<u64>,
    pub is_backfill: bool,
}

/// Cassandra. Every write is safe to repeat.
#[async_trait]
pub trait TableStore: Send + Sync {
    /// `rows` must be sorted.
    async fn write(&self, to: &TargetTable, rows: &Rows) -> Result<()>;

    /// Of several, the one with the highest version stands.
    async fn set_coverage(&self, table: &TableName, coverage: Coverage, version: Offset) -> Result<()>;

    /// Returns the newest snapshot first.
    async fn snapshots(&self, log: &str) -> Result<Vec<SnapshotId>>;

    async fn load_snapshot(&self, log: &str, id: SnapshotId) -> Result<Vec<u8>>;

    async fn save_snapshot(&self, log: &str, offset: Offset, bytes: &[u8]) -> Result<()>;

    async fn drop_snapshots_before(&self, log: &str, offset: Offset) -> Result<()>;
}

pub struct CassandraTables {
    cassandra: Arc<Cassandra>,
    attached: Mutex<HashMap<TargetTable, Arc<Table>>>,
    by_key: Mutex<HashMap<TargetTable, Arc<Table>>>,
    right_of_way: Arc<RightOfWay>,
}

impl CassandraTables {
    pub fn new(cassandra: Cassandra) -> CassandraTables {
        CassandraTables {
            cassandra: cassandra.into(),
            attached: Mutex::default(),
            by_key: Mutex::default(),
            right_of_way: Arc::default(),
        }
    }

    /// In a rolling restart, results come for windows that only other workers have in their configuration. They may
    /// also come for one that has since been dropped, and then there is no table.
    async fn attach(&self, to: &TargetTable) -> Result<Option<Arc<Table>>> {
        let mut attached = self.attached.lock().await;
        if !attached.contains_key(to) {
            if to.identity.is_some()
                && to.identity != self.cassandra.definition(&to.table).await?.map(|text| crate::window::identity(&text))
            {
                return Ok(None);
            }
            let mut table = Table::attach(self.cassandra.clone(), to.table.clone(), to.layout).await?;
            table.gives_way_to = to.is_backfill.then(|| self.right_of_way.clone());
            attached.insert(to.clone(), table.into());
        }
        Ok(attached.get(to).cloned())
    }

    /// A window lacks that table until a worker that has it in its configuration has made it.
    async fn write_by_key(&self, to: &TargetTable, rows: &Rows) -> Result<()> {
        let mut attached = self.by_key.lock().await;
        if !attached.contains_key(to) {
            attached.extend(
                ByKey::attach(&self.cassandra, &to.table, to.layout).await?.map(|copy| (to.clone(), copy.table)),
            );
        }
        let Some(table) = attached.get(to).cloned() else { return Ok(()) };
        drop(attached);
        table.write(&rows.laid_out(table.layout)).await
    }
}

#[async_trait]
impl TableStore for CassandraTables {
    async fn write(&self, to: &TargetTable, rows: &Rows) -> Result<()> {
        let Some(table) = self.attach(to).await? else { return Ok(()) };
        let _live = (!to.is_backfill).then(|| self.right_of_way.begin_live_write());
        let is_window = to.identity.is_some();
        let by_key = async { if is_window { self.write_by_key(to, rows).await } else { Ok(()) } };
        tokio::try_join!(table.write(rows), by_key).map(drop)
    }

    async fn set_coverage(&self, table: &TableName, coverage: Coverage, version: Offset) -> Result<()> {
        self.cassandra.set_coverage(table, coverage, version).await
    }

    async fn snapshots(&self, log: &str) -> Result<Vec<SnapshotId>> {
        self.cassandra.snapshots(log).await
    }

    async fn load_snapshot(&self, log: &str, id: SnapshotId) -> Result<Vec<u8>> {
        self.cassandra.load_snapshot(log, id).await
    }

    async fn save_snapshot(&self, log: &str, offset: Offset, bytes: &[u8]) -> Result<()> {
        self.cassandra.save_snapshot(log, offset, bytes).await
    }

    async fn drop_snapshots_before(&self, log: &str, offset: Offset) -> Result<()> {
        self.cassandra.drop_snapshots_before(log, offset).await
    }
}
