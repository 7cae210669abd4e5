//! Remembers from when the table that has a window's results by key is complete.

use scylla::value::CqlTimestamp;

use super::{Cassandra, TableName};
use crate::Result;
use crate::effect::Layout;
use crate::time::{Span, Time};

/// A worker that knows no such table stops within moments of a rolling upgrade, but its windows may lie a little ahead.
const UPGRADE_MARGIN: Span = Span::from_seconds(3600);

impl Cassandra {
    /// Call it before the window is defined. One that is defined already may have results.
    pub(super) async fn define_by_key(&self, window: &TableName, layout: Layout) -> Result<()> {
        let table = window.by_key();
        if self.stored(&table.rows).await?.is_some() {
            return Ok(());
        }
        let mut complete_from = None;
        if self.stored(&window.rows).await?.is_some() && self.has_table(&window.buckets).await? {
            let cql = format!(
                "SELECT bucket FROM {} WHERE name = ? AND idx = '' ORDER BY bucket DESC LIMIT 1",
                self.qualified(&window.buckets)
            );
            let newest = self.select::<(CqlTimestamp,)>(cql, (&window.rows,)).await?.pop();
            complete_from = newest
                .map(|(start,)| Time::from_millis(start.0) + layout.bucket)
                .max(Some(Time::now() + UPGRADE_MARGIN));
        }
        self.define(&table.rows, &serde_json::json!(complete_from).to_string()).await.map(drop)
    }

    /// Returns `None` if there is no such table. Otherwise it returns the start before which it may lack windows, if it may.
    pub async fn by_key_since(&self, table: &TableName) -> Result<Option<Option<Time>>> {
        let (stored, is_made) = tokio::try_join!(self.stored(&table.rows), self.has_table(&table.rows))?;
        Ok(stored.filter(|_| is_made).and_then(|json| serde_json::from_str(&json).ok()))
    }
}
