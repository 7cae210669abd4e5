//! Runs one stage in its consumer group: reading, flushing in order, rebalancing, recovering and stopping.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Committed;
use super::commit::{Amendment, LastCommits, START_AFRESH};
use super::continuity::{Continuity, ensure_not_truncated};
use super::health::{Activity, ConsumerHealth};
use super::membership::Membership;
use super::patience::Patience;
use super::services::Services;
use crate::kafka::{Committer, Delivery, Fetched, Member, Rebalance, Seat, TopicFacts};
use crate::position::{Offset, Partition};
use crate::stage::Outbox;
use crate::time::{Span, Time};
use crate::{Error, Result};

/// How long a batch gathers records once the log is read to its end, and how long while there are more.
const CAUGHT_UP_DELAY: Duration = Duration::from_millis(20);
const BACKLOG_DELAY: Duration = Duration::from_millis(1000);
/// How long rows may go ahead of their batch. The longer it aggregates, the less Redis and the publishers have to do.
const ROWS_AHEAD_DELAY: Duration = Duration::from_millis(2000);
/// Under a steady flow no fetch comes back empty, so the end is never reported. A record this young says as much.
const FRESH: Span = Span::from_millis(500);
const PROGRESS_DELAY: Duration = Duration::from_millis(200);
const BUSY_WAIT: Duration = Duration::from_millis(2);
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// A record ends this wait at once. A rebalance does not.
const QUIET_WAIT: Duration = Duration::from_millis(100);
/// How long the last batch may take when the worker gives up its partitions. After that the next owner repeats it.
const LAST_FLUSH: Duration = Duration::from_secs(10);

/// The partitions of one assignment, and what was committed for them.
pub struct Assignment<'a, State> {
    pub topics: &'a [TopicFacts],
    pub partitions: &'a [Partition],
    pub committed: Vec<Option<Committed<State>>>,
}

#[async_trait(?Send)]
pub trait Stage {
    type Tenure: Tenure;

    fn group(&self) -> String;

    fn topics(&self) -> Vec<String>;

    fn seat(&self) -> Seat;

    /// Builds its state from what the services hold. This is the only way in, at the start and after every failure.
    async fn resume(&mut self, assignment: Assignment<'_, <Self::Tenure as Tenure>::State>) -> Result<Self::Tenure>;

    /// Takes back a tenure whose every batch was committed.
    fn retire(&mut self, _: Self::Tenure) {}

    /// The group has more workers than partitions.
    fn stand_by(&mut self) {}
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pending {
    Nothing,
    /// Only offsets, which nobody waits for.
    Progress,
    Something,
    /// It can hold no more rows. They may go ahead, while the rest of the batch aggregates for longer.
    Rows,
    Full,
}

/// A stage's hold on its partitions, which are known by their index.
pub trait Tenure {
    type State: Serialize + DeserializeOwned;

    /// The most records that it takes before it is asked again whether it is full.
    const RECORDS_A_TURN: usize = usize::MAX;

    /// Where to read each partition from, if that has changed. `None` pauses one.
    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>>;

    fn wants_records(&self) -> bool {
        true
    }

    /// Takes a bounded step in what the last record has left to do, if anything. No record is read until that is done.
    fn carry_on(&mut self, _: Time) -> Result<bool> {
        Ok(false)
    }

    /// How many of those steps only repeated what is committed.
    fn replayed_steps(&self) -> u64 {
        0
    }

    fn accept(&mut self, index: usize, record: &Fetched<'_>, now: Time) -> Result<()>;

    fn reached(&mut self, index: usize, offset: Offset);

    /// Does what is due by the clock. It must not wait.
    fn tend(&mut self, now: Time) -> Result<Pending>;

    /// Ends once Cassandra has acknowledged the rows that were made since the last call.
    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>>;

    /// Takes all of the batch but its rows.
    fn seal(&mut self, now: Time) -> Result<Flush<Self::State>>;
}

/// A batch's effects, in the order in which they happen.
pub struct Flush<State> {
    /// A change to each partition's last commit, which must be committed before the batch's rows are sent.
    pub amendment: Option<Amendment<State>>,
    /// Ends once Redis has acknowledged everything.
    pub analyzers: BoxFuture<'static, Result<()>>,
    pub outbox: Box<dyn FnOnce() -> Outbox + Send>,
    pub offsets: Vec<(Partition, Offset, State)>,
    pub afterwards: BoxFuture<'static, Result<()>>,
}

/// At most one write in the background. Dropping it abandons the write.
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

struct Running<T> {
    tenure: T,
    committer: Arc<dyn Committer>,
    topics: Vec<TopicFacts>,
    /// Apart from `flush`, so that Cassandra need not wait while Redis and Kafka take the batch before.
    rows: InFlight,
    flush: InFlight,
    /// Since the batch has had something in it, and since rows last went ahead of it.
    pending_since: Option<(Instant, Instant)>,
    /// For each partition, whether the last thing read from it was a record that had waited there.
    has_more: Vec<bool>,
    is_any_paused: bool,
    sealed_at: Option<Instant>,
    continuity: Continuity,
    last_commits: LastCommits,
    health: Arc<ConsumerHealth>,
}

impl<T: Tenure> Running<T> {
    /// Nothing may be in flight, so all earlier rows are acknowledged and batches commit in order.
    fn start_flush(&mut self, services: &Arc<Services>) -> Result<()> {
        // A tenure's first commit only names its owner, so a worker that fails right after it gets nowhere.
        let health = self.sealed_at.replace(Instant::now()).map(|_| self.health.clone());
        let (rows, (acknowledge, acknowledged)) = (self.tenure.take_rows(), oneshot::channel());
        let Flush { amendment, analyzers, outbox, offsets, afterwards } = self.tenure.seal(services.now())?;
        let (committer, services) = (self.committer.clone(), services.clone());
        let leader_changes = self.continuity.take_leader_changes();
        let commit = |(partition, offset, state): (Partition, _, _)| {
            let topic_id = TopicFacts::id_of(&self.topics, &partition);
            let last = self.continuity.last(&partition);
            (partition, Committed::encode(offset, last, topic_id, committer.owner(), state))
        };
        let offsets: Vec<_> = offsets.into_iter().map(commit).collect();
        let amended = amendment.map(|amend| self.last_commits.amend(&amend)).transpose()?;
        let amended = amended.map(|commits| (self.committer.clone(), commits));
        self.last_commits.update(&offsets);
        self.pending_since = None;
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
                // The rows have failed, which ends the tenure with their own error.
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
    async fn turn(&mut self, member: &mut dyn Member, services: &Arc<Services>) -> Result<bool> {
        let was_flushing = !self.flush.is_free();
        let is_overdue = self.pending_since.is_some_and(|(batch, _)| batch.elapsed() >= ROWS_AHEAD_DELAY);
        let pending = match self.tenure.tend(services.now())? {
            Pending::Rows if is_overdue => Pending::Full,
            other => other,
        };
        if let Some(offsets) = self.tenure.take_seek() {
            member.seek(&offsets)?;
            self.is_any_paused = offsets.contains(&None);
            self.has_more = offsets.iter().map(Option::is_some).collect();
        }
        if pending == Pending::Rows {
            self.rows.join(IDLE_WAIT).await?;
        }
        let is_free = self.await_flush(if pending == Pending::Full { IDLE_WAIT } else { Duration::ZERO }).await?;
        let has_flushed = was_flushing && self.flush.is_free();
        let since = (pending != Pending::Nothing)
            .then(|| *self.pending_since.get_or_insert_with(|| (Instant::now(), Instant::now())));
        let age = since.map(|(_, rows)| rows.elapsed());
        let delay = match pending {
            Pending::Full => Duration::ZERO,
            Pending::Rows => Duration::MAX,
            _ if self.has_more.contains(&true) => BACKLOG_DELAY,
            Pending::Progress => PROGRESS_DELAY,
            _ => CAUGHT_UP_DELAY,
        };
        if is_free && age >= Some(delay) {
            self.start_flush(services)?;
        } else if pending == Pending::Rows && self.rows.is_free() {
            self.rows.start(self.tenure.take_rows());
            self.pending_since = since.map(|(batch, _)| (batch, Instant::now()));
        } else if matches!(pending, Pending::Rows | Pending::Full) {
            // It has waited above.
        } else if self.tenure.carry_on(services.now())? {
            tokio::task::yield_now().await;
        } else if !self.tenure.wants_records() {
            tokio::time::sleep(IDLE_WAIT / 2).await;
        } else {
            let wait = if age.is_some_and(|age| age < 2 * BACKLOG_DELAY) { BUSY_WAIT } else { QUIET_WAIT };
            let mut now = None;
            let Running { tenure, has_more, continuity, .. } = self;
            let mut receiver = |index: usize, delivery: Delivery<'_>| {
                let now = *now.get_or_insert_with(|| services.now());
                has_more[index] = matches!(&delivery, Delivery::Record(record) if record.timestamp < Some(now - FRESH));
                match delivery {
                    Delivery::Record(record) => {
                        continuity.pass(index, record.offset, record.leader_epoch);
                        tenure.accept(index, &record, now)?
                    }
                    Delivery::End(offset) => tenure.reached(index, offset),
                }
                Ok(())
            };
            member.read(wait, T::RECORDS_A_TURN, &mut receiver).await?;
        }
        Ok(has_flushed)
    }

    fn activity(&self) -> Activity {
        if !self.flush.is_free() && self.sealed_at.is_some_and(|sealed| sealed.elapsed() > BACKLOG_DELAY) {
            Activity::Writing
        } else if !self.tenure.wants_records() {
            Activity::WaitingForPublishers
        } else if self.is_any_paused {
            Activity::HoldingBack
        } else {
            Activity::Reading
        }
    }

    /// Commits all that has been read.
    async fn finish(mut self, services: &Arc<Services>) -> Result<T> {
        let deadline = Instant::now() + LAST_FLUSH;
        let mut is_done = self.await_flush(LAST_FLUSH).await?;
        while is_done && self.tenure.tend(services.now())? != Pending::Nothing {
            self.start_flush(services)?;
            is_done = self.await_flush(deadline.saturating_duration_since(Instant::now())).await?;
        }
        if is_done { Ok(self.tenure) } else { Err(Error::Stale("the last batch was not acknowledged in time".into())) }
    }
}

/// Dropping it leaves the group, which takes as long as Kafka does not answer.
pub struct Driver<S: Stage> {
    stage: S,
    services: Arc<Services>,
    membership: Membership,
    partitions: Vec<Partition>,
    running: Option<Running<S::Tenure>>,
    patience: Patience,
    resume_at: Instant,
    health: Arc<ConsumerHealth>,
}

impl<S: Stage> Driver<S> {
    pub fn join(stage: S, services: &Arc<Services>) -> Result<Driver<S>> {
        let (group, topics, seat) = (stage.group(), stage.topics(), stage.seat());
        Ok(Driver {
            membership: Membership::new(services.broker.join(&group, &topics, seat)?, &services.config),
            health: services.metrics.health.add_consumer(group, topics, seat.rank),
            stage,
            services: services.clone(),
            partitions: Vec::new(),
            running: None,
            patience: Patience::default(),
            resume_at: Instant::now(),
        })
    }

    /// Returns when the worker is told to stop, or when going on would do harm.
    pub async fn run(&mut self) -> Result<()> {
        while !self.services.stop.is_cancelled() {
            match self.turn().await {
                Ok(()) => {}
                Err(error @ (Error::Stale(_) | Error::Unavailable { .. })) => {
                    self.running = None;
                    self.health.failed(&error);
                    self.services.metrics.recoveries.inc();
                    self.resume_at = Instant::now() + self.patience.failed(&error, &self.services.metrics);
                }
                Err(error) => return Err(error),
            }
        }
        self.hand_over().await
    }

    async fn turn(&mut self) -> Result<()> {
        match self.membership.poll()? {
            Some(Rebalance::Assigned(partitions)) => {
                tracing::debug!("{} was given {} partitions", self.stage.group(), partitions.len());
                self.services.metrics.rebalances.inc();
                self.health.assigned(&partitions);
                if partitions.is_empty() {
                    self.stage.stand_by();
                    // It will make no request that could show that a service is back.
                    self.services.metrics.resumed();
                }
                (self.partitions, self.running, self.resume_at) = (partitions, None, Instant::now());
            }
            Some(Rebalance::Revoked { lost }) => {
                if lost {
                    tracing::warn!("this worker has lost its place in {}, and joins again", self.stage.group());
                    self.running = None;
                }
                self.health.revoked();
                self.hand_over().await?;
                self.partitions.clear();
                self.membership.release()?;
            }
            None => {}
        }
        if let Some(running) = &mut self.running {
            if running.turn(self.membership.member(), &self.services).await? {
                self.patience.succeeded();
            }
            self.health.running(running.activity(), running.continuity.replayed() + running.tenure.replayed_steps());
        } else if !self.partitions.is_empty() && self.resume_at <= Instant::now() {
            let stop = self.services.stop.clone();
            self.running = stop.run_until_cancelled(self.resume()).await.transpose()?;
        } else {
            self.health.refused(self.membership.member().refusal());
            tokio::time::sleep(IDLE_WAIT / 2).await;
        }
        Ok(())
    }

    async fn hand_over(&mut self) -> Result<()> {
        let Some(running) = self.running.take() else { return Ok(()) };
        match self.membership.keep_during(running.finish(&self.services)).await {
            Ok(tenure) => self.stage.retire(tenure),
            Err(error @ (Error::Stale(_) | Error::Unavailable { .. })) => {
                tracing::warn!("{error}; the next owner will repeat the last batch")
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The one recovery path: fence every earlier owner, read what is committed, and start from there.
    async fn resume(&mut self) -> Result<Running<S::Tenure>> {
        let Driver { stage, services, membership, partitions, health, .. } = self;
        let (broker, group, names) = (&services.broker, stage.group(), stage.topics());
        let topics = match membership.keep_during(broker.topics(&names)).await {
            Err(Error::Incomplete(_)) => Err(recreated(&names.join(" or "))),
            other => other,
        }?;
        let seen = membership.keep_during(broker.committed(&group, partitions)).await?;
        let seen = Committed::<<S::Tenure as Tenure>::State>::decode_all(partitions, &seen)?;
        let owners: std::collections::BTreeSet<_> =
            seen.into_iter().flatten().map(|committed| committed.owner).collect();
        let take_over = membership.member().take_over(owners.into_iter().collect())?;
        let (committer, commits) = membership.keep_during(take_over).await?;

        let committed = Committed::decode_all(partitions, &commits)?;
        for (partition, committed) in partitions.iter().zip(&committed) {
            if committed.as_ref().is_some_and(|committed| topics.iter().all(|topic| topic.id != committed.topic_id)) {
                return Err(recreated(&partition.topic));
            }
        }
        let mut continuity = Continuity::new(partitions, &committed);
        let recovery = async {
            continuity.verify(services).await?;
            match stage.resume(Assignment { topics: &topics, partitions, committed }).await {
                // If this worker was frozen and replaced meanwhile, it has compared old offsets with its successor's work.
                Err(Error::Refused(_)) if broker.committed(&group, partitions).await? != commits => {
                    Err(Error::Stale(format!("another worker has taken over in {group}")))
                }
                other => other,
            }
        };
        let mut running = Running {
            tenure: membership.keep_during(recovery).await?,
            committer,
            topics,
            rows: InFlight::default(),
            flush: InFlight::default(),
            pending_since: None,
            has_more: Vec::new(),
            is_any_paused: false,
            sealed_at: None,
            continuity,
            last_commits: LastCommits::default(),
            health: health.clone(),
        };
        tracing::debug!("{group} has resumed");
        // At once, so that the next owner knows whom to fence.
        running.start_flush(services)?;
        services.metrics.resumed();
        Ok(running)
    }
}

pub fn recreated(topic: &str) -> Error {
    Error::Refused(format!(
        "the topic {topic} that was being read has been deleted, and its offsets mean nothing in a new one; {START_AFRESH}"
    ))
}
