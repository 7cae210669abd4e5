//! The simulated services, and each worker's unreliable link to them.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use super::broker::Kafka;
use super::stores::{Cassandra, Redis};
use crate::backfill::has_unfilled_gaps;
use crate::config::{Analyzer, Config};
use crate::format::Journal;
use crate::position::Partition;
use crate::spill::{MemoryDisk, Scratch};
use crate::time::{Span, Time};
use crate::worker::ingest_group;
use crate::{Error, Result};

/// A safeguard taken away, to show that the simulation can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    NoFence,
    /// Cassandra's writes count as done before they are sent.
    CommitBeforeStores,
    NoTransactionFencing,
}

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub kafka: Kafka,
    pub cassandra: Cassandra,
    pub redis: Redis,
    /// Every scratch file that was ever made is here.
    pub disks: Vec<MemoryDisk>,
    pub random: Rng,
    pub sabotage: Option<Sabotage>,
    pub violations: Vec<String>,
    /// No request fails any more.
    pub is_calm: bool,
    pub requests: u64,
    /// How far ahead the clock of the next worker that starts is.
    pub next_clock_error: Span,
    /// This is what the last worker that started was given.
    pub config: Option<Arc<Config>>,
    began: Instant,
    outage: (&'static str, Instant),
    /// Each worker has the time until which it is frozen, and whether it is dead.
    workers: Vec<(Instant, bool)>,
    on_the_wire: usize,
}

impl World {
    pub fn shared(random: Rng, sabotage: Option<Sabotage>) -> Shared {
        let (kafka, cassandra, redis, began) =
            (Kafka::default(), Cassandra::default(), Redis::default(), Instant::now());
        let (violations, workers, outage) = (Vec::new(), Vec::new(), ("", began));
        Arc::new(Mutex::new(World {
            kafka,
            cassandra,
            redis,
            disks: Vec::new(),
            random,
            sabotage,
            violations,
            is_calm: false,
            requests: 0,
            next_clock_error: Span::ZERO,
            config: None,
            began,
            outage,
            workers,
            on_the_wire: 0,
        }))
    }

    pub fn now(&self) -> Time {
        Time::from_millis(1_800_000_000_000) + Span::from_millis(self.began.elapsed().as_millis() as i64)
    }

    pub fn new_scratch(&mut self) -> Scratch {
        self.disks.push(MemoryDisk::default());
        Scratch::new(self.disks[self.disks.len() - 1].clone(), (self.disks.len() as u64) << 32)
    }

    pub fn set_disks_full(&mut self, is_full: bool) {
        self.disks.iter().for_each(|disk| disk.file().is_full = is_full);
    }

    pub fn produce(&mut self, partition: usize, value: String) {
        self.produce_stamped(partition, value, self.now());
    }

    /// As in Kafka, a negative timestamp is none.
    pub fn produce_stamped(&mut self, partition: usize, value: impl Into<Vec<u8>>, timestamp: Time) {
        self.kafka.append(Partition::new("input", partition as i32), Some(value.into()), timestamp, None);
    }

    /// Does what a worker does when it starts, and returns the configuration with each window's count.
    pub fn agree_on_publishers(&mut self, config: &Config) -> Config {
        let wanted = config.worker.publishers;
        self.kafka.publishers = self.kafka.publishers.max(wanted);
        let define = |window: &String| *self.cassandra.publishers.entry(window.clone()).or_insert(wanted);
        config.with_publishers(config.windows.keys().map(define))
    }

    pub fn start_outage(&mut self, service: &'static str, length: Duration) {
        self.outage = (service, Instant::now() + length);
    }

    /// All is committed and rebuilt, and every zombie has had time to do its worst.
    pub fn is_settled(&self) -> bool {
        let have_thawed = self.workers.iter().all(|(frozen_until, _)| frozen_until.elapsed() > Duration::from_secs(2));
        let config = self.config.as_ref().expect("a worker has started");
        let is_rebuilt = |analyzer: &Analyzer| {
            let fence = |partition| self.redis.live.get(&analyzer.name)?.fences.get(partition).copied();
            let group = ingest_group(config, &analyzer.stream);
            self.kafka.commits(&group).all(|(partition, commit)| fence(partition) == Some(commit.offset))
        };
        have_thawed
            && self.on_the_wire == 0
            && config.streams.keys().all(|stream| self.kafka.is_consumed(&ingest_group(config, stream), "input"))
            && self.kafka.is_consumed("sim.publish", "sim.partials")
            && config.analyzers.values().all(is_rebuilt)
            && !has_unfilled_gaps(config, &config.streams["s"], &Journal::new(self.kafka.journal.clone()).unwrap())
    }
}

#[derive(Clone)]
pub struct Link {
    world: Shared,
    worker: usize,
}

impl Link {
    pub fn new(world: &Shared) -> Link {
        let workers = &mut world.lock().unwrap().workers;
        workers.push((Instant::now(), false));
        Link { world: world.clone(), worker: workers.len() - 1 }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn die(&self) {
        self.world().workers[self.worker].1 = true;
    }

    pub fn freeze(&self, length: Duration) {
        self.world().workers[self.worker].0 = Instant::now() + length;
    }

    pub fn is_dead(&self) -> bool {
        self.world().workers[self.worker].1
    }

    pub fn reaches(&self, service: &str) -> bool {
        let world = self.world();
        world.workers[self.worker].0 <= Instant::now()
            && (world.outage.0 != service || world.outage.1 <= Instant::now())
    }

    async fn thaw(&self) {
        let until = self.world().workers[self.worker].0;
        if until > Instant::now() {
            sleep_until(until).await;
        }
    }

    /// A request may fail before it has its effect, or after. It may also be held up on the wire, and take effect
    /// long after its sender gave up or died.
    pub async fn request<T>(
        &self,
        service: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (latency, fate) = {
            let world = &mut *self.world();
            world.requests += 1;
            (Duration::from_millis(world.random.u64(0..15)), if world.is_calm { u8::MAX } else { world.random.u8(..) })
        };
        sleep(latency).await;
        self.thaw().await;
        let failed = || Err(Error::unavailable(service, "the simulation", "timed out"));
        if !self.reaches(service) || self.is_dead() || fate == 0 {
            return failed();
        }
        if fate == 1 {
            let link = self.clone();
            self.world().on_the_wire += 1;
            tokio::spawn(async move {
                sleep(latency * 400).await;
                link.world().on_the_wire -= 1;
                effect(&mut link.world()).ok();
            });
            return failed();
        }
        let outcome = effect(&mut self.world());
        sleep(latency).await;
        self.thaw().await;
        if fate == 2 || fate == 3 { failed() } else { outcome }
    }
}
