//! Over how many internal partitions a window is spread. It is a row beside the window's definition.

use super::{Cassandra, TableName};
use crate::config::DEFAULT_PUBLISHERS;
use crate::{Error, Result};

pub(super) fn row_name(table: &TableName) -> String {
    format!("{} publishers", table.rows)
}

impl Cassandra {
    /// Returns the count that stands, which never changes, because a key's state lives where its partials have always gone.
    ///
    /// Call it before the window is defined. One that is defined already and has no count is older than the setting.
    pub async fn define_publishers(&self, window: &TableName, wanted: u32) -> Result<u32> {
        let count = if self.stored(&window.rows).await?.is_some() { DEFAULT_PUBLISHERS } else { wanted };
        let name = row_name(window);
        let stored = self.define(&name, &count.to_string()).await?;
        stored.parse().ok().filter(|count| *count > 0).ok_or_else(|| {
            Error::Refused(format!(
                "the row {name:?} of the table `definitions` is damaged; restore it, or drop the {}",
                window.label
            ))
        })
    }
}
