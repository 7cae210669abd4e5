//! Asks Kafka for what ingest's flow control needs, and notices what must make a task start again.

use super::names::{ingest_group, partial_partitions, publish_group};
use super::services::Services;
use crate::config::Stream;
use crate::effect::Topic;
use crate::format::{Checkpoint, Committed, PublishState};
use crate::ingest::OffsetLookup;
use crate::kafka::OffsetSpec;
use crate::position::{Offset, Partition, TopicMetadata};
use crate::{Error, Result};

/// What a lookup needs to know of the task.
#[derive(Clone)]
pub struct LookupRequest {
    pub stream: Stream,
    pub topics: Vec<TopicMetadata>,
    pub partitions: Vec<Partition>,
    /// Each analyzer has the number of its last reset here.
    pub resets: Vec<u64>,
    /// Where the journal ended when it was last read.
    pub journal_end: Option<Offset>,
    /// Each of these two costs a request, which is saved while it is false.
    pub needs_others: bool,
    pub needs_publisher_lag: bool,
}

impl LookupRequest {
    /// Also returns the journal's end. It fails as stale if a topic has changed or an analyzer has been reset.
    pub async fn send(&self, services: &Services) -> Result<(OffsetLookup, Offset)> {
        let at = services.now();
        self.ensure_same_topics(services).await?;
        let journal = Partition::new(&Topic::Journal.name(&services.config.name), 0);
        let asked = [&self.partitions[..], &[journal]].concat();
        let mut ends = services.broker.offsets(&asked, OffsetSpec::End).await?;
        let journal_end = ends.pop().expect("one for each partition");
        if !self.resets.is_empty() && self.journal_end != Some(journal_end) {
            self.ensure_no_reset(services).await?;
        }
        let publishers = self.publishers(services).await?;
        let others = if self.needs_others { Some(self.others(services).await?) } else { None };
        Ok((OffsetLookup { at, ends, others, publishers }, journal_end))
    }

    async fn ensure_same_topics(&self, services: &Services) -> Result<()> {
        let is_same =
            |(now, then): (&TopicMetadata, &TopicMetadata)| (&now.id, now.partitions) == (&then.id, then.partitions);
        match services.broker.topics(&self.stream.topics).await {
            Ok(topics) if topics.iter().zip(&self.topics).all(is_same) => Ok(()),
            Ok(_) | Err(Error::Incomplete(_)) => {
                Err(Error::Stale(format!("the topics of the stream `{}` have changed", self.stream.name)))
            }
            Err(error) => Err(error),
        }
    }

    async fn ensure_no_reset(&self, services: &Services) -> Result<()> {
        let journal = services.journal().await?;
        let resets = services.config.analyzers_of(&self.stream).map(|analyzer| journal.last_reset(&analyzer.name));
        if resets.eq(self.resets.iter().copied()) { Ok(()) } else { Err(Error::Stale("an analyzer was reset".into())) }
    }

    async fn publishers(&self, services: &Services) -> Result<Vec<(PublishState, bool)>> {
        if services.config.windows_of(&self.stream).next().is_none() {
            return Ok(Vec::new());
        }
        let partitions = partial_partitions(&services.config);
        let commits = services.committed::<PublishState>(&publish_group(&services.config), &partitions).await?;
        let ends = if self.needs_publisher_lag {
            services.broker.offsets(&partitions, OffsetSpec::End).await?
        } else {
            Vec::new()
        };
        let publisher = |(index, commit): (usize, Option<Committed<PublishState>>)| {
            commit.map(|commit| (commit.state, ends.get(index).is_some_and(|end| commit.next < *end)))
        };
        Ok(commits.into_iter().enumerate().filter_map(publisher).collect())
    }

    async fn others(&self, services: &Services) -> Result<Vec<Checkpoint>> {
        let mut partitions = TopicMetadata::all_partitions(&self.topics);
        partitions.retain(|partition| !self.partitions.contains(partition));
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let commits = services.committed(&ingest_group(&services.config, &self.stream.name), &partitions).await?;
        Ok(commits.into_iter().map(|commit| commit.map(|commit| commit.state).unwrap_or_default()).collect())
    }
}
