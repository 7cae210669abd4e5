//! Where ingest starts on a partition, given its commit, its log and its analyzers' fences.

use std::ops::Range;

use super::audit::RebuildAudit;
use super::{Debt, Share};
use crate::config::{Analyzer, Start, Stream};
use crate::effect::DeadLetters;
use crate::format::{Checkpoint, Ending, Findings, Ledger, Milestone, START_AFRESH};
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::window::Silence;
use crate::{Error, Result};

/// How a partition that has no commit came to the stream.
#[derive(Clone, Copy)]
pub enum Arrival {
    /// It has the stream's `start`, if that is a time, and the first offset that is stamped with it or later.
    WithDeployment { start: Option<(Time, Offset)> },
    /// The partition starts at its siblings' lowest watermark, so that it takes no window back that may be final.
    AddedLater { lowest_watermark: Option<Time> },
}

/// Where ingest starts on one partition.
pub struct PartitionStart {
    pub partition: Partition,
    pub committed: Offset,
    pub checkpoint: Checkpoint,
    /// The next offset that each of the stream's analyzers expects.
    pub fences: Vec<Offset>,
    /// The first offset that Kafka still has.
    pub log_start: Offset,
    pub dead: DeadLetters,
    /// The findings are as the journal has them.
    pub findings: Findings,
    /// Records were passed over for this `start` time.
    pub started_at: Option<Time>,
    /// `dedupe` was turned on at the first of these offsets, off at the second, and so on.
    pub dedupe_switches: Vec<Offset>,
    /// There is one for each window, or else none.
    pub debts: Vec<Debt>,
    /// A backfill stops here, and has a share for each window and then for each series.
    pub end: Option<Offset>,
    pub shares: Vec<Share>,
}

impl PartitionStart {
    /// Makes a start with no analyzer to catch up and no findings.
    pub fn new(partition: Partition, committed: Offset, checkpoint: Checkpoint) -> PartitionStart {
        let dead = DeadLetters { places: Vec::new(), are_all: true };
        let (fences, findings) = (Vec::new(), Findings::default());
        PartitionStart {
            partition,
            committed,
            checkpoint,
            fences,
            log_start: Offset(0),
            dead,
            findings,
            started_at: None,
            dedupe_switches: Vec::new(),
            debts: Vec::new(),
            end: None,
            shares: Vec::new(),
        }
    }

    /// Starts a partition that the group has never committed. `log` is what Kafka has of it.
    pub fn fresh(partition: Partition, log: Range<Offset>, stream: &Stream, arrival: Arrival) -> PartitionStart {
        let (first, watermark) = match arrival {
            Arrival::WithDeployment { .. } if stream.start == Start::Latest => (log.end, None),
            Arrival::WithDeployment { start } => (start.map_or(log.start, |(_, offset)| offset.max(log.start)), None),
            Arrival::AddedLater { lowest_watermark } => (log.start, lowest_watermark),
        };
        let checkpoint = Checkpoint { first, watermark, ..Checkpoint::default() };
        let started_at = match arrival {
            Arrival::WithDeployment { start: Some((time, _)) } if first > log.start => Some(time),
            _ => None,
        };
        PartitionStart { log_start: log.start, started_at, ..PartitionStart::new(partition, first, checkpoint) }
    }

    /// Goes on from a commit. If [`PartitionStart::lost`] then gives a range, that must be refused or accepted.
    pub fn resumed(
        partition: Partition,
        log: Range<Offset>,
        (next, mut checkpoint): (Offset, Checkpoint),
        horizon: Time,
    ) -> Result<PartitionStart> {
        if next > log.end {
            return Err(Error::Refused(format!(
                "{partition} ends at offset {}, before the committed {next}: Kafka has lost records that were counted; {START_AFRESH}",
                log.end
            )));
        }
        checkpoint.history = checkpoint.history_at(next, horizon);
        // A backlog must hold the windows back before any other partition's can publish them.
        if next < log.end {
            checkpoint.silence = Silence::Active;
        }
        Ok(PartitionStart { log_start: log.start, ..PartitionStart::new(partition, next, checkpoint) })
    }

    /// The offsets that retention deleted before they were read.
    pub fn lost(&self) -> Range<Offset> {
        self.committed..self.log_start
    }

    /// Goes on without the lost records, none of which had an event after `newest`.
    pub fn accept_loss(&mut self, newest: Time) {
        self.checkpoint.ledger.lost += (self.log_start.0 - self.committed.0) as u64;
        self.checkpoint.history.note_loss(self.log_start, newest);
        self.committed = self.log_start;
    }

    /// Returns where the next analyzer starts, given the fence that Redis has. A fence that is ahead of the commit stays,
    /// and the analyzer skips up to it. One that is behind or missing gets a replay of what `keep` still covers.
    pub fn add_analyzer(&mut self, analyzer: &Analyzer, fence: Option<Offset>) -> Offset {
        let Checkpoint { first, clock, history, .. } = &self.checkpoint;
        let needed = clock.and_then(|clock| history.start_for((clock - analyzer.keep).floor(analyzer.bucket)));
        let start = fence.max(needed).unwrap_or(*first);
        self.fences.push(start);
        start
    }

    /// Whether the replay may meet records that were dead letters.
    pub fn needs_dead_letters(&self) -> bool {
        let Ledger { dead, dead_elements, .. } = self.checkpoint.ledger;
        dead + dead_elements > 0 && !self.rebuilt().is_empty()
    }

    /// Whether `dedupe` applies to any record that is to be read.
    pub fn needs_verdicts(&self) -> bool {
        let (from, end) = (self.rebuilt().start, self.end.unwrap_or(Offset(i64::MAX)));
        let overlaps = |period: &[Offset]| period[0].max(from) < period.get(1).map_or(end, |off| end.min(*off));
        self.dedupe_switches.chunks(2).any(overlaps)
    }

    /// No dead letter or verdict of the replay was written before this. Each was written after the events before it were read, and
    /// none of those was far ahead of its time.
    pub fn judged_since(&self, stream: &Stream) -> Option<Time> {
        Some(self.rebuild_start()?.digest.newest? - stream.max_future)
    }

    /// The lowest fence, if some analyzer has yet to get committed records.
    fn lagging_fence(&self) -> Option<Offset> {
        self.fences.iter().copied().min().filter(|fence| *fence < self.committed)
    }

    /// Only a whole stretch of the history can be checked, so a rebuild begins at a milestone.
    fn rebuild_start(&self) -> Option<Milestone> {
        self.checkpoint.history.before(self.lagging_fence()?)
    }

    /// The committed records that are read again.
    pub fn rebuilt(&self) -> Range<Offset> {
        let start = |_| self.rebuild_start().map_or(self.checkpoint.first, |start| start.next).max(self.log_start);
        self.lagging_fence().map_or(self.committed, start).min(self.committed)..self.committed
    }

    pub(super) fn audit(&self) -> RebuildAudit {
        let audit = |_| RebuildAudit::new(&self.checkpoint.history, self.rebuild_start(), self.committed);
        self.lagging_fence().map(audit).unwrap_or_default()
    }
}

/// From when an analyzer is complete without the partitions that have left the stream, each of which comes with the
/// analyzer's fence on it. It is `None` if the analyzer has all their events.
pub fn complete_without(removed: impl Iterator<Item = (Ending, Option<Offset>)>) -> Option<Time> {
    removed.filter(|((end, _), fence)| *fence < Some(*end)).filter_map(|((_, newest), _)| newest.map(Time::next)).max()
}
