//! The tables: their names and their columns.

use serde_json::Value;

use crate::Result;
use crate::config::{Config, ensure_unchanged, table_name};
use crate::format::parts::List;

/// The two tables of a series or of a window's results.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    /// The label is for messages, and reads like "series `items`".
    pub label: String,
    pub rows: String,
    pub buckets: String,
    /// The `name` under which the table `buckets` lists the buckets that hold large rows.
    pub sizes: String,
    /// Whether a partition's rows are in order of id, and only then of time.
    pub is_by_id: bool,
    kind: &'static str,
    name: String,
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
        let sizes = List::Sizes.name(&rows);
        TableName {
            label: format!("{kind} `{name}`"),
            rows,
            buckets,
            sizes,
            is_by_id: false,
            kind,
            name: name.to_owned(),
        }
    }

    /// Names the second copy of a window's results. Its buckets are listed in the same index.
    pub fn by_key(&self) -> TableName {
        let rows = table_name(&format!("by_key_{}", self.kind), &self.name);
        TableName { sizes: List::Sizes.name(&rows), rows, is_by_id: true, ..self.clone() }
    }

    pub fn ensure_unchanged(&self, stored: &str, wanted: &Value) -> Result<()> {
        ensure_unchanged(self.kind, &self.name, stored, wanted)
    }
}

/// A table as it is made if it is missing.
pub struct TablePlan {
    pub name: String,
    columns: String,
    options: String,
}

impl TablePlan {
    /// An index with another comment is older than the list of sizes, so its buckets may hold large rows unannounced.
    pub const BUCKETS_COMMENT: &str = "The buckets that hold data, and the sizes of their large rows";

    fn new(name: &str, columns: &str, options: &str) -> TablePlan {
        TablePlan { name: name.to_owned(), columns: columns.to_owned(), options: options.to_owned() }
    }

    pub fn definitions() -> TablePlan {
        TablePlan::new(
            "definitions",
            "name text PRIMARY KEY, version int, definition text",
            "comment = 'What each table was made for'",
        )
    }

    /// A deleted snapshot that comes back does no harm, so tombstones need not wait for a repair.
    pub fn snapshots() -> TablePlan {
        let columns = "log text, part text, next_offset bigint, checksum bigint, chunk int, data blob, \
                       PRIMARY KEY ((log, part), next_offset, checksum, chunk)";
        TablePlan::new("snapshots", columns, "gc_grace_seconds = 3600")
    }

    pub fn rows(table: &TableName, is_packed: bool) -> TablePlan {
        let item = if is_packed { "blob" } else { "text" };
        let order = if table.is_by_id { "id, time" } else { "time, id" };
        let columns = format!(
            "idx text, bucket timestamp, shard smallint, time timestamp, id text, item {item}, PRIMARY KEY ((idx, bucket, shard), {order})"
        );
        // Files that follow one another in time gain little from being merged early, and 16 halves how often a row is.
        let options = "compaction = {'class': 'TimeWindowCompactionStrategy', 'min_threshold': 16}";
        TablePlan::new(&table.rows, &columns, options)
    }

    pub fn by_key(window: &TableName) -> TablePlan {
        TablePlan::rows(&window.by_key(), false)
    }

    /// An index value may be empty, and a partition key of one column may not.
    pub fn buckets(table: &TableName) -> TablePlan {
        let columns = "name text, idx text, bucket timestamp, PRIMARY KEY ((name, idx), bucket)";
        TablePlan::new(&table.buckets, columns, &format!("comment = '{}'", TablePlan::BUCKETS_COMMENT))
    }

    /// All that a deployment needs.
    pub fn all(config: &Config) -> Vec<TablePlan> {
        let series = config.series.values().map(|series| (TableName::series(&series.name), series.is_packed()));
        let tables = series.chain(config.windows.keys().map(|name| (TableName::window(name), false)));
        let own =
            tables.flat_map(|(table, is_packed)| [TablePlan::rows(&table, is_packed), TablePlan::buckets(&table)]);
        let snapshots = (!config.windows.is_empty()).then(TablePlan::snapshots);
        let by_key = config.windows.keys().map(|name| TablePlan::by_key(&TableName::window(name)));
        [TablePlan::definitions()].into_iter().chain(snapshots).chain(own).chain(by_key).collect()
    }

    pub fn cql(&self, keyspace: &str) -> String {
        format!("CREATE TABLE IF NOT EXISTS \"{keyspace}\".\"{}\" ({}) WITH {}", self.name, self.columns, self.options)
    }
}
