//! Joins the judges of `dedupe` to the services.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::health::Activity;
use super::names::judge_group;
use super::scratch::DiskWait;
use super::sent_ahead::SentAhead;
use super::services::Services;
use super::stage::{Assignment, Flush, Stage, StageTask};
use crate::dedupe::Judge;
use crate::effect::{BatchState, Outbox, Topic};
use crate::format::{CLAIM_PARTITIONS, Claims, JudgeState, START_AFRESH};
use crate::kafka::{ConsumerRecord, ConsumerSpec, OffsetSpec};
use crate::position::Offset;
use crate::publish::StateBudget;
use crate::time::{Span, Time};
use crate::{Error, Result};

const FETCH_BYTES: usize = 4 << 20;
const FULL_BYTES: usize = 4 << 20;
/// One lot of claims reaches its judges within about this long.
const GATHER_FOR: Duration = Duration::from_millis(4);
const TRIM_EVERY: Span = Span::from_seconds(10);

pub struct JudgeStage {
    services: Arc<Services>,
    stream: String,
    spec: ConsumerSpec,
    budget: StateBudget,
    /// The last task's judges, as they were committed. One that comes back unchanged needs no replay.
    retired: Vec<Judge>,
}

pub struct JudgeTask {
    services: Arc<Services>,
    judges: Vec<Judge>,
    outbox: Outbox,
    sent: SentAhead<JudgeState>,
    budget: StateBudget,
    is_crowded: bool,
    disk: DiskWait,
    must_seek: bool,
    /// Each judge has the offset that its log was last trimmed to, and when.
    trimmed: HashMap<i32, (Offset, Time)>,
}

impl JudgeStage {
    /// Returns all of one worker's judges, for every stream that has `dedupe`.
    pub fn all(services: &Arc<Services>, consumers: usize) -> Vec<JudgeStage> {
        let streams = services.config.streams.values().filter(|stream| stream.dedupe.is_some());
        let specs = || ConsumerSpec::all(consumers, CLAIM_PARTITIONS as usize, FETCH_BYTES);
        let seats: Vec<_> = streams.flat_map(|stream| specs().map(|spec| (stream.name.clone(), spec))).collect();
        let budgets = StateBudget::shared_by(seats.len(), services.config.worker.state_budget);
        let stage = |((stream, spec), budget)| JudgeStage {
            services: services.clone(),
            stream,
            spec,
            budget,
            retired: Vec::new(),
        };
        seats.into_iter().zip(budgets).map(stage).collect()
    }
}

#[async_trait(?Send)]
impl Stage for JudgeStage {
    type Task = JudgeTask;

    fn group(&self) -> String {
        judge_group(&self.services.config, &self.stream)
    }

    fn topics(&self) -> Vec<String> {
        vec![Topic::Claims(0).of_stream(&self.services.config.name, &self.stream)]
    }

    fn spec(&self) -> ConsumerSpec {
        self.spec
    }

    async fn resume(
        &mut self,
        Assignment { partitions, committed, .. }: Assignment<'_, JudgeState>,
    ) -> Result<JudgeTask> {
        let (mut retired, mut judges) = (std::mem::take(&mut self.retired), Vec::new());
        let log_starts = self.services.broker.offsets(partitions, OffsetSpec::Start).await?;
        for ((partition, committed), log_start) in partitions.iter().zip(committed).zip(log_starts) {
            // With no commit, all that is left is judged again. The same claims then give the same duplicates.
            let afresh = (log_start, JudgeState { replay_from: log_start, ..JudgeState::default() });
            let (next, state) = committed.map_or(afresh, |commit| (commit.next, commit.state));
            if state.replay_from < log_start {
                return Err(Error::Refused(format!(
                    "{partition} has lost ids that are still needed, so copies would count twice; {START_AFRESH}"
                )));
            }
            let kept = retired.extract_if(.., |judge| judge.partition == *partition && judge.committed == next).next();
            let mut judge = kept
                .filter(|judge| judge.position >= log_start)
                .unwrap_or_else(|| Judge::new(partition.clone(), next, state, (self.services.new_scratch)()));
            judge.is_changed = true;
            judges.push(judge);
        }
        let verdicts = Topic::Verdicts.of_stream(&self.services.config.name, &self.stream);
        Ok(JudgeTask {
            sent: SentAhead::new(self.services.broker.appender(&verdicts).await?),
            services: self.services.clone(),
            trimmed: HashMap::new(),
            judges,
            outbox: Outbox::of_stream(&self.stream),
            budget: self.budget.clone(),
            is_crowded: false,
            disk: DiskWait::default(),
            must_seek: true,
        })
    }

    fn retire(&mut self, task: JudgeTask) {
        self.retired = task.judges;
    }

    fn stand_by(&mut self) {
        self.retired.clear();
        self.budget.release();
    }
}

impl JudgeTask {
    fn keep_budget(&mut self, now: Time) {
        self.judges.iter_mut().any(Judge::merge_step);
        for index in self.budget.weigh(self.judges.iter().map(Judge::heap_bytes).enumerate().collect(), now) {
            self.judges[index].spill();
        }
        let is_crowded = self.budget.is_crowded(self.judges.iter().map(|judge| judge.scratch.bytes()).sum());
        if std::mem::replace(&mut self.is_crowded, is_crowded) != is_crowded {
            self.judges.iter_mut().for_each(|judge| judge.is_changed = true);
        }
    }
}

impl StageTask for JudgeTask {
    type State = JudgeState;

    const RECORDS_A_TURN: usize = 16;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        std::mem::take(&mut self.must_seek).then(|| self.judges.iter().map(|judge| Some(judge.position)).collect())
    }

    fn waits_for(&self) -> Option<Activity> {
        self.disk.activity()
    }

    fn accept(
        &mut self,
        index: usize,
        &ConsumerRecord { offset, value, .. }: &ConsumerRecord<'_>,
        _: Time,
    ) -> Result<()> {
        let judge = &mut self.judges[index];
        if offset >= judge.position {
            let unreadable =
                |cause| Error::Refused(format!("offset {offset} of {} cannot be read: {cause}", judge.partition));
            let claims = Claims::decode(value.unwrap_or_default()).map_err(unreadable)?;
            judge.accept(offset, claims, &mut self.outbox);
        }
        Ok(())
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        self.judges[index].reach(offset);
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        if !self.disk.is_waiting() {
            self.keep_budget(now);
        }
        self.disk.check(self.judges.iter().map(|judge| &judge.scratch), &self.services)?;
        Ok(if self.outbox.bytes() >= FULL_BYTES {
            BatchState::Full
        } else if !self.outbox.is_empty() || self.judges.iter().any(Judge::has_verdicts) {
            BatchState::Ahead(GATHER_FOR)
        } else if self.judges.iter().any(|judge| judge.is_changed) {
            BatchState::OnlyOffsets
        } else {
            self.sent.batch_state()
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        let mut offsets = Vec::new();
        for judge in self.judges.iter_mut().filter(|judge| judge.is_changed) {
            let (next, state) = judge.seal(self.is_crowded, &mut self.outbox);
            offsets.push((judge.partition.clone(), next, state));
        }
        self.sent.send(self.outbox.take(), offsets)
    }

    fn seal(&mut self, now: Time) -> Result<Flush<JudgeState>> {
        let (flush, mut trims) = (self.sent.seal(), Vec::new());
        for (partition, _, state) in &flush.offsets {
            let trimmed = self.trimmed.entry(partition.number).or_insert((Offset(0), Time::MIN));
            if state.replay_from > trimmed.0 && now.distance(trimmed.1) >= TRIM_EVERY {
                *trimmed = (state.replay_from, now);
                trims.push((partition.clone(), state.replay_from));
            }
        }
        let broker = self.services.broker.clone();
        // No verdict waits for the trimming.
        let trim = async move {
            for (partition, offset) in trims {
                broker.trim(&partition, offset).await.ok();
            }
        };
        let afterwards = Box::pin(async {
            tokio::spawn(trim);
            Ok(())
        });
        Ok(Flush { afterwards, ..flush })
    }
}
