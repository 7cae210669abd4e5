//! What a publisher commits with each offset, from which ingest learns how full it is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::time::Time;

/// What is committed with an offset of the internal topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PublishState {
    /// An estimate of the partition's open windows in memory.
    pub state_bytes: usize,
    #[serde(default)]
    pub scratch_bytes: u64,
    /// Whether its worker's state is past a quarter of the budget, or on disk. Ingest then holds back the partitions that lead.
    pub is_crowded: bool,
    /// The last message that the publisher read was sent at this time.
    pub heard_at: Option<Time>,
    /// Of the message at the offset, all results of this many windows are committed already.
    #[serde(default)]
    pub windows: u32,
    /// So are this many results of its next window.
    #[serde(default)]
    pub results: u64,
}

/// All that a publisher commits. Most readers need only its `state`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublishCommit {
    #[serde(flatten)]
    pub state: PublishState,
    /// Each window that has alerts has the two times of its [`Judged`] here, in milliseconds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    judged: BTreeMap<String, [Option<i64>; 2]>,
}

/// How far a publisher has judged one window's alerts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judged {
    /// Every window that ends by this has been judged.
    pub until: Option<Time>,
    /// The last tick was for this time. The stream is idle while that is the later of the two.
    pub ticked: Option<Time>,
}

impl Judged {
    pub fn and(self, other: Judged) -> Judged {
        Judged { until: self.until.max(other.until), ticked: self.ticked.max(other.ticked) }
    }
}

impl PublishCommit {
    pub fn new<'a>(state: PublishState, judged: impl Iterator<Item = (&'a str, Judged)>) -> PublishCommit {
        let in_millis = |judged: Judged| [judged.until, judged.ticked].map(|time| time.map(Time::millis));
        PublishCommit { state, judged: judged.map(|(window, judged)| (window.into(), in_millis(judged))).collect() }
    }

    pub fn judged(&self, window: &str) -> Judged {
        let [until, ticked] =
            self.judged.get(window).copied().unwrap_or_default().map(|time| time.map(Time::from_millis));
        Judged { until, ticked }
    }
}
