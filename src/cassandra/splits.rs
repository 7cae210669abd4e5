//! What `definitions` says of a table whose buckets may be split into parts.

use super::{Cassandra, TableName};
use crate::Result;
use crate::format::{SPLIT_TABLES_VERSION, TABLES_VERSION};

/// The row outlasts a drop of its table, because its tombstone would hide what the next table of that name notes.
fn deletion_row(table: &TableName) -> String {
    format!("{} deleted", table.rows)
}

impl Cassandra {
    pub async fn is_split(&self, table: &TableName) -> Result<bool> {
        let cql = format!("SELECT version FROM {} WHERE name = ?", self.qualified("definitions"));
        Ok(self.select::<(i32,)>(cql, (&table.rows,)).await?.iter().any(|(version,)| *version >= SPLIT_TABLES_VERSION))
    }

    /// From now on, a build that knows no parts refuses the table.
    pub async fn mark_split(&self, table: &TableName) -> Result<()> {
        if self.is_split(table).await? {
            return Ok(());
        }
        let cql = format!("UPDATE {} SET version = ? WHERE name = ? IF version = ?", self.qualified("definitions"));
        self.run(cql, (SPLIT_TABLES_VERSION, &table.rows, TABLES_VERSION)).await?;
        if self.is_split(table).await? { Ok(()) } else { Err(self.failed("a table's new version was not stored")) }
    }

    pub async fn last_deletion(&self, table: &TableName) -> Result<Option<i64>> {
        let cql = format!("SELECT WRITETIME(definition) FROM {} WHERE name = ?", self.qualified("definitions"));
        Ok(self.select::<(i64,)>(cql, (deletion_row(table),)).await?.pop().map(|(micros,)| micros))
    }

    /// The row takes the deletion's write timestamp, so that of several the highest stands.
    pub async fn note_deletion(&self, table: &TableName, written_micros: i64) -> Result<()> {
        let cql = format!(
            "INSERT INTO {} (name, version, definition) VALUES (?, ?, '{{}}') USING TIMESTAMP ?",
            self.qualified("definitions")
        );
        self.run(cql, (deletion_row(table), TABLES_VERSION, written_micros)).await
    }
}
