//! Joins ingest to the services: its lookups, and what its batches do to the stores.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all, try_join_all};
use tokio_util::task::AbortOnDropHandle;

use super::backoff::Backoff;
use super::catch_up::CatchUpTarget;
use super::health::Activity;
use super::input::Input;
use super::lookup::{LookupRequest, Reader};
use super::names::ingest_group;
use super::recovery::Recovery;
use super::services::Services;
use super::stage::{Assignment, Flush, Stage, StageTask};
use crate::analyzer::incomplete_before;
use crate::backfill::Table;
use crate::config::Stream;
use crate::effect::{BatchState, IncrementBatch, RejectedRecord, send_dead_letter};
use crate::format::{Checkpoint, Coverage, FieldPresence, JournalEntry, Ledger};
use crate::ingest::{Batch, Ingest, OffsetLookup, by_offset};
use crate::kafka::{ConsumerRecord, ConsumerSpec};
use crate::position::{Offset, TopicMetadata};
use crate::time::{Span, Time};
use crate::{Error, Result};

const SWEEP_EVERY: Span = Span::from_seconds(1);

pub struct IngestStage {
    pub services: Arc<Services>,
    pub stream: Stream,
    pub spec: ConsumerSpec,
    pub target: Option<Arc<CatchUpTarget>>,
    pub backoff: Arc<Mutex<Backoff>>,
}

pub struct IngestTask {
    input: Input,
    rank: usize,
    /// The sum of the ledgers as the metrics have it.
    counted: Ledger,
    target: Option<Arc<CatchUpTarget>>,
    is_settled: bool,
    /// These entries go to the journal after the first commit.
    beginnings: Vec<JournalEntry>,
    /// Whether the next commit is to be followed by a new copy of the tables' coverage.
    changes_coverage: bool,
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
        let recovery = Recovery { services, stream, journal: &journal };
        let (starts, feedings) = recovery.starts(assignment).await?;
        let verdicts = recovery.verdicts(&starts).await?;
        let mut ingest = Ingest::new(&services.config, stream, TopicMetadata::counts(topics), starts);
        // The last owner may have ended between a commit and its copy.
        let is_whole = |table: &Table| table.coverage(stream, &journal) == Coverage::default();
        let changes_coverage =
            !feedings.is_empty() || !Table::all(&services.config, stream, &journal).iter().all(is_whole);
        feedings.into_iter().for_each(|entry| ingest.outbox().push_journal_entry(entry));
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
        let counted = ingest.checkpoints().map(|checkpoint| checkpoint.ledger).sum();
        let mut input =
            Input::new(services, ingest, LookupRequest::new(Reader::Ingest, stream, topics, partitions), &self.backoff);
        (input.request.resets, input.verdicts) = (resets, verdicts);
        Ok(IngestTask {
            input,
            rank: self.spec.rank,
            counted,
            changes_coverage,
            target: self.target.clone(),
            is_settled: false,
            beginnings: journal.beginnings(&self.group(), topics, partitions),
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
        // The writes report a Redis that is down, and the next round tries again.
        join_all(services.config.analyzers_of(&stream).map(|analyzer| services.analyzers[&analyzer.name].sweep()))
            .await;
    }
}

impl IngestTask {
    fn has_reached_target(&self) -> bool {
        let reached = |target: &Arc<CatchUpTarget>| {
            self.input
                .request
                .partitions
                .iter()
                .zip(self.input.ingest.positions())
                .all(|(one, at)| target.is_reached(one, at))
        };
        !self.is_settled && self.target.as_ref().is_some_and(reached)
    }

    fn take_in(&mut self, lookup: &OffsetLookup) {
        let Input { services, ingest, flow, request, .. } = &mut self.input;
        ingest.take_in(lookup);
        let (lag, stream) = (flow.apply(lookup, ingest, &[]), &request.stream.name);
        services.log_findings(stream);
        services.metrics.set_progress(stream, self.rank, lag.records, lag.watermark.millis() / 1000);
    }

    /// A rebuild goes on without its verdicts, because its audit finds any copy that it counts.
    #[cold]
    fn do_without_verdict(&self, index: usize, offset: Offset) -> Result<()> {
        if offset < self.input.ingest.sources[index].next || self.input.services.options.accept_loss {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the verdict of `dedupe` on {} has been deleted; to go on and count such records, copies too, run once with --accept-loss",
            by_offset(&self.input.request.partitions[index], offset)
        )))
    }
}

impl StageTask for IngestTask {
    type State = Checkpoint;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        self.input.take_seek()
    }

    fn waits_for(&self) -> Option<Activity> {
        self.input.waits_for()
    }

    #[inline]
    fn may_take(&mut self, index: usize, offset: Offset) -> bool {
        self.input.may_take(index, offset)
    }

    #[inline]
    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, now: Time) -> Result<()> {
        let ConsumerRecord { offset, key, value, headers, .. } = *record;
        if self.input.has_lost_verdict(index, offset) {
            self.do_without_verdict(index, offset)?;
        }
        let rejected = self.input.accept(index, record, now);
        if !rejected.is_empty() {
            let Input { services, ingest, request, .. } = &mut self.input;
            let letter = RejectedRecord { key, value: value.unwrap_or_default(), headers: &headers.all() };
            let (from, max_bytes) = ((&request.partitions[index], offset), services.limits.dead_bytes);
            rejected
                .iter()
                .for_each(|one| send_dead_letter(letter, &request.stream.name, from, one, max_bytes, ingest.outbox()));
        }
        Ok(())
    }

    fn is_held(&self, index: usize) -> bool {
        self.input.ingest.sources[index].is_held
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        self.input.ingest.reached(index, offset);
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        if let Some(reply) = self.input.tend(now)? {
            self.take_in(&reply.offsets);
        }
        Ok(match self.input.ingest.batch_state(now) {
            BatchState::Empty if self.has_reached_target() => BatchState::Filling,
            state => state,
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        self.input.store_rows(&self.input.services.config.clone()).boxed()
    }

    fn seal(&mut self, now: Time) -> Result<Flush<Checkpoint>> {
        let met = self.target.clone().filter(|_| self.has_reached_target());
        if met.is_some() {
            self.is_settled = true;
            self.input.ingest.settle(now);
        }
        let stream = self.input.request.stream.name.clone();
        let ledger: Ledger = self.input.ingest.checkpoints().map(|checkpoint| checkpoint.ledger).sum();
        let added = ledger.zip(std::mem::replace(&mut self.counted, ledger), u64::saturating_sub);
        let mut fields = FieldPresence::default();
        self.input.ingest.field_presence().for_each(|field_presence| fields.merge(field_presence));
        let Batch { increments, message, mut outbox, checkpoints, write_limit, findings } = self.input.ingest.seal(now);
        let (services, beginnings) = (self.input.services.clone(), std::mem::take(&mut self.beginnings));
        let changes_coverage = std::mem::take(&mut self.changes_coverage);
        let raise = move |checkpoint: &mut Checkpoint| checkpoint.raise_write_limit(write_limit);
        Ok(Flush {
            amendment: write_limit.map(|_| Box::new(raise) as _),
            analyzers: apply(
                self.input.services.clone(),
                stream.clone(),
                increments,
                self.input.request.resets.clone(),
            )
            .boxed(),
            outbox: Box::new(move || {
                message.into_iter().for_each(|message| outbox.push_message(message));
                outbox
            }),
            offsets: checkpoints,
            afterwards: Box::pin(async move {
                services.report(&stream, added, findings, &fields);
                services.write_journal(beginnings).await?;
                if changes_coverage {
                    services.record_coverage(&services.config.streams[&stream]).await?;
                }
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
