//! Which of a partition's records each window and series has been given, and which were deduplicated.
//!
//! Ingest writes a partition's [`Feeding`] to the journal with its first commit, whenever its configuration differs from
//! the last owner's. A backfill writes how far it has [`Filled`] the gaps that this leaves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Checkpoint;
use crate::position::Offset;
use crate::time::{Span, Time};

/// Stands for one window or series, from when it is made until it is dropped.
pub type TableId = u32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feeding {
    /// Each table that has ever been fed has its gaps here, oldest first.
    pub gaps: BTreeMap<TableId, Vec<Gap>>,
    /// `dedupe` was turned on at the first of these offsets, off at the second, and so on.
    pub dedupe_switches: Vec<Offset>,
    /// The wall clock when it was last turned on, unless that was before the first record.
    pub deduped_since: Option<Time>,
    /// The stream's `start`, if it is a time and records were passed over for it.
    pub started_at: Option<Time>,
}

/// Records that were read while a table was not in the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub start: Bookmark,
    /// There is no end until the table is in the configuration again.
    pub end: Option<GapEnd>,
}

/// All that it takes to read on from an offset as if from the partition's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub offset: Offset,
    pub accepted: u64,
    pub clock: Option<Time>,
    pub watermark: Option<Time>,
    pub previous: Option<Time>,
    pub written_micros: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GapEnd {
    pub offset: Offset,
    /// Every row after the gap has a higher write timestamp.
    pub written_micros: i64,
    pub is_backfilled: bool,
    /// The table will never have the gap's events up to this time.
    pub missed_until: Option<Time>,
}

/// How far one table's gaps in one partition are filled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filled {
    pub next: Offset,
    /// Kafka no longer had some events up to this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_until: Option<Time>,
    /// In the journal this says that the group's commit has got further.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_under_way: bool,
}

pub type FilledTables = BTreeMap<TableId, Filled>;

/// What a backfill commits beside the partition's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackfillProgress {
    /// Each table that is under way has its next offset here.
    pub next: Vec<(TableId, Offset)>,
    pub offsets_a_second: u64,
}

/// From when a table is complete. Cassandra has a copy, so that a query need not ask Kafka.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Windows that start before this, and items of events before it, may be missing. It is `None` where none are.
    pub complete_from: Option<Time>,
    /// Whether a backfill, or the restart that adds the table, is still under way. Until then more may be missing.
    pub is_filling: bool,
}

impl Feeding {
    /// The records before a `start` time are not read, so their events may be of any age up to this.
    pub fn missed_by_start(&self) -> Option<Time> {
        self.started_at.map(|time| time - Span::MILLISECOND)
    }

    pub fn is_deduped(&self) -> bool {
        self.dedupe_switches.len() % 2 == 1
    }

    /// Returns the gaps of a table that a backfill has yet to fill, given that it is at `next`.
    pub fn unfilled(&self, table: TableId, next: Offset) -> impl Iterator<Item = (Bookmark, GapEnd)> {
        let gaps = self.gaps.get(&table).into_iter().flatten().filter_map(|gap| Some((gap.start, gap.end?)));
        // A gap is empty if the backfill's reach ends after all its events.
        gaps.filter(move |(start, end)| end.is_backfilled && next.max(start.offset) < end.offset)
    }
}

impl Bookmark {
    pub fn of(offset: Offset, checkpoint: &Checkpoint) -> Bookmark {
        let Checkpoint { clock, watermark, previous, written_micros, ledger, .. } = *checkpoint;
        Bookmark { offset, accepted: ledger.accepted, clock, watermark, previous, written_micros }
    }

    pub fn checkpoint(self) -> Checkpoint {
        let Bookmark { clock, watermark, previous, written_micros, .. } = self;
        Checkpoint { clock, watermark, previous, written_micros, ..Checkpoint::default() }
    }
}
