//! Joins publish to the services: taking partitions over, and storing their results.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::background::take_if_finished;
use super::health::Activity;
use super::names::publish_group;
use super::scratch::DiskWait;
use super::services::{Services, TargetTable};
use super::snapshots::{self, LoadingRoom};
use super::stage::{Assignment, Flush, Stage, StageTask};
use crate::cassandra::TableName;
use crate::effect::{BatchState, Topic};
use crate::format::{Journal, JournalEntry, PublishCommit};
use crate::kafka::{ConsumerRecord, ConsumerSpec, OffsetSpec};
use crate::position::Offset;
use crate::publish::{OutputPlace, Publish, PublishPartition, SealedResults, StateBudget};
use crate::time::Time;
use crate::window::RecordKind;
use crate::{Error, Result};

const FETCH_BYTES: usize = 2 << 20;
/// A partition whose state takes longer to load is left behind, and the others go on.
const WAIT_FOR_STATE: Duration = Duration::from_millis(if cfg!(test) { 100 } else { 500 });

type Load = AbortOnDropHandle<Result<PublishPartition>>;

pub struct PublishStage {
    services: Arc<Services>,
    spec: ConsumerSpec,
    budget: StateBudget,
    room: Arc<LoadingRoom>,
    /// The last task's partitions, as they were committed. One that comes back unchanged needs no snapshot.
    retired: Vec<PublishPartition>,
}

pub struct PublishTask {
    services: Arc<Services>,
    rank: usize,
    publish: Publish,
    /// These go to the journal after the first commit.
    beginnings: Vec<JournalEntry>,
    must_seek: bool,
    /// Until its state is loaded, a partition is empty and paused.
    loads: Vec<Option<Load>>,
    disk: DiskWait,
}

impl PublishStage {
    /// Returns all of one worker's publishers.
    pub fn all(services: &Arc<Services>, consumers: usize) -> impl Iterator<Item = PublishStage> {
        let specs = ConsumerSpec::all(consumers, services.config.needed_publishers() as usize, FETCH_BYTES);
        let budgets = StateBudget::shared_by(specs.len(), services.config.worker.state_budget);
        let room = Arc::new(LoadingRoom::new(services.config.worker.state_budget));
        specs.zip(budgets).map(move |(spec, budget)| PublishStage {
            services: services.clone(),
            spec,
            budget,
            room: room.clone(),
            retired: Vec::new(),
        })
    }

    fn load(&self, owned: PublishPartition, log_start: Offset, journal: &Journal) -> Load {
        let (services, group, dropped) =
            (self.services.clone(), self.group(), journal.dropped_windows(&owned.partition));
        let (partition, committed, room) = ([owned.partition.clone()], owned.committed.offset, self.room.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let mut loaded = snapshots::load(&services, &room, owned, log_start).await;
            loaded.iter_mut().for_each(|owned| owned.honour_drops(dropped.clone()));
            // If this worker was frozen and replaced meanwhile, its successor has dropped the snapshots that it looked for.
            if let Err(Error::Refused(_)) = loaded
                && services
                    .broker
                    .committed(&group, &partition)
                    .await?
                    .iter()
                    .flatten()
                    .any(|now| now.offset > committed)
            {
                return Err(Error::Stale(format!("another worker has taken over in {group}")));
            }
            loaded
        }))
    }
}

#[async_trait(?Send)]
impl Stage for PublishStage {
    type Task = PublishTask;

    fn group(&self) -> String {
        publish_group(&self.services.config)
    }

    fn topics(&self) -> Vec<String> {
        vec![Topic::Partials(0).name(&self.services.config.name)]
    }

    fn spec(&self) -> ConsumerSpec {
        self.spec
    }

    async fn resume(
        &mut self,
        Assignment { topics, partitions, committed }: Assignment<'_, PublishCommit>,
    ) -> Result<PublishTask> {
        let (broker, group) = (&*self.services.broker, self.group());
        let (journal, starts) =
            tokio::try_join!(self.services.journal(), broker.offsets(partitions, OffsetSpec::Start))?;
        let mut retired = std::mem::take(&mut self.retired);
        let (mut owned, mut loads) = (Vec::new(), Vec::new());
        for ((partition, committed), log_start) in partitions.iter().zip(committed).zip(starts) {
            if committed.is_none() {
                journal.ensure_never_begun(&group, topics, partition)?;
            }
            let log = format!("{}:{}", topics[0].id, partition.number);
            let place = committed.map(|commit| OutputPlace::committed(commit.next, commit.state.state));
            let committed = place.unwrap_or_default();
            let kept = retired.extract_if(.., |owned| owned.log == log && owned.place() == committed).next();
            let empty =
                || PublishPartition::new(partition.clone(), log.clone(), committed, (self.services.new_scratch)());
            loads.push(kept.is_none().then(|| self.load(empty(), log_start, &journal)));
            let mut one = kept.unwrap_or_else(empty);
            (one.committed, one.is_changed) = (committed, true);
            one.honour_drops(journal.dropped_windows(partition));
            owned.push(one);
        }
        drop(retired);
        let mut task = PublishTask {
            services: self.services.clone(),
            rank: self.spec.rank,
            publish: Publish::new(self.services.config.clone(), owned, self.budget.clone()),
            beginnings: journal.beginnings(&group, topics, partitions),
            must_seek: true,
            loads,
            disk: DiskWait::default(),
        };
        let deadline = Instant::now() + WAIT_FOR_STATE;
        for index in 0..task.loads.len() {
            if let Some(load) = &mut task.loads[index]
                && let Ok(loaded) = timeout_at(deadline, load).await
            {
                task.take_loaded(index, loaded.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic())))?;
            }
        }
        Ok(task)
    }

    fn retire(&mut self, task: PublishTask) {
        let partitions = task.publish.partitions.into_iter().zip(task.loads);
        self.retired = partitions.filter_map(|(partition, load)| load.is_none().then_some(partition)).collect();
    }

    fn stand_by(&mut self) {
        self.retired.clear();
        self.budget.release();
        self.services.metrics.set_state_bytes(self.spec.rank, 0, 0);
    }
}

impl PublishTask {
    fn take_loaded(&mut self, index: usize, loaded: Result<PublishPartition>) -> Result<()> {
        self.publish.partitions[index] = loaded?;
        (self.loads[index], self.must_seek) = (None, true);
        Ok(())
    }

    fn keep_budget(&mut self, now: Time) {
        let was_crowded = self.publish.is_crowded;
        if !self.publish.keep_budget(now) {
            return;
        }
        let in_memory = self.publish.partitions.iter().map(PublishPartition::state_bytes).sum::<usize>();
        self.services.metrics.set_state_bytes(self.rank, in_memory as u64, self.publish.scratch_bytes());
        let budget = self.services.config.worker.state_budget;
        match (was_crowded, self.publish.is_crowded) {
            (false, true) => tracing::info!(
                "open windows take over a quarter of {budget}; partitions that lead now wait for those that can catch up"
            ),
            (true, false) => {
                tracing::info!("open windows take under a quarter of {budget}; partitions that lead go on")
            }
            _ => {}
        }
    }
}

impl StageTask for PublishTask {
    type State = PublishCommit;

    /// A message may need further steps before the next can begin.
    const RECORDS_A_TURN: usize = 1;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        let positions =
            self.publish.partitions.iter().zip(&self.loads).map(|(one, load)| load.is_none().then_some(one.position));
        std::mem::take(&mut self.must_seek).then(|| positions.collect())
    }

    fn waits_for(&self) -> Option<Activity> {
        self.disk.activity().or(self.loads.iter().flatten().next().map(|_| Activity::Recovering))
    }

    fn carry_on(&mut self) -> bool {
        self.publish.carry_on()
    }

    fn replayed_steps(&self) -> u64 {
        self.publish.replayed_steps
    }

    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, _: Time) -> Result<()> {
        if self.is_held(index) {
            return Ok(());
        }
        self.publish.accept(index, record.offset, record.value.unwrap_or_default())
    }

    fn is_held(&self, index: usize) -> bool {
        self.loads[index].is_some()
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        if !self.is_held(index) {
            self.publish.partitions[index].reach(offset);
        }
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        for index in 0..self.loads.len() {
            if let Some(loaded) = take_if_finished(&mut self.loads[index]) {
                self.take_loaded(index, loaded)?;
            }
        }
        if !self.disk.is_waiting() {
            self.keep_budget(now);
        }
        self.disk.check(self.publish.partitions.iter().map(|partition| &partition.scratch), &self.services)?;
        Ok(self.publish.batch_state())
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        let tables = self.publish.take_rows().map(|((window, identity), (layout, rows))| {
            (
                TargetTable { table: TableName::window(&window), layout, identity: Some(identity), is_backfill: false },
                rows,
            )
        });
        Box::pin(self.services.clone().store_rows(tables.collect()))
    }

    fn seal(&mut self, _: Time) -> Result<Flush<PublishCommit>> {
        let SealedResults { outbox, offsets, counts, snapshot } = self.publish.seal();
        let (services, beginnings) = (self.services.clone(), std::mem::take(&mut self.beginnings));
        Ok(Flush {
            afterwards: Box::pin(async move {
                for (window, counts) in services.config.windows.keys().zip(counts) {
                    for (kind, count) in RecordKind::ALL.into_iter().zip(counts) {
                        services.metrics.count_results(window, kind, count);
                    }
                }
                services.write_journal(beginnings).await?;
                if let Some(snapshot) = snapshot {
                    snapshot.save(&services).await?;
                }
                Ok(())
            }),
            ..Flush::of(outbox, offsets)
        })
    }
}
