//! What a backfill changes in ingest: which records each table takes, and what the live side tells a window's publishers.

use std::ops::Range;

use crate::format::{GapEnd, Progress, WindowDebt};
use crate::position::Offset;
use crate::time::Time;
use crate::window::EventTimes;

/// The offsets of one partition that a backfill gives to one table.
#[derive(Clone)]
pub struct Share(pub Vec<(Range<Offset>, GapEnd)>);

impl Share {
    /// If the table takes the event, returns the highest write timestamp that stays below all rows of later records.
    #[inline]
    pub(super) fn takes(&self, offset: Offset, time: Time) -> Option<i64> {
        let (_, end) = self.0.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        (Some(time) > end.missed_until).then(|| end.written_micros - (end.offset.0 - 1 - offset.0))
    }
}

/// What one window lacks of one partition's records.
#[derive(Clone, Default)]
pub struct Debt {
    /// A backfill owes it the records before this offset.
    pub until: Option<Offset>,
    /// The publishers last heard this count, and the backfill brings the events since.
    pub accepted_before: Option<u64>,
    pub missed: EventTimes,
}

impl Debt {
    /// Returns what the window must hear beside the progress with this index, if anything. All but `until` is said only once.
    pub(super) fn tell(&mut self, index: usize, progress: &Progress) -> Option<WindowDebt> {
        (self.until.is_some() || self.accepted_before.is_some() || !self.missed.is_empty()).then(|| WindowDebt {
            progress: index,
            accepted_before: self.accepted_before.take().unwrap_or(progress.accepted_before),
            owed_until: self.until,
            missed: std::mem::take(&mut self.missed),
        })
    }
}
