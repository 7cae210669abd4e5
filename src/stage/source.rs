//! One input partition while this worker owns it.

use super::audit::Audit;
use super::findings::FindingCounter;
use super::message::Progress;
use super::write_time::WriteTimes;
use super::{Checkpoint, Claim, Silence};
use crate::config::Stream;
use crate::event::Picker;
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::window::EventTimes;

/// The dead letters among the records that an analyzer is rebuilt from. The configuration may have changed since they
/// were judged, and they may have been mended and sent again.
#[derive(Clone, Default)]
pub struct DeadLetters {
    /// In order: each record's offset, and the element's index if only one element of a list is dead.
    pub places: Vec<(Offset, Option<u32>)>,
    /// If some may have expired, the other records are judged again.
    pub are_all: bool,
}

pub struct Source {
    pub partition: Partition,
    /// The next record to read. It is below `next` while an analyzer catches up.
    pub position: Offset,
    /// The next record that `checkpoint` knows nothing of.
    pub next: Offset,
    pub checkpoint: Checkpoint,
    pub write_times: WriteTimes,
    pub dead: DeadLetters,
    pub audit: Audit,
    pub findings: FindingCounter,
    /// That of the record with the last accepted event.
    pub last_offset: Option<Offset>,
    /// Whether there is anything to commit.
    pub is_changed: bool,
    /// Whether the publishers have anything to learn.
    pub has_news: bool,
    /// The broker's last word on where the log ends, and when, until it is read that far.
    pub probe: Option<(Offset, Time)>,
    /// The first and the last time at which the partition was confirmed to be silent.
    pub silent: Option<(Time, Time)>,
    /// An end of the log that is not reached yet, and the stream's highest watermark before the log ended there.
    pub comparison: Option<(Offset, Time)>,
    /// The count of accepted events and their times, when the publishers were last told.
    told: (u64, EventTimes),
}

impl Source {
    pub fn new(claim: Claim, stream: &Stream, picker: &Picker) -> Source {
        let (position, mut audit) = (claim.rebuilt().start, claim.audit());
        audit.pass(position);
        let Claim { partition, committed: next, mut checkpoint, dead, findings, .. } = claim;
        checkpoint.guess_missing_times(stream);
        let told = (checkpoint.ledger.accepted, checkpoint.times.clone());
        Source {
            partition,
            position,
            next,
            findings: FindingCounter::new(findings, &checkpoint.findings, picker),
            last_offset: None,
            write_times: WriteTimes::new(&checkpoint),
            checkpoint,
            dead,
            audit,
            is_changed: true,
            has_news: true,
            probe: None,
            silent: None,
            comparison: None,
            told,
        }
    }

    pub fn reach(&mut self, position: Offset) {
        self.position = self.position.max(position);
        self.audit.pass(position);
        if position > self.next {
            (self.next, self.is_changed) = (position, true);
        }
    }

    pub fn announce(&mut self) {
        (self.is_changed, self.has_news) = (true, true);
    }

    pub fn set_silence(&mut self, silence: Silence) {
        if std::mem::replace(&mut self.checkpoint.silence, silence) != silence {
            self.announce();
        }
    }

    /// Call it before the progress is taken.
    pub fn note_if_heard(&mut self, now: Time) {
        if self.checkpoint.heard_at.is_none() || self.checkpoint.ledger.accepted != self.told.0 {
            self.checkpoint.heard_at = Some(now);
        }
    }

    pub fn take_progress(&mut self, topics: &[(String, u32)]) -> Option<Progress> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let Checkpoint { clock, watermark, ref mut times, silence, ledger, skew_floor, .. } = self.checkpoint;
        times.join_ranges(clock);
        let (accepted_before, times_before) = std::mem::replace(&mut self.told, (ledger.accepted, times.clone()));
        Some(Progress {
            topic: topics.iter().position(|(topic, _)| *topic == self.partition.topic)?,
            partition: self.partition.number as usize,
            watermark,
            is_idle: silence != Silence::Active,
            accepted: ledger.accepted,
            accepted_before,
            times_before,
            skew_floor,
        })
    }
}
