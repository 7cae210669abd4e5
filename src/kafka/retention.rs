//! How long the results topic keeps a record, which follows the windows' `ttl`.

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::{Broker, Cluster, describe};
use crate::config::Config;
use crate::effect::Topic;
use crate::failure::Failure;
use crate::format::Journal;
use crate::time::Span;
use crate::{Error, Result};

/// Kafka deletes whole segments, and a record waits for the newest in its own.
const SEGMENTS: i64 = 10;

pub(super) fn results_settings(ttl: Option<Span>) -> Vec<(&'static str, String)> {
    let Some(ttl) = ttl else { return vec![("cleanup.policy", "compact".into())] };
    let segment = Span::from_millis(ttl.millis() / SEGMENTS).clamp(Span::from_seconds(600), Span::DAY.times(7));
    let [retention, segment] = [ttl, segment].map(|span| span.millis().to_string());
    vec![("cleanup.policy", "compact,delete".into()), ("retention.ms", retention), ("segment.ms", segment)]
}

impl Cluster {
    /// A deployment that has never had a `ttl` on every window leaves the topic as its administrator has set it.
    pub async fn follow_ttl(&self, config: &Config) -> Result<()> {
        let (topic, ttl) = (Topic::Results.name(&config.name), config.longest_ttl());
        let known = Journal::new(self.settled_journal().await?)?.results_ttl();
        // The journal must never say that there is none while the topic deletes.
        if known != ttl && ttl.is_some() {
            self.write_journal(vec![Journal::results_ttl_entry(ttl)]).await?;
        }
        if known.or(ttl).is_some() && self.retention(&topic).await? != ttl {
            self.change_settings(&topic, results_settings(ttl)).await?;
            tracing::info!(
                "the topic {topic} now keeps results for {}",
                ttl.map_or("ever".into(), |ttl| ttl.to_string())
            );
        }
        if known != ttl && ttl.is_none() {
            self.write_journal(vec![Journal::results_ttl_entry(None)]).await?;
        }
        Ok(())
    }

    /// Returns the age at which the topic deletes a record, if it ever does.
    pub async fn retention(&self, topic: &str) -> Result<Option<Span>> {
        let (policy, millis) =
            tokio::try_join!(self.setting(topic, "cleanup.policy"), self.setting(topic, "retention.ms"))?;
        Ok(millis.parse().ok().filter(|millis| *millis >= 0 && policy.contains("delete")).map(Span::from_millis))
    }

    async fn change_settings(&self, topic: &str, settings: Vec<(&'static str, String)>) -> Result<()> {
        let written: Vec<_> = settings.iter().map(|(name, value)| format!("{name}=[{value}]")).collect();
        let name = topic.to_owned();
        match self
            .ask("", move |observer| describe::change_settings(observer.client().native_client(), &name, &settings))
            .await?
        {
            RDKafkaErrorCode::NoError => Ok(()),
            RDKafkaErrorCode::TopicAuthorizationFailed | RDKafkaErrorCode::PolicyViolation => {
                Err(Error::Refused(format!(
                    "the windows' `ttl` needs other settings on the topic {topic}, and this user may not change them; grant it \
                 AlterConfigs there, or run kafka-configs.sh --alter --topic {topic} --add-config '{}'",
                    written.join(",")
                )))
            }
            code => Err(self.settings.failed(Failure::from(code).during(&format!("changing the settings of {topic}")))),
        }
    }
}
