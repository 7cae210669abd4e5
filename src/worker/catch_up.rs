//! `--until-caught-up`: knowing when all that the input held at the start has gone through both stages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::names::publish_group;
use super::services::Services;
use crate::Result;
use crate::backfill::has_unfilled_gaps;
use crate::config::Stream;
use crate::effect::Topic;
use crate::kafka::OffsetSpec;
use crate::position::{Offset, Partition, TopicMetadata};

const LOOK_EVERY: Duration = Duration::from_millis(10);

/// Where one stream's partitions ended at the start.
pub struct CatchUpTarget {
    group: String,
    ends: HashMap<Partition, Offset>,
    /// Whether one consumer has read its own partitions that far, and committed them as idle.
    pub is_met: AtomicBool,
}

impl CatchUpTarget {
    pub async fn at_end(services: &Services, group: String, partitions: Vec<Partition>) -> Result<CatchUpTarget> {
        let ends = services.broker.offsets(&partitions, OffsetSpec::End).await?;
        Ok(CatchUpTarget { group, ends: partitions.into_iter().zip(ends).collect(), is_met: AtomicBool::new(false) })
    }

    pub fn is_reached(&self, partition: &Partition, position: Offset) -> bool {
        self.ends.get(partition).is_none_or(|end| position >= *end)
    }

    /// Other workers may own some of the partitions, so the group's commits decide.
    async fn committed(&self, services: &Services) -> Result<()> {
        let partitions: Vec<_> = self.ends.keys().cloned().collect();
        loop {
            let commits = services.retry(|| services.broker.committed(&self.group, &partitions)).await?;
            if partitions
                .iter()
                .zip(commits)
                .all(|(partition, commit)| commit.is_some_and(|commit| self.is_reached(partition, commit.offset)))
            {
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

async fn filled(services: &Services, stream: &Stream) -> Result<()> {
    let (log, mut read_until) = ([Partition::new(&Topic::Journal.name(&services.config.name), 0)], None);
    loop {
        let end = Some(services.broker.offsets(&log, OffsetSpec::End).await?);
        if std::mem::replace(&mut read_until, end) != read_until
            && !has_unfilled_gaps(&services.config, stream, &services.journal().await?)
        {
            return services.record_coverage(stream).await;
        }
        tokio::time::sleep(5 * LOOK_EVERY).await;
    }
}

/// A publisher commits each partition when it takes it on, so one that gets no messages is reached at once.
async fn publishers_target(services: &Services) -> Result<CatchUpTarget> {
    let topics = services.broker.topics(&[Topic::Partials(0).name(&services.config.name)]).await?;
    CatchUpTarget::at_end(services, publish_group(&services.config), TopicMetadata::all_partitions(&topics)).await
}

/// `backfilled` names the streams whose backfills this worker takes part in.
pub async fn caught_up(services: &Services, targets: &[Arc<CatchUpTarget>], backfilled: &[String]) -> Result<()> {
    for target in targets {
        while !target.is_met.load(Ordering::Relaxed) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        target.committed(services).await?;
    }
    let config = &services.config;
    for stream in backfilled {
        services.retry(|| filled(services, &config.streams[stream])).await?;
    }
    if !config.windows.is_empty() {
        services.retry(|| publishers_target(services)).await?.committed(services).await?;
    }
    for analyzer in services.analyzers.values() {
        services.retry(|| analyzer.sweep()).await?;
    }
    Ok(())
}
