//! Decides which part of its bucket each write goes to.
//!
//! A reader cannot see tombstones, so a deleted row must have one in every part that it is in or may yet come to, as
//! when an old owner wakes. Two orders of steps make sure of that:
//!
//! - A deletion is recorded, and only then are the extents read to see which parts get a tombstone. Part 0 always does.
//! - An extent is listed, and only then are the deletions read. A row that may have a later one goes to part 0.
//!
//! So either the deletion sees the extent, or the put sees the deletion.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use compact_str::CompactString;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};

use super::sampling::{Sampler, is_full};
use super::{BucketWrites, Catalog, Entries, PartStore, RowWrite};
use crate::Result;
use crate::format::parts::{Extent, Generation, List, Part, Sample};
use crate::series::sizes::SizeEntry;
use crate::time::Time;

/// Cassandra keeps a tombstone for this long by default.
const GRACE_SECONDS: i64 = 10 * 86_400;
/// A writer learns of a split from its first sample, which a program that writes a few rows and ends may never have.
/// So each writer reads the catalogs of this many buckets when it first meets them.
const FIRST_LOOKS: usize = 256;
const MAX_KNOWN_BUCKETS: usize = 100_000;
const BUCKETS_AT_ONCE: usize = 16;

/// Sends one of a bucket's writes to one part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    pub part: Part,
    /// Its number among the bucket's writes.
    pub write: usize,
}

/// Where this writer puts the rows of a split bucket.
#[derive(Clone, Copy)]
struct Position {
    generation: Generation,
    listed: Option<Listed>,
}

/// An extent that this writer has listed.
#[derive(Clone, Copy)]
struct Listed {
    extent: Extent,
    expiry: i64,
    /// Every deletion with a higher write timestamp has seen the extent.
    last_deletion: Option<i64>,
}

/// One writer of one table. Forgetting what it knows costs only a few requests.
pub struct Router {
    sampler: Sampler,
    positions: Mutex<HashMap<(CompactString, Time), Position>>,
    looks: AtomicUsize,
    is_split: AtomicBool,
}

impl Router {
    pub fn new(partition_bytes: u64) -> Router {
        let (positions, looks, is_split) = Default::default();
        Router { sampler: Sampler::new(partition_bytes), positions, looks, is_split }
    }

    /// Returns sorted placements for each bucket, by its number. The writes of a bucket that it leaves out go to part 0.
    pub async fn route(
        &self,
        store: &impl PartStore,
        buckets: &[BucketWrites<'_>],
        now_seconds: i64,
    ) -> Result<BTreeMap<usize, Vec<Placement>>> {
        let deletes_in_parts = record_deletions(store, buckets, now_seconds).await? && self.is_split(store).await?;
        let mut routings = Vec::new();
        for (number, rows) in buckets.iter().enumerate() {
            let known = self.positions.lock().expect("no holder panics").get(&key(rows)).copied();
            let looks = (deletes_in_parts && rows.writes.iter().any(|write| write.is_tombstone))
                || (known.is_none() && rows.is_new && self.looks.fetch_add(1, Relaxed) < FIRST_LOOKS);
            if looks || known.is_some() || rows.writes.iter().any(|write| self.sampler.sample(write).is_some()) {
                routings.push(async move { Ok((number, self.route_bucket(store, rows, known, looks).await?)) });
            }
        }
        let mut routed: BTreeMap<_, _> = some_at_once(routings).await?.into_iter().collect();
        routed.retain(|_, placements| placements.iter().any(|placement| placement.part > 0));
        Ok(routed)
    }

    async fn is_split(&self, store: &impl PartStore) -> Result<bool> {
        if !self.is_split.load(Relaxed) && store.is_split().await? {
            self.is_split.store(true, Relaxed);
        }
        Ok(self.is_split.load(Relaxed))
    }

    async fn route_bucket(
        &self,
        store: &impl PartStore,
        rows: &BucketWrites<'_>,
        known: Option<Position>,
        looks: bool,
    ) -> Result<Vec<Placement>> {
        let mut position = known.unwrap_or(Position { generation: Generation::UNSPLIT, listed: None });
        let catalog = if looks { Some(Catalog::read(store, rows.index, rows.bucket).await?) } else { None };
        position.generation = position.generation.max(catalog.as_ref().map_or(Generation::UNSPLIT, Catalog::newest));
        let mut placements = Vec::with_capacity(rows.writes.len());
        for (number, write) in rows.writes.iter().enumerate().filter(|(_, write)| write.is_tombstone) {
            let homes = catalog.as_ref().map_or(vec![0], |catalog| catalog.homes(write.time, write.hash));
            placements.extend(homes.into_iter().map(|part| Placement { part, write: number }));
        }
        let mut start = 0;
        while start < rows.writes.len() {
            let stretch = self.make_room(store, rows, start, &mut position.generation).await?;
            start = stretch.end;
            placements.extend(place_puts(store, rows, stretch, &mut position).await?);
        }
        if position.generation != Generation::UNSPLIT {
            let mut positions = self.positions.lock().expect("no holder panics");
            if positions.len() >= MAX_KNOWN_BUCKETS {
                positions.clear();
            }
            positions.insert(key(rows), position);
        }
        placements.sort_unstable();
        Ok(placements)
    }

    /// Moves on to a generation that has room for a stretch of writes from `start`, and returns that stretch. Samples go
    /// before their rows, so that writers which race cannot all take the same room.
    async fn make_room(
        &self,
        store: &impl PartStore,
        rows: &BucketWrites<'_>,
        start: usize,
        generation: &mut Generation,
    ) -> Result<Range<usize>> {
        // A row that has expired still takes room for as long as it is a tombstone.
        let (index, expiry) = (rows.index, rows.lifetime.given + GRACE_SECONDS);
        loop {
            let stretch = start..start + self.sampler.stretch(&rows.writes[start..], *generation);
            let (writes, mut partitions) = (&rows.writes[stretch.clone()], BTreeMap::<_, Vec<i64>>::new());
            for (hash, sample) in writes.iter().filter_map(|write| Some((write.hash, self.sampler.sample(write)?))) {
                let list = List::Samples { place: rows.bucket.place_of(generation.part_for(hash)) };
                partitions.entry((list, sample.shard)).or_default().push(sample.key());
            }
            let reads: Vec<_> =
                partitions.keys().map(|&(list, shard)| store.keys(list, index, Sample::keys_of(shard))).collect();
            store
                .add(partitions.into_iter().map(|((list, _), keys)| Entries { list, index, keys, expiry }).collect())
                .await?;
            if !some_at_once(reads).await?.iter().any(|keys| is_full(keys)) {
                return Ok(stretch);
            }
            let catalog = Catalog::read(store, index, rows.bucket).await?;
            let Some(next) = catalog.after(*generation, writes[writes.len() / 2].time) else { return Ok(stretch) };
            *generation = next;
        }
    }

    /// Finds the older versions of rows that have just been written as `routed` says. Where a row can expire before an older
    /// version does, that one must go. Returns each with its bucket's number and its write timestamp.
    pub async fn superseded(
        &self,
        store: &impl PartStore,
        buckets: &[BucketWrites<'_>],
        routed: &BTreeMap<usize, Vec<Placement>>,
    ) -> Result<Vec<(usize, Placement, i64)>> {
        if !self.is_split(store).await? {
            return Ok(Vec::new());
        }
        let mut searches = Vec::new();
        for (number, rows) in buckets.iter().enumerate() {
            let unsplit = || (0..rows.writes.len()).map(|write| Placement { part: 0, write }).collect();
            searches.push(async move {
                let found = older_versions(store, rows, routed.get(&number).cloned().unwrap_or_else(unsplit)).await?;
                Ok(Vec::from_iter(found.into_iter().map(|(placement, micros)| (number, placement, micros))))
            });
        }
        Ok(some_at_once(searches).await?.concat())
    }
}

fn key(rows: &BucketWrites<'_>) -> (CompactString, Time) {
    (rows.index.into(), rows.bucket.start)
}

async fn some_at_once<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    futures::stream::iter(requests).buffer_unordered(BUCKETS_AT_ONCE).try_collect().await
}

/// Returns whether there are any. It cannot wait until a bucket is split, because the put that comes too late may come
/// after that.
async fn record_deletions(store: &impl PartStore, buckets: &[BucketWrites<'_>], now_seconds: i64) -> Result<bool> {
    let (mut entries, mut last) = (Vec::<Entries<'_>>::new(), None);
    for &BucketWrites { index, bucket, writes, .. } in buckets {
        for write in writes.iter().filter(|write| write.is_tombstone) {
            let list = List::Deletions { bucket: bucket.start, shard: write.shard };
            let key = bucket.deletion_key(write.time, write.hash);
            match entries.last_mut().filter(|open| (open.list, open.index) == (list, index)) {
                Some(open) => open.keys.push(key),
                None => entries.push(Entries { list, index, keys: vec![key], expiry: now_seconds + GRACE_SECONDS }),
            }
            last = last.max(Some(write.written_micros));
        }
    }
    let Some(last) = last else { return Ok(false) };
    futures::try_join!(store.add(entries), store.note_deletion(last))?;
    Ok(true)
}

async fn place_puts(
    store: &impl PartStore,
    rows: &BucketWrites<'_>,
    stretch: Range<usize>,
    position: &mut Position,
) -> Result<Vec<Placement>> {
    let (BucketWrites { index, bucket, writes, .. }, generation) = (*rows, position.generation);
    let mut placements: Vec<_> = (stretch.filter(|write| !writes[*write].is_tombstone))
        .map(|write| Placement { part: generation.part_for(writes[write].hash), write })
        .collect();
    let times = placements.iter().map(|placement| (writes[placement.write].time, writes[placement.write].last_time));
    let times = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let Some((first, last)) = times.filter(|_| generation != Generation::UNSPLIT) else { return Ok(placements) };

    let needed = Extent { generation, from: bucket.tick(first), until: bucket.tick(last) };
    let listed = match position.listed {
        Some(listed) if listed.extent.covers(needed) && listed.expiry >= rows.lifetime.needed => listed,
        earlier => *position.listed.insert(list(store, rows, needed, earlier).await?),
    };
    for shard in placements.chunk_by_mut(|a, b| writes[a.write].shard == writes[b.write].shard) {
        let key_if_old = |write: &RowWrite<'_>| {
            (Some(write.written_micros) <= listed.last_deletion).then(|| bucket.deletion_key(write.time, write.hash))
        };
        let mut keys: Vec<_> = shard.iter().filter_map(|placement| key_if_old(&writes[placement.write])).collect();
        if keys.is_empty() {
            continue;
        }
        keys.sort_unstable();
        let deletions = List::Deletions { bucket: bucket.start, shard: writes[shard[0].write].shard };
        let deleted = store.find(deletions, index, &keys).await?;
        for placement in shard {
            if key_if_old(&writes[placement.write]).is_some_and(|key| deleted.binary_search(&key).is_ok()) {
                placement.part = 0;
            }
        }
    }
    Ok(placements)
}

/// Tells readers and deleters where rows are about to go.
async fn list(
    store: &impl PartStore,
    rows: &BucketWrites<'_>,
    needed: Extent,
    earlier: Option<Listed>,
) -> Result<Listed> {
    let (BucketWrites { index, bucket, .. }, expiry) = (*rows, rows.lifetime.given);
    if earlier.is_none_or(|earlier| earlier.extent.generation != needed.generation) {
        store.mark_split().await?;
    }
    let extent = needed.with_room(earlier.map(|earlier| earlier.extent), bucket);
    let places = extent.generation.parts().map(|part| bucket.place_of(part).millis()).collect();
    let lists = [
        (List::Extents { bucket: bucket.start }, vec![extent.key()]),
        (List::Sizes, vec![SizeEntry::of_split(bucket.start).key().millis()]),
        (List::Buckets, places),
    ];
    store.add(lists.map(|(list, keys)| Entries { list, index, keys, expiry }).into()).await?;
    Ok(Listed { extent, expiry, last_deletion: store.last_deletion().await? })
}

/// Each of two writers looks after it has written, so at least one of them sees both versions.
async fn older_versions(
    store: &impl PartStore,
    rows: &BucketWrites<'_>,
    placements: Vec<Placement>,
) -> Result<Vec<(Placement, i64)>> {
    let catalog = Catalog::read(store, rows.index, rows.bucket).await?;
    let mut to_look_in = BTreeMap::<(Part, u16), Vec<Placement>>::new();
    for own in placements.into_iter().filter(|own| !rows.writes[own.write].is_tombstone) {
        let write = &rows.writes[own.write];
        for part in catalog.homes(write.time, write.hash).into_iter().filter(|part| *part != own.part) {
            to_look_in.entry((part, write.shard)).or_default().push(own);
        }
    }
    let mut searches = Vec::new();
    for ((part, _), mut owns) in to_look_in {
        owns.sort_unstable_by_key(|own| own.write);
        searches.push(async move {
            let writes: Vec<_> = owns.iter().map(|own| rows.writes[own.write]).collect();
            let found = store.write_times(rows.index, rows.bucket.place_of(part), &writes).await?;
            let older = |(own, other): (Placement, Option<i64>)| {
                let (other, written) = (other?, rows.writes[own.write].written_micros);
                (other != written).then_some(if other < written {
                    (Placement { part, ..own }, other)
                } else {
                    (own, written)
                })
            };
            Ok(Vec::from_iter(owns.into_iter().zip(found).filter_map(older)))
        });
    }
    Ok(some_at_once(searches).await?.concat())
}
