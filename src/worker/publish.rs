//! Publish as a stage: storing results, and saving, loading and trimming behind snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use bytesize::ByteSize;
use futures::future::{BoxFuture, try_join_all};
use serde::{Deserialize, Serialize};

use super::commit::START_AFRESH;
use super::driver::{Assignment, Flush, Pending, Stage, Tenure};
use super::journal::Journal;
use super::lane::{Lane, NewResults, OutputPlace, Snapshot};
use super::membership::off_thread;
use super::services::{Destination, Services, publish_group};
use crate::cassandra::TableName;
use crate::config::Config;
use crate::format::Unreadable;
use crate::kafka::{Fetched, Place, Seat};
use crate::position::Offset;
use crate::stage::{
    Layout, MemoryPressure, Message, Outbox, PARTIAL_PARTITIONS, Publisher, RecordWriter, Row, Rows, Topic,
};
use crate::time::{Span, Time};
use crate::window::{Kind, Output, Rules};
use crate::{Error, Result};

const MOST_BATCH_BYTES: usize = if cfg!(test) { 2 << 10 } else { 8 << 20 };
const FETCH_BYTES: usize = 2 << 20;
const WEIGH_EVERY: Span = Span::from_seconds(1);

/// What is committed with an offset of the internal topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PublishState {
    /// An estimate of the partition's open windows.
    pub state_bytes: usize,
    /// Whether its worker's state is past a quarter of the budget. Ingest then holds back the partitions that lead.
    pub is_crowded: bool,
    /// Whether it is past three quarters.
    #[serde(default)]
    pub is_nearly_full: bool,
    /// When the last message that it read was sent.
    pub heard_at: Option<Time>,
    /// How many results of the message at the offset are committed already.
    #[serde(default)]
    pub results: u64,
}

impl PublishState {
    pub fn pressure(&self) -> MemoryPressure {
        match self {
            PublishState { is_nearly_full: true, .. } => MemoryPressure::NearlyFull,
            PublishState { is_crowded: true, .. } => MemoryPressure::Crowded,
            _ => MemoryPressure::Low,
        }
    }
}

/// The bytes of state in each of a worker's publishers, by rank. They share one budget.
type Weights = Arc<[AtomicU64]>;

pub struct PublishStage {
    services: Arc<Services>,
    seat: Seat,
    weights: Weights,
    /// Lanes as they were committed. One that comes back unchanged after a rebalance needs no snapshot.
    retired: Vec<Lane>,
}

pub struct PublishTenure {
    services: Arc<Services>,
    rank: usize,
    weights: Weights,
    lanes: Vec<Lane>,
    beginnings: Vec<(String, String)>,
    must_seek: bool,
    batch: ResultBatch,
    replayed_steps: u64,
    weighed: Time,
    pressure: MemoryPressure,
}

/// The results since the last flush.
#[derive(Default)]
struct ResultBatch {
    writer: RecordWriter,
    outbox: Outbox,
    /// By window name and identity.
    rows: BTreeMap<(String, u64), (Destination, Rows)>,
    /// For each window of the configuration, how many records of each kind the batch has.
    sent: Vec<[u64; Kind::ALL.len()]>,
}

impl ResultBatch {
    fn for_window(&mut self, rules: &Rules, config: &Config) -> impl NewResults {
        let layout = Layout::of_results(&rules.shape);
        let destination =
            || Destination { table: TableName::window(&rules.name), layout, identity: Some(rules.identity) };
        let ResultBatch { writer, outbox, rows, sent } = self;
        let (_, rows) =
            rows.entry((rules.name.clone(), rules.identity)).or_insert_with(|| (destination(), Rows::default()));
        let mut sent = config.windows.get_index_of(&rules.name).map(|window| &mut sent[window]);
        move |output: Output<'_>, written_micros: i64| {
            sent.iter_mut().for_each(|counts| counts[output.kind as usize] += 1);
            let record = writer.send(&output, outbox);
            if output.rules.store && output.kind != Kind::TooLatePartial {
                let item = (output.kind != Kind::Retraction).then_some(record);
                let address = layout.address("", output.start, output.key);
                rows.push(Row { address, item, written_micros, ttl_seconds: 0 });
            }
        }
    }
}

impl PublishStage {
    /// All of one worker's publishers.
    pub fn all(services: &Arc<Services>, consumers: usize) -> impl Iterator<Item = PublishStage> {
        let seats = Seat::all(consumers, PARTIAL_PARTITIONS as usize, FETCH_BYTES);
        let weights: Weights = (0..seats.len()).map(|_| AtomicU64::new(0)).collect();
        seats.map(move |seat| PublishStage {
            services: services.clone(),
            seat,
            weights: weights.clone(),
            retired: Vec::new(),
        })
    }

    async fn load(&self, lane: Lane, log_start: Offset) -> Result<Lane> {
        let (tables, Lane { partition, log, committed, .. }) = (self.services.tables(), &lane);
        let usable = log_start..=committed.offset;
        for id in tables.snapshots(log).await?.into_iter().filter(|id| usable.contains(&id.offset)) {
            let bytes = tables.load_snapshot(log, id).await?;
            let length = bytes.len();
            match off_thread(move || Publisher::restore(&bytes)).await {
                Ok(publisher) => return Ok(lane.restored(publisher, id.offset, length)),
                Err(cause @ Unreadable::TooNew { .. }) => {
                    return Err(Error::Refused(format!("the snapshot of {partition} cannot be read: {cause}")));
                }
                Err(cause) => {
                    tracing::warn!("passing over the snapshot of {partition} at offset {}: {cause}", id.offset)
                }
            }
        }
        if log_start > Offset(0) {
            return Err(Error::Refused(format!(
                "Cassandra has no usable snapshot of {partition}, whose log starts at offset {log_start}, so its open windows are \
                 lost; restore the table `snapshots`, or {START_AFRESH}"
            )));
        }
        Ok(lane)
    }
}

#[async_trait(?Send)]
impl Stage for PublishStage {
    type Tenure = PublishTenure;

    fn group(&self) -> String {
        publish_group(&self.services.config)
    }

    fn topics(&self) -> Vec<String> {
        vec![Topic::Partials(0).name(&self.services.config.name)]
    }

    fn seat(&self) -> Seat {
        self.seat
    }

    async fn resume(
        &mut self,
        Assignment { topics, partitions, committed }: Assignment<'_, PublishState>,
    ) -> Result<PublishTenure> {
        let (broker, group) = (&*self.services.broker, self.group());
        let (journal, starts) = tokio::try_join!(Journal::read(broker), broker.offsets(partitions, Place::Start))?;
        let mut retired = std::mem::take(&mut self.retired);
        let mut loads = Vec::new();
        for ((partition, committed), log_start) in partitions.iter().zip(committed).zip(starts) {
            if committed.is_none() {
                journal.ensure_never_begun(&group, topics, partition)?;
            }
            let log = format!("{}:{}", topics[0].id, partition.number);
            let place = committed.map(|commit| OutputPlace { offset: commit.next, results: commit.state.results });
            let committed = place.unwrap_or_default();
            let kept = retired.extract_if(.., |lane| lane.log == log && lane.place() == committed).next();
            let stage = &*self;
            loads.push(async move {
                match kept {
                    Some(mut lane) => {
                        (lane.committed, lane.is_changed) = (committed, true);
                        Ok(lane)
                    }
                    None => stage.load(Lane::new(partition.clone(), log, committed), log_start).await,
                }
            });
        }
        drop(retired);
        let mut lanes = try_join_all(loads).await?;
        lanes.iter_mut().for_each(|lane| lane.honour_drops(journal.dropped_windows(&lane.partition)));
        Ok(PublishTenure {
            services: self.services.clone(),
            rank: self.seat.rank,
            weights: self.weights.clone(),
            lanes,
            beginnings: journal.beginnings(&group, topics, partitions),
            must_seek: true,
            batch: ResultBatch {
                sent: vec![Default::default(); self.services.config.windows.len()],
                ..ResultBatch::default()
            },
            replayed_steps: 0,
            weighed: Time::MIN,
            pressure: MemoryPressure::Low,
        })
    }

    fn retire(&mut self, tenure: PublishTenure) {
        self.retired = tenure.lanes;
    }

    fn stand_by(&mut self) {
        self.retired.clear();
        self.weights[self.seat.rank].store(0, Ordering::Relaxed);
        self.services.metrics.set_state_bytes(self.seat.rank, 0);
    }
}

impl PublishTenure {
    /// Weighing takes a pass over all keys, so it waits for time to pass or for much to be read.
    fn weigh(&mut self, now: Time) -> Result<()> {
        let budget = self.services.config.worker.state_budget;
        let read: usize = self.lanes.iter().map(|lane| lane.bytes_since_weighing).sum();
        if read == 0 || ((now - self.weighed) < WEIGH_EVERY && (read as u64) < budget.as_u64() / 64) {
            return Ok(());
        }
        self.weighed = now;
        for lane in &mut self.lanes {
            if std::mem::take(&mut lane.bytes_since_weighing) > 0 {
                lane.state_bytes = lane.publisher.heap_bytes().map(|(_, bytes)| bytes).sum();
            }
        }
        let own = self.lanes.iter().map(|lane| lane.state_bytes as u64).sum();
        self.services.metrics.set_state_bytes(self.rank, own);
        self.weights[self.rank].store(own, Ordering::Relaxed);
        let total = ByteSize(self.weights.iter().map(|weight| weight.load(Ordering::Relaxed)).sum());
        // A publisher with far less than its share would name the wrong window. A heavier one speaks at its next message.
        if total > budget && 2 * own * self.weights.len() as u64 >= total.as_u64() {
            let windows = self.lanes.iter().flat_map(|lane| lane.publisher.heap_bytes());
            let largest = windows.max_by_key(|(_, bytes)| *bytes).map_or("", |(name, _)| name);
            let drop = format!("run `tidemark drop window {largest} --yes`");
            let way_out = if self.services.config.windows.contains_key(largest) {
                format!(
                    "raise the budget or run more workers, and give that window fewer keys, a sketch or less \
                     `allowed_lateness`; or remove it and {drop}"
                )
            } else {
                format!("it has left the configuration and its state has not, so {drop}")
            };
            return Err(Error::Refused(format!(
                "open windows take about {total}, past the `state_budget` of {budget} in [worker], and `{largest}` is the largest; \
                 {way_out}"
            )));
        }
        let (pressure, effect) = match total.as_u64() {
            bytes if bytes > budget.as_u64() / 4 * 3 => {
                (MemoryPressure::NearlyFull, "now wait, even for idle or slow ones")
            }
            bytes if bytes > budget.as_u64() / 4 => (MemoryPressure::Crowded, "now wait for those that can catch up"),
            _ => (MemoryPressure::Low, "go on"),
        };
        if std::mem::replace(&mut self.pressure, pressure) != pressure {
            tracing::info!("open windows take about {total} of {budget}; partitions that lead {effect}");
            self.lanes.iter_mut().for_each(|lane| lane.is_changed = true);
        }
        Ok(())
    }
}

impl Tenure for PublishTenure {
    type State = PublishState;

    /// A message may need further steps before the next can begin.
    const RECORDS_A_TURN: usize = 1;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        std::mem::take(&mut self.must_seek).then(|| self.lanes.iter().map(|lane| Some(lane.position)).collect())
    }

    fn carry_on(&mut self, now: Time) -> Result<bool> {
        let busy = self.lanes.iter_mut().find_map(|lane| Some((lane.unfinished()?, lane)));
        let Some((heading, lane)) = busy else { return Ok(false) };
        self.replayed_steps += u64::from(lane.place() < lane.committed);
        lane.carry_on(&heading.rules, self.batch.for_window(&heading.rules, &self.services.config));
        self.weigh(now).map(|()| true)
    }

    fn replayed_steps(&self) -> u64 {
        self.replayed_steps
    }

    fn accept(&mut self, index: usize, record: &Fetched<'_>, now: Time) -> Result<()> {
        let (lane, bytes) = (&mut self.lanes[index], record.value.unwrap_or_default());
        if record.offset < lane.position {
            return Ok(());
        }
        let message = Message::decode(bytes).map_err(|cause| {
            Error::Refused(format!(
                "the message at offset {} of {} cannot be read: {cause}",
                record.offset, lane.partition
            ))
        })?;
        let heading = message.heading.clone();
        lane.begin(record.offset, message, bytes.len(), self.batch.for_window(&heading.rules, &self.services.config));
        self.weigh(now)
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        self.lanes[index].reach(offset);
    }

    fn tend(&mut self, now: Time) -> Result<Pending> {
        self.weigh(now)?;
        Ok(if self.batch.outbox.bytes() >= MOST_BATCH_BYTES || self.lanes.iter().any(Lane::needs_batch_to_end) {
            Pending::Full
        } else if !self.batch.outbox.is_empty() {
            Pending::Something
        } else if self.lanes.iter().any(|lane| lane.is_changed) {
            Pending::Progress
        } else {
            Pending::Nothing
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.services.clone().store_rows(std::mem::take(&mut self.batch.rows).into_values().collect()))
    }

    fn seal(&mut self, _: Time) -> Result<Flush<PublishState>> {
        let (mut offsets, mut snapshot) = (Vec::new(), None);
        let [is_crowded, is_nearly_full] =
            [MemoryPressure::Crowded, MemoryPressure::NearlyFull].map(|level| self.pressure >= level);
        for lane in self.lanes.iter_mut().filter(|lane| lane.is_changed) {
            let OutputPlace { offset, results } = lane.seal();
            let (state_bytes, heard_at) = (lane.state_bytes, lane.publisher.heard_at());
            let state = PublishState { state_bytes, is_crowded, is_nearly_full, heard_at, results };
            offsets.push((lane.partition.clone(), offset, state));
            // One a batch, so that only one is in memory.
            snapshot = snapshot.or_else(|| lane.snapshot(|window| self.services.config.windows.contains_key(window)));
        }
        let (outbox, beginnings) = (self.batch.outbox.take(), std::mem::take(&mut self.beginnings));
        let (services, sent) =
            (self.services.clone(), self.batch.sent.iter_mut().map(std::mem::take).collect::<Vec<_>>());
        Ok(Flush {
            amendment: None,
            analyzers: Box::pin(async { Ok(()) }),
            outbox: Box::new(move || outbox),
            offsets,
            afterwards: Box::pin(async move {
                for (window, counts) in services.config.windows.keys().zip(sent) {
                    Kind::ALL
                        .into_iter()
                        .zip(counts)
                        .for_each(|(kind, count)| services.metrics.count_results(window, kind, count));
                }
                if !beginnings.is_empty() {
                    services.broker.write_journal(beginnings).await?;
                }
                if let Some(snapshot) = snapshot {
                    services.store("Cassandra", || snapshot.save(&services)).await?;
                }
                Ok(())
            }),
        })
    }
}

impl Snapshot {
    /// The one before it stays, with the log from there, in case a crashing Cassandra loses this one.
    async fn save(&self, services: &Services) -> Result<()> {
        services.tables().save_snapshot(&self.log, self.offset, &self.bytes).await?;
        let Some(previous) = self.previous else { return Ok(()) };
        services.broker.trim(&self.partition, previous).await?;
        services.tables().drop_snapshots_before(&self.log, previous).await
    }
}
