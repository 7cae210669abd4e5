//! The worker's own loops against simulated services and a simulated clock.
//!
//! Each seed is one history: workers crash at any await, freeze and thaw, join and leave; requests fail, or succeed and
//! lose their replies; Redis goes back in time. A failure names its seed, and
//! `SEEDS=7..8 cargo test --lib simulation` runs that history again.

mod broker;
mod long_firings;
mod stalls;
mod stores;
mod world;
mod wrong_clocks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Options;
use super::driver::Driver;
use super::ingest::IngestStage;
use super::publish::PublishStage;
use super::services::Services;
use crate::config::Config;
use crate::format::{Checkpoint, Committed, Journal, Ledger};
use crate::ingest::{Report, by_offset};
use crate::kafka::RecordLimits;
use crate::naive::{self, Event, Traffic, Window};
use world::Link;
use world::Sabotage;
use world::Shared;
use world::World;

const PARTITIONS: usize = 3;
const DELAY: i64 = 10;
/// Every so many events, a record that is no event follows.
const DEAD_EVERY: usize = 17;

struct Worker {
    link: Link,
    services: Arc<Services>,
    stages: [JoinHandle<()>; 2],
}

fn services(link: &Link, config: &Arc<Config>) -> Arc<Services> {
    let (clock, clock_error) = (link.clone(), link.world().next_clock_error);
    Arc::new(Services {
        config: config.clone(),
        throttles: super::reports::LogThrottles::new(config),
        options: Options::default(),
        broker: Arc::new(link.clone()),
        tables: Some(Arc::new(link.clone())),
        analyzers: [("views".to_owned(), Arc::new(link.clone()) as _)].into(),
        limits: RecordLimits { late_bytes: 1 << 20, dead_bytes: 1 << 20 },
        clock: Box::new(move || clock.world().now() + clock_error),
        metrics: super::Metrics::new(config).into(),
        stop: CancellationToken::new(),
    })
}

impl Worker {
    fn start(world: &Shared, config: &Arc<Config>) -> Worker {
        let link = Link::new(world);
        let services = services(&link, config);
        let ingest = IngestStage {
            services: services.clone(),
            stream: config.streams[0].clone(),
            spec: crate::kafka::ConsumerSpec { rank: 0, partitions: PARTITIONS, fetch_bytes: 0 },
            target: None,
            backoff: Arc::default(),
        };
        let stages = [
            Worker::run(ingest, &services, &link),
            Worker::run(PublishStage::all(&services, 1).next().unwrap(), &services, &link),
        ];
        Worker { link, services, stages }
    }

    fn run(stage: impl super::stage::Stage + 'static, services: &Arc<Services>, link: &Link) -> JoinHandle<()> {
        let (services, link) = (services.clone(), link.clone());
        spawn_local(async move {
            if let Err(error) = Driver::join(stage, &services).unwrap().run().await {
                link.world().violations.push(format!("a worker stopped: {error}"));
            }
        })
    }

    fn crash(self) {
        self.link.die();
        self.stages.iter().for_each(JoinHandle::abort);
    }
}

fn config(window: &Window) -> Arc<Config> {
    let config = format!(
        "name = 'sim'
         stream.s = {{ topics = 'input', time = 'ts', id = 'id', time_unit = 'ms', watermark_delay = '{DELAY}ms', idle_after = '4s', dormant_after = '1d', max_skew = '30ms' }}
         series.items.bucket = '1h'
         analyzer.views = {{ key = 'page', keep = '1d' }}
         {}",
        window.toml()
    );
    Arc::new(Config::parse(&config).unwrap())
}

/// Returns a digest of the history.
async fn live(seed: u64, sabotage: Option<Sabotage>) -> Result<u64, String> {
    let random = &mut Rng::with_seed(seed);
    let window = Window::all_kinds(10).swap_remove(random.usize(0..4));
    let config = config(&window);
    let events =
        Traffic { count: 60, partitions: PARTITIONS, pages: 2, start: 0, spacing: 5, disorder: 120 }.events(random);
    let world = World::shared(random.fork(), sabotage);
    let lock = || world.lock().unwrap();

    let mut workers: Vec<_> = (0..random.usize(1..3)).map(|_| Worker::start(&world, &config)).collect();
    let mut records = 0;
    for burst in events.chunks(3) {
        for run in burst.chunk_by(|a, b| a.partition == b.partition && a.id % 2 == 0) {
            let record = if let [event] = run { event.json() } else { run.iter().map(Event::json).collect() };
            lock().produce(run[0].partition, record.to_string());
            records += 1;
            for event in run.iter().filter(|event| event.id % DEAD_EVERY == 0) {
                lock().produce(event.partition, format!("broken {}", event.id));
            }
        }
        // Short enough to land inside a flush.
        sleep(Duration::from_millis(random.u64(0..150))).await;
        let victim = random.usize(0..workers.len());
        match random.u8(0..16) {
            0 | 1 => std::mem::replace(&mut workers[victim], Worker::start(&world, &config)).crash(),
            2 => std::mem::replace(&mut workers[victim], Worker::start(&world, &config)).services.stop.cancel(),
            3 | 4 => workers[victim].link.freeze(Duration::from_millis(random.u64(0..12_000))),
            5 if workers.len() < 3 => workers.push(Worker::start(&world, &config)),
            6 if workers.len() > 1 => workers.swap_remove(victim).crash(),
            7 => lock().redis.roll_back(random.bool()),
            8 => lock().redis.dump(),
            9 => {
                let service = random.choice(["Kafka", "Cassandra", "Redis"]).unwrap();
                lock().start_outage(service, Duration::from_millis(random.u64(0..8000)))
            }
            10 => lock().cassandra.lose_newest_snapshot_once(),
            _ => {}
        }
        let pause = random.choice([100, 500, 3000]).unwrap();
        sleep(Duration::from_millis(random.u64(0..pause))).await;
    }

    lock().is_calm = true;
    let mut waited = 0;
    while !lock().is_settled() && waited < 120 {
        sleep(Duration::from_secs(1)).await;
        waited += 1;
    }
    workers.into_iter().for_each(Worker::crash);
    judge(&lock(), &window, &events, records)
}

/// Some of the `records` that brought the events were lists.
fn judge(world: &World, window: &Window, events: &[Event], records: usize) -> Result<u64, String> {
    if let Some(violation) = world.violations.first() {
        return Err(violation.clone());
    }
    if !world.is_settled() {
        return Err("the workers never caught up".into());
    }
    let parse = |topic: &str| {
        world.kafka.values(topic).map(|value| serde_json::from_slice(value).unwrap()).collect::<Vec<Value>>()
    };
    let results = parse("sim.results");
    window.judge(events, DELAY, &results, &parse("sim.late"))?;

    let latest = naive::fold(results.iter(), false)?
        .into_values()
        .map(|record| ((naive::bounds(record).1, record["key"].to_string()), record.clone()));
    naive::same("stored results", &world.cassandra.rows(&format!("window_{}", window.name)), &latest.collect())?;
    let items = events.iter().map(|event| ((event.time, event.id.to_string()), event.json()));
    naive::same("items", &world.cassandra.rows("series_items"), &items.collect())?;
    let views = naive::ranking(events.iter().filter_map(|event| event.page.as_deref()));
    naive::same(
        "views",
        &world.redis.live.counts,
        &views.into_iter().map(|(page, count)| (page.to_owned(), count)).collect(),
    )?;

    let letters: Vec<_> = world.kafka.values("sim.dead").map(|value| str::from_utf8(value).unwrap()).collect();
    let broken: BTreeMap<_, _> = events
        .iter()
        .filter(|event| event.id % DEAD_EVERY == 0)
        .map(|event| (format!("broken {}", event.id), 1))
        .collect();
    naive::same(
        "dead letters",
        &naive::ranking(letters.into_iter()).into_iter().map(|(text, count)| (text.to_owned(), count)).collect(),
        &broken,
    )?;
    let (journal, mut report) = (Journal::new(world.kafka.journal.clone()).unwrap(), Report::default());
    for (partition, commit) in world.kafka.commits("sim.ingest.s") {
        let checkpoint = Committed::<Checkpoint>::decode(partition, commit).unwrap().state;
        let mut findings = journal.findings("s", partition);
        findings.add(&checkpoint.findings);
        findings.list.into_iter().for_each(|finding| report.add(partition, finding));
        report.ledger = [report.ledger, checkpoint.ledger].into_iter().sum();
    }
    let found = |subject| report.notices(by_offset).find(|one| one.subject == subject).map_or(0, |one| one.count);
    let Ledger { read, accepted, dead, unusable, .. } = report.ledger;
    let totals = [read, accepted, dead, found("not_json"), unusable, found("amount")];
    let (broken, dashes) = (broken.len(), events.iter().filter(|event| event.has_dash).count());
    if totals != [records + broken, records, broken, broken, dashes, dashes].map(|count| count as u64) {
        return Err(format!("the ledgers and the findings add up to {totals:?}"));
    }
    Ok(xxhash_rust::xxh3::xxh3_64(format!("{results:?} {} {}", world.requests, world.now()).as_bytes()))
}

fn calm_world() -> Shared {
    let world = World::shared(Rng::with_seed(1), None);
    world.lock().unwrap().is_calm = true;
    world
}

fn in_simulated_time<T>(story: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, story)
}

fn simulate(seed: u64, sabotage: Option<Sabotage>) -> Result<u64, String> {
    in_simulated_time(live(seed, sabotage))
}

#[test]
fn every_history_ends_exact() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds
        .split_once("..")
        .map(|(first, end)| (first.parse::<u64>().unwrap(), end.parse::<u64>().unwrap()))
        .unwrap();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                for seed in (first..end).skip(thread).step_by(threads) {
                    let outcome =
                        std::panic::catch_unwind(|| simulate(seed, None)).unwrap_or(Err("it panicked".into()));
                    outcome.unwrap_or_else(|error| panic!("SEEDS={seed}..{} fails: {error}", seed + 1));
                }
            });
        }
    });
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..5 {
        assert_eq!(simulate(seed, None).unwrap(), simulate(seed, None).unwrap());
    }
}

#[test]
fn it_catches_the_loss_of_each_safeguard() {
    for sabotage in [Sabotage::NoFence, Sabotage::CommitBeforeStores, Sabotage::NoTransactionFencing] {
        let caught = (0..200).find_map(|seed| simulate(seed, Some(sabotage)).err());
        println!("{sabotage:?}: {}", caught.unwrap_or_else(|| panic!("{sabotage:?} went unnoticed")));
    }
}

#[test]
fn rows_stop_going_ahead_while_redis_is_down() {
    in_simulated_time(async {
        let (window, world) = (Window::all_kinds(10).swap_remove(0), World::shared(Rng::with_seed(1), None));
        let lock = || world.lock().unwrap();
        let traffic = Traffic { count: 600, partitions: PARTITIONS, pages: 2, start: 0, spacing: 5, disorder: 0 };
        lock().is_calm = true;
        let worker = Worker::start(&world, &config(&window));
        for event in traffic.events(&mut Rng::with_seed(1)) {
            if event.id == 100 {
                lock().start_outage("Redis", Duration::from_secs(3600));
            }
            lock().produce(event.partition, event.json().to_string());
            sleep(Duration::from_millis(100)).await;
        }
        let stored = lock().cassandra.rows("series_items").len();
        assert!((100..150).contains(&stored), "{stored}");
        worker.crash();
    })
}
