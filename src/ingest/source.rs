//! One input partition while this worker owns it.

use super::audit::RebuildAudit;
use super::findings::FindingCounter;
use super::pace::{Pace, Sighting};
use super::recovery::PartitionStart;
use super::write_time::WriteTimes;
use super::{Debt, Share};
use crate::config::Stream;
use crate::dedupe::PartitionVerdicts;
use crate::effect::DeadLetters;
use crate::event::FieldExtractor;
use crate::format::{Checkpoint, Progress};
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::window::{EventTimes, Silence};

pub struct SourcePartition {
    pub partition: Partition,
    /// The next record to read. It is below `next` while an analyzer catches up.
    pub position: Offset,
    /// The next record that `checkpoint` knows nothing of.
    pub next: Offset,
    pub checkpoint: Checkpoint,
    pub write_times: WriteTimes,
    pub dead: DeadLetters,
    pub audit: RebuildAudit,
    pub findings: FindingCounter,
    pub verdicts: Option<PartitionVerdicts>,
    pub(super) debts: Vec<Debt>,
    /// Only a backfill has an end, and shares.
    pub(super) end: Option<Offset>,
    pub(super) shares: Vec<Share>,
    /// The record at this offset had the last accepted event.
    pub last_offset: Option<Offset>,
    /// Whether its next record waits for a schema.
    pub is_held: bool,
    /// Whether there is anything to commit.
    pub is_changed: bool,
    /// Whether the publishers have anything to learn.
    pub has_news: bool,
    /// The broker's last word on where the log ends, and when, until it is read that far.
    pub known_end: Option<(Offset, Time)>,
    /// The first and the last time at which the partition was confirmed to be silent.
    pub silent: Option<(Time, Time)>,
    /// An end of the log that is not reached yet, and the stream's highest watermark before the log ended there.
    pub comparison: Option<(Offset, Time)>,
    pub(super) pace: Pace,
    /// The count of accepted events and their times, when the publishers were last told.
    told: (u64, EventTimes),
}

impl SourcePartition {
    pub fn new(start: PartitionStart, stream: &Stream, extractor: &FieldExtractor) -> SourcePartition {
        let (position, mut audit) = (start.rebuilt().start, start.audit());
        audit.pass(position);
        let verdicts = start.needs_verdicts().then(|| PartitionVerdicts::new(start.dedupe_switches.clone(), position));
        let PartitionStart { partition, committed: next, mut checkpoint, dead, findings, debts, end, shares, .. } =
            start;
        let ceiling_micros = shares.iter().flat_map(|share| &share.0).map(|(_, end)| end.written_micros).max();
        checkpoint.guess_missing_times(stream);
        let told = (checkpoint.ledger.accepted, checkpoint.times.clone());
        SourcePartition {
            partition,
            position,
            next,
            findings: FindingCounter::new(findings, &checkpoint.findings, extractor),
            last_offset: None,
            write_times: WriteTimes::new(&checkpoint, ceiling_micros),
            verdicts,
            debts,
            end,
            shares,
            checkpoint,
            dead,
            audit,
            is_held: false,
            is_changed: true,
            has_news: true,
            known_end: None,
            silent: None,
            comparison: None,
            pace: Pace::default(),
            told,
        }
    }

    #[inline(always)]
    pub fn reach(&mut self, position: Offset) {
        self.position = self.position.max(position);
        self.audit.pass(position);
        if position > self.next {
            (self.next, self.is_changed) = (position, true);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.position >= end)
    }

    /// If the window or series with this index takes the event, returns the highest write timestamp that it may have.
    #[inline]
    pub(super) fn share(&self, table: usize, offset: Offset, time: Time) -> Option<i64> {
        self.shares.get(table).map_or(Some(i64::MAX), |share| share.takes(offset, time))
    }

    pub fn announce(&mut self) {
        (self.is_changed, self.has_news) = (true, true);
    }

    pub fn set_silence(&mut self, silence: Silence) {
        if std::mem::replace(&mut self.checkpoint.silence, silence) != silence {
            self.announce();
        }
    }

    pub fn accepted_since_told(&self) -> u64 {
        self.checkpoint.ledger.accepted - self.told.0
    }

    /// Call it before the progress is taken.
    pub fn note_if_heard(&mut self, now: Time) {
        if self.checkpoint.heard_at.is_none() || self.accepted_since_told() > 0 {
            self.checkpoint.heard_at = Some(now);
        }
    }

    pub fn take_progress(&mut self, topics: &[(String, u32)], now: Time) -> Option<Progress> {
        if !std::mem::take(&mut self.has_news) && !self.pace.is_awaited {
            return None;
        }
        let Checkpoint { clock, watermark, ref mut times, silence, ledger, skew_floor, .. } = self.checkpoint;
        times.join_ranges(clock);
        let (accepted_before, times_before) = std::mem::replace(&mut self.told, (ledger.accepted, times.clone()));
        let moving = watermark.filter(|_| silence == Silence::Active);
        let sighting = moving.map(|watermark| Sighting { at: now, position: self.next, watermark });
        Some(Progress {
            topic: topics.iter().position(|(topic, _)| *topic == self.partition.topic)?,
            partition: self.partition.number as usize,
            watermark,
            is_idle: silence != Silence::Active,
            accepted: ledger.accepted,
            accepted_before,
            times_before,
            skew_floor,
            expected: self.pace.expect(sighting),
            ..Progress::default()
        })
    }
}
