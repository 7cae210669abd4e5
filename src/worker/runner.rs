//! Runs one task: it reads, and carries out each flush in the order that makes Tidemark exact.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::epochs::{EpochTracker, ensure_not_truncated};
use super::health::{Activity, ConsumerHealth};
use super::last_commits::LastCommits;
use super::services::Services;
use super::stage::{Flush, StageTask};
use super::waiting::Waiting;
use crate::effect::{Action, BACKLOG_DELAY, BatchState, FlushPolicy, Outbox, Unacknowledged};
use crate::format::Committed;
use crate::kafka::{Committer, Delivery, Member};
use crate::position::{Partition, TopicMetadata};
use crate::{Error, Result};

pub const IDLE_WAIT: Duration = Duration::from_millis(50);
/// Verdicts wake nothing, so they are looked for this often while a record waits for them.
const VERDICT_WAIT: Duration = Duration::from_millis(2);
/// How long the last batch may take when the worker gives up its partitions. After that the next owner repeats it.
const LAST_FLUSH: Duration = Duration::from_secs(10);

/// This holds at most one write in the background. Dropping it abandons the write.
#[derive(Default)]
struct InFlight(Option<AbortOnDropHandle<Result<()>>>);

impl InFlight {
    fn start(&mut self, write: impl Future<Output = Result<()>> + Send + 'static) {
        assert!(self.is_free(), "the last write's outcome is still unknown");
        self.0 = Some(AbortOnDropHandle::new(tokio::spawn(write)));
    }

    fn is_free(&self) -> bool {
        self.0.is_none()
    }

    /// Waits at most so long for it to end, and passes on its failure.
    async fn join(&mut self, wait: Duration) -> Result<()> {
        let Some(write) = self.0.as_mut().filter(|write| write.is_finished() || !wait.is_zero()) else { return Ok(()) };
        let Ok(joined) = timeout(wait, write).await else { return Ok(()) };
        self.0 = None;
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
    }
}

pub struct TaskRunner<T> {
    task: T,
    committer: Arc<dyn Committer>,
    topics: Vec<TopicMetadata>,
    /// The rows are apart from `flush`, so that Cassandra need not wait while Redis and Kafka take the batch before.
    rows: InFlight,
    flush: InFlight,
    policy: FlushPolicy,
    began: Instant,
    is_any_paused: bool,
    sealed_at: Option<Instant>,
    waiting: Waiting,
    epochs: EpochTracker,
    last_commits: LastCommits,
    health: Arc<ConsumerHealth>,
}

impl<T: StageTask> TaskRunner<T> {
    /// Starts with a flush, so that the next owner knows whom to fence.
    pub fn start(
        task: T,
        committer: Arc<dyn Committer>,
        topics: Vec<TopicMetadata>,
        epochs: EpochTracker,
        health: Arc<ConsumerHealth>,
        services: &Arc<Services>,
    ) -> Result<TaskRunner<T>> {
        let mut runner = TaskRunner {
            task,
            committer,
            topics,
            rows: InFlight::default(),
            flush: InFlight::default(),
            policy: FlushPolicy::default(),
            began: Instant::now(),
            is_any_paused: false,
            sealed_at: None,
            waiting: Waiting::default(),
            epochs,
            last_commits: LastCommits::default(),
            health,
        };
        runner.start_flush(services).map(|()| runner)
    }

    pub fn is_outdated(&self) -> bool {
        self.task.is_outdated()
    }

    pub fn report_health(&self) {
        self.health.running(self.activity(), self.epochs.replayed() + self.task.replayed_steps());
    }

    /// Nothing may be in flight, so all earlier rows are acknowledged and batches commit in order.
    fn start_flush(&mut self, services: &Arc<Services>) -> Result<()> {
        // A task's first commit only names its owner, so a worker that fails right after it gets nowhere.
        let health = self.sealed_at.replace(Instant::now()).map(|_| self.health.clone());
        let (rows, (acknowledge, acknowledged)) = (self.task.take_rows(), oneshot::channel());
        let Flush { amendment, analyzers, outbox, offsets, afterwards } = self.task.seal(services.now())?;
        let (committer, services) = (self.committer.clone(), services.clone());
        if health.is_none() {
            offsets.iter().for_each(|(partition, offset, _)| self.epochs.start_at(partition, *offset));
        }
        let leader_changes = self.epochs.take_leader_changes();
        let commit = |(partition, offset, state): (Partition, _, _)| {
            let topic_id = TopicMetadata::id_of(&self.topics, &partition);
            let last = self.epochs.last(&partition);
            (partition, Committed::encode(offset, last, topic_id, committer.owner(), state))
        };
        let offsets: Vec<_> = offsets.into_iter().map(commit).collect();
        let amended = amendment.map(|amend| self.last_commits.amend(&amend)).transpose()?;
        let amended = amended.map(|commits| (self.committer.clone(), commits));
        self.last_commits.update(&offsets);
        self.rows.start(async move {
            if let Some((committer, commits)) = amended {
                committer.commit(Outbox::default(), commits).await?;
            }
            rows.await.map(|()| acknowledge.send(()).unwrap_or(()))
        });
        self.flush.start(async move {
            ensure_not_truncated(&services, leader_changes).await?;
            analyzers.await?;
            if acknowledged.await.is_err() {
                // The rows have failed, which ends the task with their own error.
                return std::future::pending().await;
            }
            if !offsets.is_empty() {
                services.metrics.time("Kafka", committer.commit(outbox(), offsets)).await?;
                health.inspect(|health| health.committed());
            }
            afterwards.await
        });
        Ok(())
    }

    /// Returns whether nothing is in flight any more.
    async fn await_flush(&mut self, wait: Duration) -> Result<bool> {
        let deadline = Instant::now() + wait;
        self.rows.join(wait).await?;
        self.flush.join(deadline.saturating_duration_since(Instant::now())).await?;
        Ok(self.rows.is_free() && self.flush.is_free())
    }

    /// One turn: read a little, and start the next flush if it is due. Returns whether a flush has succeeded.
    pub async fn turn(&mut self, member: &mut dyn Member, services: &Arc<Services>) -> Result<bool> {
        let was_flushing = !self.flush.is_free();
        let state = self.policy.escalate(self.task.tend(services.now())?, self.began.elapsed());
        if let Some(offsets) = self.task.take_seek() {
            member.seek(&offsets)?;
            self.waiting = Waiting::default();
            self.is_any_paused = offsets.contains(&None);
            self.policy.note_seek(offsets.iter().map(Option::is_some));
        }
        if state == BatchState::RowsFull {
            self.rows.join(IDLE_WAIT).await?;
        }
        self.await_flush(if state == BatchState::Full { IDLE_WAIT } else { Duration::ZERO }).await?;
        let has_flushed = was_flushing && self.flush.is_free();
        let unacknowledged = Unacknowledged { rows: !self.rows.is_free(), batch: !self.flush.is_free() };
        match self.policy.next_action(state, unacknowledged, self.began.elapsed()) {
            Action::Flush => self.start_flush(services)?,
            Action::SendRows => self.rows.start(self.task.take_rows()),
            // The turn has waited for them above.
            Action::AwaitWrites => {}
            Action::Read(wait) => self.read(member, wait, services).await?,
        }
        Ok(has_flushed)
    }

    async fn read(&mut self, member: &mut dyn Member, wait: Duration, services: &Services) -> Result<()> {
        let TaskRunner { task, policy, epochs, waiting, .. } = self;
        if let Some(Activity::WaitingForPublishers | Activity::WaitingForScratch) = task.waits_for() {
            tokio::time::sleep(IDLE_WAIT / 2).await;
            return Ok(());
        }
        if task.carry_on() {
            tokio::task::yield_now().await;
            return Ok(());
        }
        let mut now = None;
        let mut take = |index: usize, delivery: &Delivery<'_>| {
            match delivery {
                Delivery::Record(record) if !task.may_take(index, record.offset) => return Ok(false),
                Delivery::Record(record) => {
                    let now = *now.get_or_insert_with(|| services.now());
                    policy.note_record(index, record.timestamp, now);
                    task.accept(index, record, now)?;
                    if T::CHECKS_TRUNCATION && !task.is_held(index) {
                        epochs.pass(index, record.offset, record.leader_epoch);
                    }
                }
                Delivery::End(offset) => {
                    policy.note_end(index);
                    task.reached(index, *offset);
                }
            }
            Ok(true)
        };
        let wait = match waiting.is_empty() {
            true => wait,
            false if waiting.release(&mut take)? => return Ok(()),
            false => VERDICT_WAIT,
        };
        if waiting.is_full() {
            tokio::time::sleep(wait).await;
            return Ok(());
        }
        let mut handler = |index: usize, delivery: Delivery<'_>| {
            if waiting.has_any_of(index) || !take(index, &delivery)? {
                waiting.push(index, &delivery);
            }
            Ok(())
        };
        member.read(wait, T::RECORDS_A_TURN, &mut handler).await
    }

    fn activity(&self) -> Activity {
        if !self.flush.is_free() && self.sealed_at.is_some_and(|sealed| sealed.elapsed() > BACKLOG_DELAY) {
            Activity::Writing
        } else if let Some(activity) = self.task.waits_for() {
            activity
        } else if !self.waiting.is_empty() {
            Activity::WaitingForVerdicts
        } else if self.is_any_paused {
            Activity::HoldingBack
        } else {
            Activity::Reading
        }
    }

    /// Commits all that has been read.
    pub async fn finish(mut self, services: &Arc<Services>) -> Result<T> {
        let deadline = Instant::now() + LAST_FLUSH;
        let mut is_done = self.await_flush(LAST_FLUSH).await?;
        while is_done && self.task.tend(services.now())? != BatchState::Empty {
            self.start_flush(services)?;
            is_done = self.await_flush(deadline.saturating_duration_since(Instant::now())).await?;
        }
        if is_done { Ok(self.task) } else { Err(Error::Stale("the last batch was not acknowledged in time".into())) }
    }
}
