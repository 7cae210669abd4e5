//! Decides which part of its bucket each write goes to.
//!
//! A reader cannot see tombstones, so a deleted row needs one in every part that it may yet come to, as when an old owner
//! wakes. That would fill the parts that are full already. So a deletion from a split bucket is a marker: a row that is
//! placed like any other, and that readers do see. One from an unsplit bucket is only a tombstone, by two orders of steps:
//!
//! - The deletion is recorded, and only then are the extents read. If there are any, it becomes a marker after all.
//! - An extent is listed, and only then are the deletions read. A row that may have a later one goes to part 0.
//!
//! So either the deletion sees the extent, or the put sees the deletion.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use compact_str::CompactString;
use foldhash::HashMap;

use super::sampling::{Sampler, is_full};
use super::{BucketWrites, Catalog, Entries, GRACE_SECONDS, PartStore, RowWrite, some_at_once};
use crate::Result;
use crate::format::parts::{Extent, Generation, List, Part, Sample};
use crate::series::sizes::SizeEntry;
use crate::time::Time;

/// A writer learns of a split from its first sample, which a program that writes a few rows and ends may never have.
/// So each writer reads the catalogs of this many buckets when it first meets them.
const FIRST_LOOKS: usize = 256;
const MAX_KNOWN_BUCKETS: usize = 100_000;

/// Sends one of a bucket's writes to one part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    pub part: Part,
    pub is_marker: bool,
    /// Its number among the bucket's writes.
    pub write: usize,
}

/// Sorted placements for each bucket, by its number. The writes of a bucket that it leaves out go to part 0.
pub type Routed = BTreeMap<usize, Vec<Placement>>;

impl Placement {
    pub fn of_row(part: Part, write: usize) -> Placement {
        Placement { part, is_marker: false, write }
    }

    pub fn unsplit(rows: &BucketWrites<'_>) -> impl Iterator<Item = Placement> + use<> {
        (0..rows.writes.len()).map(|write| Placement::of_row(0, write))
    }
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
    has_markers: bool,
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

    pub async fn route(
        &self,
        store: &impl PartStore,
        buckets: &[BucketWrites<'_>],
        now_seconds: i64,
    ) -> Result<Routed> {
        let mut routings = Vec::new();
        for (number, rows) in buckets.iter().enumerate() {
            let known = self.position(rows);
            let looks = known.is_none() && rows.is_new && self.looks.fetch_add(1, Relaxed) < FIRST_LOOKS;
            if looks || known.is_some() || rows.writes.iter().any(|write| self.sampler.sample(write).is_some()) {
                routings.push(async move {
                    let least = if looks { newest_generation(store, rows).await? } else { Generation::UNSPLIT };
                    Ok((number, self.route_bucket(store, rows, least).await?))
                });
            }
        }
        let mut routed: Routed = some_at_once(routings).await?.into_iter().collect();
        let tombstones = record_deletions(store, buckets, &routed, now_seconds).await?;
        if !tombstones.is_empty() && self.is_split(store).await? {
            let mut checks = Vec::new();
            for (number, writes) in tombstones {
                checks.push(async move { Ok((number, self.markers_if_split(store, &buckets[number], writes).await?)) });
            }
            for (number, markers) in some_at_once(checks).await?.into_iter().filter(|(_, markers)| !markers.is_empty())
            {
                let rows = &buckets[number];
                let placements = routed.entry(number).or_insert_with(|| Placement::unsplit(rows).collect());
                placements.retain(|to| to.is_marker || !rows.writes[to.write].is_deletion);
                placements.extend(markers);
                placements.sort_unstable();
            }
        }
        routed.retain(|number, placements| {
            self.position(&buckets[*number]).is_some() || placements.iter().any(|placement| placement.part > 0)
        });
        Ok(routed)
    }

    pub async fn is_split(&self, store: &impl PartStore) -> Result<bool> {
        if !self.is_split.load(Relaxed) && store.is_split().await? {
            self.is_split.store(true, Relaxed);
        }
        Ok(self.is_split.load(Relaxed))
    }

    fn position(&self, rows: &BucketWrites<'_>) -> Option<Position> {
        self.positions.lock().expect("no holder panics").get(&key(rows)).copied()
    }

    /// Places these deletions again, unless the bucket is still unsplit.
    async fn markers_if_split(
        &self,
        store: &impl PartStore,
        rows: &BucketWrites<'_>,
        numbers: Vec<usize>,
    ) -> Result<Vec<Placement>> {
        let newest = newest_generation(store, rows).await?;
        if newest == Generation::UNSPLIT {
            return Ok(Vec::new());
        }
        let writes = Vec::from_iter(numbers.iter().map(|number| rows.writes[*number]));
        let markers = self.route_bucket(store, &BucketWrites { writes: &writes, ..*rows }, newest).await?;
        Ok(markers.into_iter().map(|marker| Placement { write: numbers[marker.write], ..marker }).collect())
    }

    async fn route_bucket(
        &self,
        store: &impl PartStore,
        rows: &BucketWrites<'_>,
        least: Generation,
    ) -> Result<Vec<Placement>> {
        let mut position = self.position(rows).unwrap_or(Position { generation: least, listed: None });
        position.generation = position.generation.max(least);
        let (mut placements, mut start) = (Vec::with_capacity(rows.writes.len()), 0);
        while start < rows.writes.len() {
            let stretch = self.make_room(store, rows, start, &mut position.generation).await?;
            start = stretch.end;
            placements.extend(place(store, rows, stretch, &mut position).await?);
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
        let index = rows.index;
        loop {
            // A row that has expired still takes room for as long as it is a tombstone.
            let expiry = GRACE_SECONDS
                + if *generation == Generation::UNSPLIT { rows.unsplit_until } else { rows.lifetime.given };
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
}

fn key(rows: &BucketWrites<'_>) -> (CompactString, Time) {
    (rows.index.into(), rows.bucket.start)
}

async fn newest_generation(store: &impl PartStore, rows: &BucketWrites<'_>) -> Result<Generation> {
    Ok(Catalog::read(store, rows.index, rows.bucket).await?.newest())
}

/// Returns the deletions that are no markers, by bucket. Their record cannot wait until the bucket is split, because the
/// put that comes too late may come after that.
async fn record_deletions(
    store: &impl PartStore,
    buckets: &[BucketWrites<'_>],
    routed: &Routed,
    now_seconds: i64,
) -> Result<Vec<(usize, Vec<usize>)>> {
    let (mut entries, mut tombstones, mut last) = (Vec::new(), Vec::new(), None);
    for (number, &BucketWrites { index, bucket, writes, .. }) in buckets.iter().enumerate() {
        let mut own = Vec::from_iter((0..writes.len()).filter(|write| writes[*write].is_deletion));
        last = last.max(own.iter().map(|write| writes[*write].written_micros).max());
        if let Some(placements) = routed.get(&number) {
            own.retain(|write| placements.binary_search(&Placement::of_row(0, *write)).is_ok());
        }
        for shard in own.chunk_by(|a, b| writes[*a].shard == writes[*b].shard) {
            let list = List::Deletions { bucket: bucket.start, shard: writes[shard[0]].shard };
            let keys = shard.iter().map(|at| bucket.deletion_key(writes[*at].time, writes[*at].hash)).collect();
            entries.push(Entries { list, index, keys, expiry: now_seconds + GRACE_SECONDS });
        }
        tombstones.extend((!own.is_empty()).then_some((number, own)));
    }
    if let Some(last) = last {
        futures::try_join!(store.add(entries), store.note_deletion(last))?;
    }
    Ok(tombstones)
}

async fn place(
    store: &impl PartStore,
    rows: &BucketWrites<'_>,
    stretch: Range<usize>,
    position: &mut Position,
) -> Result<Vec<Placement>> {
    let (BucketWrites { index, bucket, writes, .. }, generation) = (*rows, position.generation);
    if generation == Generation::UNSPLIT {
        return Ok(stretch.map(|write| Placement::of_row(0, write)).collect());
    }
    let times = writes[stretch.clone()].iter().map(|write| (write.time, write.last_time));
    let (first, last) = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("no stretch is empty");
    let mut placements = Vec::from_iter(stretch.map(|write| Placement {
        part: generation.part_for(writes[write].hash),
        is_marker: writes[write].is_deletion,
        write,
    }));
    let has_markers = placements.iter().any(|placement| placement.is_marker);

    let needed = Extent { generation, from: bucket.tick(first), until: bucket.tick(last) };
    let listed = match position.listed {
        Some(listed)
            if listed.extent.covers(needed)
                && listed.expiry >= rows.lifetime.needed
                && listed.has_markers >= has_markers =>
        {
            listed
        }
        earlier => *position.listed.insert(list(store, rows, needed, has_markers, earlier).await?),
    };
    for shard in placements.chunk_by_mut(|a, b| writes[a.write].shard == writes[b.write].shard) {
        let key_if_old = |write: &RowWrite<'_>| {
            (!write.is_deletion && Some(write.written_micros) <= listed.last_deletion)
                .then(|| bucket.deletion_key(write.time, write.hash))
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
    has_markers: bool,
    earlier: Option<Listed>,
) -> Result<Listed> {
    let (BucketWrites { index, bucket, .. }, expiry) = (*rows, rows.lifetime.given);
    if earlier.is_none_or(|earlier| earlier.extent.generation != needed.generation) {
        store.mark_split().await?;
    }
    let extent = needed.with_room(earlier.map(|earlier| earlier.extent), bucket);
    let places = extent.generation.parts().map(|part| bucket.place_of(part).millis()).collect();
    let flags =
        [SizeEntry::of_split(bucket.start)].into_iter().chain(has_markers.then(|| SizeEntry::of_markers(bucket.start)));
    let lists = [
        (List::Extents { bucket: bucket.start }, vec![extent.key()]),
        (List::Sizes, flags.map(|flag| flag.key().millis()).collect()),
        (List::Buckets, places),
    ];
    store.add(lists.map(|(list, keys)| Entries { list, index, keys, expiry }).into()).await?;
    Ok(Listed { extent, expiry, has_markers, last_deletion: store.last_deletion().await? })
}
