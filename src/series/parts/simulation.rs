//! Several writers that crash, stall and repeat old batches share one bucket, which must end as a plain map does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::{BucketWrites, Catalog, Entries, Lifetime, PartStore, Placement, Router, RowWrite, superseded};
use crate::Result;
use crate::format::parts::{BucketSpan, List, marker_shard, row_hash};
use crate::series::sizes::SizeEntry;
use crate::time::{Span, Time};

const LIMIT: usize = 32 << 10;
const ROW_BYTES: usize = 200;
const BUCKET: BucketSpan = BucketSpan { start: Time::from_millis(0), length: Span::from_seconds(3600) };

type Key = (Time, String);
/// A write timestamp, and whether it is a tombstone's. The greatest stands, as in Cassandra.
type Cell = (i64, bool);
type Batch = BTreeMap<Key, Cell>;

#[derive(Default)]
struct Stored {
    lists: BTreeMap<List, BTreeSet<i64>>,
    /// They are by their place and shard.
    partitions: BTreeMap<(Time, u16), Batch>,
    is_split: bool,
    last_deletion: Option<i64>,
}

#[derive(Default)]
struct Cluster {
    stored: Mutex<Stored>,
    /// Each of these takes a safeguard away, to show that the simulation would notice.
    hides_deletions: bool,
    hides_markers: bool,
}

fn merge(into: &mut Batch, key: Key, cell: Cell) {
    into.entry(key).and_modify(|known| *known = cell.max(*known)).or_insert(cell);
}

impl Cluster {
    /// Any other writer may go first.
    async fn turn(&self) -> MutexGuard<'_, Stored> {
        let mut has_waited = false;
        let wait = std::future::poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
        });
        wait.await;
        self.stored.lock().unwrap()
    }

    async fn apply(&self, writes: &[RowWrite<'_>], cells: Vec<(Placement, Cell)>) {
        for request in cells.chunk_by(|a, b| (a.0.part, a.0.is_marker) == (b.0.part, b.0.is_marker)) {
            let shard = if request[0].0.is_marker { marker_shard(0) } else { 0 };
            let (mut stored, place) = (self.turn().await, BUCKET.place_of(request[0].0.part));
            let is_listed = stored.lists.get(&List::Buckets).is_some_and(|places| places.contains(&place.millis()));
            let is_put = request.iter().any(|(_, (_, is_tombstone))| !is_tombstone);
            assert!(place == BUCKET.start || !is_put || (is_listed && stored.is_split));
            for (Placement { write, .. }, cell) in request {
                merge(
                    stored.partitions.entry((place, shard)).or_default(),
                    (writes[*write].time, writes[*write].id.into()),
                    *cell,
                );
            }
        }
    }

    async fn write(&self, router: &Router, batch: &Batch, has_item_ttls: bool) {
        let writes = Vec::from_iter(batch.iter().map(|((time, id), &(written_micros, is_deletion))| RowWrite {
            shard: 0,
            time: *time,
            last_time: *time,
            id,
            hash: row_hash(*time, id),
            bytes: ROW_BYTES,
            written_micros,
            is_deletion,
        }));
        let buckets = [BucketWrites {
            index: "",
            bucket: BUCKET,
            writes: &writes,
            lifetime: Lifetime::default(),
            unsplit_until: 0,
            is_new: false,
        }];
        let routed = router.route(self, &buckets, 0).await.unwrap();
        let placements = routed.get(&0).cloned().unwrap_or_else(|| Placement::unsplit(&buckets[0]).collect());
        let cell =
            |to: Placement| (to, (writes[to.write].written_micros, writes[to.write].is_deletion && !to.is_marker));
        self.apply(&writes, placements.into_iter().map(cell).collect()).await;
        let older = superseded(self, &buckets, &routed, has_item_ttls).await.unwrap();
        self.apply(&writes, older.into_iter().map(|old| (old.at, (old.written_micros, true))).collect()).await;
    }

    /// Returns the write timestamps of each row in one shard, for a reader that sees no tombstone and trusts the catalog.
    fn rows(&self, shard: u16) -> BTreeMap<Key, BTreeSet<i64>> {
        let catalog = futures::executor::block_on(Catalog::read(self, "", BUCKET)).unwrap();
        let (stored, mut found) = (self.stored.lock().unwrap(), BTreeMap::<_, BTreeSet<_>>::new());
        for (part, times) in catalog.parts().chain([(0, Time::MIN..=Time::MAX)]) {
            let rows = stored.partitions.get(&(BUCKET.place_of(part), shard));
            for (key, (micros, is_tombstone)) in rows.into_iter().flatten() {
                if !is_tombstone && times.contains(&key.0) {
                    found.entry(key.clone()).or_default().insert(*micros);
                }
            }
        }
        found
    }

    /// The same, without the rows that a marker deletes.
    fn read(&self) -> BTreeMap<Key, BTreeSet<i64>> {
        let (mut rows, markers) = (self.rows(0), self.rows(marker_shard(0)));
        let flag = SizeEntry::of_markers(BUCKET.start).key().millis();
        if self.stored.lock().unwrap().lists[&List::Sizes].contains(&flag) && !self.hides_markers {
            rows.retain(|key, versions| versions.last() > markers.get(key).and_then(BTreeSet::last));
        }
        rows
    }

    /// Returns the bytes of each partition, where a tombstone takes as much as a row, and of the list of deletions.
    fn sizes(&self) -> Vec<usize> {
        let stored = self.stored.lock().unwrap();
        let deletions = stored.lists.get(&List::Deletions { bucket: BUCKET.start, shard: 0 }).map(BTreeSet::len);
        stored.partitions.values().map(Batch::len).chain(deletions).map(|rows| rows * ROW_BYTES).collect()
    }
}

#[async_trait]
impl PartStore for Cluster {
    async fn add(&self, entries: Vec<Entries<'_>>) -> Result<()> {
        for Entries { list, keys, .. } in entries {
            self.turn().await.lists.entry(list).or_default().extend(keys);
        }
        Ok(())
    }

    async fn keys(&self, list: List, _: &str, range: Range<i64>) -> Result<Vec<i64>> {
        Ok(self.turn().await.lists.entry(list).or_default().range(range).copied().collect())
    }

    async fn find(&self, list: List, _: &str, keys: &[i64]) -> Result<Vec<i64>> {
        let mut stored = self.turn().await;
        let listed = stored.lists.entry(list).or_default();
        Ok(keys.iter().copied().filter(|key| listed.contains(key) && !self.hides_deletions).collect())
    }

    async fn write_times(&self, _: &str, place: Time, shard: u16, rows: &[RowWrite<'_>]) -> Result<Vec<Option<i64>>> {
        let stored = self.turn().await;
        let cell =
            |row: &RowWrite<'_>| stored.partitions.get(&(place, shard))?.get(&(row.time, row.id.into())).copied();
        Ok(rows.iter().map(|row| cell(row).filter(|cell| !cell.1).map(|cell| cell.0)).collect())
    }

    async fn is_split(&self) -> Result<bool> {
        Ok(self.turn().await.is_split)
    }

    async fn mark_split(&self) -> Result<()> {
        self.turn().await.is_split = true;
        Ok(())
    }

    async fn last_deletion(&self) -> Result<Option<i64>> {
        Ok(self.turn().await.last_deletion)
    }

    async fn note_deletion(&self, written_micros: i64) -> Result<()> {
        let mut stored = self.turn().await;
        stored.last_deletion = stored.last_deletion.max(Some(written_micros));
        Ok(())
    }
}

/// Writes every batch whole at least once. A writer that crashes starts again with no memory, some batches back.
fn run(cluster: &Cluster, logs: &[Vec<Batch>], has_item_ttls: bool, random: &mut fastrand::Rng) {
    let fresh = || Arc::new(Router::new(LIMIT as u64));
    let start = |router: &Arc<Router>, log: usize, at: usize| -> LocalBoxFuture<'_, ()> {
        let router = router.clone();
        async move { cluster.write(&router, &logs[log][at], has_item_ttls).await }.boxed_local()
    };
    let begin = |log| {
        let router = fresh();
        (log, 0_usize, start(&router, log, 0), router)
    };
    let (mut writers, mut frozen) = (Vec::from_iter((0..logs.len()).map(begin)), Vec::new());
    let (context, mut crashes_left) = (&mut Context::from_waker(Waker::noop()), 12);
    while !writers.is_empty() {
        // The first writers run far ahead of the last.
        let number = random.usize(..writers.len()).min(random.usize(..writers.len()));
        let (log, at, write, router) = &mut writers[number];
        if crashes_left > 0 && random.u8(..150) == 0 {
            crashes_left -= 1;
            (*at, *router) = (at.saturating_sub(random.usize(..3)), fresh());
            frozen.push(std::mem::replace(write, start(router, *log, *at)));
        } else if write.poll_unpin(context).is_ready() {
            *at += 1;
            match *at < logs[*log].len() {
                true => *write = start(router, *log, *at),
                false => drop(writers.remove(number)),
            }
        }
        if !frozen.is_empty() && random.u16(..400) == 0 {
            // An old owner wakes, and may die again. One that dies between writing and tidying leaves an older version.
            let mut woken = frozen.swap_remove(random.usize(..frozen.len()));
            let steps = if has_item_ttls { usize::MAX } else { random.usize(..30) };
            (0..steps).find(|_| woken.poll_unpin(context).is_ready());
        }
    }
    frozen.into_iter().for_each(futures::executor::block_on);
}

/// Returns whether the bucket ends as the map does.
fn history(seed: u64, cluster: &Cluster) -> bool {
    let random = &mut fastrand::Rng::with_seed(seed);
    let (step, jitter) = [(0, 1), (1000, 1), (1000, 50_000), (0, 3_600_000)][seed as usize % 4];
    let (mut logs, mut keys, mut expected) =
        (vec![vec![Batch::new()]; random.usize(1..5)], Vec::<Key>::new(), Batch::new());
    for micros in 0..1500 {
        let is_known = !keys.is_empty() && random.u8(..3) == 0;
        if !is_known {
            keys.push((Time::from_millis(micros * step + random.i64(0..jitter)), micros.to_string()));
        }
        let key = keys[if is_known { random.usize(..keys.len()) } else { keys.len() - 1 }].clone();
        let (cell, log) = ((micros, is_known && random.bool()), random.choice(&mut logs).unwrap());
        merge(&mut expected, key.clone(), cell);
        merge(log.last_mut().unwrap(), key, cell);
        log.extend((random.u8(..20) == 0).then(Batch::new));
    }
    let has_item_ttls = seed.is_multiple_of(3);
    run(cluster, &logs, has_item_ttls, random);

    let (found, sizes) = (cluster.read(), cluster.sizes());
    assert!(sizes.len() > 5 && sizes.iter().all(|bytes| *bytes < LIMIT), "seed {seed}: {sizes:?}");
    assert!(!has_item_ttls || found.values().all(|versions| versions.len() == 1), "seed {seed}");
    let live = expected.iter().filter(|(_, cell)| !cell.1).map(|(key, cell)| (key, Some(&cell.0)));
    found.iter().map(|(key, versions)| (key, versions.last())).eq(live)
}

#[test]
fn a_split_bucket_ends_as_a_plain_map_does_and_no_partition_outgrows_its_limit() {
    (0..48).for_each(|seed| assert!(history(seed, &Cluster::default()), "seed {seed}"));
}

#[test]
fn deleted_rows_come_back_without_the_list_of_deletions() {
    assert!((0..48).any(|seed| !history(seed, &Cluster { hides_deletions: true, ..Cluster::default() })));
}

#[test]
fn deleted_rows_come_back_without_markers() {
    assert!((0..48).any(|seed| !history(seed, &Cluster { hides_markers: true, ..Cluster::default() })));
}

#[test]
fn deleted_rows_leave_the_disk_and_fill_no_partition_even_if_their_puts_come_last() {
    for order in [[false, true], [true, false]] {
        let (cluster, router) = (Cluster::default(), Router::new(LIMIT as u64));
        for (is_deletion, first) in order.into_iter().flat_map(|kind| [0, 1000, 2000].map(|first| (kind, first))) {
            let row = |id: i32| ((BUCKET.start, id.to_string()), (is_deletion.into(), is_deletion));
            futures::executor::block_on(cluster.write(&router, &(first..first + 1000).map(row).collect(), false));
        }
        assert!(
            cluster.rows(0).is_empty() && cluster.sizes().iter().all(|bytes| *bytes < LIMIT),
            "{:?}",
            cluster.sizes()
        );
    }
}

/// Writes the same rows again and again, and returns how many partitions there are after each round.
fn overwrite(rows: usize, rounds: i64) -> Vec<usize> {
    let (cluster, router) = (Cluster::default(), Router::new(LIMIT as u64));
    let round = |micros| {
        let batch = (0..rows).map(|id| ((BUCKET.start, id.to_string()), (micros, false))).collect();
        futures::executor::block_on(cluster.write(&router, &batch, false));
        cluster.sizes().len()
    };
    (0..rounds).map(round).collect()
}

#[test]
fn rows_that_are_overwritten_for_ever_come_to_rest() {
    assert_eq!(overwrite(LIMIT / 4 / ROW_BYTES, 50), [1; 50]);
    let partitions = overwrite(5 * LIMIT / ROW_BYTES, 20);
    assert!(partitions[10] == partitions[19] && partitions[19] < 100, "{partitions:?}");
}

#[test]
fn where_times_move_on_a_read_has_few_parts_open_at_once() {
    let (cluster, router) = (Cluster::default(), Router::new(LIMIT as u64));
    let time = |row: i64| Time::from_millis(row * 500);
    for first in (0..7000).step_by(10) {
        let batch = (first..first + 10).map(|row| ((time(row), String::new()), (row, false))).collect();
        futures::executor::block_on(cluster.write(&router, &batch, false));
    }
    let catalog = futures::executor::block_on(Catalog::read(&cluster, "", BUCKET)).unwrap();
    let parts: Vec<_> = catalog.parts().map(|(_, times)| times).collect();
    let open = (0..7000).map(|row| parts.iter().filter(|times| times.contains(&time(row))).count()).max();
    assert!(parts.len() > 80 && open <= Some(8), "{} parts, {open:?} open", parts.len());
    assert!(cluster.stored.lock().unwrap().lists[&List::Extents { bucket: BUCKET.start }].len() < 4 * parts.len());
}
