//! The journal: the few facts that must outlive both committed offsets and Redis. It is a compacted topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::commit::{START_AFRESH, recreated};
use super::feeding::{Feeding, FilledTables};
use super::findings::Findings;
use super::{JOURNAL_VERSION, too_new};
use crate::config::Stream;
use crate::position::{Offset, Partition, TopicMetadata};
use crate::time::{Span, Time};
use crate::{Error, Result};

const DROPPED_WINDOW_PREFIX: &str = "dropped-window/";
const RESULTS_TTL: &str = "results-ttl";

/// The next offset, and the newest event before it.
pub type Ending = (Offset, Option<Time>);

/// A user's order to forget a key, or one item of it, as far as the fence had come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reset {
    pub number: u64,
    pub key: String,
    pub item: Option<String>,
    pub fence: Vec<(Partition, Offset)>,
}

/// A key and its value.
pub type JournalEntry = (String, String);

pub struct Journal(BTreeMap<String, String>);

/// What the journal's keys for this analyzer's resets begin with.
pub fn reset_prefix(analyzer: &str) -> String {
    format!("reset/{analyzer}/")
}

fn begun_key(group: &str, partition: &Partition) -> String {
    format!("begun/{group}/{partition}")
}

impl Journal {
    /// Version 1 has no entry that says so.
    pub fn new(entries: Vec<JournalEntry>) -> Result<Journal> {
        let journal = Journal(entries.into_iter().collect());
        match journal.0.get("version").filter(|version| !version.parse().is_ok_and(|one: u32| one <= JOURNAL_VERSION)) {
            Some(version) => Err(Error::Refused(format!("the journal {}", too_new(version, JOURNAL_VERSION)))),
            None => Ok(journal),
        }
    }

    pub fn findings(&self, stream: &str, partition: &Partition) -> Findings {
        self.parsed(&Findings::journal_key(stream, partition)).unwrap_or_default()
    }

    /// A partition with no committed offset must be one that the group has never committed.
    pub fn ensure_never_begun(&self, group: &str, topics: &[TopicMetadata], partition: &Partition) -> Result<()> {
        match self.0.get(&begun_key(group, partition)) {
            None => Ok(()),
            Some(id) if id != TopicMetadata::id_of(topics, partition) => Err(recreated(&partition.topic)),
            Some(_) => Err(Error::Refused(format!(
                "the group {group} has lost its offset for {partition}: it was deleted, or expired while no worker ran \
                 (the broker's offsets.retention.minutes), so events would be counted twice; {START_AFRESH}"
            ))),
        }
    }

    /// The entries to write once these partitions have been committed.
    pub fn beginnings(&self, group: &str, topics: &[TopicMetadata], partitions: &[Partition]) -> Vec<JournalEntry> {
        let entries = partitions
            .iter()
            .map(|partition| (begun_key(group, partition), TopicMetadata::id_of(topics, partition).to_owned()));
        entries.filter(|(key, _)| !self.0.contains_key(key)).collect()
    }

    /// The partitions that the group has committed and that are in none of `topics`.
    pub fn removed(&self, group: &str, topics: &[TopicMetadata]) -> Vec<Partition> {
        let prefix = format!("begun/{group}/");
        self.partitions_under(&prefix)
            .filter(|partition| topics.iter().all(|topic| topic.name != partition.topic))
            .collect()
    }

    fn partitions_under(&self, prefix: &str) -> impl Iterator<Item = Partition> {
        self.0.keys().filter_map(move |key| {
            let (topic, number) = key.strip_prefix(prefix)?.split_once(':')?;
            Some(Partition::new(topic, number.parse().ok()?))
        })
    }

    /// Version 1 kept none.
    pub fn feeding(&self, stream: &str, partition: &Partition) -> Option<Feeding> {
        self.parsed(&format!("fed/{stream}/{partition}"))
    }

    pub fn feedings(&self, stream: &Stream) -> Vec<(Partition, Feeding)> {
        let prefix = format!("fed/{}/", stream.name);
        let own = self.partitions_under(&prefix).filter(|partition| stream.topics.contains(&partition.topic));
        own.filter_map(|partition| self.feeding(&stream.name, &partition).map(|feeding| (partition, feeding))).collect()
    }

    pub fn feeding_entry(stream: &str, partition: &Partition, feeding: &Feeding) -> JournalEntry {
        (format!("fed/{stream}/{partition}"), serde_json::json!(feeding).to_string())
    }

    pub fn filled(&self, stream: &str, partition: &Partition) -> FilledTables {
        self.parsed(&format!("filled/{stream}/{partition}")).unwrap_or_default()
    }

    pub fn filled_entry(stream: &str, partition: &Partition, filled: &FilledTables) -> JournalEntry {
        (format!("filled/{stream}/{partition}"), serde_json::json!(filled).to_string())
    }

    /// The entry to write before a window's or a series' tables are made. Version 1 wrote none.
    pub fn added(kind: &str, name: &str) -> JournalEntry {
        (format!("added/{kind}/{name}"), "true".into())
    }

    pub fn was_added(&self, kind: &str, name: &str) -> bool {
        self.0.contains_key(&Journal::added(kind, name).0)
    }

    pub fn series_dropped(series: &str, now: Time) -> JournalEntry {
        (format!("dropped-series/{series}"), serde_json::json!(now).to_string())
    }

    /// Returns a text that changes whenever the window or series is dropped.
    pub fn last_drop(&self, kind: &str, name: &str) -> &str {
        self.0.get(&format!("dropped-{kind}/{name}")).map_or("", String::as_str)
    }

    /// Where a removed partition ended, and its newest event. Its committed offset expires, so the journal keeps both.
    /// `seen` is what that offset says, if it is still there, and `otherwise` serves if nothing is known. The entry is
    /// to be written if there is one.
    pub fn ending(
        &self,
        (group, partition): (&str, &Partition),
        seen: Option<Ending>,
        otherwise: Ending,
    ) -> (Ending, Option<JournalEntry>) {
        let key = format!("ended/{group}/{partition}");
        let known = self.parsed(&key);
        let ending = seen.or(known).unwrap_or(otherwise);
        (ending, (known != Some(ending)).then(|| (key, serde_json::json!(ending).to_string())))
    }

    /// Each topic's partition count when the group first ran. If this is that time, the entry is to be written.
    pub fn first_partition_counts(
        &self,
        group: &str,
        topics: &[TopicMetadata],
    ) -> (BTreeMap<String, u32>, Option<JournalEntry>) {
        let key = format!("founders/{group}");
        if let Some(counts) = self.parsed(&key) {
            return (counts, None);
        }
        let counts: BTreeMap<_, _> = topics.iter().map(|topic| (topic.name.clone(), topic.partitions)).collect();
        let entry = (key, serde_json::json!(counts).to_string());
        (counts, Some(entry))
    }

    fn parsed<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?).ok()
    }

    /// The entry that voids a window's state, and its messages up to these `ends` of the internal partitions.
    pub fn window_dropped(window: &str, ends: &[Offset]) -> JournalEntry {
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

    /// Returns the `ttl` by which the results topic has been made to delete, if it has.
    pub fn results_ttl(&self) -> Option<Span> {
        self.parsed(RESULTS_TTL)
    }

    pub fn results_ttl_entry(ttl: Option<Span>) -> JournalEntry {
        (RESULTS_TTL.into(), serde_json::json!(ttl).to_string())
    }

    pub fn resets(&self, analyzer: &str) -> Vec<Reset> {
        let prefix = reset_prefix(analyzer);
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
