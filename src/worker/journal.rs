//! The journal: the few facts that must outlive both committed offsets and Redis. It is a compacted topic.

use std::collections::BTreeMap;

use super::commit::START_AFRESH;
use super::driver::recreated;
use crate::format::findings::Findings;
use crate::format::{JOURNAL_VERSION, too_new};
use crate::kafka::{Broker, TopicFacts};
use crate::position::{Offset, Partition};
use crate::stage::Reset;
use crate::time::Time;
use crate::{Error, Result};

const DROPPED_WINDOW_PREFIX: &str = "dropped-window/";

/// The next offset, and the newest event before it.
pub type Ending = (Offset, Option<Time>);

pub struct Journal(BTreeMap<String, String>);

fn begun_key(group: &str, partition: &Partition) -> String {
    format!("begun/{group}/{partition}")
}

impl Journal {
    pub async fn read(broker: &dyn Broker) -> Result<Journal> {
        Journal::new(broker.journal().await?)
    }

    /// Version 1 has no entry that says so.
    pub fn new(entries: Vec<(String, String)>) -> Result<Journal> {
        let journal = Journal(entries.into_iter().collect());
        match journal.0.get("version").filter(|version| !version.parse().is_ok_and(|one: u32| one <= JOURNAL_VERSION)) {
            Some(version) => Err(Error::Refused(format!("the journal {}", too_new(version, JOURNAL_VERSION)))),
            None => Ok(journal),
        }
    }

    pub fn findings(&self, stream: &str, partition: &Partition) -> Findings {
        let entry = self.0.get(&Findings::journal_key(stream, partition));
        entry.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// A partition with no committed offset must be one that the group has never committed.
    pub fn ensure_never_begun(&self, group: &str, topics: &[TopicFacts], partition: &Partition) -> Result<()> {
        match self.0.get(&begun_key(group, partition)) {
            None => Ok(()),
            Some(id) if id != TopicFacts::id_of(topics, partition) => Err(recreated(&partition.topic)),
            Some(_) => Err(Error::Refused(format!(
                "the group {group} has lost its offset for {partition}: it was deleted, or expired while no worker ran \
                 (the broker's offsets.retention.minutes), so events would be counted twice; {START_AFRESH}"
            ))),
        }
    }

    /// The entries to write once these partitions have been committed.
    pub fn beginnings(&self, group: &str, topics: &[TopicFacts], partitions: &[Partition]) -> Vec<(String, String)> {
        let entries = partitions
            .iter()
            .map(|partition| (begun_key(group, partition), TopicFacts::id_of(topics, partition).to_owned()));
        entries.filter(|(key, _)| !self.0.contains_key(key)).collect()
    }

    /// The partitions that the group has committed and that are in none of `topics`.
    pub fn removed(&self, group: &str, topics: &[TopicFacts]) -> Vec<Partition> {
        let prefix = format!("begun/{group}/");
        let begun = self.0.keys().filter_map(|key| {
            let (topic, number) = key.strip_prefix(&prefix)?.split_once(':')?;
            Some(Partition::new(topic, number.parse().ok()?))
        });
        begun.filter(|partition| topics.iter().all(|topic| topic.name != partition.topic)).collect()
    }

    /// Where a removed partition ended, and its newest event. Its committed offset expires, so the journal keeps both.
    /// `seen` is what that offset says, if it is still there, and `otherwise` serves if nothing is known.
    pub async fn ending(
        &self,
        broker: &dyn Broker,
        (group, partition): (&str, &Partition),
        seen: Option<Ending>,
        otherwise: Ending,
    ) -> Result<Ending> {
        let key = format!("ended/{group}/{partition}");
        let known = self.0.get(&key).and_then(|json| serde_json::from_str(json).ok());
        let ending = seen.or(known).unwrap_or(otherwise);
        if known != Some(ending) {
            broker.write_journal(vec![(key, serde_json::json!(ending).to_string())]).await?;
        }
        Ok(ending)
    }

    /// Each topic's partition count when the group first ran. It is written now if this is that time.
    pub async fn founders(
        &self,
        broker: &dyn Broker,
        group: &str,
        topics: &[TopicFacts],
    ) -> Result<BTreeMap<String, u32>> {
        let key = format!("founders/{group}");
        if let Some(founders) = self.0.get(&key).and_then(|json| serde_json::from_str(json).ok()) {
            return Ok(founders);
        }
        let founders: BTreeMap<_, _> = topics.iter().map(|topic| (topic.name.clone(), topic.partitions)).collect();
        broker.write_journal(vec![(key, serde_json::json!(founders).to_string())]).await?;
        Ok(founders)
    }

    /// The entry that voids a window's state, and its messages up to these `ends` of the internal partitions.
    pub fn window_dropped(window: &str, ends: &[Offset]) -> (String, String) {
        (format!("{DROPPED_WINDOW_PREFIX}{window}"), serde_json::json!(ends).to_string())
    }

    /// Each window that was ever dropped, and where this internal partition ended at the last time.
    pub fn dropped_windows(&self, partition: &Partition) -> BTreeMap<String, Offset> {
        let dropped = |(key, json): (&String, &String)| {
            let window = key.strip_prefix(DROPPED_WINDOW_PREFIX)?;
            let ends: Vec<Offset> = serde_json::from_str(json).ok()?;
            Some((window.to_owned(), *ends.get(partition.number as usize)?))
        };
        self.0.iter().filter_map(dropped).collect()
    }

    pub fn resets(&self, analyzer: &str) -> Vec<Reset> {
        let prefix = crate::analyzer::journal_prefix(analyzer);
        self.0
            .iter()
            .filter(|(key, _)| key.starts_with(&prefix))
            .filter_map(|(_, json)| serde_json::from_str(json).ok())
            .collect()
    }

    /// The number of the analyzer's last reset.
    pub fn last_reset(&self, analyzer: &str) -> u64 {
        self.resets(analyzer).iter().map(|reset| reset.number).max().unwrap_or(0)
    }
}
