//! The names of a deployment's consumer groups and internal partitions.

use crate::config::Config;
use crate::effect::Topic;
use crate::format::CLAIM_PARTITIONS;
use crate::position::Partition;

pub fn ingest_group(config: &Config, stream: &str) -> String {
    format!("{}.ingest.{stream}", config.name)
}

pub fn claim_group(config: &Config, stream: &str) -> String {
    format!("{}.claim.{stream}", config.name)
}

pub fn judge_group(config: &Config, stream: &str) -> String {
    format!("{}.judge.{stream}", config.name)
}

pub fn backfill_group(config: &Config, stream: &str) -> String {
    format!("{}.backfill.{stream}", config.name)
}

/// Returns every group that the deployment has or may have had.
pub fn all_groups(config: &Config) -> Vec<String> {
    let of_stream =
        |stream: &String| [ingest_group, claim_group, judge_group, backfill_group].map(|name| name(config, stream));
    config.streams.keys().flat_map(of_stream).chain([publish_group(config), notify_group(config)]).collect()
}

pub fn publish_group(config: &Config) -> String {
    format!("{}.publish", config.name)
}

pub fn notify_group(config: &Config) -> String {
    format!("{}.notify", config.name)
}

/// Returns the first so many partitions of the internal topic.
pub fn partial_partitions(config: &Config, count: u32) -> Vec<Partition> {
    let topic = Topic::Partials(0).name(&config.name);
    (0..count as i32).map(|number| Partition::new(&topic, number)).collect()
}

pub fn claim_partitions(config: &Config, stream: &str) -> Vec<Partition> {
    let topic = Topic::Claims(0).of_stream(&config.name, stream);
    (0..CLAIM_PARTITIONS).map(|number| Partition::new(&topic, number)).collect()
}

pub fn verdict_partition(config: &Config, stream: &str) -> Partition {
    Partition::new(&Topic::Verdicts.of_stream(&config.name, stream), 0)
}
