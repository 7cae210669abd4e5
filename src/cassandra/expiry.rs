//! Which of a window's results may have expired. Its `ttl` can change, so a row beside its definition remembers that.

use serde::{Deserialize, Serialize};

use super::{Cassandra, TableName};
use crate::Result;
use crate::format::TABLES_VERSION;
use crate::time::{Span, Time};

#[derive(Default, Serialize, Deserialize)]
pub struct Expiry {
    ttl: Option<Span>,
    /// Results were written under some other `ttl` until this time.
    other_until: Option<Time>,
}

impl Expiry {
    /// A window that ends by the time that this returns may have had a result that has expired.
    pub fn until(&self, now: Time) -> Option<Time> {
        self.ttl.map(|ttl| now - ttl).max(self.other_until)
    }
}

pub(super) fn row_name(table: &TableName) -> String {
    format!("{} expiry", table.rows)
}

impl Cassandra {
    pub async fn expiry(&self, table: &TableName) -> Result<Expiry> {
        Ok(self.stored(&row_name(table)).await?.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
    }

    pub(super) async fn note_ttl(&self, table: &TableName, ttl: Option<Span>) -> Result<()> {
        let known = self.expiry(table).await?;
        if known.ttl == ttl {
            return Ok(());
        }
        let expiry = Expiry { ttl, other_until: known.ttl.map(|_| Time::now()).max(known.other_until) };
        let cql = format!("INSERT INTO {} (name, version, definition) VALUES (?, ?, ?)", self.qualified("definitions"));
        self.run(cql, (row_name(table), TABLES_VERSION, serde_json::json!(expiry).to_string())).await
    }
}
