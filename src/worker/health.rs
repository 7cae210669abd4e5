//! Readiness, which rests on progress: a consumer that has work and does none for a while is stuck.
//!
//! The driver tells what its consumer does. The watchdog tells whether it has work, because a consumer that is stuck
//! cannot be relied on to know.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::names::{claim_group, ingest_group, judge_group, publish_group};
use crate::Error;
use crate::config::Config;
use crate::kafka::MemberDescription;
use crate::position::Partition;

/// This is longer than a rebalance that waits for a dead member and for a last batch.
pub const STUCK_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Joining,
    StandingBy,
    Recovering,
    Reading,
    /// A batch has been on its way for longer than usual.
    Writing,
    /// The stage has paused the partitions whose watermarks lead.
    HoldingBack,
    WaitingForPublishers,
    WaitingForRegistry,
    WaitingForScratch,
    WaitingForVerdicts,
}

#[derive(Clone, Default)]
pub struct ConsumerState {
    pub activity: Activity,
    pub partitions: Vec<Partition>,
    /// The consumer has had this many assignments.
    pub assignments: u64,
    /// This grows with all progress, so that a lookup which took a while can tell that it is out of date.
    pub steps: u64,
    /// Since when it has been seen to have work, with no progress.
    pub waiting_since: Option<Instant>,
    pub foreign_members: Vec<MemberDescription>,
    refusal: Option<&'static str>,
    /// This is the consumer's last failure since it made progress.
    failure: Option<String>,
    /// The most records that one task has replayed since the last commit.
    longest_replay: u64,
}

impl ConsumerState {
    fn step(&mut self) {
        (self.steps, self.waiting_since) = (self.steps + 1, None);
    }

    fn start_afresh(&mut self) {
        (self.waiting_since, self.failure, self.longest_replay) = (None, None, 0);
    }

    /// Returns why the consumer is stuck, if it is.
    fn trouble(&self, now: Instant) -> Option<String> {
        if let Some(refusal) = self.refusal {
            return Some(format!("cannot join its group: {refusal}"));
        }
        if let Some(MemberDescription { client_id, host, partitions, .. }) = self.foreign_members.first() {
            return Some(format!(
                "cannot read {}, which its group has given to another program, the client {client_id:?} at {host}; \
                 stop that program, or give it a group.id of its own",
                partitions[0]
            ));
        }
        let waited = self.waiting_since.map(|since| now - since).filter(|waited| *waited >= STUCK_AFTER)?;
        let cause = match self.activity {
            Activity::StandingBy => return None,
            Activity::Joining => {
                "its group has not given it partitions; look for a member that holds up the rebalance, with \
                 `kafka-consumer-groups.sh --describe --members`"
            }
            Activity::Recovering => "it has not finished its recovery; run `tidemark check`",
            Activity::Reading if self.failure.is_some() => "it keeps starting again from what is committed",
            Activity::Reading => "records wait and none of them is committed; run `tidemark check`",
            Activity::Writing => "its last batch has not been acknowledged; run `tidemark check`",
            Activity::HoldingBack => {
                "open windows take much of the `state_budget`, so it waits for the partition whose watermark is lowest, \
                 which `tidemark status` names"
            }
            Activity::WaitingForPublishers => "it waits for the next stage, which is behind",
            Activity::WaitingForVerdicts => {
                "it waits for `dedupe` to judge its records; look at the claim and judge stages"
            }
            Activity::WaitingForScratch => {
                "its state is past the `state_budget`, and the `scratch` folder takes no more"
            }
            Activity::WaitingForRegistry => "it waits for a schema from the registry; run `tidemark check`",
        };
        let failure = self.failure.as_ref().map(|failure| format!(" (its last failure: {failure})"));
        Some(format!("has made no progress for {} seconds: {cause}{}", waited.as_secs(), failure.unwrap_or_default()))
    }
}

/// One of the worker's consumers.
pub struct ConsumerHealth {
    pub group: String,
    pub topics: Vec<String>,
    pub rank: usize,
    state: Mutex<ConsumerState>,
}

impl ConsumerHealth {
    pub fn state(&self) -> MutexGuard<'_, ConsumerState> {
        self.state.lock().expect("no holder panics")
    }

    pub fn assigned(&self, partitions: &[Partition]) {
        let mut state = self.state();
        state.activity = if partitions.is_empty() { Activity::StandingBy } else { Activity::Recovering };
        (state.partitions, state.assignments, state.refusal) = (partitions.to_vec(), state.assignments + 1, None);
    }

    pub fn revoked(&self) {
        let mut state = self.state();
        (state.activity, state.partitions) = (Activity::Joining, Vec::new());
    }

    pub fn refused(&self, refusal: Option<&'static str>) {
        self.state().refusal = refusal;
    }

    pub fn failed(&self, error: &Error) {
        let mut state = self.state();
        state.failure = Some(error.to_string());
        if !state.partitions.is_empty() {
            state.activity = Activity::Recovering;
        }
    }

    /// A replay commits nothing, so it counts as progress, but only once it gets further than one that failed.
    pub fn running(&self, activity: Activity, replayed: u64) {
        let mut state = self.state();
        state.activity = activity;
        if replayed > state.longest_replay {
            state.longest_replay = replayed;
            state.step();
        }
    }

    pub fn committed(&self) {
        let mut state = self.state();
        state.start_afresh();
        state.step();
    }

    /// Takes the outcome of a lookup that began when the consumer had made so many `steps`.
    pub fn found_work(&self, has_work: bool, steps: u64) {
        let mut state = self.state();
        if !has_work {
            state.start_afresh();
        } else if state.steps == steps {
            state.waiting_since.get_or_insert_with(Instant::now);
        }
    }
}

pub struct Health {
    pub groups: Vec<String>,
    consumers: Mutex<Vec<Arc<ConsumerHealth>>>,
    stuck: Family<[(&'static str, String); 1], Gauge>,
}

impl Health {
    pub fn new(config: &Config, registry: &mut Registry) -> Health {
        let mut groups: Vec<_> = config.streams.keys().map(|stream| ingest_group(config, stream)).collect();
        // A backfill is not among them: a worker is ready while one runs, and when it has nothing to read.
        let deduped = config.streams.values().filter(|stream| stream.dedupe.is_some());
        groups.extend(deduped.flat_map(|stream| [claim_group, judge_group].map(|name| name(config, &stream.name))));
        groups.extend((!config.windows.is_empty()).then(|| publish_group(config)));
        let health = Health { groups, consumers: Mutex::default(), stuck: Family::default() };
        registry.register(
            "stuck",
            "1 while a stage cannot join its group, or has work and does none",
            health.stuck.clone(),
        );
        health.groups.iter().for_each(|group| health.set_stuck(group, false));
        health
    }

    pub fn add_consumer(&self, group: String, topics: Vec<String>, rank: usize) -> Arc<ConsumerHealth> {
        let consumer = Arc::new(ConsumerHealth { group, topics, rank, state: Mutex::default() });
        self.consumers.lock().expect("no holder panics").push(consumer.clone());
        consumer
    }

    pub fn consumers_in(&self, group: &str) -> Vec<Arc<ConsumerHealth>> {
        let all = self.consumers.lock().expect("no holder panics");
        all.iter().filter(|consumer| consumer.group == group).cloned().collect()
    }

    /// Why the stage in this group is stuck, if it is.
    pub fn trouble(&self, group: &str) -> Option<String> {
        let trouble = self.consumers_in(group).iter().find_map(|consumer| consumer.state().trouble(Instant::now()))?;
        Some(format!("the stage {group} {trouble}"))
    }

    pub fn set_stuck(&self, group: &str, is_stuck: bool) {
        self.stuck.get_or_create(&[("group", group.to_owned())]).set(is_stuck.into());
    }

    /// Why the worker is not ready, if it is not. It has started once every group has let its consumers in.
    pub fn obstacle(&self) -> Option<String> {
        let has_joined = |group: &String| {
            let consumers = self.consumers_in(group);
            !consumers.is_empty() && consumers.iter().all(|consumer| consumer.state().assignments > 0)
        };
        let starting = || (!self.groups.iter().all(has_joined)).then(|| "it is starting".to_owned());
        self.groups.iter().find_map(|group| self.trouble(group)).or_else(starting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading() -> ConsumerHealth {
        let consumer = ConsumerHealth { group: "g".into(), topics: Vec::new(), rank: 0, state: Mutex::default() };
        consumer.assigned(&[Partition::new("t", 0)]);
        consumer.running(Activity::Reading, 0);
        consumer
    }

    fn look(consumer: &ConsumerHealth, has_work: bool) -> Option<String> {
        let steps = consumer.state().steps;
        consumer.found_work(has_work, steps);
        consumer.state().trouble(Instant::now())
    }

    #[tokio::test(start_paused = true)]
    async fn only_work_that_waits_with_no_progress_is_trouble() {
        let consumer = reading();
        for has_work in [false, false, true] {
            tokio::time::advance(STUCK_AFTER).await;
            assert_eq!(look(&consumer, has_work), None);
        }
        tokio::time::advance(STUCK_AFTER).await;
        assert!(look(&consumer, true).unwrap().contains("no progress for 30 seconds: records wait"));
        consumer.committed();
        assert_eq!(look(&consumer, true), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replay_is_progress_until_it_repeats_itself() {
        let consumer = reading();
        for replayed in [10, 20] {
            look(&consumer, true);
            tokio::time::advance(STUCK_AFTER).await;
            consumer.running(Activity::Reading, replayed);
            assert_eq!(look(&consumer, true), None);
        }
        consumer.failed(&Error::Stale("it broke".into()));
        tokio::time::advance(STUCK_AFTER).await;
        consumer.running(Activity::Reading, 20);
        assert!(look(&consumer, true).unwrap().contains("keeps starting again from what is committed (its last"));
    }

    #[test]
    fn a_lookup_that_progress_has_overtaken_starts_no_wait() {
        let consumer = reading();
        consumer.committed();
        consumer.found_work(true, 0);
        assert_eq!(consumer.state().waiting_since, None);
    }
}
