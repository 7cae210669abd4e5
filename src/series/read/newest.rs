//! Finds each id's newest row in a table that is in order of id, by hopping over the older ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;

use super::buckets::{Bucket, Buckets};
use super::request::{Partition, ReadRequest, stamp};
use crate::Result;
use crate::format::parts::marker_shard;
use crate::series::item::Version;
use crate::series::{Item, Range, Table};
use crate::time::{Span, Time};

const PARTITIONS_AT_ONCE: usize = 32;
const MAX_PAGE_ROWS: usize = 2048;
const MAX_PAGE_BYTES: usize = 8 << 20;
/// A request costs about as much as this many rows.
const ROWS_WORTH_A_HOP: usize = 32;

/// The items are by their id.
pub type Newest = BTreeMap<String, Item>;

/// Each of these rows has a marker with this write timestamp.
type DeletedAt = BTreeMap<(Time, String), i64>;

pub fn keep_newest(newest: &mut Newest, item: Item) {
    if newest.get(&item.id).is_none_or(|known| known.time < item.time) {
        newest.insert(item.id.clone(), item);
    }
}

pub async fn newest_of_each_id(table: &Arc<Table>, range: &Range) -> Result<Newest> {
    let cql = format!(
        "SELECT time, id, item, WRITETIME(item) FROM {} WHERE idx = '' AND bucket = ? AND shard = ? AND (id, time) < (?, ?) \
         ORDER BY id DESC, time DESC LIMIT ?",
        table.cassandra.qualified(&table.name.rows)
    );
    let (query, before) = (ReadRequest::new(table.clone(), range), table.cassandra.prepare(cql).await?);
    let (mut buckets, mut newest) = (Buckets::new(&query), Newest::new());
    while let Some(bucket) = buckets.next(&query).await? {
        let places = bucket.later_parts(&query).await?.into_iter().map(|part| part.place).chain([bucket.start]);
        let places: Vec<_> = places.collect();
        let shards = futures::stream::iter(0..table.layout.shards);
        let mut found = shards
            .map(|shard| newest_in_shard(&query, &before, bucket, &places, shard))
            .buffer_unordered(PARTITIONS_AT_ONCE);
        while let Some(items) = found.try_next().await? {
            items.into_iter().for_each(|item| keep_newest(&mut newest, item));
        }
    }
    Ok(newest)
}

async fn newest_in_shard(
    query: &ReadRequest,
    before: &PreparedStatement,
    bucket: Bucket,
    places: &[Time],
    shard: u16,
) -> Result<Vec<Item>> {
    let (mut deleted_at, later) = (DeletedAt::new(), places.iter().filter(|place| **place != bucket.start));
    loop {
        let versions =
            newest_unless_deleted(query, before, Partition { bucket, place: bucket.start, shard }, places, &deleted_at)
                .await?;
        // Markers can be far too many to hold, and it is rare that one hides a row.
        let mut hides_any = false;
        for &place in later.clone().filter(|_| bucket.has_markers) {
            let note = |Version { item, written_micros }| {
                let found = versions.binary_search_by(|version| version.item.id.cmp(&item.id)).map(|at| &versions[at]);
                if found.is_ok_and(|found| found.item.time == item.time && found.written_micros <= written_micros) {
                    hides_any = true;
                    deleted_at.insert((item.time, item.id), written_micros);
                }
                false
            };
            hop_through(query, before, Partition { bucket, place, shard: marker_shard(shard) }, note).await?;
        }
        if !hides_any {
            return Ok(versions.into_iter().map(|version| version.item).collect());
        }
    }
}

/// Returns the newest row of each id in one shard of all these parts, in order of id.
async fn newest_unless_deleted(
    query: &ReadRequest,
    before: &PreparedStatement,
    first: Partition,
    places: &[Time],
    deleted_at: &DeletedAt,
) -> Result<Vec<Version>> {
    fn rank(Version { item, written_micros }: &Version) -> (&String, Reverse<(Time, &i64, &String)>) {
        (&item.id, Reverse((item.time, written_micros, &item.json)))
    }
    let mut versions = Vec::new();
    for &place in places {
        let take = |version: Version| {
            let is_live = deleted_at.get(&(version.item.time, version.item.id.clone())) < Some(&version.written_micros);
            versions.extend(is_live.then_some(version));
            is_live
        };
        hop_through(query, before, Partition { place, ..first }, take).await?;
        versions.sort_by(|a, b| rank(a).cmp(&rank(b)));
        versions.dedup_by(|a, b| a.item.id == b.item.id);
    }
    Ok(versions)
}

/// Offers each id's rows to `take`, newest first, until it says that it has taken one.
async fn hop_through(
    query: &ReadRequest,
    before: &PreparedStatement,
    partition: Partition,
    mut take: impl FnMut(Version) -> bool,
) -> Result<()> {
    let bucket = partition.bucket;
    let (cassandra, times) = (&query.table.cassandra, query.range.start.time..query.range.end.time);
    let most_rows = (MAX_PAGE_BYTES / bucket.row_bytes).clamp(1, MAX_PAGE_ROWS);
    // An id is JSON, so it starts with an ASCII character that is less than this.
    let (mut place, mut rows, mut has_taken) = (("~".to_owned(), Time::MIN), 4.min(most_rows), false);
    loop {
        let _room = query.table.room_for_page(rows * bucket.row_bytes).await;
        let values = (stamp(partition.place), partition.shard as i16, &place.0, stamp(place.1), rows as i32);
        let answer =
            cassandra.session.execute_unpaged(before, values).await.map_err(|error| cassandra.failed(error))?;
        let page = cassandra.rows::<(CqlTimestamp, String, String, i64)>(answer)?;
        let is_last = page.len() < rows;
        let is_dense = page.chunk_by(|a, b| a.1 == b.1).any(|run| {
            let [newest, oldest] = [&run[0], &run[run.len() - 1]].map(|row| Time::from_millis(row.0.0));
            run.len() >= ROWS_WORTH_A_HOP
                || (run.len() == rows && is_worth_a_hop(run.len(), newest - oldest, oldest - bucket.start))
        });
        for (time, id, json, written_micros) in page {
            let time = Time::from_millis(time.0);
            has_taken &= place.0 == id;
            if times.contains(&time) && !has_taken {
                has_taken = take(Version { item: Item { time, id: id.clone(), json }, written_micros });
            }
            place = (id, if has_taken || time < times.start { Time::MIN } else { time.min(times.end) });
        }
        if is_last {
            return Ok(());
        }
        let cannot_hop = !has_taken && times.contains(&place.1) && place.1 > Time::MIN;
        rows = if is_dense && !cannot_hop { 4 } else { 2 * rows }.min(most_rows);
    }
}

/// Whether an id that has so many rows within `seen` is likely to have many more in the rest of its bucket.
fn is_worth_a_hop(rows: usize, seen: Span, rest: Span) -> bool {
    rest.times(rows as i64 - 1) >= seen.times(ROWS_WORTH_A_HOP as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_of_minutes_is_hopped_over_and_one_of_days_is_read_through() {
        let minutes = |count: i64| Span::from_seconds(60 * count);
        assert!(is_worth_a_hop(4, minutes(3), minutes(716)));
        assert!(!is_worth_a_hop(4, minutes(200), minutes(500)));
        assert!(!is_worth_a_hop(4, Span::DAY.times(3), Span::DAY.times(8)));
    }
}
