//! The statements that read a table's rows, and those that only a table with split buckets needs.

use futures::future::try_join_all;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::OnceCell;

use crate::Result;
use crate::cassandra::{Cassandra, TableName};

pub const PARTITION: &str = "WHERE idx = ? AND bucket = ? AND shard = ?";

pub struct RowReads {
    select: String,
    /// The first statement reads forwards, and the second backwards.
    pub list_rows: [PreparedStatement; 2],
    /// `None` where a guardrail forbids ALLOW FILTERING. Only some reads need it, so writers never ask.
    rows_of_id: OnceCell<Option<PreparedStatement>>,
    pub rows_of_id_at: PreparedStatement,
}

impl RowReads {
    pub async fn prepare(cassandra: &Cassandra, name: &TableName, columns: &str) -> Result<RowReads> {
        let select = format!("SELECT {columns} FROM {} {PARTITION}", cassandra.qualified(&name.rows));
        let (list_rows, backwards) = match name.is_by_id {
            true => (format!("{select} AND id = ? AND time >= ? AND time < ?"), "id DESC, time DESC"),
            false => (format!("{select} AND (time, id) >= (?, ?) AND (time, id) < (?, ?)"), "time DESC, id DESC"),
        };
        let statements =
            [format!("{list_rows} ORDER BY {backwards}"), list_rows, format!("{select} AND time IN ? AND id = ?")];
        let prepared = try_join_all(statements.map(|cql| cassandra.prepare(cql))).await?;
        let [rows_back, rows, rows_of_id_at] = prepared.try_into().expect("one for each statement");
        Ok(RowReads { select, list_rows: [rows, rows_back], rows_of_id: OnceCell::new(), rows_of_id_at })
    }

    pub async fn rows_of_id(&self, cassandra: &Cassandra) -> Result<Option<&PreparedStatement>> {
        let cql = format!("{} AND time >= ? AND time < ? AND id = ? ALLOW FILTERING", self.select);
        Ok(self.rows_of_id.get_or_try_init(|| cassandra.prepare_if_allowed(cql)).await?.as_ref())
    }
}

/// A writer asks for the write timestamps of rows in other parts.
pub struct WriteTimeReads {
    pub between: PreparedStatement,
    pub of_each: PreparedStatement,
}

impl WriteTimeReads {
    pub async fn prepare(cassandra: &Cassandra, name: &TableName) -> Result<WriteTimeReads> {
        let select = format!("SELECT time, id, WRITETIME(item) FROM {} {PARTITION}", cassandra.qualified(&name.rows));
        let key = if name.is_by_id { "(id, time)" } else { "(time, id)" };
        let (between, of_each) = tokio::try_join!(
            cassandra.prepare(format!("{select} AND {key} >= (?, ?) AND {key} <= (?, ?)")),
            cassandra.prepare(format!("{select} AND {key} IN ?")),
        )?;
        Ok(WriteTimeReads { between, of_each })
    }
}
