//! From when a table is complete. It is a row beside the table's definition.

use super::{Cassandra, TableName};
use crate::Result;
use crate::format::{Coverage, TABLES_VERSION};
use crate::position::Offset;

fn row_name(table: &TableName) -> String {
    format!("{} coverage", table.rows)
}

impl Cassandra {
    /// A higher `version` wins. So does any that is written after the table has been dropped and made again.
    pub async fn set_coverage(&self, table: &TableName, coverage: Coverage, version: Offset) -> Result<()> {
        let definitions = self.qualified("definitions");
        let made = format!("SELECT WRITETIME(definition) FROM {definitions} WHERE name = ?");
        let Some((made_micros,)) = self.select::<(i64,)>(made, (&table.rows,)).await?.pop() else { return Ok(()) };
        let insert =
            format!("INSERT INTO {definitions} (name, version, definition) VALUES (?, ?, ?) USING TIMESTAMP ?");
        let json = serde_json::json!(coverage).to_string();
        self.run(insert, (row_name(table), TABLES_VERSION, json, made_micros + version.0)).await
    }

    pub async fn coverage(&self, table: &TableName) -> Result<Coverage> {
        let cql = format!(
            "SELECT name, definition, WRITETIME(definition) FROM {} WHERE name IN ?",
            self.qualified("definitions")
        );
        let rows = self.select::<(String, String, i64)>(cql, ([table.rows.clone(), row_name(table)].to_vec(),)).await?;
        // A row that is older than the definition is of a table that was dropped.
        let newest = rows.into_iter().max_by_key(|(name, _, micros)| (*micros, name.len()));
        let own = newest.filter(|(name, ..)| *name != table.rows);
        Ok(own.and_then(|(_, json, _)| serde_json::from_str(&json).ok()).unwrap_or_default())
    }
}
