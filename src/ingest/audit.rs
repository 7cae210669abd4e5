//! Compares what a rebuild reads with the partition's [`History`], one stretch between milestones at a time.

use crate::format::{Digest, History, Milestone};
use crate::position::{Offset, Origin};
use crate::time::Time;

#[derive(Default)]
pub struct RebuildAudit {
    /// The ends of the stretches that are still to come, the next one last.
    ahead: Vec<Milestone>,
    /// The sum that the history has at the start of the present stretch.
    sum_before: u32,
    /// Whether the history has only a count for the present stretch.
    is_by_count: bool,
    met: Digest,
    met_count: u32,
    /// The end of each stretch that differed, and a time after all its events, as they were counted and as they are now.
    shortfalls: Vec<(Offset, Time)>,
}

impl RebuildAudit {
    /// Reading must begin at `start`, or where the log does if that is later. Without one, it is the partition's first offset.
    pub fn new(history: &History, start: Option<Milestone>, committed: Offset) -> RebuildAudit {
        let ends = history.milestones.iter().copied().chain([Milestone { next: committed, digest: history.digest }]);
        RebuildAudit {
            ahead: ends.filter(|end| start.is_none_or(|start| start.next < end.next)).rev().collect(),
            sum_before: start.unwrap_or_default().digest.sum,
            is_by_count: start.is_none() && history.begins_with_count,
            ..RebuildAudit::default()
        }
    }

    #[inline]
    pub fn add(&mut self, origin: Origin<'_>, time: Time, horizon: Time) {
        self.met.add(origin, time, horizon);
        self.met_count = self.met_count.wrapping_add(1);
    }

    /// Judges each stretch that ends at or before `position`.
    #[inline]
    pub fn pass(&mut self, position: Offset) {
        while let Some(end) = self.ahead.pop_if(|end| end.next <= position) {
            self.judge(end);
        }
    }

    #[cold]
    fn judge(&mut self, Milestone { next, digest }: Milestone) {
        let (met, count) = (std::mem::take(&mut self.met), std::mem::take(&mut self.met_count));
        let sum = digest.sum.wrapping_sub(std::mem::replace(&mut self.sum_before, digest.sum));
        let is_whole = if std::mem::take(&mut self.is_by_count) {
            (count, met.newest) == (sum, digest.newest)
        } else {
            met.sum == sum
        };
        let newest = digest.newest.max(met.newest).filter(|_| !is_whole);
        self.shortfalls.extend(newest.map(|newest| (next, newest.next())));
    }

    /// For an analyzer that had all records before `fence`, and has been given those since.
    pub fn complete_from(&self, fence: Offset) -> Option<Time> {
        self.shortfalls.iter().filter(|(end, _)| *end > fence).map(|(_, time)| *time).max()
    }
}
