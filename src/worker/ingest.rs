//! Joins ingest to the services: its lookups, and what its batches do to the stores.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio_util::task::AbortOnDropHandle;

use super::background::take_if_finished;
use super::backoff::Backoff;
use super::catch_up::CatchUpTarget;
use super::lookup::LookupRequest;
use super::names::ingest_group;
use super::recovery::Recovery;
use super::schemas::SchemaFetch;
use super::services::{Services, TargetTable};
use super::stage::{Assignment, Flush, Stage, StageTask};
use crate::analyzer::incomplete_before;
use crate::cassandra::TableName;
use crate::config::Stream;
use crate::effect::{BatchState, IncrementBatch, Layout, ProducerRecord, Topic, send_dead_letter};
use crate::format::{Checkpoint, FieldPresence, JournalEntry, Ledger};
use crate::ingest::{Batch, FlowControl, Ingest, OffsetLookup, Record};
use crate::kafka::{ConsumerRecord, ConsumerSpec};
use crate::position::{Offset, TopicMetadata};
use crate::time::{Span, Time};
use crate::{Error, Result};

const SWEEP_EVERY: Span = Span::from_seconds(1);

/// A fetch has room for a usual batch from each of eight partitions.
pub const FETCH_BYTES: usize = (8 << 20) + (64 << 10);

pub struct IngestStage {
    pub services: Arc<Services>,
    pub stream: Stream,
    pub spec: ConsumerSpec,
    pub target: Option<Arc<CatchUpTarget>>,
    /// This is for the lookups. It outlasts a task, so that an outage which ends one is still logged as over.
    pub backoff: Arc<Mutex<Backoff>>,
}

pub struct IngestTask {
    services: Arc<Services>,
    ingest: Ingest,
    flow: FlowControl,
    request: LookupRequest,
    rank: usize,
    /// The sum of the ledgers as the metrics have it.
    counted: Ledger,
    target: Option<Arc<CatchUpTarget>>,
    is_settled: bool,
    /// These entries go to the journal after the first commit.
    beginnings: Vec<JournalEntry>,
    lookup: Option<AbortOnDropHandle<Result<(OffsetLookup, Offset)>>>,
    schemas: SchemaFetch,
    backoff: Arc<Mutex<Backoff>>,
    _sweeper: AbortOnDropHandle<()>,
}

#[async_trait(?Send)]
impl Stage for IngestStage {
    type Task = IngestTask;

    fn group(&self) -> String {
        ingest_group(&self.services.config, &self.stream.name)
    }

    fn topics(&self) -> Vec<String> {
        self.stream.topics.clone()
    }

    fn spec(&self) -> ConsumerSpec {
        self.spec
    }

    async fn resume(&mut self, assignment: Assignment<'_, Checkpoint>) -> Result<IngestTask> {
        let (services, stream) = (&self.services, &self.stream);
        self.target.iter().for_each(|target| target.is_met.store(false, Ordering::Relaxed));
        let (topics, partitions) = (assignment.topics, assignment.partitions);
        let journal = services.journal().await?;
        let starts = Recovery { services, stream, journal: &journal }.starts(assignment).await?;
        let counts = topics.iter().map(|topic| (topic.name.clone(), topic.partitions)).collect();
        let mut ingest = Ingest::new(&services.config, stream, counts, starts);
        ingest.limit_late_records(services.limits.late_bytes);
        let known = services.registry.iter().flat_map(|registry| registry.known());
        ingest.learn_schemas(known.map(|(id, schema)| (id, Ok(schema))), services.now());
        for partition in TopicMetadata::all_partitions(topics) {
            // Other workers' partitions may have had a field that this one's never do.
            let seen = journal.findings(&stream.name, &partition).fields.seen;
            services.report(
                &stream.name,
                Ledger::default(),
                Vec::new(),
                &FieldPresence { seen, ..FieldPresence::default() },
            );
        }
        let mut resets = Vec::new();
        for (index, analyzer) in services.config.analyzers_of(stream).enumerate() {
            journal.resets(&analyzer.name).iter().for_each(|reset| ingest.honour(index, reset));
            resets.push(journal.last_reset(&analyzer.name));
        }
        Ok(IngestTask {
            services: services.clone(),
            rank: self.spec.rank,
            counted: ingest.checkpoints().map(|checkpoint| checkpoint.ledger).sum(),
            ingest,
            flow: FlowControl::new(partitions.len()),
            request: LookupRequest {
                stream: stream.clone(),
                topics: topics.to_vec(),
                partitions: partitions.to_vec(),
                resets,
                journal_end: None,
                needs_others: true,
                needs_publisher_lag: true,
            },
            target: self.target.clone(),
            is_settled: false,
            beginnings: journal.beginnings(&self.group(), topics, partitions),
            lookup: None,
            schemas: SchemaFetch::default(),
            backoff: self.backoff.clone(),
            _sweeper: AbortOnDropHandle::new(tokio::spawn(keep_sweeping(services.clone(), stream.clone()))),
        })
    }

    fn stand_by(&mut self) {
        self.target.iter().for_each(|target| target.is_met.store(true, Ordering::Relaxed));
    }
}

async fn keep_sweeping(services: Arc<Services>, stream: Stream) {
    while services.config.analyzers_of(&stream).next().is_some() {
        tokio::time::sleep(SWEEP_EVERY.into()).await;
        for analyzer in services.config.analyzers_of(&stream) {
            // The writes report a Redis that is down, and the next round tries again.
            services.analyzers[&analyzer.name].sweep().await.ok();
        }
    }
}

impl IngestTask {
    fn has_reached_target(&self) -> bool {
        let reached = |target: &Arc<CatchUpTarget>| {
            self.request.partitions.iter().zip(self.ingest.positions()).all(|(one, at)| target.is_reached(one, at))
        };
        !self.is_settled && self.target.as_ref().is_some_and(reached)
    }

    /// Takes in the lookup that has ended, and starts the next if it is due.
    fn tend_lookup(&mut self, now: Time) -> Result<()> {
        if let Some(outcome) = take_if_finished(&mut self.lookup) {
            match outcome {
                Ok((lookup, journal_end)) => {
                    self.request.journal_end = Some(journal_end);
                    self.take_in(&lookup);
                }
                Err(error @ Error::Unavailable { .. }) => {
                    self.backoff.lock().expect("no holder panics").failed(&error, &self.services.metrics);
                    self.ingest.note_ends(None, now);
                }
                Err(error) => return Err(error),
            }
        }
        if self.lookup.is_none() && self.flow.start_lookup(&self.request.stream, now) {
            self.request.needs_others = self.ingest.needs_other_checkpoints();
            self.request.needs_publisher_lag = self.flow.has_backlog();
            let (services, request) = (self.services.clone(), self.request.clone());
            self.lookup = Some(AbortOnDropHandle::new(tokio::spawn(async move { request.send(&services).await })));
        }
        Ok(())
    }

    fn take_in(&mut self, lookup: &OffsetLookup) {
        let (lag, stream) = (self.flow.apply(lookup, &mut self.ingest), &self.request.stream.name);
        self.backoff.lock().expect("no holder panics").succeeded();
        self.services.log_findings(stream);
        self.services.metrics.set_progress(stream, self.rank, lag.records, lag.watermark.millis() / 1000);
        self.services.metrics.succeeded("Kafka");
    }
}

impl StageTask for IngestTask {
    type State = Checkpoint;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        let offsets = self.flow.take_seek(&self.ingest)?;
        tracing::debug!("holding back {} partitions", offsets.iter().filter(|offset| offset.is_none()).count());
        Some(offsets)
    }

    #[inline]
    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, now: Time) -> Result<()> {
        let ConsumerRecord { offset, timestamp, key, value, headers, .. } = *record;
        let rejected = self.ingest.accept(index, &Record { offset, timestamp, key, value, headers }, now);
        if !rejected.is_empty() {
            let letter =
                ProducerRecord { topic: Topic::Dead, key, value: value.unwrap_or_default(), headers: &headers.all() };
            let (from, max_bytes) = ((&self.request.partitions[index], offset), self.services.limits.dead_bytes);
            let stream = &self.request.stream.name;
            rejected
                .iter()
                .for_each(|one| send_dead_letter(&letter, stream, from, one, max_bytes, self.ingest.outbox()));
        }
        Ok(())
    }

    fn wants_records(&self) -> bool {
        self.flow.wants_records()
    }

    fn is_held(&self, index: usize) -> bool {
        self.ingest.sources[index].is_held
    }

    fn waits_for_registry(&self) -> bool {
        self.schemas.is_waiting()
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        self.ingest.reached(index, offset);
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        if self.schemas.tend(&mut self.ingest, &self.services)? {
            self.flow.rewind();
        }
        self.tend_lookup(now)?;
        Ok(match self.ingest.batch_state(now) {
            BatchState::Empty if self.has_reached_target() => BatchState::Filling,
            state => state,
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        let series = self.services.config.series_of(&self.request.stream).map(|series| TargetTable {
            table: TableName::series(&series.name),
            layout: Layout::of_series(series),
            identity: None,
        });
        self.services.clone().store_rows(series.zip(self.ingest.take_rows()).collect()).boxed()
    }

    fn seal(&mut self, now: Time) -> Result<Flush<Checkpoint>> {
        let met = self.target.clone().filter(|_| self.has_reached_target());
        if met.is_some() {
            self.is_settled = true;
            self.ingest.settle(now);
        }
        let stream = self.request.stream.name.clone();
        let ledger: Ledger = self.ingest.checkpoints().map(|checkpoint| checkpoint.ledger).sum();
        let added = ledger.zip(std::mem::replace(&mut self.counted, ledger), u64::saturating_sub);
        let mut fields = FieldPresence::default();
        self.ingest.field_presence().for_each(|field_presence| fields.merge(field_presence));
        let Batch { increments, messages, mut outbox, checkpoints, write_limit, findings } = self.ingest.seal(now);
        let (services, beginnings) = (self.services.clone(), std::mem::take(&mut self.beginnings));
        let raise = move |checkpoint: &mut Checkpoint| checkpoint.raise_write_limit(write_limit);
        Ok(Flush {
            amendment: write_limit.map(|_| Box::new(raise) as _),
            analyzers: apply(self.services.clone(), stream.clone(), increments, self.request.resets.clone()).boxed(),
            outbox: Box::new(move || {
                messages.into_iter().for_each(|message| outbox.push_message(message));
                outbox
            }),
            offsets: checkpoints,
            afterwards: Box::pin(async move {
                services.report(&stream, added, findings, &fields);
                services.write_journal(beginnings).await?;
                met.iter().for_each(|target| target.is_met.store(true, Ordering::Relaxed));
                Ok(())
            }),
        })
    }
}

/// Writes to all analyzers side by side, and each one's increments in order.
async fn apply(
    services: Arc<Services>,
    stream: String,
    increments: Vec<Vec<IncrementBatch>>,
    resets: Vec<u64>,
) -> Result<()> {
    let (services, config) = (&*services, &services.config);
    let mut analyzers = Vec::new();
    for ((settings, increments), resets) in config.analyzers_of(&config.streams[&stream]).zip(increments).zip(resets) {
        analyzers.push(async move {
            for batch in increments {
                services.store("Redis", || services.analyzers[&settings.name].apply(&batch, resets)).await?;
                if let Some(time) = batch.complete_from {
                    tracing::warn!("the analyzer `{}` {}", settings.name, incomplete_before(time));
                }
            }
            Ok(())
        });
    }
    try_join_all(analyzers).await.map(drop)
}
