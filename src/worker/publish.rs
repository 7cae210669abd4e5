//! Joins publish to the services: storing results, and saving, loading and trimming behind snapshots.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{BoxFuture, try_join_all};

use super::membership::off_thread;
use super::names::publish_group;
use super::services::{Services, TargetTable};
use super::stage::{Assignment, Flush, Stage, StageTask};
use crate::cassandra::TableName;
use crate::effect::{BatchState, Topic};
use crate::format::{JournalEntry, MemoryPressure, PublishCommit, START_AFRESH, Unreadable};
use crate::kafka::{ConsumerRecord, ConsumerSpec, OffsetSpec};
use crate::position::Offset;
use crate::publish::{
    OutputPlace, Publish, PublishPartition, Publisher, SealedResults, Snapshot, StateBudget, Weighing,
};
use crate::time::Time;
use crate::window::RecordKind;
use crate::{Error, Result};

const FETCH_BYTES: usize = 2 << 20;

pub struct PublishStage {
    services: Arc<Services>,
    spec: ConsumerSpec,
    budget: StateBudget,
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
}

impl PublishStage {
    /// Returns all of one worker's publishers.
    pub fn all(services: &Arc<Services>, consumers: usize) -> impl Iterator<Item = PublishStage> {
        let specs = ConsumerSpec::all(consumers, services.config.needed_publishers() as usize, FETCH_BYTES);
        let budgets = StateBudget::shared_by(specs.len(), services.config.worker.state_budget);
        specs.zip(budgets).map(|(spec, budget)| PublishStage {
            services: services.clone(),
            spec,
            budget,
            retired: Vec::new(),
        })
    }

    async fn load(&self, owned: PublishPartition, log_start: Offset) -> Result<PublishPartition> {
        let (tables, PublishPartition { partition, log, committed, .. }) = (self.services.tables(), &owned);
        let usable = log_start..=committed.offset;
        for id in tables.snapshots(log).await?.into_iter().filter(|id| usable.contains(&id.offset)) {
            let bytes = tables.load_snapshot(log, id).await?;
            let length = bytes.len();
            match off_thread(move || Publisher::restore(&bytes)).await {
                Ok(publisher) => return Ok(owned.restored(publisher, id.offset, length)),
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
        Ok(owned)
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
        let mut loads = Vec::new();
        for ((partition, committed), log_start) in partitions.iter().zip(committed).zip(starts) {
            if committed.is_none() {
                journal.ensure_never_begun(&group, topics, partition)?;
            }
            let log = format!("{}:{}", topics[0].id, partition.number);
            let place = committed.map(|commit| OutputPlace::committed(commit.next, commit.state.state));
            let committed = place.unwrap_or_default();
            let kept = retired.extract_if(.., |owned| owned.log == log && owned.place() == committed).next();
            let stage = &*self;
            loads.push(async move {
                match kept {
                    Some(mut owned) => {
                        (owned.committed, owned.is_changed) = (committed, true);
                        Ok(owned)
                    }
                    None => stage.load(PublishPartition::new(partition.clone(), log, committed), log_start).await,
                }
            });
        }
        drop(retired);
        let mut loaded = try_join_all(loads).await?;
        loaded.iter_mut().for_each(|owned| owned.honour_drops(journal.dropped_windows(&owned.partition)));
        Ok(PublishTask {
            services: self.services.clone(),
            rank: self.spec.rank,
            publish: Publish::new(self.services.config.clone(), loaded, self.budget.clone()),
            beginnings: journal.beginnings(&group, topics, partitions),
            must_seek: true,
        })
    }

    fn retire(&mut self, task: PublishTask) {
        self.retired = task.publish.partitions;
    }

    fn stand_by(&mut self) {
        self.retired.clear();
        self.budget.release();
        self.services.metrics.set_state_bytes(self.spec.rank, 0);
    }
}

impl PublishTask {
    fn weigh(&mut self, now: Time) -> Result<()> {
        let before = self.publish.pressure();
        let Some(Weighing { own_bytes, total, pressure, .. }) = self.publish.weigh(now)? else { return Ok(()) };
        self.services.metrics.set_state_bytes(self.rank, own_bytes);
        if pressure != before {
            let effect = match pressure {
                MemoryPressure::NearlyFull => "now wait, even for idle or slow ones",
                MemoryPressure::Crowded => "now wait for those that can catch up",
                MemoryPressure::Low => "go on",
            };
            let budget = self.services.config.worker.state_budget;
            tracing::info!("open windows take about {total} of {budget}; partitions that lead {effect}");
        }
        Ok(())
    }
}

impl StageTask for PublishTask {
    type State = PublishCommit;

    /// A message may need further steps before the next can begin.
    const RECORDS_A_TURN: usize = 1;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        let positions = self.publish.partitions.iter().map(|partition| Some(partition.position));
        std::mem::take(&mut self.must_seek).then(|| positions.collect())
    }

    fn carry_on(&mut self) -> bool {
        self.publish.carry_on()
    }

    fn replayed_steps(&self) -> u64 {
        self.publish.replayed_steps
    }

    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, _: Time) -> Result<()> {
        self.publish.accept(index, record.offset, record.value.unwrap_or_default())
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        self.publish.partitions[index].reach(offset);
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        self.weigh(now).map(|()| self.publish.batch_state())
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
                    services.store("Cassandra", || snapshot.save(&services)).await?;
                }
                Ok(())
            }),
            ..Flush::of(outbox, offsets)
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
