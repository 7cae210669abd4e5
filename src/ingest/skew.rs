//! What ingest does about partitions whose watermarks lie far apart: it lets publishing pass one whose clock runs
//! slow, and holds back those that lead while memory is short.

use super::Ingest;
use crate::format::Checkpoint;
use crate::position::Offset;
use crate::time::Span;
use crate::window::{Among, Silence};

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
            if own.silence == Silence::Active
                && own.watermark.is_some()
                && floor > own.partition_watermark().for_publishing()
            {
                own.skew_floor = floor;
                source.announce();
            }
        }
        // A dormant partition's watermark may be the wall clock.
        self.lead = Among::NotDormant.highest(self.watermarks(others));
    }

    /// Returns which partitions should not be read for now. Only the lowest watermark can make windows final
    /// and free their state, so the others wait for it.
    pub fn must_wait(&self, others: &[Checkpoint], is_crowded: bool) -> Vec<bool> {
        let lowest = is_crowded.then(|| Among::CatchingUp.lowest(self.watermarks(others))).flatten();
        let slack = self.stream.watermark_delay.max(Span::from_seconds(1));
        let leads =
            |own: &Checkpoint| lowest.is_some_and(|lowest| own.watermark > lowest.watermark.map(|at| at + slack));
        self.checkpoints().map(leads).collect()
    }
}
