//! What ingest does about partitions whose watermarks lie far apart: it lets publishing pass one whose clock runs
//! slow, and holds back those that lead while memory is short.

use super::{Checkpoint, Ingest, Silence};
use crate::position::Offset;
use crate::time::Span;

/// How near some worker's open windows are to its budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryPressure {
    #[default]
    Low,
    /// Partitions that lead wait for those that can catch up.
    Crowded,
    /// They wait for whichever holds back finality, because going on would soon stop the worker.
    NearlyFull,
}

impl Ingest {
    /// Takes where each partition ends, and the checkpoints of the partitions that other workers own.
    ///
    /// A partition is slow only if it is still behind a watermark once it is read to an end that was looked up after
    /// that watermark was known. So a backlog is never taken for a slow clock, in whatever order it is read.
    pub fn bound_skew(&mut self, ends: &[Offset], others: &[Checkpoint]) {
        for (source, end) in self.sources.iter_mut().zip(ends) {
            let comparisons = || source.comparison.into_iter().chain(self.lead.map(|lead| (*end, lead)));
            let lead = comparisons().filter(|(end, _)| source.next >= *end).map(|(_, lead)| lead).max();
            source.comparison = comparisons().find(|(end, _)| source.next < *end);
            let (floor, own) = (lead.map(|lead| lead - self.stream.max_skew), &mut source.checkpoint);
            // One that is idle holds nothing back, and one with no clock is left to turn idle.
            if own.silence == Silence::Active && own.watermark.is_some() && floor > own.publishing_watermark() {
                own.skew_floor = floor;
                source.announce();
            }
        }
        // A dormant partition's watermark may be the wall clock.
        let all = self.checkpoints().chain(others).filter(|one| one.silence != Silence::Dormant);
        self.lead = all.filter_map(|one| one.watermark).max();
    }

    /// For each partition, whether it should not be read for now. Only the lowest watermark can make windows final
    /// and free their state, so the others wait for it.
    pub fn must_wait(&self, others: &[Checkpoint], pressure: MemoryPressure) -> Vec<bool> {
        let is_waited_for = |one: &&Checkpoint| match pressure {
            MemoryPressure::Low => false,
            MemoryPressure::Crowded => one.silence == Silence::Active && !one.is_slow(),
            MemoryPressure::NearlyFull => one.silence != Silence::Dormant,
        };
        let lowest = self.checkpoints().chain(others).filter(is_waited_for).map(|one| one.watermark).min();
        let slack = self.stream.watermark_delay.max(Span::from_seconds(1));
        let leads = |own: &Checkpoint| lowest.is_some_and(|lowest| own.watermark > lowest.map(|at| at + slack));
        self.checkpoints().map(leads).collect()
    }
}
