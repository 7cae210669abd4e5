//! One key's results, and each key's newest, from the table that has them by key.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::Results;
use crate::Result;
use crate::cassandra::TableName;
use crate::effect::Layout;
use crate::series::{Item, Newest, OneId, Range, Runs, Table, keep_newest, newest_of_each_id, scan};
use crate::time::Time;

/// A range of up to so many buckets is quicker to read whole than to hop through.
const FEW_BUCKETS: i64 = 20;

/// A second copy of a window's results.
#[derive(Clone)]
pub(crate) struct ByKey {
    pub table: Arc<Table>,
    /// It may lack windows that start before this, which were stored before it was made.
    complete_from: Option<Time>,
}

impl ByKey {
    /// Returns `None` until a worker has made it. `name` and `layout` are those of the window's own table.
    pub async fn attach(
        cassandra: &Arc<crate::cassandra::Cassandra>,
        name: &TableName,
        layout: Layout,
    ) -> Result<Option<ByKey>> {
        let name = name.by_key();
        let Some(complete_from) = cassandra.by_key_since(&name).await? else { return Ok(None) };
        let table = Table::attach(cassandra.clone(), name, layout.by_key()).await?.into();
        Ok(Some(ByKey { table, complete_from }))
    }
}

impl Results {
    /// Returns the part of the range that only the table by time has, and the part that the table by key has.
    fn split(&self, range: &Range) -> (Option<Range>, Option<(&Arc<Table>, Range)>) {
        let Some(ByKey { table, complete_from }) = &self.by_key else { return (Some(range.clone()), None) };
        let older = complete_from.map(|from| range.clone().to(range.to.map_or(from, |to| to.min(from))));
        (older, Some((table, Range { from: range.from.max(*complete_from), ..range.clone() })))
    }

    /// `key` is JSON.
    pub(super) fn history(&self, key: &str, range: &Range) -> Runs {
        let (older, newer) =
            self.split(&Range { id: Some(OneId { id: key.into(), step: self.step }), ..range.clone() });
        let parts = older.map(|range| (&self.table, range)).into_iter().chain(newer);
        let scans: Vec<_> = parts.map(|(table, range)| scan(table.clone(), &range)).collect();
        futures::stream::iter(scans).flatten().boxed()
    }

    /// Returns the newest window of this key, or of each, in order of key. The range has only its times.
    pub(super) async fn newest(&self, key: Option<&str>, range: &Range) -> Result<Vec<Item>> {
        let id = key.map(|key| OneId { id: key.into(), step: self.step });
        let range = Range { id, from: range.from, to: range.to, ..Range::all() };
        let length = range.to.unwrap_or_else(Time::now) - range.from.unwrap_or(Time::MIN);
        let (mut newest, mut rest) = (Newest::new(), Some(range.clone()));
        match self.split(&range) {
            (older, Some((table, newer))) if key.is_some() => {
                let found = scan(table.clone(), &newer.reversed().limit(1)).try_concat().await?;
                if !found.is_empty() {
                    return Ok(found);
                }
                rest = older;
            }
            (older, Some((table, newer))) if length > self.table.layout.bucket.times(FEW_BUCKETS) => {
                // Hops fail where many rows have expired, and the plain read below does not.
                if let Ok(found) = newest_of_each_id(table, &newer).await {
                    (newest, rest) = (found, older);
                }
            }
            _ => {}
        }
        if let Some(mut runs) = rest.map(|rest| scan(self.table.clone(), &rest)) {
            while let Some(run) = runs.try_next().await? {
                run.into_iter().for_each(|item| keep_newest(&mut newest, item));
            }
        }
        Ok(newest.into_values().collect())
    }
}
