//! Joins a stream's backfill to the services. It reads the old records in a group of its own.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::backoff::Backoff;
use super::health::Activity;
use super::input::Input;
use super::lookup::{LookupRequest, Reader};
use super::names::{backfill_group, ingest_group};
use super::services::Services;
use super::stage::{Assignment, Flush, Stage, StageTask};
use super::verdicts::{VerdictFeed, verdict_offset};
use crate::Result;
use crate::backfill::{Backfill, PartitionPast, Round, Table};
use crate::config::{Config, Stream};
use crate::effect::{BatchState, RejectedEvent};
use crate::format::{Checkpoint, Committed, Journal};
use crate::ingest::{Ingest, PartitionStart, by_offset};
use crate::kafka::{ConsumerRecord, ConsumerSpec, OffsetSpec};
use crate::position::{Offset, Partition, TopicMetadata};
use crate::time::Time;

pub struct BackfillStage {
    pub services: Arc<Services>,
    pub stream: Stream,
    pub spec: ConsumerSpec,
    pub backoff: Arc<Mutex<Backoff>>,
}

pub struct BackfillTask {
    input: Input,
    backfill: Backfill,
    /// It has only the tables that are being filled.
    config: Config,
    is_outdated: bool,
    is_first_batch: bool,
    has_warned: bool,
}

impl BackfillStage {
    async fn pasts(
        &self,
        partitions: &[Partition],
        committed: Vec<Option<Committed<Checkpoint>>>,
        journal: &Journal,
        tables: &[Table],
    ) -> Result<Vec<PartitionPast>> {
        let (services, stream, mut pasts) = (&self.services, &self.stream, Vec::new());
        let (broker, horizon) = (&services.broker, stream.horizon(services.now()));
        let live = services.committed::<Checkpoint>(&ingest_group(&services.config, &stream.name), partitions).await?;
        let log_starts = broker.offsets(partitions, OffsetSpec::Start).await?;
        for (((partition, committed), live), log_start) in partitions.iter().zip(committed).zip(live).zip(log_starts) {
            let (feeding, filled) =
                (journal.feeding(&stream.name, partition).unwrap_or_default(), journal.filled(&stream.name, partition));
            let next = |table: &Table| filled.get(&table.id).map(|filled| filled.next).unwrap_or_default();
            let first_gap = tables
                .iter()
                .flat_map(|table| feeding.unfilled(table.id, next(table)))
                .map(|(start, _)| start.offset)
                .min();
            let is_cut = first_gap.is_some_and(|offset| offset < log_start);
            let oldest_stamp = if is_cut { broker.oldest_timestamp(partition).await? } else { None };
            pasts.push(PartitionPast {
                partition: partition.clone(),
                committed: committed.map(|commit| (commit.next, commit.state)),
                history: live.map(|live| live.state.history_at(live.next, horizon)).unwrap_or_default(),
                log_start,
                deleted_until: oldest_stamp.map(|stamp| stamp + stream.max_future),
                is_compacted: first_gap.is_some() && broker.may_be_compacted(&partition.topic).await?,
                feeding,
                filled,
            });
        }
        Ok(pasts)
    }

    /// What was a dead letter or a duplicate then stays one, so both are looked up from where the rounds start.
    async fn recall(&self, rounds: &[Round], starts: &mut [PartitionStart]) -> Result<Option<VerdictFeed>> {
        let (services, stream) = (&self.services, &self.stream);
        let busy = || rounds.iter().enumerate().filter(|(_, round)| !round.offsets().is_empty());
        let Some(newest) = busy().map(|(_, round)| round.newest_before()).min() else { return Ok(None) };
        let since = newest.map_or(OffsetSpec::Start, |newest| OffsetSpec::Time(newest - stream.max_future));
        let among = busy().map(|(index, round)| (starts[index].partition.clone(), round.offsets())).collect();
        for ((index, _), dead) in busy().zip(services.broker.dead_letters(&stream.name, among, since).await?) {
            starts[index].dead = dead;
        }
        if busy().all(|(index, _)| !starts[index].needs_verdicts()) {
            return Ok(None);
        }
        let (from, ends) = (verdict_offset(services, &stream.name, since).await?, rounds.iter().map(|round| round.end));
        VerdictFeed::start(services, &stream.name, from, ends.collect()).await.map(Some)
    }
}

#[async_trait(?Send)]
impl Stage for BackfillStage {
    type Task = BackfillTask;

    fn group(&self) -> String {
        backfill_group(&self.services.config, &self.stream.name)
    }

    fn topics(&self) -> Vec<String> {
        self.stream.topics.clone()
    }

    fn spec(&self) -> ConsumerSpec {
        self.spec
    }

    async fn resume(
        &mut self,
        Assignment { topics, partitions, committed }: Assignment<'_, Checkpoint>,
    ) -> Result<BackfillTask> {
        let (services, stream) = (&self.services, &self.stream);
        let journal = services.journal().await?;
        let mut tables = Table::all(&services.config, stream, &journal);
        tables.retain(|table| table.progress(stream, &journal, |_| None).left > 0);
        let pasts = self.pasts(partitions, committed, &journal, &tables).await?;
        let rounds = pasts.into_iter().map(|past| Round::plan(past, &tables)).collect::<Result<Vec<_>>>()?;
        let mut starts: Vec<_> = rounds.iter().map(Round::start).collect();
        let verdicts = self.recall(&rounds, &mut starts).await?;
        let left: i64 = rounds.iter().map(|round| round.end.0 - round.offsets().start.0).sum();
        if left > 0 {
            let names: Vec<_> = tables.iter().map(|table| format!("`{}`", table.name)).collect();
            tracing::info!("backfilling {} from {left} records", names.join(", "));
        }
        let is_filled =
            |is_window, name: &str| tables.iter().any(|one| one.is_window() == is_window && one.name == name);
        let config = services.config.with_only(|window| is_filled(true, window), |series| is_filled(false, series));
        let ingest = Ingest::new(&config, stream, TopicMetadata::counts(topics), starts);
        let request = LookupRequest::new(Reader::Backfill, stream, topics, partitions);
        let mut input = Input::new(services, ingest, request, &self.backoff);
        input.verdicts = verdicts;
        let backfill = Backfill { tables, rounds };
        Ok(BackfillTask { input, backfill, config, is_outdated: false, is_first_batch: true, has_warned: false })
    }
}

impl BackfillTask {
    fn has_read_its_rounds(&self) -> bool {
        self.input.ingest.sources.iter().all(|source| source.is_finished())
    }

    fn has_more_rounds(&self) -> bool {
        self.backfill.rounds.iter().any(|round| round.has_more_rounds)
    }

    /// The record was accepted when it was first read, so it is no dead letter, and must not go unsaid either.
    #[cold]
    fn warn(&mut self, index: usize, offset: Offset, RejectedEvent { rejection, .. }: &RejectedEvent) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let place = by_offset(&self.input.request.partitions[index], offset);
            tracing::warn!("the backfill leaves out events that it cannot use, such as {place}: {rejection}");
        }
    }
}

impl StageTask for BackfillTask {
    type State = Checkpoint;

    /// It reads only what ingest has read and checked, and goes back for each table that is added.
    const CHECKS_TRUNCATION: bool = false;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        self.input.take_seek()
    }

    fn waits_for(&self) -> Option<Activity> {
        self.input.waits_for()
    }

    fn is_outdated(&self) -> bool {
        self.is_outdated || (self.has_read_its_rounds() && self.has_more_rounds())
    }

    #[inline]
    fn may_take(&mut self, index: usize, offset: Offset) -> bool {
        offset >= self.backfill.rounds[index].end || self.input.may_take(index, offset)
    }

    #[inline]
    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, now: Time) -> Result<()> {
        let offset = record.offset;
        if offset >= self.backfill.rounds[index].end {
            self.reached(index, offset);
            return Ok(());
        }
        if !self.is_held(index) {
            self.backfill.come_to(index, self.input.ingest.sources[index].position, offset);
        }
        if self.input.has_lost_verdict(index, offset) {
            self.backfill.note_loss(index, offset..offset.next());
        }
        if let Some(rejected) = self.input.accept(index, record, now).first() {
            self.warn(index, offset, rejected);
        }
        Ok(())
    }

    fn is_held(&self, index: usize) -> bool {
        self.input.ingest.sources[index].is_held
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        if !self.is_held(index) {
            self.backfill.come_to(index, self.input.ingest.sources[index].position, offset);
            self.input.ingest.sources[index].reach(offset.min(self.backfill.rounds[index].end));
        }
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        if let Some(mut reply) = self.input.tend(now)? {
            let Input { ingest, flow, request, .. } = &mut self.input;
            reply.offsets.ends = self.backfill.rounds.iter().map(|round| round.end).collect();
            flow.apply(&reply.offsets, ingest, &[]);
            if let Some(journal) = &reply.journal {
                self.is_outdated |= self.backfill.is_outdated(&request.stream.name, journal);
            }
        }
        Ok(match self.input.ingest.batch_state(now) {
            _ if self.input.ingest.sources.iter().all(|source| !source.is_changed) => BatchState::Empty,
            // Short batches fire few windows at a time, so live results do not wait long behind them.
            BatchState::Filling => BatchState::Awaited,
            state => state,
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        self.input.store_rows(&self.config).boxed()
    }

    fn seal(&mut self, now: Time) -> Result<Flush<Checkpoint>> {
        let sealed = self.backfill.seal(&mut self.input.ingest, now);
        let (services, stream) = (self.input.services.clone(), self.input.request.stream.clone());
        if sealed.changes_coverage && self.has_read_its_rounds() && !self.has_more_rounds() {
            tracing::info!("the backfill of `{}` has read all that this consumer was given", stream.name);
        }
        let must_record = sealed.changes_coverage | std::mem::take(&mut self.is_first_batch);
        let afterwards = async move { if must_record { services.record_coverage(&stream).await } else { Ok(()) } };
        Ok(Flush { afterwards: afterwards.boxed(), ..Flush::of(sealed.outbox, sealed.offsets) })
    }
}
