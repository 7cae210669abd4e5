//! What ingest looks up about once a second, beside its reading.

use super::journal::Journal;
use super::services::{Services, ingest_group, partial_partitions, publish_group};
use super::{Committed, PublishState};
use crate::config::Stream;
use crate::kafka::{Place, TopicFacts};
use crate::position::{Offset, Partition};
use crate::stage::{Checkpoint, MemoryPressure, Topic};
use crate::time::{Span, Time};
use crate::{Error, Result};

/// How far ingest may run ahead of the publishers. Their word on memory is only as fresh as what they have read.
const LONGEST_LEAD: Span = Span::from_seconds(4);

/// What a survey needs to know of the tenure.
#[derive(Clone)]
pub struct Brief {
    pub stream: Stream,
    pub topics: Vec<TopicFacts>,
    pub partitions: Vec<Partition>,
    /// For each analyzer, the number of its last reset.
    pub resets: Vec<u64>,
    /// Where the journal ended when it was last read.
    pub journal_end: Option<Offset>,
    /// Whether the last survey found much to read.
    pub has_backlog: bool,
}

pub struct Survey {
    /// No later than the broker's answers.
    pub at: Time,
    pub ends: Vec<Offset>,
    pub journal_end: Offset,
    /// The checkpoints of the stream's partitions that other workers own.
    pub others: Vec<Checkpoint>,
    /// The highest of the publishers'.
    pub pressure: MemoryPressure,
    /// Whether some publisher has old messages still to read.
    pub is_publisher_behind: bool,
}

/// Fails as stale if a topic has changed or an analyzer has been reset. `needs_others` saves a lookup when it is false.
pub async fn survey(services: &Services, brief: &Brief, needs_others: bool) -> Result<Survey> {
    let (at, config, broker) = (services.now(), &services.config, &*services.broker);
    match broker.topics(&brief.stream.topics).await {
        Ok(topics)
            if topics
                .iter()
                .zip(&brief.topics)
                .all(|(now, then)| (&now.id, now.partitions) == (&then.id, then.partitions)) => {}
        Ok(_) | Err(Error::Incomplete(_)) => {
            return Err(Error::Stale(format!("the topics of the stream `{}` have changed", brief.stream.name)));
        }
        Err(error) => return Err(error),
    }
    let asked = [&brief.partitions[..], &[Partition::new(&Topic::Journal.name(&config.name), 0)]].concat();
    let mut ends = broker.offsets(&asked, Place::End).await?;
    let journal_end = ends.pop().expect("one for each partition");
    if !brief.resets.is_empty() && brief.journal_end != Some(journal_end) {
        let journal = Journal::read(broker).await?;
        if !config
            .analyzers_of(&brief.stream)
            .map(|analyzer| journal.last_reset(&analyzer.name))
            .eq(brief.resets.iter().copied())
        {
            return Err(Error::Stale("an analyzer was reset".into()));
        }
    }

    let (mut pressure, mut is_publisher_behind) = (MemoryPressure::Low, false);
    if config.windows_of(&brief.stream).next().is_some() {
        let partitions = partial_partitions(config);
        let publishers = Committed::<PublishState>::decode_all(
            &partitions,
            &broker.committed(&publish_group(config), &partitions).await?,
        )?;
        pressure = publishers.iter().flatten().map(|committed| committed.state.pressure()).max().unwrap_or_default();
        if brief.has_backlog {
            let lags = |(committed, end): (&Option<Committed<PublishState>>, Offset)| {
                committed.as_ref().is_some_and(|committed| {
                    committed.next < end && committed.state.heard_at.is_some_and(|heard| at - heard > LONGEST_LEAD)
                })
            };
            is_publisher_behind = publishers.iter().zip(broker.offsets(&partitions, Place::End).await?).any(lags);
        }
    }
    let mut others = Vec::new();
    let mut partitions = TopicFacts::all_partitions(&brief.topics);
    partitions.retain(|partition| !brief.partitions.contains(partition));
    if needs_others && !partitions.is_empty() {
        let commits = broker.committed(&ingest_group(config, &brief.stream.name), &partitions).await?;
        let committed = Committed::<Checkpoint>::decode_all(&partitions, &commits)?;
        others = committed
            .into_iter()
            .map(|committed| committed.map(|committed| committed.state).unwrap_or_default())
            .collect();
    }
    Ok(Survey { at, ends, journal_end, others, pressure, is_publisher_behind })
}
