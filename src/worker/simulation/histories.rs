//! Random histories, one for each seed.
//!
//! Workers crash at any await, freeze and thaw, join and leave. Requests fail, or succeed and lose their replies, and Redis
//! goes back in time. Some seeds add the troubles in [`Scenario`]. A failure names its seed, and
//! `SEEDS=7..8 cargo test --lib every_history` runs that history again, with the workers' log.

use super::judge::{judge_added_window, judge_backfill, judge_counter};
use super::*;
use crate::naive::Shape;
use crate::time::{Span, Time};

struct Scenario {
    window: Window,
    /// A second stream explodes and filters the same topic, and makes dead letters of events that the first accepts.
    has_strict_stream: bool,
    /// A window and an analyzer come into the configuration and leave it, by rolling restarts.
    changes_config: bool,
    /// Retention and compaction take records that were committed.
    loses_records: bool,
    /// No two workers' clocks agree, and records are stamped in the past, in the future or not at all.
    has_wrong_clocks: bool,
    /// Some records are Avro, under ever new ids, and the registry fails like any service.
    has_avro: bool,
    /// Events are sent again, and the stream has `dedupe`.
    has_copies: bool,
    /// The topic has old records, which the stream's `start` passes over.
    has_start: bool,
    added_window: Window,
    /// The added window has this `backfill`, and so has a series that comes with it.
    backfill: Option<&'static str>,
    /// This is `publishers` without the additions, and with them.
    publishers: [u32; 2],
    /// State is past this budget nearly all the time, and its disks fill up and return wrong bytes.
    small_budget: Option<u32>,
}

impl Scenario {
    fn random(random: &mut Rng) -> Scenario {
        let [has_strict_stream, changes_config, loses_records, has_wrong_clocks, has_avro, has_copies] =
            [(); 6].map(|()| random.u8(0..3) == 0);
        let window = Window::all_kinds(10).swap_remove(random.usize(0..4));
        let backfill =
            random.choice([None, Some("all"), Some("all"), Some("100ms")]).unwrap().filter(|_| changes_config);
        let tumbling = Window::new("", Shape::Tumbling(30), 40);
        let kind = if backfill.is_some() { Window::all_kinds(6).swap_remove(random.usize(0..4)) } else { tumbling };
        let added_window = Window { name: "added".into(), ..kind };
        Scenario {
            window,
            has_strict_stream,
            changes_config,
            loses_records,
            has_wrong_clocks,
            has_avro,
            has_copies,
            has_start: random.u8(0..4) == 0 && !has_wrong_clocks,
            added_window,
            backfill,
            publishers: random.choice([[8, 8], [8, 12], [1, 1], [1, 4], [3, 5], [5, 2]]).unwrap(),
            small_budget: random.choice([None, None, Some(1), Some(8000)]).unwrap(),
        }
    }

    fn config(&self, has_additions: bool) -> Arc<Config> {
        let strict = format!(
            "stream.strict = {{ topics = 'input', time = 'at', time_unit = 'ms', strict = true, explode = 'parts', where = 'id % 5 > parts', fields.at = 'ts + 0' }}
             analyzer.large = {{ stream = 'strict', where = 'amount * 2 >= 1000', {COUNTER} }}\n"
        );
        let backfill = self.backfill.map(|reach| format!("backfill = '{reach}'")).unwrap_or_default();
        let additions = format!(
            "analyzer.added = {{ stream = 's', {COUNTER} }}
             [series.added]\nstream = 's'\nbucket = '1h'\n{backfill}\n{}stream = 's'\n{backfill}",
            self.added_window.toml()
        );
        let registry = self.has_avro.then(|| "registry.url = 'http://simulated'\n".into());
        let budget = self.small_budget.map(|bytes| format!("worker.state_budget = '{bytes}B'\n"));
        let publishers = format!("worker.publishers = {}\n", self.publishers[usize::from(has_additions)]);
        let parts = [
            Some(publishers),
            budget,
            registry,
            self.has_strict_stream.then_some(strict),
            has_additions.then_some(additions),
        ];
        let settings =
            [self.has_copies.then_some("dedupe = '1s',"), self.has_start.then_some("start = '1969-12-31T23:59:55Z',")];
        config_with(
            &self.window,
            &settings.into_iter().flatten().collect::<String>(),
            &parts.into_iter().flatten().collect::<String>(),
        )
    }
}

/// One history in progress.
struct History {
    scenario: Scenario,
    world: Shared,
    random: Rng,
    /// The first lacks the added window and analyzer, and the second has them.
    configs: [Arc<Config>; 2],
    has_additions: bool,
    workers: Vec<Worker>,
    /// These were told to stop, and may still be at work.
    stopping: Vec<Worker>,
    /// Each record that was produced had this many events.
    records: Vec<usize>,
    newest: i64,
    /// Every worker has had the added window ever since this was the newest event.
    added_after: Option<i64>,
}

fn has_additions(worker: &Worker) -> bool {
    worker.services.config.windows.contains_key("added")
}

impl History {
    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn start_worker(&mut self) -> Worker {
        let error = if self.scenario.has_wrong_clocks { self.random.i64(-40..40) } else { 0 };
        self.world().next_clock_error = Span::from_seconds(error);
        Worker::start(&self.world, &self.configs[usize::from(self.has_additions)])
    }

    fn replace(&mut self, index: usize) -> Worker {
        let new = self.start_worker();
        std::mem::replace(&mut self.workers[index], new)
    }

    fn restart(&mut self, index: usize) {
        let old = self.replace(index);
        old.services.stop.cancel();
        self.stopping.push(old);
    }

    /// Takes one step of a rolling restart, and returns whether one was needed.
    fn roll_on(&mut self) -> bool {
        let outdated = self.workers.iter().position(|worker| has_additions(worker) != self.has_additions);
        outdated.map(|index| self.restart(index)).is_some()
    }

    fn produce(&mut self, burst: &[Event]) {
        self.stopping.retain(|worker| !worker.stages.iter().all(JoinHandle::is_finished));
        let all_have_additions = self.has_additions && self.workers.iter().chain(&self.stopping).all(has_additions);
        self.added_after = all_have_additions.then(|| self.added_after.unwrap_or(self.newest));
        for run in burst.chunk_by(|a, b| a.partition == b.partition && a.id % 2 == 0) {
            let record = if let [event] = run { event.json() } else { run.iter().map(Event::json).collect() };
            let (now, hours) = (self.world().now(), Span::from_seconds(7200));
            let stamps = [now, now + hours, now - hours, Time::from_millis(-1)];
            let stamp = if self.scenario.has_wrong_clocks { self.random.choice(stamps).unwrap() } else { now };
            let value = match run {
                [event] if self.scenario.has_avro && self.random.bool() => super::registry::as_avro(event),
                _ => record.to_string().into_bytes(),
            };
            self.world().produce_stamped(run[0].partition, value, stamp);
            self.records.push(run.len());
            for event in run {
                self.newest = self.newest.max(event.time);
                if event.id % DEAD_EVERY == 0 {
                    self.world().produce(event.partition, format!("broken {}", event.id));
                }
            }
        }
    }

    fn cause_trouble(&mut self) {
        let (random, count) = (&mut self.random.fork(), self.workers.len());
        let victim = random.usize(0..count);
        match random.u8(0..16) {
            0 | 1 => self.replace(victim).crash(),
            2 => self.restart(victim),
            3 | 4 => self.workers[victim].link.freeze(Duration::from_millis(random.u64(0..12_000))),
            5 if count < 3 => {
                let worker = self.start_worker();
                self.workers.push(worker);
            }
            6 if count > 1 => self.workers.swap_remove(victim).crash(),
            7 => self.world().redis.roll_back(random.bool()),
            8 => self.world().redis.dump(),
            9 => {
                let service = random.choice(["Kafka", "Cassandra", "Redis", "Registry"]).unwrap();
                self.world().start_outage(service, Duration::from_millis(random.u64(0..8000)))
            }
            10 => self.world().cassandra.lose_newest_snapshot_once(),
            11 | 12 if self.scenario.changes_config => {
                (self.has_additions, self.added_after) = (!self.has_additions, None)
            }
            13 | 14 if self.scenario.loses_records => {
                let config = &self.configs[0];
                let groups: Vec<_> =
                    config.streams.keys().map(|stream| crate::worker::ingest_group(config, stream)).collect();
                self.world().kafka.lose_records(&groups, random);
            }
            _ => {}
        }
        if self.scenario.small_budget.is_some() {
            let world = &mut *self.world();
            world.set_disks_full(random.u8(..6) == 0);
            let damaged = world.disks.iter().filter(|_| random.u8(..40) == 0);
            damaged.for_each(|disk| disk.file().bytes.iter_mut().step_by(50).for_each(|byte| *byte ^= 1));
        }
        if random.bool() {
            self.roll_on();
        }
    }

    fn judge(&self, events: &mut [Event]) -> Result<u64, String> {
        let (world, added_window) = (&*self.world(), &self.scenario.added_window);
        if self.scenario.has_copies && world.violations.is_empty() && world.is_settled() {
            let user = |item: Value| (item["id"].as_u64().unwrap() as usize, item["user"].as_str().unwrap().to_owned());
            naive::mark_duplicates(events, &world.cassandra.rows("series_items").into_values().map(user).collect())?;
        }
        let digest = judge(world, &self.scenario.window, events, &self.records)?;
        if self.scenario.has_strict_stream {
            let large = events.iter().filter(|event| event.amount >= Some(500));
            judge_counter(
                world,
                "large",
                large.flat_map(|event| event.parts().filter(|part| event.id % 5 > *part).map(move |_| event)),
            )?;
        }
        if self.has_additions {
            judge_counter(world, "added", events.iter().filter(|event| !event.is_duplicate))?;
            if let Some(reach) = self.scenario.backfill {
                judge_backfill(world, added_window, events, reach == "all" && !self.scenario.has_start)?;
            }
        }
        let added_after = self.added_after.filter(|_| self.scenario.backfill.is_none());
        judge_added_window(world, added_window, events, added_after).map(|()| digest)
    }
}

/// Returns a digest of the history.
async fn live(seed: u64, sabotage: Option<Sabotage>) -> Result<u64, String> {
    let random = &mut Rng::with_seed(seed);
    let scenario = Scenario::random(random);
    let events =
        Traffic { count: 60, partitions: PARTITIONS, pages: 2, start: 0, spacing: 5, disorder: 120 }.events(random);
    let mut events = if scenario.has_copies { naive::with_copies(events, 6, PARTITIONS, random) } else { events };
    let mut history = History {
        configs: [false, true].map(|has_additions| scenario.config(has_additions)),
        scenario,
        world: World::shared(random.fork(), sabotage),
        random: random.fork(),
        has_additions: false,
        workers: Vec::new(),
        stopping: Vec::new(),
        records: Vec::new(),
        newest: i64::MIN,
        added_after: None,
    };
    history.world().kafka.hides_dead_letters = random.bool();
    history.world().kafka.may_compact = history.scenario.loses_records;
    for event in events[..8].iter().filter(|_| history.scenario.has_start) {
        let old = serde_json::json!({ "id": event.id, "ts": event.time, "page": event.page, "user": "old" });
        history.world().produce_stamped(event.partition, old.to_string().into_bytes(), Time::from_millis(-10_000));
    }
    history.workers = (0..random.usize(1..3)).map(|_| history.start_worker()).collect();
    for burst in events.chunks(3) {
        history.produce(burst);
        // This pause is short enough to land inside a flush.
        sleep(Duration::from_millis(random.u64(0..150))).await;
        history.cause_trouble();
        let pause = random.choice([100, 500, 3000]).unwrap();
        sleep(Duration::from_millis(random.u64(0..pause))).await;
    }

    history.world().is_calm = true;
    history.world().set_disks_full(false);
    while history.roll_on() {}
    // The worker that started last may be gone, and have had the other configuration.
    history.world().config = Some(history.configs[usize::from(history.has_additions)].clone());
    for _ in 0..120 {
        sleep(Duration::from_secs(1)).await;
        if history.world().is_settled() {
            break;
        }
    }
    std::mem::take(&mut history.workers).into_iter().for_each(Worker::crash);
    history.judge(&mut events)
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
    if end - first == 1 {
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).without_time().try_init().ok();
    }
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
