//! The keyspace, its tables, and the record of what each was made for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Cassandra, TableName, TablePlan, expiry};
use crate::config::{Replication, Series, Stream, Window};
use crate::effect::Layout;
use crate::format::{SPLIT_TABLES_VERSION, too_new};
use crate::{Error, Result};

const WANTED_REPLICAS: usize = 3;
/// Of the tables' columns and of how rows are addressed.
const FORMAT_VERSION: i32 = crate::format::TABLES_VERSION;
/// The entry in `definitions` that names the deployment. All others name tables.
const OWNER: &str = "keyspace";

const MAX_LOADING_TIME: Duration = Duration::from_secs(10);

impl Cassandra {
    pub fn nodes_by_datacenter(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for node in self.session.get_cluster_state().get_nodes_info() {
            *counts.entry(node.datacenter.clone().unwrap_or_default()).or_default() += 1;
        }
        counts
    }

    fn wanted_replicas(&self) -> BTreeMap<String, usize> {
        let nodes = self.nodes_by_datacenter().into_iter();
        match &self.settings.replication {
            None => nodes.map(|(name, nodes)| (name, nodes.min(WANTED_REPLICAS))).collect(),
            Some(Replication::Everywhere(count)) => nodes.map(|(name, _)| (name, count.get().into())).collect(),
            Some(Replication::ByDatacenter(counts)) => {
                counts.iter().map(|(name, count)| (name.clone(), (*count).into())).collect()
            }
        }
    }

    fn replication_clause(&self) -> String {
        let counts = self
            .wanted_replicas()
            .into_iter()
            .map(|(name, count)| format!(", '{}': {count}", name.replace('\'', "''")));
        format!("replication = {{'class': 'NetworkTopologyStrategy'{}}}", counts.collect::<String>())
    }

    async fn replication(&self) -> Result<Option<BTreeMap<String, String>>> {
        let cql = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = ?";
        Ok(self.select::<(_,)>(cql.into(), (&self.keyspace,)).await?.pop().map(|(replication,)| replication))
    }

    /// Says so if the keyspace has fewer replicas than it would be made with now.
    pub async fn outgrown(&self) -> Result<Option<String>> {
        let Some(found) = self.replication().await? else { return Ok(None) };
        let has =
            |name: &String| found.get(name).or(found.get("replication_factor")).and_then(|count| count.parse().ok());
        let local = |name: &String| self.settings.datacenter.as_ref().is_none_or(|chosen| chosen == name);
        let thin = self
            .wanted_replicas()
            .into_iter()
            .find(|(name, wanted)| local(name) && has(name).unwrap_or(0_usize) < *wanted);
        Ok(thin.map(|(name, wanted)| {
            format!(
                "the keyspace {0} has fewer than {wanted} replicas in {name}; run ALTER KEYSPACE \"{0}\" WITH {1}, \
                 then nodetool repair --full",
                self.keyspace,
                self.replication_clause()
            )
        }))
    }

    pub(super) async fn has_table(&self, table: &str) -> Result<bool> {
        let cql = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
        Ok(!self.select::<(String,)>(cql.into(), (&self.keyspace, table)).await?.is_empty())
    }

    /// A node lists a table that another worker is making a moment before it takes statements for it.
    async fn await_loaded(&self, table: &str) -> Result<()> {
        let (cql, began) = (format!("SELECT * FROM {}", self.qualified(table)), Instant::now());
        while self.prepare_if_allowed(cql.clone()).await?.is_none() && began.elapsed() < MAX_LOADING_TIME {
            tokio::time::sleep(MAX_LOADING_TIME / 200).await;
        }
        Ok(())
    }

    async fn create_table(&self, plan: &TablePlan) -> Result<()> {
        // Nodes can disagree for long, as in an upgrade, and a start that creates nothing need not wait for them.
        if self.has_table(&plan.name).await? {
            return self.await_loaded(&plan.name).await;
        }
        // Workers that race from one schema version choose one id. With two ids, the cluster's schema would split.
        let version = self.session.await_schema_agreement().await.map_err(|error| self.failed(error))?;
        if self.has_table(&plan.name).await? {
            return self.await_loaded(&plan.name).await;
        }
        let hash = xxhash_rust::xxh3::xxh3_128(format!("{version}{}", self.qualified(&plan.name)).as_bytes());
        let id = uuid::Builder::from_custom_bytes(hash.to_be_bytes()).into_uuid();
        self.run(format!("{} AND ID = '{id}'", plan.cql(&self.keyspace)), ()).await?;
        tracing::info!("created the table {}.{}", self.keyspace, plan.name);
        Ok(())
    }

    /// Makes the keyspace, and claims it for this deployment.
    pub async fn create_keyspace(&self) -> Result<()> {
        if self.replication().await?.is_none() {
            self.run(
                format!("CREATE KEYSPACE IF NOT EXISTS \"{}\" WITH {}", self.keyspace, self.replication_clause()),
                (),
            )
            .await?;
        }
        self.create_table(&TablePlan::definitions()).await?;
        self.define(OWNER, &self.deployment).await?;
        self.ensure_own_keyspace().await
    }

    /// Rows carry the write timestamps of their records, and index entries ones from 1970. This finds a guardrail that
    /// forbids them before the first batch does, with a deletion that is older than anything it could delete.
    pub async fn check_write_timestamps(&self) -> Result<()> {
        let cql = format!("DELETE FROM {} USING TIMESTAMP 1 WHERE name = ?", self.qualified("definitions"));
        self.run(cql, (OWNER,)).await.map_err(|error| match error {
            Error::Refused(cause) => Error::Refused(format!(
                "{cause}; Tidemark must be allowed to write with timestamps of its own, back to 1970"
            )),
            other => other,
        })
    }

    async fn ensure_own_keyspace(&self) -> Result<()> {
        match self.stored(OWNER).await? {
            Some(owner) if owner != self.deployment => Err(Error::Refused(format!(
                "the keyspace {} belongs to the deployment {owner:?}; set another `keyspace` in [cassandra]",
                self.keyspace
            ))),
            _ => Ok(()),
        }
    }

    pub async fn create_series(&self, series: &Series, stream: &Stream) -> Result<()> {
        self.create_tables(&TableName::series(&series.name), &series.definition(stream), series.is_packed()).await
    }

    pub async fn create_window(&self, window: &Window, stream: &Stream) -> Result<()> {
        let snapshots = TablePlan::snapshots();
        self.define(&snapshots.name, "{}").await?;
        self.create_table(&snapshots).await?;
        let table = TableName::window(&window.name);
        self.define_by_key(&table, Layout::of_results(&window.shape)).await?;
        self.create_tables(&table, &window.definition(stream), false).await?;
        self.create_table(&TablePlan::by_key(&table)).await?;
        self.note_ttl(&table, window.ttl).await
    }

    /// Makes both tables, or refuses if they were made for another definition. That is stored first, so that no
    /// table is ever made for one definition and claimed by another.
    async fn create_tables(&self, table: &TableName, definition: &Value, is_packed: bool) -> Result<()> {
        table.ensure_unchanged(&self.define(&table.rows, &definition.to_string()).await?, definition)?;
        self.create_table(&TablePlan::rows(table, is_packed)).await?;
        self.create_table(&TablePlan::buckets(table)).await
    }

    /// Returns the definition that stands: the one that was there, or else this one.
    pub(super) async fn define(&self, name: &str, definition: &str) -> Result<String> {
        if let Some(stored) = self.stored(name).await? {
            return Ok(stored);
        }
        let cql = format!(
            "INSERT INTO {} (name, version, definition) VALUES (?, ?, ?) IF NOT EXISTS",
            self.qualified("definitions")
        );
        self.run(cql, (name, FORMAT_VERSION, definition)).await?;
        self.stored(name).await?.ok_or_else(|| self.failed("a definition was not stored"))
    }

    pub(super) async fn stored(&self, name: &str) -> Result<Option<String>> {
        let cql = format!("SELECT version, definition FROM {} WHERE name = ?", self.qualified("definitions"));
        match self.select::<(i32, String)>(cql, (name,)).await?.pop() {
            Some((version, _)) if !(FORMAT_VERSION..=SPLIT_TABLES_VERSION).contains(&version) => {
                Err(Error::Refused(format!("the table {name} {}", too_new(version, SPLIT_TABLES_VERSION))))
            }
            found => Ok(found.map(|(_, definition)| definition)),
        }
    }

    /// The definition that the tables were made for, if they have been.
    pub async fn definition(&self, table: &TableName) -> Result<Option<String>> {
        match tokio::try_join!(self.ensure_own_keyspace(), self.stored(&table.rows)) {
            Err(_) if !self.has_table("definitions").await? => Ok(None),
            other => other.map(|((), definition)| definition),
        }
    }

    /// The definition goes last, so that a drop which is cut short frees no name that still holds data.
    pub async fn drop_tables(&self, table: &TableName) -> Result<()> {
        if self.definition(table).await?.is_none() {
            return Ok(());
        }
        let by_key = table.by_key().rows;
        for name in [&by_key, &table.rows, &table.buckets] {
            if self.has_table(name).await? {
                self.run(format!("DROP TABLE IF EXISTS {}", self.qualified(name)), ()).await?;
            }
        }
        self.run(format!("DELETE FROM {} WHERE name = ?", self.qualified("definitions")), (expiry::row_name(table),))
            .await?;
        for name in [&by_key, &super::publishers::row_name(table), &table.rows] {
            self.run(format!("DELETE FROM {} WHERE name = ? IF EXISTS", self.qualified("definitions")), (name,))
                .await?;
        }
        Ok(())
    }

    /// Drops every table that Tidemark made. The keyspace stays, because it may hold others.
    pub async fn drop_deployment(&self) -> Result<()> {
        if !self.has_table("definitions").await?
            || self.stored(OWNER).await?.is_some_and(|owner| owner != self.deployment)
        {
            return Ok(());
        }
        let names = self.select::<(String,)>(format!("SELECT name FROM {}", self.qualified("definitions")), ()).await?;
        let cql = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?";
        let tables = self.select::<(String,)>(cql.into(), (&self.keyspace,)).await?;
        let is_ours = |table: &(String,)| {
            (names.contains(table) && table.0 != OWNER)
                || ["buckets_series_", "buckets_window_"].iter().any(|prefix| table.0.starts_with(prefix))
        };
        for table in tables.iter().filter(|table| is_ours(table)).map(|(table,)| table.as_str()).chain(["definitions"])
        {
            self.run(format!("DROP TABLE IF EXISTS {}", self.qualified(table)), ()).await?;
        }
        Ok(())
    }
}
