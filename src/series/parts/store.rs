//! What the writers of a table share, kept in its bucket index and beside its definition.

use std::collections::HashMap;
use std::ops::Range;

use async_trait::async_trait;
use itertools::Itertools;
use scylla::deserialize::row::DeserializeRow;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlTimestamp, CqlValue};

use super::{Entries, PartStore, RowWrite};
use crate::Result;
use crate::format::parts::{List, marker_shard};
use crate::series::read::{IndexPager, stamp};
use crate::series::sizes::unlisted_row_bytes;
use crate::series::table::Table;
use crate::time::Time;

const MAX_PAGE_ROWS: usize = 5000;
/// The manual asks no more of the guardrail on `IN`.
const KEYS_A_REQUEST: usize = 20;
const REQUESTS_AT_ONCE: usize = 16;

impl Table {
    /// Returns all rows from the first wanted one to the last, if those are few. That spares asking for each by name.
    async fn between<Row: for<'a, 'b> DeserializeRow<'a, 'b>>(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
        wanted: usize,
    ) -> Option<Vec<Row>> {
        if wanted <= KEYS_A_REQUEST {
            return None;
        }
        let mut statement = statement.clone();
        statement.set_page_size((4 * wanted).min(MAX_PAGE_ROWS) as i32);
        // Too many tombstones fail this request, and not those that name their rows.
        let answer = self.cassandra.session.execute_single_page(&statement, values, Default::default()).await;
        let (page, more) = answer.ok()?;
        self.cassandra.rows(page).ok().filter(|_| more.finished())
    }

    async fn each_of<Row: for<'a, 'b> DeserializeRow<'a, 'b>>(
        &self,
        statement: &PreparedStatement,
        requests: Vec<impl SerializeRow>,
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for some in requests.chunks(REQUESTS_AT_ONCE) {
            let answers =
                Vec::from_iter(some.iter().map(|values| self.cassandra.session.execute_unpaged(statement, values)));
            for answer in futures::future::try_join_all(answers).await.map_err(|error| self.cassandra.failed(error))? {
                rows.extend(self.cassandra.rows(answer)?);
            }
        }
        Ok(rows)
    }
}

#[async_trait]
impl PartStore for Table {
    async fn add(&self, entries: Vec<Entries<'_>>) -> Result<()> {
        self.add_entries(entries).await
    }

    async fn keys(&self, list: List, index: &str, range: Range<i64>) -> Result<Vec<i64>> {
        let range = [range.start, range.end].map(Time::from_millis);
        let mut pager = IndexPager::new(list.name(&self.name.rows), range, false, MAX_PAGE_ROWS);
        let mut keys = Vec::new();
        while let Some(key) = pager.next(self, index).await? {
            keys.push(key.millis());
        }
        Ok(keys)
    }

    async fn find(&self, list: List, index: &str, keys: &[i64]) -> Result<Vec<i64>> {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(Vec::new()) };
        let name = list.name(&self.name.rows);
        let range = (&name, index, CqlTimestamp(*first), CqlTimestamp(last + 1));
        let found: Vec<(CqlTimestamp,)> = match self.between(&self.list_buckets[0], range, keys.len()).await {
            Some(found) => found,
            None => {
                let named = |keys: &[i64]| (&name, index, Vec::from_iter(keys.iter().copied().map(CqlTimestamp)));
                let requests = keys.chunks(KEYS_A_REQUEST).map(named).collect();
                self.each_of(self.find_entries().await?, requests).await?
            }
        };
        Ok(found.into_iter().map(|(key,)| key.0).collect())
    }

    async fn write_times(
        &self,
        index: &str,
        place: Time,
        shard: u16,
        rows: &[RowWrite<'_>],
    ) -> Result<Vec<Option<i64>>> {
        let ends = rows.iter().minmax_by_key(|row| (self.name.is_by_id.then_some(row.id), row.time, row.id));
        let Some((first, last)) = ends.into_option() else { return Ok(Vec::new()) };
        let key = |row: &RowWrite<'_>| {
            let (time, id) = (CqlValue::Timestamp(stamp(row.time)), CqlValue::Text(row.id.into()));
            if self.name.is_by_id { (id, time) } else { (time, id) }
        };
        let are_markers = shard == marker_shard(first.shard);
        let (reads, place, shard) = (self.write_time_reads().await?, stamp(place), shard as i16);
        let (from, to) = (key(first), key(last));
        let range = (index, place, shard, from.0, from.1, to.0, to.1);
        // Cassandra reads an item to give its write timestamp, so a page is only for rows that are known to be small.
        let is_small = |row: &RowWrite<'_>| !row.is_deletion && row.bytes <= unlisted_row_bytes(self.layout);
        let wanted = if are_markers || rows.iter().all(is_small) { rows.len() } else { 0 };
        let found: Vec<(CqlTimestamp, String, i64)> = match self.between(&reads.between, range, wanted).await {
            Some(found) => found,
            None => {
                let named = |rows: &[RowWrite<'_>]| (index, place, shard, Vec::from_iter(rows.iter().map(key)));
                let requests = rows.chunks(KEYS_A_REQUEST).map(named).collect();
                self.each_of(&reads.of_each, requests).await?
            }
        };
        let found: HashMap<_, _> = found.iter().map(|(time, id, micros)| ((time.0, id.as_str()), *micros)).collect();
        Ok(rows.iter().map(|row| found.get(&(row.time.millis(), row.id)).copied()).collect())
    }

    async fn is_split(&self) -> Result<bool> {
        self.cassandra.is_split(&self.name).await
    }

    async fn mark_split(&self) -> Result<()> {
        self.cassandra.mark_split(&self.name).await
    }

    async fn last_deletion(&self) -> Result<Option<i64>> {
        self.cassandra.last_deletion(&self.name).await
    }

    async fn note_deletion(&self, written_micros: i64) -> Result<()> {
        self.cassandra.note_deletion(&self.name, written_micros).await
    }
}
