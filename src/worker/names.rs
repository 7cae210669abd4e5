//! The names of a deployment's consumer groups and internal partitions.

use crate::config::Config;
use crate::effect::Topic;
use crate::format::PARTIAL_PARTITIONS;
use crate::position::Partition;

pub fn ingest_group(config: &Config, stream: &str) -> String {
    format!("{}.ingest.{stream}", config.name)
}

pub fn publish_group(config: &Config) -> String {
    format!("{}.publish", config.name)
}

pub fn partial_partitions(config: &Config) -> Vec<Partition> {
    let topic = Topic::Partials(0).name(&config.name);
    (0..PARTIAL_PARTITIONS).map(|number| Partition::new(&topic, number)).collect()
}
