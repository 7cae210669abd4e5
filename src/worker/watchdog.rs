//! Looks at the consumers from outside their threads: whether those that make no progress have work, and how much.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::backoff::REMIND_AFTER;
use super::health::{Activity, ConsumerHealth, ConsumerState, Health, STUCK_AFTER};
use super::names::ingest_group;
use super::services::Services;
use crate::Result;
use crate::kafka::{Broker, OffsetSpec};
use crate::position::{Offset, Partition, TopicMetadata};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_millis(250);

pub async fn watch(services: &Services) -> Infallible {
    let health = &services.metrics.health;
    let groups = health.groups.iter().map(|group| async move {
        let is_this = |stream: &&String| ingest_group(&services.config, stream) == *group;
        let stream = services.config.streams.keys().find(is_this).map(String::as_str);
        let watched = WatchedGroup { services, kafka: &*services.broker, group, stream };
        // These are apart, because lookups take long while Kafka is down.
        tokio::join!(watched.keep_looking(), watched.keep_finding_foreign_members(), keep_reporting(health, group))
    });
    join_all(groups).await;
    std::future::pending().await
}

async fn keep_reporting(health: &Health, group: &str) {
    let mut said: Option<Instant> = None;
    loop {
        let trouble = health.trouble(group);
        health.set_stuck(group, trouble.is_some());
        match trouble {
            Some(trouble) if said.is_none_or(|said| said.elapsed() >= REMIND_AFTER) => {
                tracing::warn!("{trouble}");
                said = Some(Instant::now());
            }
            None if said.take().is_some() => tracing::info!("the stage {group} is no longer stuck"),
            _ => {}
        }
        sleep(REPORT_EVERY).await;
    }
}

struct WatchedGroup<'a> {
    services: &'a Services,
    kafka: &'a dyn Broker,
    group: &'a str,
    /// The publishers' group has no stream.
    stream: Option<&'a str>,
}

impl WatchedGroup<'_> {
    async fn keep_looking(&self) {
        let mut earlier_steps = Vec::new();
        loop {
            sleep(LOOK_EVERY).await;
            let consumers = self.services.metrics.health.consumers_in(self.group);
            earlier_steps.resize(consumers.len(), 0);
            let looks = consumers.iter().zip(&mut earlier_steps).filter_map(|(consumer, earlier)| {
                let state = consumer.state().clone();
                (std::mem::replace(earlier, state.steps) == state.steps).then(|| self.look(consumer, state))
            });
            for error in join_all(looks).await.into_iter().filter_map(Result::err) {
                tracing::debug!("cannot tell whether {} has work: {error}", self.group);
            }
        }
    }

    /// A consumer that runs reports its own lag. For any other, the group's commits stand in.
    async fn look(&self, consumer: &ConsumerHealth, state: ConsumerState) -> Result<()> {
        let ConsumerState { activity, partitions, steps, waiting_since, assignments, .. } = state;
        let lag = match activity {
            Activity::StandingBy => {
                consumer.found_work(false, steps);
                0
            }
            Activity::Recovering => {
                consumer.found_work(true, steps);
                self.lag(&partitions).await?
            }
            Activity::Joining => {
                consumer.found_work(true, steps);
                if waiting_since.is_none() && assignments > 0 {
                    // An ordinary rebalance is over before the next look.
                    return Ok(());
                }
                // The first consumer speaks for all, so that their sum is the stream's lag.
                let topics = if consumer.rank == 0 { self.kafka.topics(&consumer.topics).await? } else { Vec::new() };
                self.lag(&TopicMetadata::all_partitions(&topics)).await?
            }
            _ => {
                let has_work = self.has_readable_records(&partitions, waiting_since).await;
                // A consumer that Kafka does not answer cannot be known to be idle.
                consumer.found_work(!matches!(has_work, Ok(false)), steps);
                return has_work.map(drop);
            }
        };
        if let Some(stream) = self.stream.filter(|_| consumer.state().activity == activity) {
            self.services.metrics.set_progress(stream, consumer.rank, lag, 0);
        }
        Ok(())
    }

    /// Records behind a producer's open transaction are no work yet. That takes a costlier lookup, so it comes last.
    async fn has_readable_records(&self, partitions: &[Partition], waiting_since: Option<Instant>) -> Result<bool> {
        let has_any = self.lag(partitions).await? > 0;
        if !has_any || waiting_since.is_none_or(|since| since.elapsed() < STUCK_AFTER / 2) {
            return Ok(has_any);
        }
        Ok(self.uncommitted(partitions, self.kafka.readable_ends(partitions).await?).await? > 0)
    }

    async fn lag(&self, partitions: &[Partition]) -> Result<i64> {
        if partitions.is_empty() {
            return Ok(0);
        }
        self.uncommitted(partitions, self.kafka.offsets(partitions, OffsetSpec::End).await?).await
    }

    async fn uncommitted(&self, partitions: &[Partition], ends: Vec<Offset>) -> Result<i64> {
        let commits = self.kafka.committed(self.group, partitions).await?;
        let starts =
            if commits.contains(&None) { self.kafka.offsets(partitions, OffsetSpec::Start).await? } else { Vec::new() };
        let next = |index: usize| commits[index].as_ref().map_or_else(|| starts[index], |commit| commit.offset);
        Ok(ends.iter().enumerate().map(|(index, end)| (end.0 - next(index).0).max(0)).sum())
    }

    /// Members change only in a rebalance, so the group is described after each, and for as long as one is foreign.
    async fn keep_finding_foreign_members(&self) {
        let mut cleared_assignment = 0;
        loop {
            sleep(LOOK_EVERY).await;
            let consumers = self.services.metrics.health.consumers_in(self.group);
            let Some(first) = consumers.iter().find(|consumer| consumer.rank == 0) else { continue };
            let ConsumerState { assignments, activity, .. } = *first.state();
            if assignments != cleared_assignment && activity != Activity::Joining {
                match self.find_foreign_members(first).await {
                    Ok(false) => cleared_assignment = assignments,
                    Ok(true) => {}
                    Err(error) => tracing::debug!("cannot tell who is in {}: {error}", self.group),
                }
            }
        }
    }

    /// Returns whether there are any.
    async fn find_foreign_members(&self, consumer: &ConsumerHealth) -> Result<bool> {
        let mut members = self.kafka.members(self.group).await?;
        members.retain_mut(|member| {
            member.partitions.retain(|partition| consumer.topics.contains(&partition.topic));
            member.is_foreign && !member.partitions.is_empty()
        });
        let taken: Vec<_> = members.iter().flat_map(|member| member.partitions.clone()).collect();
        consumer.state().foreign_members = members;
        if let Some(stream) = self.stream {
            self.services.metrics.set_foreign_lag(stream, self.lag(&taken).await?);
        }
        Ok(!taken.is_empty())
    }
}
