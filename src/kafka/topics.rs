//! Making, checking and deleting a deployment's topics.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::client::{MAX_RECORD_BYTES, REQUEST_TIMEOUT};
use super::failure::SEE_PROVISION;
use super::retention::results_settings;
use super::{Broker, Cluster, OffsetSpec, describe};
use crate::config::{Config, Stream};
use crate::effect::Topic;
use crate::failure::Failure;
use crate::format::CLAIM_PARTITIONS;
use crate::position::TopicMetadata;
use crate::{Error, Result};

const WANTED_REPLICAS: usize = 3;
const OUTPUT_PARTITIONS: i32 = 4;
/// A snapshot weighs no more than the budget, and the log between two is twice that. Two such spans are needed.
const BUDGETS_RETAINED: u64 = 4;
/// Under a small budget, what counts is how far ingest can run ahead of a publisher.
const MIN_RETAINED_BYTES: u64 = 1 << 30;
const THIRTY_DAYS_MS: &str = "2592000000";

/// A topic as it is made if it is missing.
pub struct TopicPlan {
    pub name: String,
    /// The broker's default where it is `None`.
    pub partitions: Option<i32>,
    pub settings: Vec<(&'static str, String)>,
}

impl TopicPlan {
    pub fn input(name: &str) -> TopicPlan {
        TopicPlan { name: name.to_owned(), partitions: None, settings: Vec::new() }
    }

    /// The topics that the deployment writes.
    pub fn own(config: &Config) -> Vec<TopicPlan> {
        TopicPlan::own_with(config, config.streams.values().filter(|stream| stream.dedupe.is_some()))
    }

    fn own_with<'a>(config: &Config, deduped: impl Iterator<Item = &'a Stream>) -> Vec<TopicPlan> {
        let max_bytes = MAX_RECORD_BYTES.to_string();
        let large = ("max.message.bytes", max_bytes.as_str());
        let (compact, month) = (("cleanup.policy", "compact"), ("retention.ms", THIRTY_DAYS_MS));
        let for_ever = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
        let plan = |topic: Topic, partitions, settings: &[(&'static str, &str)]| TopicPlan {
            name: topic.name(&config.name),
            partitions: Some(partitions),
            settings: settings.iter().map(|&(name, value)| (name, value.to_owned())).collect(),
        };
        // The segments are small, because trimming frees only whole ones.
        let partials = [&for_ever[..], &[large, ("segment.bytes", "67108864")]].concat();
        let of_stream = |stream: &Stream| {
            [(Topic::Claims(0), CLAIM_PARTITIONS, &partials[..]), (Topic::Verdicts, 1, &[large, month])].map(
                |(topic, partitions, settings)| TopicPlan {
                    name: topic.of_stream(&config.name, &stream.name),
                    ..plan(topic, partitions, settings)
                },
            )
        };
        let mut results = plan(Topic::Results, OUTPUT_PARTITIONS, &[large]);
        results.settings.extend(results_settings(config.longest_ttl()));
        let alerts = (!config.alerts.is_empty()).then(|| plan(Topic::Alerts, 1, &[large, month]));
        let shared = [
            results,
            plan(Topic::Late, OUTPUT_PARTITIONS, &[large, month]),
            plan(Topic::Dead, OUTPUT_PARTITIONS, &[large, month]),
            plan(Topic::Partials(0), config.worker.publishers as i32, &partials),
            plan(Topic::Journal, 1, &[compact]),
        ];
        shared.into_iter().chain(alerts).chain(deduped.flat_map(of_stream)).collect()
    }

    pub fn all(config: &Config) -> Vec<TopicPlan> {
        let inputs: std::collections::BTreeSet<_> = config.streams.values().flat_map(|stream| &stream.topics).collect();
        inputs.into_iter().map(|name| TopicPlan::input(name)).chain(TopicPlan::own(config)).collect()
    }
}

/// The largest records that the late and dead topics take.
#[derive(Clone, Copy)]
pub struct RecordLimits {
    pub late_bytes: usize,
    pub dead_bytes: usize,
}

impl Cluster {
    pub async fn broker_count(&self) -> Result<usize> {
        let topic = Topic::Journal.name(&self.settings.deployment);
        self.ask("", move |observer| {
            observer.fetch_metadata(Some(&topic), REQUEST_TIMEOUT).map(|found| found.brokers().len())
        })
        .await
    }

    /// Creates those that are missing, and waits until they can be used.
    pub async fn create_topics(&self, plans: &[TopicPlan]) -> Result<()> {
        let names: Vec<String> = plans.iter().map(|plan| plan.name.clone()).collect();
        let found = self.describe(&names).await?;
        let missing: Vec<_> =
            plans.iter().zip(found).filter(|(_, found)| found.is_none()).map(|(plan, _)| plan).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let replicas = self.broker_count().await?.min(WANTED_REPLICAS);
        let in_sync = (replicas - 1).max(1).to_string();
        let topics: Vec<_> = (missing.iter())
            .map(|plan| {
                let topic =
                    NewTopic::new(&plan.name, plan.partitions.unwrap_or(-1), TopicReplication::Fixed(replicas as i32));
                plan.settings
                    .iter()
                    .fold(topic.set("min.insync.replicas", &in_sync), |topic, (name, value)| topic.set(name, value))
            })
            .collect();
        let (admin, options) = self.admin()?;
        for outcome in admin.create_topics(&topics, &options).await.map_err(|error| self.settings.failed(error))? {
            match outcome {
                Ok(name) => tracing::info!("created the topic {name}"),
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
                Err((name, code)) => {
                    return Err(self.settings.failed(Failure::from(code).during(&format!("creating {name}"))));
                }
            }
        }
        let made: Vec<_> = missing.iter().map(|plan| plan.name.clone()).collect();
        self.await_ready(&made, 1).await
    }

    /// Waits until each of the topics has at least so many partitions, and all of those can be used.
    pub(super) async fn await_ready(&self, names: &[String], partitions: u32) -> Result<()> {
        let deadline = tokio::time::Instant::now() + REQUEST_TIMEOUT;
        while let Err(error) = self.ensure_leaders(names, partitions).await {
            if tokio::time::Instant::now() > deadline {
                let is_missing = matches!(error, Error::Incomplete(_));
                return Err(if is_missing { self.settings.failed("a new topic is not ready yet") } else { error });
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// A new partition is listed a moment before its leader answers for it.
    async fn ensure_leaders(&self, names: &[String], partitions: u32) -> Result<()> {
        let topics = self.topics(names).await?;
        if topics.iter().any(|topic| topic.partitions < partitions) {
            return Err(self.settings.failed("a new partition is not ready yet"));
        }
        self.offsets(&TopicMetadata::all_partitions(&topics), OffsetSpec::End).await.map(drop)
    }

    /// `None` if the broker has no such setting, or this user lacks the right to DescribeConfigs.
    pub async fn setting_if_told(&self, topic: &str, name: &str) -> Result<Option<String>> {
        let asked = (topic.to_owned(), name.to_owned());
        let found =
            self.ask("", move |observer| describe::setting(observer.client().native_client(), &asked.0, &asked.1));
        match found.await? {
            Ok(value) => Ok(value),
            Err(RDKafkaErrorCode::TopicAuthorizationFailed) => Ok(None),
            Err(code) => {
                Err(self.settings.failed(Failure::from(code).during(&format!("reading the {name} of {topic}"))))
            }
        }
    }

    pub(super) async fn setting(&self, topic: &str, name: &str) -> Result<String> {
        self.setting_if_told(topic, name).await?.ok_or_else(|| {
            self.settings.failed(Failure::Lasting(format!(
                "it does not tell the {name} of {topic}, which takes the right to DescribeConfigs; {SEE_PROVISION}"
            )))
        })
    }

    /// The largest record to send to the topic. Senders that are made after this keep their batches within it.
    pub async fn record_limit(&self, topic: &str) -> Result<usize> {
        let bytes = self.setting(topic, "max.message.bytes").await?.parse().unwrap_or(usize::MAX);
        Ok(self.settings.respect_topic_limit(bytes))
    }

    /// Refuses internal topics that were made by hand in a way that would lose state.
    pub async fn check_own_topics(&self, config: &Config) -> Result<RecordLimits> {
        let [results, late, dead, partials, journal] =
            &[Topic::Results, Topic::Late, Topic::Dead, Topic::Partials(0), Topic::Journal]
                .map(|topic| topic.name(&self.settings.deployment));
        let min_retained = BUDGETS_RETAINED.saturating_mul(config.worker.state_budget.as_u64()).max(MIN_RETAINED_BYTES);
        let retained = self.setting(partials, "retention.bytes").await?;
        if retained.parse::<u64>().is_ok_and(|bytes| bytes < min_retained) {
            return Err(Error::Refused(format!(
                "the topic {partials} has retention.bytes={retained}, which would lose state; \
                 set it to -1, or to at least {min_retained}"
            )));
        }
        self.ensure_setting(journal, "cleanup.policy", "compact").await?;
        // A worker adds the partitions that this topic lacks.
        self.check_log(partials, 1).await?;
        self.record_limit(results).await?;
        if !config.alerts.is_empty() {
            self.record_limit(&Topic::Alerts.name(&config.name)).await?;
        }
        for stream in config.streams.values().filter(|stream| stream.dedupe.is_some()) {
            self.check_log(&Topic::Claims(0).of_stream(&config.name, &stream.name), CLAIM_PARTITIONS).await?;
            let verdicts = Topic::Verdicts.of_stream(&config.name, &stream.name);
            self.ensure_setting(&verdicts, "cleanup.policy", "delete").await?;
            self.record_limit(&verdicts).await?;
        }
        Ok(RecordLimits { late_bytes: self.record_limit(late).await?, dead_bytes: self.record_limit(dead).await? })
    }

    async fn ensure_setting(&self, topic: &str, name: &str, needed: &str) -> Result<()> {
        match self.setting(topic, name).await? {
            found if found == needed => Ok(()),
            found => Err(Error::Refused(format!(
                "the topic {topic} has {name}={found}, which would lose state; set it to {needed}"
            ))),
        }
    }

    /// Checks a topic that only Tidemark may trim.
    async fn check_log(&self, topic: &String, partitions: i32) -> Result<()> {
        self.ensure_setting(topic, "cleanup.policy", "delete").await?;
        self.ensure_setting(topic, "retention.ms", "-1").await?;
        if self.topics(std::slice::from_ref(topic)).await?[0].partitions < partitions as u32 {
            return Err(Error::Refused(format!("the topic {topic} has too few partitions; give it {partitions}")));
        }
        self.record_limit(topic).await.map(drop)
    }

    /// Says so if the cluster could hold more replicas of the deployment's topics than they have.
    pub async fn outgrown(&self, config: &Config) -> Result<Option<String>> {
        let names: Vec<String> = TopicPlan::all(config).into_iter().map(|plan| plan.name).collect();
        let (brokers, topics) = (self.broker_count().await?, self.describe(&names).await?);
        let wanted = brokers.min(WANTED_REPLICAS);
        let thin: Vec<String> =
            topics.into_iter().flatten().filter(|topic| topic.replicas < wanted).map(|topic| topic.name).collect();
        Ok((!thin.is_empty()).then(|| {
            format!(
                "Kafka has {brokers} brokers, but these topics have fewer than {wanted} replicas: {}; \
                 add replicas with kafka-reassign-partitions",
                thin.join(", ")
            )
        }))
    }

    /// Returns those of the groups that exist, or refuses if any has members.
    pub async fn stopped_groups(&self, groups: Vec<String>) -> Result<Vec<String>> {
        let mut stopped = Vec::new();
        for group in groups {
            let name = group.clone();
            let state = self.ask("", move |observer| {
                let found = observer.fetch_group_list(Some(&name), REQUEST_TIMEOUT);
                found.map(|found| found.groups().first().map(|group| group.state().to_owned()))
            });
            match state.await?.as_deref() {
                None | Some("Dead") => {}
                Some("Empty") => stopped.push(group),
                Some(_) => {
                    return Err(Error::Refused(format!("the group {group} has running workers; stop them first")));
                }
            }
        }
        Ok(stopped)
    }

    /// Deletes the topics that the deployment writes, and its groups. The input topics stay.
    pub async fn delete_deployment(&self, config: &Config, groups: &[String]) -> Result<()> {
        let (admin, options) = self.admin()?;
        let topics: Vec<String> =
            TopicPlan::own_with(config, config.streams.values()).into_iter().map(|plan| plan.name).collect();
        let [groups, topics] = [groups, &topics].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
        let mut outcomes = Vec::new();
        if !groups.is_empty() {
            outcomes = admin.delete_groups(&groups, &options).await.map_err(|error| self.settings.failed(error))?;
        }
        outcomes.extend(admin.delete_topics(&topics, &options).await.map_err(|error| self.settings.failed(error))?);
        let is_gone =
            |code: &_| matches!(code, RDKafkaErrorCode::GroupIdNotFound | RDKafkaErrorCode::UnknownTopicOrPartition);
        match outcomes.into_iter().filter_map(Result::err).find(|(_, code)| !is_gone(code)) {
            Some((name, code)) => Err(self.settings.failed(Failure::from(code).during(&format!("deleting {name}")))),
            None => Ok(()),
        }
    }
}
