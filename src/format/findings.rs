//! What was wrong with one input partition's events, as the journal and the checkpoint hold it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::position::{Offset, Partition};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    Dead,
    Unusable,
    Guessed,
    TooLate,
    Leap,
    MissingField,
}

impl Problem {
    pub const COUNT: usize = Problem::MissingField as usize + 1;
}

/// How often one thing was wrong, with an example.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub problem: Problem,
    /// A dead letter's reason, a field or a window.
    pub subject: String,
    pub count: u64,
    pub example: String,
    /// The example's record, and when it was read.
    pub offset: Offset,
    pub at: Time,
}

/// A partition's entry in the journal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The serial counts the entries that were written, so that a checkpoint can name the one that it adds to.
    pub serial: u64,
    pub list: Vec<Finding>,
    pub fields: FieldPresence,
}

/// What a checkpoint adds to the counts of the journal's entry, in the order of its list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FindingsDelta {
    pub serial: u64,
    pub counts: Vec<u64>,
}

/// Which of the configured fields the events have had.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FieldPresence {
    pub seen: BTreeSet<String>,
    /// Events have lacked these fields so far. Each comes with the nearest field that they had.
    pub unseen: BTreeMap<String, Option<String>>,
}

impl Findings {
    pub fn journal_key(stream: &str, partition: &Partition) -> String {
        format!("findings/{stream}/{partition}")
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data has a JSON form")
    }

    /// A checkpoint that was read before this entry was written has nothing to add.
    pub fn add(&mut self, recent: &FindingsDelta) {
        if recent.serial == self.serial {
            self.list.iter_mut().zip(&recent.counts).for_each(|(finding, more)| finding.count += more);
        }
    }
}

impl FindingsDelta {
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }
}

impl FieldPresence {
    /// A field that any partition has had is not missing.
    pub fn merge(&mut self, other: &FieldPresence) {
        self.seen.extend(other.seen.iter().cloned());
        self.unseen.extend(other.unseen.clone());
        self.unseen.retain(|field, _| !self.seen.contains(field));
    }
}
