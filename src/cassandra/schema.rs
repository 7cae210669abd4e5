//! The keyspace, its tables, and the record of what each was made for.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Cassandra;
use crate::config::{Replication, ensure_unchanged, table_name};
use crate::{Error, Result};

const WANTED_REPLICAS: usize = 3;
/// Of the tables' columns and of how rows are addressed.
const FORMAT_VERSION: i32 = 1;

/// The two tables of a series or of a window's results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    /// Such as "series `items`".
    pub label: String,
    pub rows: String,
    pub buckets: String,
    kind: &'static str,
    pub name: String,
}

impl TableName {
    pub fn series(name: &str) -> TableName {
        TableName::new("series", name)
    }

    pub fn window(name: &str) -> TableName {
        TableName::new("window", name)
    }

    fn new(kind: &'static str, name: &str) -> TableName {
        let (rows, buckets) = (table_name(kind, name), table_name(&format!("buckets_{kind}"), name));
        TableName { label: format!("{kind} `{name}`"), rows, buckets, kind, name: name.to_owned() }
    }
}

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

    async fn has_table(&self, table: &str) -> Result<bool> {
        let cql = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?";
        Ok(!self.select::<(String,)>(cql.into(), (&self.keyspace, table)).await?.is_empty())
    }

    pub(super) async fn create_table(&self, table: &str, columns: &str, options: &str) -> Result<()> {
        // Workers that race from one schema version choose one id. With two ids, the cluster's schema would split.
        let version = self.session.await_schema_agreement().await.map_err(|error| self.failed(error))?;
        if self.has_table(table).await? {
            return Ok(());
        }
        let table = self.qualified(table);
        let id = uuid::Builder::from_custom_bytes(
            xxhash_rust::xxh3::xxh3_128(format!("{version}{table}").as_bytes()).to_be_bytes(),
        );
        self.run(format!("CREATE TABLE IF NOT EXISTS {table} ({columns}) WITH ID = '{}'{options}", id.into_uuid()), ())
            .await?;
        tracing::info!("created the table {}", table.replace('"', ""));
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
        self.create_table("definitions", "name text PRIMARY KEY, version int, definition text", "").await?;
        let owner = self.define("keyspace", &self.deployment).await?;
        if owner != self.deployment {
            return Err(Error::Refused(format!(
                "the keyspace {} belongs to the deployment {owner:?}; set another `keyspace` in [cassandra]",
                self.keyspace
            )));
        }
        Ok(())
    }

    /// Makes both tables, or refuses if they were made for another definition.
    pub async fn create_tables(&self, table: &TableName, definition: &Value) -> Result<()> {
        let rows = "idx text, bucket timestamp, shard smallint, time timestamp, id text, item text, \
                    PRIMARY KEY ((idx, bucket, shard), time, id)";
        self.create_table(&table.rows, rows, " AND compaction = {'class': 'TimeWindowCompactionStrategy'}").await?;
        // An index value may be empty, and a partition key of one column may not.
        self.create_table(
            &table.buckets,
            "name text, idx text, bucket timestamp, PRIMARY KEY ((name, idx), bucket)",
            "",
        )
        .await?;
        table.ensure_unchanged(&self.define(&table.rows, &definition.to_string()).await?, definition)
    }

    /// Returns the definition that stands: the one that was there, or else this one.
    async fn define(&self, name: &str, definition: &str) -> Result<String> {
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

    async fn stored(&self, name: &str) -> Result<Option<String>> {
        let cql = format!("SELECT version, definition FROM {} WHERE name = ?", self.qualified("definitions"));
        match self.select::<(i32, String)>(cql, (name,)).await?.pop() {
            Some((version, _)) if version != FORMAT_VERSION => Err(Error::Refused(format!(
                "the table {name} has format version {version} and this build reads {FORMAT_VERSION}; upgrade Tidemark"
            ))),
            found => Ok(found.map(|(_, definition)| definition)),
        }
    }

    /// The definition that the tables were made for, if they have been.
    pub async fn definition(&self, table: &TableName) -> Result<Option<String>> {
        match self.stored(&table.rows).await {
            Err(Error::Unavailable { .. }) if !self.has_table("definitions").await? => Ok(None),
            other => other,
        }
    }

    /// The definition goes last, so that a drop which is cut short frees no name that still holds data.
    pub async fn drop_tables(&self, table: &TableName) -> Result<()> {
        for name in [&table.rows, &table.buckets] {
            self.run(format!("DROP TABLE IF EXISTS {}", self.qualified(name)), ()).await?;
        }
        if self.has_table("definitions").await? {
            self.run(format!("DELETE FROM {} WHERE name = ? IF EXISTS", self.qualified("definitions")), (&table.rows,))
                .await?;
        }
        Ok(())
    }

    /// Drops every table that Tidemark made. The keyspace stays, because it may hold others.
    pub async fn drop_deployment(&self) -> Result<()> {
        if !self.has_table("definitions").await?
            || self.stored("keyspace").await?.is_some_and(|owner| owner != self.deployment)
        {
            return Ok(());
        }
        let names = self.select::<(String,)>(format!("SELECT name FROM {}", self.qualified("definitions")), ()).await?;
        let cql = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?";
        let tables = self.select::<(String,)>(cql.into(), (&self.keyspace,)).await?;
        let is_ours = |table: &(String,)| {
            names.contains(table)
                || ["buckets_series_", "buckets_window_"].iter().any(|prefix| table.0.starts_with(prefix))
        };
        for table in tables
            .iter()
            .filter(|table| is_ours(table))
            .map(|(table,)| table.as_str())
            .chain(["snapshots", "definitions"])
        {
            self.run(format!("DROP TABLE IF EXISTS {}", self.qualified(table)), ()).await?;
        }
        Ok(())
    }
}

impl TableName {
    pub fn ensure_unchanged(&self, stored: &str, wanted: &Value) -> Result<()> {
        ensure_unchanged(self.kind, &self.name, stored, wanted)
    }
}
