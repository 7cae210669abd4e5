//! Keeps one stage in its consumer group: what happens at a rebalance, after a failure, and at a stop.

use std::sync::Arc;

use tokio::time::Instant;

use super::backoff::Backoff;
use super::epochs::EpochTracker;
use super::health::ConsumerHealth;
use super::membership::Membership;
use super::runner::{IDLE_WAIT, TaskRunner};
use super::services::Services;
use super::stage::{Assignment, Stage, StageTask};
use crate::format::{Committed, recreated};
use crate::kafka::Rebalance;
use crate::position::Partition;
use crate::{Error, Result};

/// Dropping it leaves the group, which takes as long as Kafka does not answer.
pub struct Driver<S: Stage> {
    stage: S,
    services: Arc<Services>,
    membership: Membership,
    partitions: Vec<Partition>,
    running: Option<TaskRunner<S::Task>>,
    backoff: Backoff,
    resume_at: Instant,
    health: Arc<ConsumerHealth>,
}

impl<S: Stage> Driver<S> {
    pub fn join(stage: S, services: &Arc<Services>) -> Result<Driver<S>> {
        let (group, topics, spec) = (stage.group(), stage.topics(), stage.spec());
        Ok(Driver {
            membership: Membership::new(services.broker.join(&group, &topics, spec)?, &services.config),
            health: services.metrics.health.add_consumer(group, topics, spec.rank),
            stage,
            services: services.clone(),
            partitions: Vec::new(),
            running: None,
            backoff: Backoff::default(),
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
                    self.resume_at = Instant::now() + self.backoff.failed(&error, &self.services.metrics);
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
                    // An idle consumer makes no request that could show that a service is back.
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
                self.backoff.succeeded();
            }
            running.report_health();
            if running.is_outdated() {
                self.hand_over().await?;
            }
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
            Ok(task) => self.stage.retire(task),
            Err(error @ (Error::Stale(_) | Error::Unavailable { .. })) => {
                tracing::warn!("{error}; the next owner will repeat the last batch")
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The one recovery path: fence every earlier owner, read what is committed, and start from there.
    async fn resume(&mut self) -> Result<TaskRunner<S::Task>> {
        let Driver { stage, services, membership, partitions, health, .. } = self;
        let (broker, group, names) = (&services.broker, stage.group(), stage.topics());
        let topics = match membership.keep_during(broker.topics(&names)).await {
            Err(Error::Incomplete(_)) => Err(recreated(&names.join(" or "))),
            other => other,
        }?;
        let seen =
            membership.keep_during(services.committed::<<S::Task as StageTask>::State>(&group, partitions)).await?;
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
        let mut epochs = EpochTracker::new(partitions, &committed);
        let recovery = async {
            epochs.verify(services).await?;
            match stage.resume(Assignment { topics: &topics, partitions, committed }).await {
                // If this worker was frozen and replaced meanwhile, it has compared old offsets with its successor's work.
                Err(Error::Refused(_)) if broker.committed(&group, partitions).await? != commits => {
                    Err(Error::Stale(format!("another worker has taken over in {group}")))
                }
                other => other,
            }
        };
        let task = membership.keep_during(recovery).await?;
        tracing::debug!("{group} has resumed");
        let running = TaskRunner::start(task, committer, topics, epochs, health.clone(), services)?;
        services.metrics.resumed();
        Ok(running)
    }
}
