//! Adding partitions to the internal topic.

use rdkafka::admin::NewPartitions;
use rdkafka::error::RDKafkaErrorCode;

use super::{Broker, Cluster};
use crate::effect::Topic;
use crate::failure::Failure;
use crate::{Error, Result};

impl Cluster {
    /// Returns how many partitions the internal topic has.
    pub async fn publishers(&self) -> Result<u32> {
        Ok(self.topics(&[Topic::Partials(0).name(&self.settings.deployment)]).await?[0].partitions)
    }

    /// Gives the internal topic this many partitions if it has fewer, and waits until they can be used.
    pub async fn add_publishers(&self, wanted: u32) -> Result<()> {
        let (topic, found) = (Topic::Partials(0).name(&self.settings.deployment), self.publishers().await?);
        if found >= wanted {
            return Ok(());
        }
        let ((admin, options), request) = (self.admin()?, NewPartitions::new(&topic, wanted as usize));
        for outcome in
            admin.create_partitions([&request], &options).await.map_err(|error| self.settings.failed(error))?
        {
            match outcome.map_err(|(_, code)| code) {
                Ok(_) => tracing::info!("raised the partitions of {topic} from {found} to {wanted}"),
                // Another worker was first.
                Err(RDKafkaErrorCode::InvalidPartitions) => {}
                Err(RDKafkaErrorCode::TopicAuthorizationFailed | RDKafkaErrorCode::PolicyViolation) => {
                    return Err(Error::Refused(format!(
                        "`publishers` needs {wanted} partitions in the topic {topic}, which has {found}, and this user may not \
                         add any; grant it Alter there, or run kafka-topics.sh --alter --topic {topic} --partitions {wanted}"
                    )));
                }
                Err(code) => {
                    return Err(self
                        .settings
                        .failed(Failure::from(code).during(&format!("adding partitions to {topic}"))));
                }
            }
        }
        self.await_ready(&[topic], wanted).await
    }
}
