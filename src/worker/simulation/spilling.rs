//! Histories in which all state is on disk.

use std::collections::BTreeSet;

use super::*;
use crate::format::PieceList;
use crate::naive::Shape;
use crate::position::Offset;

struct Story {
    world: Shared,
    window: Window,
    config: Arc<Config>,
    events: Vec<Event>,
    worker: Worker,
}

impl Story {
    /// Returns once the first half of the events is in many snapshots.
    async fn half_told() -> Story {
        let (window, world) = (Window::new("w", Shape::Tumbling(400), 400), calm_world());
        let traffic = Traffic { count: 400, partitions: PARTITIONS, pages: 30, start: 0, spacing: 5, disorder: 50 };
        let config = config_with(&window, "", "worker.state_budget = '1B'");
        let (events, worker) = (traffic.events(&mut Rng::with_seed(1)), Worker::start(&world, &config));
        let story = Story { world, window, config, events, worker };
        story.produce(0..200).await;
        story.settle().await;
        story
    }

    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    async fn produce(&self, range: impl std::slice::SliceIndex<[Event], Output = [Event]>) {
        for event in &self.events[range] {
            self.world().produce(event.partition, event.json().to_string());
            if event.id % DEAD_EVERY == 0 {
                self.world().produce(event.partition, format!("broken {}", event.id));
            }
            sleep(Duration::from_millis(40)).await;
        }
    }

    async fn settle(&self) {
        for _ in 0..600 {
            sleep(Duration::from_secs(1)).await;
            if self.world().is_settled() {
                return;
            }
        }
        panic!("it does not settle");
    }

    /// Returns how far each publisher has committed, in order of partition.
    fn published(&self) -> Vec<Offset> {
        self.world().kafka.commits("sim.publish").map(|(_, commit)| commit.offset).collect()
    }

    async fn end(self) {
        self.settle().await;
        judge(&self.world(), &self.window, &self.events, &vec![1; self.events.len()]).unwrap();
        self.worker.crash();
    }
}

/// Returns each piece's log, once for each snapshot that needs it.
fn needed_pieces(world: &World) -> Vec<String> {
    let lists = world.cassandra.snapshot_bytes().filter_map(|(log, bytes)| Some((log.strip_suffix("/pieces")?, bytes)));
    let pieces =
        |(log, bytes)| PieceList::decode(bytes).unwrap().pieces.into_iter().map(move |id| format!("{log}/{id:016x}"));
    lists.flat_map(pieces).collect()
}

#[test]
fn each_piece_is_saved_once_and_dropped_with_the_last_snapshot_that_needs_it() {
    in_simulated_time(async {
        let story = Story::half_told().await;
        story.produce(200..).await;
        story.settle().await;
        {
            let needed = needed_pieces(&story.world());
            let cassandra = &story.world().cassandra;
            let is_piece = |log: &str| log.contains('/') && !log.ends_with("/pieces");
            let stored =
                BTreeSet::from_iter(cassandra.snapshot_bytes().map(|(log, _)| log).filter(|log| is_piece(log)));
            assert_eq!(stored, needed.iter().map(String::as_str).collect());
            let saves: Vec<_> =
                cassandra.saves.iter().filter(|(log, _)| is_piece(log)).map(|(_, count)| *count).collect();
            assert!(needed.len() > stored.len(), "no two snapshots share a piece");
            assert!(saves.len() > stored.len() && saves.iter().all(|count| *count == 1), "{saves:?}");
        }
        story.end().await;
    })
}

#[test]
fn other_partitions_go_on_while_one_loads_its_state() {
    in_simulated_time(async {
        let mut story = Story::half_told().await;
        let slow = story.world().cassandra.saves.keys().find_map(|log| log.strip_suffix("pieces").map(String::from));
        story.world().cassandra.stalled_logs = slow;
        let before = story.published();
        let new = Worker::start(&story.world, &story.config);
        std::mem::replace(&mut story.worker, new).crash();
        story.produce(200..).await;
        sleep(Duration::from_secs(60)).await;
        let stand_still = story.published().into_iter().zip(before).filter(|(now, before)| now == before).count();
        assert_eq!(stand_still, 1);
        story.world().cassandra.stalled_logs = None;
        story.end().await;
    })
}

#[test]
fn a_full_disk_stops_the_reading_and_a_damaged_one_is_filled_again() {
    in_simulated_time(async {
        let story = Story::half_told().await;
        let metrics = story.worker.services.metrics.clone();
        story.world().set_disks_full(true);
        story.produce(200..250).await;
        let before = story.published();
        story.produce(250..300).await;
        assert_eq!((story.published(), metrics.obstacle()), (before, Some("Scratch is not available".into())));
        story.world().set_disks_full(false);
        story.settle().await;
        assert_eq!((metrics.recoveries.get(), metrics.obstacle()), (0, None));

        story.world().disks.iter().for_each(|disk| disk.file().bytes.fill(7));
        story.produce(300..).await;
        assert_eq!(metrics.recoveries.get(), 1);
        story.end().await;
    })
}

#[test]
fn pieces_that_cassandra_loses_as_they_are_saved_are_saved_again() {
    in_simulated_time(async {
        let story = Story::half_told().await;
        let needs = needed_pieces(&story.world());
        let is_new = |log: &str| needs.iter().filter(|needed| *needed == log).count() == 1;
        story.world().cassandra.lose_logs(is_new);
        story.produce(200..).await;
        story.settle().await;
        assert!(story.world().cassandra.saves.iter().any(|(log, count)| is_new(log) && *count == 2));
        story.end().await;
    })
}
