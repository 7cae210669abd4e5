//! Ingest as a stage: what its batches do to the stores, and what it does by the clock.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio_util::task::AbortOnDropHandle;

use super::catch_up::Goal;
use super::driver::{Assignment, Flush, Pending, Stage, Tenure};
use super::journal::Journal;
use super::patience::Patience;
use super::recover::Recovery;
use super::services::{Destination, Services, ingest_group};
use super::survey::{Brief, Survey, survey};
use crate::analyzer::incomplete_before;
use crate::cassandra::TableName;
use crate::config::Stream;
use crate::format::findings::Sightings;
use crate::kafka::{Fetched, Seat, TopicFacts};
use crate::position::Offset;
use crate::stage::{Batch, Checkpoint, Ingest, Layout, Ledger, Outgoing, Record, Silence, Slice, Topic, dead_letter};
use crate::time::{Span, Time};
use crate::{Error, Result};

/// How often the fences are checked while no events flow, and expired data is swept.
const CHORES_EVERY: Span = Span::from_seconds(1);

/// Room for a usual batch from each of eight partitions.
pub const FETCH_BYTES: usize = (8 << 20) + (64 << 10);

const BACKLOG_RECORDS: i64 = 10_000;

pub struct IngestStage {
    pub services: Arc<Services>,
    pub stream: Stream,
    pub seat: Seat,
    pub goal: Option<Arc<Goal>>,
    /// With the surveys. It outlasts a tenure, so that an outage which ends one is still logged as over.
    pub patience: Arc<Mutex<Patience>>,
}

pub struct IngestTenure {
    services: Arc<Services>,
    ingest: Ingest,
    brief: Brief,
    rank: usize,
    /// The sum of the ledgers as the metrics have it.
    counted: Ledger,
    goal: Option<Arc<Goal>>,
    is_settled: bool,
    /// To be journalled after the first commit.
    beginnings: Vec<(String, String)>,
    paused: Vec<bool>,
    must_seek: bool,
    is_waiting_for_publishers: bool,
    /// With whether it looks up the other workers' checkpoints.
    survey: Option<(AbortOnDropHandle<Result<Survey>>, bool)>,
    surveyed: Time,
    patience: Arc<Mutex<Patience>>,
    checked: Time,
    _sweeper: AbortOnDropHandle<()>,
}

#[async_trait(?Send)]
impl Stage for IngestStage {
    type Tenure = IngestTenure;

    fn group(&self) -> String {
        ingest_group(&self.services.config, &self.stream.name)
    }

    fn topics(&self) -> Vec<String> {
        self.stream.topics.clone()
    }

    fn seat(&self) -> Seat {
        self.seat
    }

    async fn resume(&mut self, assignment: Assignment<'_, Checkpoint>) -> Result<IngestTenure> {
        let (services, stream) = (&self.services, &self.stream);
        self.goal.iter().for_each(|goal| goal.is_met.store(false, Ordering::Relaxed));
        let (topics, partitions) = (assignment.topics, assignment.partitions);
        let journal = Journal::read(&*services.broker).await?;
        let claims = Recovery { services, stream, journal: &journal }.claims(assignment).await?;
        let counts = topics.iter().map(|topic| (topic.name.clone(), topic.partitions)).collect();
        let mut ingest = Ingest::new(&services.config, stream, counts, claims);
        ingest.limit_late_records(services.limits.late_bytes);
        for partition in TopicFacts::all_partitions(topics) {
            // Other workers' partitions may have had a field that this one's never do.
            let seen = journal.findings(&stream.name, &partition).fields.seen;
            services.report(&stream.name, Ledger::default(), Vec::new(), &Sightings { seen, ..Sightings::default() });
        }
        let mut resets = Vec::new();
        for (index, analyzer) in services.config.analyzers_of(stream).enumerate() {
            journal.resets(&analyzer.name).iter().for_each(|reset| ingest.honour(index, reset));
            resets.push(journal.last_reset(&analyzer.name));
        }
        Ok(IngestTenure {
            services: services.clone(),
            rank: self.seat.rank,
            counted: ingest.checkpoints().map(|checkpoint| checkpoint.ledger).sum(),
            ingest,
            brief: Brief {
                stream: stream.clone(),
                topics: topics.to_vec(),
                partitions: partitions.to_vec(),
                resets,
                journal_end: None,
                has_backlog: true,
            },
            goal: self.goal.clone(),
            is_settled: false,
            beginnings: journal.beginnings(&self.group(), topics, partitions),
            paused: vec![false; partitions.len()],
            must_seek: true,
            is_waiting_for_publishers: false,
            survey: None,
            surveyed: Time::MIN,
            patience: self.patience.clone(),
            checked: services.now(),
            _sweeper: AbortOnDropHandle::new(tokio::spawn(keep_sweeping(services.clone(), stream.clone()))),
        })
    }

    fn stand_by(&mut self) {
        self.goal.iter().for_each(|goal| goal.is_met.store(true, Ordering::Relaxed));
    }
}

async fn keep_sweeping(services: Arc<Services>, stream: Stream) {
    while services.config.analyzers_of(&stream).next().is_some() {
        tokio::time::sleep(CHORES_EVERY.into()).await;
        for analyzer in services.config.analyzers_of(&stream) {
            // The writes report a Redis that is down, and the next round tries again.
            services.analyzers[&analyzer.name].sweep().await.ok();
        }
    }
}

impl IngestTenure {
    fn has_reached_goal(&self) -> bool {
        let reached = |goal: &Arc<Goal>| {
            self.brief.partitions.iter().zip(self.ingest.positions()).all(|(one, at)| goal.is_reached(one, at))
        };
        !self.is_settled && self.goal.as_ref().is_some_and(reached)
    }

    fn tend_survey(&mut self, now: Time) -> Result<()> {
        if let Some((task, has_others)) = self.survey.take_if(|(task, _)| task.is_finished()) {
            match tokio::task::unconstrained(task)
                .now_or_never()
                .expect("it has finished")
                .expect("a survey does not panic")
            {
                Ok(survey) => self.take_in(survey, has_others),
                Err(error @ Error::Unavailable { .. }) => {
                    self.patience.lock().expect("no holder panics").failed(&error, &self.services.metrics);
                    self.ingest.probed(None, now);
                }
                Err(error) => return Err(error),
            }
        }
        // State can grow quickly under a backlog, so surveys then come more often.
        let period = if self.paused.contains(&true) || self.brief.has_backlog {
            200
        } else {
            (self.brief.stream.idle_after.millis() / 4).clamp(25, 1000)
        };
        if self.survey.is_none() && (now - self.surveyed).millis().abs() >= period {
            let (services, brief) = (self.services.clone(), self.brief.clone());
            let needs_others = self.ingest.has_dormant() || services.config.windows_of(&brief.stream).next().is_some();
            let task = tokio::spawn(async move { survey(&services, &brief, needs_others).await });
            (self.survey, self.surveyed) = (Some((AbortOnDropHandle::new(task), needs_others)), now);
        }
        Ok(())
    }

    fn take_in(&mut self, survey: Survey, has_others: bool) {
        self.patience.lock().expect("no holder panics").succeeded();
        self.services.log_findings(&self.brief.stream.name);
        self.brief.journal_end = Some(survey.journal_end);
        let lag = self.ingest.positions().zip(&survey.ends).map(|(position, end)| (end.0 - position.0).max(0)).sum();
        let active = self.ingest.checkpoints().filter(|checkpoint| checkpoint.silence == Silence::Active);
        let delay = active
            .filter_map(|checkpoint| checkpoint.watermark)
            .min()
            .map_or(Span::ZERO, |watermark| survey.at - watermark);
        self.services.metrics.set_progress(&self.brief.stream.name, self.rank, lag, delay.millis() / 1000);
        self.services.metrics.succeeded("Kafka");
        self.brief.has_backlog = lag > BACKLOG_RECORDS;
        self.is_waiting_for_publishers = survey.is_publisher_behind && self.brief.has_backlog;
        self.ingest.probed(Some(&survey.ends), survey.at);
        if has_others {
            self.ingest.follow(&survey.others);
            self.ingest.bound_skew(&survey.ends, &survey.others);
        }
        let paused = self.ingest.must_wait(&survey.others, survey.pressure);
        if paused != self.paused {
            tracing::debug!("holding back {} partitions", paused.iter().filter(|paused| **paused).count());
            (self.paused, self.must_seek) = (paused, true);
        }
    }
}

impl Tenure for IngestTenure {
    type State = Checkpoint;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        let positions = || {
            self.ingest.positions().zip(&self.paused).map(|(position, paused)| (!paused).then_some(position)).collect()
        };
        std::mem::take(&mut self.must_seek).then(positions)
    }

    #[inline]
    fn accept(&mut self, index: usize, record: &Fetched<'_>, now: Time) -> Result<()> {
        let Fetched { offset, timestamp, key, value, headers, .. } = *record;
        let rejected = self.ingest.accept(index, &Record { offset, timestamp, key, value }, now);
        if !rejected.is_empty() {
            let letter = Outgoing { topic: Topic::Dead, key, value: value.unwrap_or_default(), headers: &headers() };
            let (from, most_bytes) = ((&self.brief.partitions[index], offset), self.services.limits.dead_bytes);
            let stream = &self.brief.stream.name;
            rejected.iter().for_each(|one| dead_letter(&letter, stream, from, one, most_bytes, self.ingest.outbox()));
        }
        Ok(())
    }

    fn wants_records(&self) -> bool {
        !self.is_waiting_for_publishers
    }

    fn reached(&mut self, index: usize, offset: Offset) {
        self.ingest.reached(index, offset);
    }

    fn tend(&mut self, now: Time) -> Result<Pending> {
        self.tend_survey(now)?;
        let must_check = !self.brief.resets.is_empty() && (now - self.checked).millis().abs() >= CHORES_EVERY.millis();
        Ok(if self.ingest.is_full() {
            Pending::Full
        } else if self.ingest.has_enough_rows() {
            if self.ingest.may_rows_go_ahead() { Pending::Rows } else { Pending::Full }
        } else if must_check || self.ingest.has_work(now) || self.has_reached_goal() {
            Pending::Something
        } else {
            Pending::Nothing
        })
    }

    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        let series = self.services.config.series_of(&self.brief.stream).map(|series| Destination {
            table: TableName::series(&series.name),
            layout: Layout::of_series(series),
            identity: None,
        });
        self.services.clone().store_rows(series.zip(self.ingest.take_rows()).collect()).boxed()
    }

    fn seal(&mut self, now: Time) -> Result<Flush<Checkpoint>> {
        let met = self.goal.clone().filter(|_| self.has_reached_goal());
        if met.is_some() {
            self.is_settled = true;
            self.ingest.settle(now);
        }
        self.checked = now;
        let stream = self.brief.stream.name.clone();
        let ledger: Ledger = self.ingest.checkpoints().map(|checkpoint| checkpoint.ledger).sum();
        let added = ledger.zip(std::mem::replace(&mut self.counted, ledger), u64::saturating_sub);
        let mut fields = Sightings::default();
        self.ingest.sightings().for_each(|sightings| fields.merge(sightings));
        let Batch { slices, messages, mut outbox, checkpoints, write_limit, findings } = self.ingest.seal(now);
        let (services, beginnings) = (self.services.clone(), std::mem::take(&mut self.beginnings));
        let raise = move |checkpoint: &mut Checkpoint| checkpoint.raise_write_limit(write_limit);
        Ok(Flush {
            amendment: write_limit.map(|_| Box::new(raise) as _),
            analyzers: apply(self.services.clone(), stream.clone(), slices, self.brief.resets.clone()).boxed(),
            outbox: Box::new(move || {
                messages.into_iter().for_each(|message| message.route(&mut outbox));
                outbox
            }),
            offsets: checkpoints,
            afterwards: Box::pin(async move {
                services.report(&stream, added, findings, &fields);
                if !beginnings.is_empty() {
                    services.broker.write_journal(beginnings).await?;
                }
                met.iter().for_each(|goal| goal.is_met.store(true, Ordering::Relaxed));
                Ok(())
            }),
        })
    }
}

/// Writes to all analyzers side by side, and each one's slices in order.
async fn apply(services: Arc<Services>, stream: String, slices: Vec<Vec<Slice>>, resets: Vec<u64>) -> Result<()> {
    let (services, config) = (&*services, &services.config);
    let mut analyzers = Vec::new();
    for ((settings, slices), resets) in config.analyzers_of(&config.streams[&stream]).zip(slices).zip(resets) {
        analyzers.push(async move {
            for slice in slices {
                services.store("Redis", || services.analyzers[&settings.name].apply(&slice, resets)).await?;
                if let Some(time) = slice.complete_from {
                    tracing::warn!("the analyzer `{}` {}", settings.name, incomplete_before(time));
                }
            }
            Ok(())
        });
    }
    try_join_all(analyzers).await.map(drop)
}
