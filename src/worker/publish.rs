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
use super::membership::off_thread;
use super::services::{Destination, Services, publish_group};
use crate::cassandra::TableName;
use crate::format::Unreadable;
use crate::kafka::{Fetched, Place, Seat};
use crate::position::{Offset, Partition};
use crate::stage::{Layout, Message, Outbox, PARTIAL_PARTITIONS, Publisher, RecordWriter, Row, Rows, Topic};
use crate::time::{Span, Time};
use crate::window::{Kind, Output};
use crate::{Error, Result};

const MOST_BATCH_BYTES: usize = 8 << 20;
const FETCH_BYTES: usize = 2 << 20;
/// A snapshot is saved once a replay would read this much, and twice what the last snapshot weighs.
const LEAST_BYTES_BETWEEN_SNAPSHOTS: usize = if cfg!(test) { 4 << 10 } else { 4 << 20 };
const WEIGH_EVERY: Span = Span::from_seconds(1);

/// What is committed with an offset of the internal topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PublishState {
    /// An estimate of the partition's open windows.
    pub state_bytes: usize,
    /// Whether its worker's state is past a quarter of the budget. Ingest then holds back the partitions that lead.
    pub is_crowded: bool,
    /// When the last message that it read was sent.
    pub heard_at: Option<Time>,
}

/// One internal partition.
struct Lane {
    partition: Partition,
    /// Names its snapshots, so that none is taken for another topic's.
    log: String,
    publisher: Publisher,
    position: Offset,
    /// Messages before this have had their effects, and are only replayed.
    committed: Offset,
    is_changed: bool,
    last_snapshot: Option<Offset>,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
    state_bytes: usize,
    bytes_since_weighing: usize,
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
    writer: RecordWriter,
    outbox: Outbox,
    /// By window name and identity.
    results: BTreeMap<(String, u64), (Destination, Rows)>,
    /// For each window of the configuration, how many records of each kind the batch has.
    sent: Vec<[u64; Kind::ALL.len()]>,
    weighed: Time,
    is_crowded: bool,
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

    async fn load(&self, partition: &Partition, log: String, committed: Offset, log_start: Offset) -> Result<Lane> {
        let tables = self.services.tables();
        let lane = |publisher, last_snapshot: Option<Offset>, snapshot_bytes| Lane {
            partition: partition.clone(),
            log: log.clone(),
            publisher,
            position: last_snapshot.unwrap_or_default(),
            committed,
            is_changed: true,
            last_snapshot,
            snapshot_bytes,
            bytes_since_snapshot: 0,
            state_bytes: 0,
            bytes_since_weighing: snapshot_bytes,
        };
        for id in tables.snapshots(&log).await?.into_iter().filter(|id| (log_start..=committed).contains(&id.offset)) {
            let bytes = tables.load_snapshot(&log, id).await?;
            let length = bytes.len();
            match off_thread(move || Publisher::restore(&bytes)).await {
                Ok(publisher) => return Ok(lane(publisher, Some(id.offset), length)),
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
        Ok(lane(Publisher::default(), None, 0))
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
            let (log, next) = (
                format!("{}:{}", topics[0].id, partition.number),
                committed.map_or(Offset(0), |committed| committed.next),
            );
            let kept = retired.extract_if(.., |lane| lane.log == log && lane.position == next).next();
            let stage = &*self;
            loads.push(async move {
                match kept {
                    Some(lane) => Ok(Lane { committed: next, is_changed: true, ..lane }),
                    None => stage.load(partition, log, next, log_start).await,
                }
            });
        }
        drop(retired);
        Ok(PublishTenure {
            services: self.services.clone(),
            rank: self.seat.rank,
            weights: self.weights.clone(),
            lanes: try_join_all(loads).await?,
            beginnings: journal.beginnings(&group, topics, partitions),
            must_seek: true,
            writer: RecordWriter::default(),
            outbox: Outbox::default(),
            results: BTreeMap::new(),
            sent: vec![Default::default(); self.services.config.windows.len()],
            weighed: Time::MIN,
            is_crowded: false,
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
            return Err(Error::Refused(format!(
                "open windows take about {total}, past the `state_budget` of {budget} in [worker], and `{largest}` is the largest; \
                 raise the budget or run more workers, and give that window fewer keys, a sketch or less `allowed_lateness`"
            )));
        }
        let is_crowded = total.as_u64() > budget.as_u64() / 4;
        if std::mem::replace(&mut self.is_crowded, is_crowded) != is_crowded {
            tracing::info!(
                "open windows take about {total} of {budget}; partitions that lead {}",
                if is_crowded { "now wait" } else { "go on" }
            );
            self.lanes.iter_mut().for_each(|lane| lane.is_changed = true);
        }
        Ok(())
    }
}

impl Tenure for PublishTenure {
    type State = PublishState;

    /// One message can fire many thousands of windows.
    const RECORDS_A_TURN: usize = 1;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        std::mem::take(&mut self.must_seek).then(|| self.lanes.iter().map(|lane| Some(lane.position)).collect())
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
        let (written_micros, heading) = (lane.publisher.next_write_micros(&message), message.heading.clone());
        let rules = &heading.rules;
        if record.offset < lane.committed {
            lane.publisher.apply(message, &mut |_| {});
        } else {
            let layout = Layout::of_results(&rules.shape);
            let destination = || {
                (
                    Destination { table: TableName::window(&rules.name), layout, identity: Some(rules.identity) },
                    Rows::default(),
                )
            };
            let (_, rows) = self.results.entry((rules.name.clone(), rules.identity)).or_insert_with(destination);
            let mut sent = self.services.config.windows.get_index_of(&rules.name).map(|window| &mut self.sent[window]);
            lane.publisher.apply(message, &mut |output: Output<'_>| {
                sent.iter_mut().for_each(|counts| counts[output.kind as usize] += 1);
                let record = self.writer.send(&output, &mut self.outbox);
                if rules.store && output.kind != Kind::TooLatePartial {
                    let item = (output.kind != Kind::Retraction).then_some(record);
                    rows.push(Row {
                        address: layout.address("", output.start, output.key),
                        item,
                        written_micros,
                        ttl_seconds: 0,
                    });
                }
            });
        }
        lane.bytes_since_snapshot += bytes.len();
        lane.bytes_since_weighing += bytes.len();
        self.reached(index, record.offset.next());
        self.weigh(now)
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        let lane = &mut self.lanes[index];
        lane.is_changed |= offset > lane.position.max(lane.committed);
        lane.position = lane.position.max(offset);
    }

    fn tend(&mut self, now: Time) -> Result<Pending> {
        self.weigh(now)?;
        Ok(if self.outbox.bytes() >= MOST_BATCH_BYTES {
            Pending::Full
        } else if !self.outbox.is_empty() {
            Pending::Something
        } else if self.lanes.iter().any(|lane| lane.is_changed) {
            Pending::Progress
        } else {
            Pending::Nothing
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.services.clone().store_rows(std::mem::take(&mut self.results).into_values().collect()))
    }

    fn seal(&mut self, _: Time) -> Result<Flush<PublishState>> {
        let (mut offsets, mut snapshot) = (Vec::new(), None);
        for lane in self.lanes.iter_mut().filter(|lane| lane.is_changed) {
            (lane.is_changed, lane.committed) = (false, lane.committed.max(lane.position));
            offsets.push((
                lane.partition.clone(),
                lane.committed,
                PublishState {
                    state_bytes: lane.state_bytes,
                    is_crowded: self.is_crowded,
                    heard_at: lane.publisher.heard_at(),
                },
            ));
            // One a batch, so that only one is in memory.
            if snapshot.is_none()
                && lane.bytes_since_snapshot >= (2 * lane.snapshot_bytes).max(LEAST_BYTES_BETWEEN_SNAPSHOTS)
            {
                lane.publisher.forget_removed(|window| self.services.config.windows.contains_key(window));
                let bytes = lane.publisher.snapshot();
                (lane.snapshot_bytes, lane.bytes_since_snapshot) = (bytes.len(), 0);
                let previous = lane.last_snapshot.replace(lane.position);
                snapshot = Some(Snapshot {
                    partition: lane.partition.clone(),
                    log: lane.log.clone(),
                    offset: lane.position,
                    bytes,
                    previous,
                });
            }
        }
        let (outbox, beginnings) = (self.outbox.take(), std::mem::take(&mut self.beginnings));
        let (services, sent) = (self.services.clone(), self.sent.iter_mut().map(std::mem::take).collect::<Vec<_>>());
        Ok(Flush {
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

/// A lane's state at `offset`. It is saved once that offset is committed.
struct Snapshot {
    partition: Partition,
    log: String,
    offset: Offset,
    bytes: Vec<u8>,
    previous: Option<Offset>,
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
