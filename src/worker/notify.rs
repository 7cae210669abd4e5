//! Joins the incidents to the services. One worker of the deployment reads the alerts topic, and tells Alertmanager.
//!
//! It keeps nothing, and nothing waits for it. A new owner reads again the alerts that may still stand.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use super::background::take_if_finished;
use super::backoff::Backoff;
use super::names::{notify_group, partial_partitions, publish_group};
use super::services::Services;
use super::stage::{Assignment, Flush, Stage, StageTask};
use crate::alert::{Incidents, Notice};
use crate::alertmanager::Alertmanager;
use crate::config::publishers_of;
use crate::effect::{BatchState, Outbox, Topic};
use crate::format::PublishCommit;
use crate::kafka::{ConsumerRecord, ConsumerSpec, OffsetSpec};
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::{Error, Result};

const FETCH_BYTES: usize = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub struct NotifyStage {
    pub services: Arc<Services>,
    pub alertmanager: Arc<Alertmanager>,
}

/// What the publishers had committed, and where the alerts topic ended after that.
type Progress = (Vec<Option<PublishCommit>>, Offset);

/// While there are incidents, the task goes round these.
enum Step {
    Looking(Option<AbortOnDropHandle<Result<Progress>>>),
    Reading(Progress),
    Sending(Option<AbortOnDropHandle<(Vec<Notice>, Result<()>)>>),
    Resting(Duration),
}

pub struct NotifyTask {
    services: Arc<Services>,
    alertmanager: Arc<Alertmanager>,
    incidents: Incidents,
    log: Partition,
    partitions: usize,
    position: Offset,
    committed: Option<Offset>,
    must_seek: bool,
    step: Step,
    backoff: Backoff,
}

#[async_trait(?Send)]
impl Stage for NotifyStage {
    type Task = NotifyTask;

    fn group(&self) -> String {
        notify_group(&self.services.config)
    }

    fn topics(&self) -> Vec<String> {
        vec![Topic::Alerts.name(&self.services.config.name)]
    }

    fn spec(&self) -> ConsumerSpec {
        ConsumerSpec { rank: 0, partitions: 1, fetch_bytes: FETCH_BYTES }
    }

    async fn resume(&mut self, Assignment { partitions, .. }: Assignment<'_, ()>) -> Result<NotifyTask> {
        // Every alert goes to the first partition, even if the topic was made with more.
        let (count, log) = (partitions.len(), partitions[0].clone());
        let (services, incidents) = (self.services.clone(), Incidents::new(self.services.config.clone()));
        let since = OffsetSpec::Time(incidents.oldest_raise(services.now()));
        Ok(NotifyTask {
            position: services.broker.offsets(partitions, since).await?[0],
            services,
            alertmanager: self.alertmanager.clone(),
            incidents,
            log,
            partitions: count,
            committed: None,
            must_seek: true,
            step: Step::Resting(Duration::ZERO),
            backoff: Backoff::default(),
        })
    }
}

async fn look(services: Arc<Services>, log: Partition, pause: Duration) -> Result<Progress> {
    tokio::time::sleep(pause).await;
    let partitions = partial_partitions(&services.config, publishers_of(services.config.windows.values()));
    let commits = services.committed(&publish_group(&services.config), &partitions).await?;
    let end = services.broker.offsets(&[log], OffsetSpec::End).await?[0];
    Ok((commits.into_iter().map(|commit| Some(commit?.state)).collect(), end))
}

impl NotifyTask {
    fn send(&mut self, now: Time) -> Step {
        let (notices, alertmanager) = (self.incidents.notices(now), self.alertmanager.clone());
        if notices.is_empty() {
            return Step::Resting(LOOK_EVERY);
        }
        Step::Sending(Some(AbortOnDropHandle::new(tokio::task::spawn_blocking(move || {
            let outcome = alertmanager.send(&Vec::from_iter(notices.iter().map(|notice| &notice.json)));
            (notices, outcome)
        }))))
    }

    fn take_outcome(&mut self, notices: &[Notice], outcome: Result<()>) -> Step {
        let Err(error) = outcome else {
            self.incidents.delivered(notices);
            self.backoff.succeeded();
            self.services.metrics.succeeded("Alertmanager");
            return Step::Resting(LOOK_EVERY);
        };
        self.incidents.undelivered();
        Step::Resting(self.backoff.failed(&error, &self.services.metrics))
    }

    fn next_step(&mut self, now: Time) -> Result<Option<Step>> {
        Ok(match &mut self.step {
            Step::Resting(pause) => (!self.incidents.is_empty()).then(|| {
                let lookup = tokio::spawn(look(self.services.clone(), self.log.clone(), *pause));
                Step::Looking(Some(AbortOnDropHandle::new(lookup)))
            }),
            Step::Looking(lookup) => match take_if_finished(lookup) {
                // The other stages report a Kafka that is down.
                Some(Err(Error::Unavailable { .. })) => Some(Step::Resting(LOOK_EVERY)),
                progress => progress.transpose()?.map(Step::Reading),
            },
            Step::Reading((commits, end)) if self.position >= *end => {
                self.incidents.hear(commits);
                Some(self.send(now))
            }
            Step::Reading(_) => None,
            Step::Sending(request) => {
                take_if_finished(request).map(|(notices, outcome)| self.take_outcome(&notices, outcome))
            }
        })
    }
}

impl StageTask for NotifyTask {
    type State = ();

    const CHECKS_TRUNCATION: bool = false;

    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>> {
        std::mem::take(&mut self.must_seek)
            .then(|| (0..self.partitions).map(|index| (index == 0).then_some(self.position)).collect())
    }

    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, now: Time) -> Result<()> {
        self.incidents.accept(record.value.unwrap_or_default(), now);
        self.reached(index, record.offset.next());
        Ok(())
    }

    fn reached(&mut self, _: usize, offset: Offset) {
        self.position = self.position.max(offset);
    }

    fn tend(&mut self, now: Time) -> Result<BatchState> {
        while let Some(step) = self.next_step(now)? {
            self.step = step;
        }
        Ok(if self.committed == Some(self.position) { BatchState::Empty } else { BatchState::OnlyOffsets })
    }

    /// The commit is never read again. It shows whoever watches the group's lag that the topic is being read.
    fn seal(&mut self, _: Time) -> Result<Flush<()>> {
        self.committed = Some(self.position);
        Ok(Flush::of(Outbox::default(), vec![(self.log.clone(), self.position, ())]))
    }
}
