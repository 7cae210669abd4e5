//! Histories in which one step of a worker takes very long, or panics, and what its probes say then.

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::*;
use crate::effect::BatchState;
use crate::kafka::{ConsumerRecord, ConsumerSpec};
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::worker::health::STUCK_AFTER;
use crate::worker::stage::{Assignment, Flush, Stage, StageTask};
use crate::worker::watchdog::watch;
use crate::{Result, worker};

/// Takes so long to resume, and then panics over its first record.
struct Faulty {
    recovery: Duration,
    must_seek: bool,
}

#[async_trait(?Send)]
impl Stage for Faulty {
    type Task = Faulty;

    fn group(&self) -> String {
        "sim.ingest.s".into()
    }

    fn topics(&self) -> Vec<String> {
        vec!["input".into()]
    }

    fn spec(&self) -> ConsumerSpec {
        ConsumerSpec { rank: 0, partitions: PARTITIONS, fetch_bytes: 0 }
    }

    async fn resume(&mut self, _: Assignment<'_, ()>) -> Result<Faulty> {
        sleep(self.recovery).await;
        Ok(Faulty { must_seek: true, ..*self })
    }
}

impl StageTask for Faulty {
    type State = ();

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        std::mem::take(&mut self.must_seek).then(|| vec![Some(Offset(0)); PARTITIONS])
    }

    fn accept(&mut self, _: usize, _: &ConsumerRecord<'_>, _: Time) -> Result<()> {
        panic!("a record was too much");
    }

    fn reached(&mut self, _: usize, _: Offset) {}

    fn tend(&mut self, _: Time) -> Result<BatchState> {
        Ok(BatchState::Empty)
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn seal(&mut self, _: Time) -> Result<Flush<()>> {
        let outbox = Box::new(Default::default);
        Ok(Flush {
            amendment: None,
            analyzers: self.take_rows(),
            outbox,
            offsets: Vec::new(),
            afterwards: self.take_rows(),
        })
    }
}

fn any_config() -> Arc<Config> {
    config(&Window::all_kinds(10).swap_remove(0))
}

fn keep_watch(services: &Arc<Services>) -> Arc<worker::Metrics> {
    let watched = services.clone();
    spawn_local(async move { watch(&watched).await });
    services.metrics.clone()
}

fn start_with_an_endless_recovery(world: &Shared) -> Arc<worker::Metrics> {
    let services = services(&Link::new(world), &any_config());
    let mut driver = Driver::join(Faulty { recovery: Duration::from_secs(3600), must_seek: false }, &services).unwrap();
    spawn_local(async move { driver.run().await });
    keep_watch(&services)
}

#[test]
fn a_long_recovery_keeps_its_place_in_the_group_and_gives_way_to_a_rebalance() {
    in_simulated_time(async {
        let world = calm_world();
        let first = start_with_an_endless_recovery(&world);
        sleep(Duration::from_secs(60)).await;
        let second = start_with_an_endless_recovery(&world);
        sleep(Duration::from_secs(15)).await;
        assert_eq!([first, second].map(|metrics| metrics.rebalances.get()), [2, 1]);
    })
}

#[test]
fn a_recovery_that_does_not_end_is_not_ready_and_reports_its_lag() {
    in_simulated_time(async {
        let world = calm_world();
        (0..7).for_each(|_| world.lock().unwrap().produce(0, "{}".into()));
        let metrics = start_with_an_endless_recovery(&world);
        sleep(2 * STUCK_AFTER).await;
        assert!(metrics.obstacle().unwrap().contains("has not finished its recovery"));
        assert!(metrics.text().contains("tidemark_lag_records{stream=\"s\",consumer=\"0\"} 7\n"));
        assert!(metrics.text().contains("tidemark_stuck{group=\"sim.ingest.s\"} 1\n"));
    })
}

#[test]
fn a_stage_that_hangs_is_not_ready_once_it_has_work() {
    in_simulated_time(async {
        let world = calm_world();
        let worker = Worker::start(&world, &any_config());
        let metrics = keep_watch(&worker.services);
        sleep(Duration::from_secs(5)).await;
        // From outside, a stage that takes no more turns looks like one whose thread is blocked.
        worker.stages[0].abort();
        sleep(2 * STUCK_AFTER).await;
        assert_eq!(metrics.obstacle(), None);
        world.lock().unwrap().produce(0, "{}".into());
        sleep(2 * STUCK_AFTER).await;
        assert!(metrics.obstacle().unwrap().starts_with("the stage sim.ingest.s has made no progress for"));
    })
}

#[test]
fn a_worker_stays_ready_with_no_input_with_steady_input_and_behind_an_open_transaction() {
    in_simulated_time(async {
        let world = calm_world();
        let metrics = keep_watch(&Worker::start(&world, &any_config()).services);
        let traffic = Traffic { count: 60, partitions: PARTITIONS, pages: 2, start: 0, spacing: 5, disorder: 0 };
        let mut events = traffic.events(&mut Rng::with_seed(1)).into_iter();
        sleep(Duration::from_secs(5)).await;
        for second in 0..240 {
            if second >= 60
                && let Some(event) = events.next()
            {
                world.lock().unwrap().produce(event.partition, event.json().to_string());
            }
            if second == 180 {
                let (record, producer) = (Some(b"{}".to_vec()), Some("another program".into()));
                world.lock().unwrap().kafka.append(Partition::new("input", 0), record, Time::MIN, producer);
            }
            sleep(Duration::from_secs(1)).await;
            assert_eq!(metrics.obstacle(), None, "after {second} seconds");
        }
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_panic_over_a_record_stops_the_worker_with_an_error() {
    let world = calm_world();
    world.lock().unwrap().produce(0, "{}".into());
    let services = services(&Link::new(&world), &any_config());
    let (report, mut failures) = tokio::sync::mpsc::unbounded_channel();
    worker::start::spawn("ingest", Faulty { recovery: Duration::ZERO, must_seek: false }, &services, report).unwrap();
    assert!(failures.recv().await.unwrap().to_string().starts_with("a stage crashed"));
    services.stop.cancelled().await;
}
