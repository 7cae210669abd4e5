//! What one partition's accepted events were, in a few hundred bytes, so that a rebuild can show that it met them all.
//!
//! The log is no proof of that. Retention and compaction take records out of it, and a changed setting reads other times
//! from the same records.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::position::{Offset, Origin};
use crate::time::{Span, Time};

const MILESTONE_EVERY: Span = Span::from_seconds(1);
/// So many milestones take under one of the four kilobytes that a broker stores with an offset.
const MAX_MILESTONES: usize = 48;
const THINNED_MILESTONES: usize = 36;

/// A summary of some accepted events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    /// The sum of a hash of each event's place and time.
    #[serde(with = "postcard::fixint::le")]
    pub sum: u32,
    pub newest: Option<Time>,
}

/// The digest of all events before an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Milestone {
    pub next: Offset,
    pub digest: Digest,
}

/// Milestones lie close together near the end, and ever further apart before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct History {
    pub milestones: Vec<Milestone>,
    /// This digest covers all events so far.
    pub digest: Digest,
    /// Version 1 kept no digest, so the first milestone after it has the count of events in place of their sum.
    pub begins_with_count: bool,
}

impl Digest {
    /// An event beyond `horizon` has a wrong time, which must not hold every later milestone back.
    #[inline(always)]
    pub fn add(&mut self, origin: Origin<'_>, time: Time, horizon: Time) {
        let place = (origin.offset.0 as u64) << 16 ^ u64::from(origin.element.unwrap_or(0));
        let mixed =
            u128::from(time.millis() as u64 ^ 0x9e37_79b9_7f4a_7c15) * u128::from(place ^ 0xd6e8_feb8_6659_fd93);
        self.sum = self.sum.wrapping_add((((mixed >> 64) as u64 ^ mixed as u64) >> 16) as u32);
        if time <= horizon {
            time.raise(&mut self.newest);
        }
    }
}

impl History {
    /// For a partition that version 1 has read up to `next`.
    pub fn of_count(next: Offset, accepted: u64, newest: Time) -> History {
        let digest = Digest { sum: accepted as u32, newest: Some(newest) };
        History { milestones: vec![Milestone { next, digest }], digest, begins_with_count: true }
    }

    pub fn is_empty(&self) -> bool {
        self.digest == Digest::default()
    }

    /// Call this between records, because a milestone cannot lie inside a list.
    #[inline]
    pub fn mark_if_due(&mut self, next: Offset) {
        let last = self.milestones.last().and_then(|last| last.digest.newest);
        if self.digest.newest.is_some_and(|newest| last.is_none_or(|last| newest > last + MILESTONE_EVERY)) {
            self.mark(next);
        }
    }

    /// Notes that records before `next`, with events up to `newest`, were never read. No rebuild will match them.
    pub fn note_loss(&mut self, next: Offset, newest: Time) {
        self.digest = Digest { sum: self.digest.sum.wrapping_add(1), newest: self.digest.newest.max(Some(newest)) };
        self.mark(next);
    }

    #[cold]
    fn mark(&mut self, next: Offset) {
        self.milestones.push(Milestone { next, digest: self.digest });
        if self.milestones.len() > MAX_MILESTONES {
            self.thin();
        }
    }

    /// Joins neighbouring stretches of the log that are short for their age.
    #[cold]
    fn thin(&mut self) {
        let time = |milestone: &Milestone| milestone.digest.newest.unwrap_or(Time::MIN).millis() as f64;
        let (end, mut share_of_age) = (time(&self.milestones[self.milestones.len() - 1]), 0.1);
        while self.milestones.len() > THINNED_MILESTONES {
            let mut kept = vec![self.milestones[0]];
            for [milestone, following] in self.milestones[1..].array_windows() {
                let (joined, age) = (time(following) - time(&kept[kept.len() - 1]), end - time(following));
                kept.extend((joined > (age + 1.0) * share_of_age).then_some(*milestone));
            }
            kept.extend(self.milestones.last());
            (self.milestones, share_of_age) = (kept, 1.3 * share_of_age);
        }
    }

    /// The last offset before which every event is older than `time`.
    pub fn start_for(&self, time: Time) -> Option<Offset> {
        self.milestones.iter().rfind(|milestone| milestone.digest.newest < Some(time)).map(|milestone| milestone.next)
    }

    /// No event before `offset` lies after this.
    pub fn newest_before(&self, offset: Offset) -> Option<Time> {
        self.milestones
            .iter()
            .find(|milestone| milestone.next >= offset)
            .map_or(self.digest, |after| after.digest)
            .newest
    }

    /// The last milestone that does not lie after `offset`.
    pub fn before(&self, offset: Offset) -> Option<Milestone> {
        self.milestones.iter().rfind(|milestone| milestone.next <= offset).copied()
    }
}

/// Each milestone's offset and time are given as steps from the one before, which makes them short.
#[derive(Serialize, Deserialize)]
struct EncodedHistory {
    steps: Vec<(i64, i64, [u8; 4])>,
    digest: Digest,
    begins_with_count: bool,
}

impl From<History> for String {
    fn from(History { milestones, digest, begins_with_count }: History) -> String {
        let steps = milestones.iter().scan((0, 0), |before, Milestone { next, digest }| {
            let here = (next.0, digest.newest.unwrap_or(Time::MIN).millis());
            let (offset, millis) = std::mem::replace(before, here);
            Some((here.0.wrapping_sub(offset), here.1.wrapping_sub(millis), digest.sum.to_le_bytes()))
        });
        let stored = EncodedHistory { steps: steps.collect(), digest, begins_with_count };
        STANDARD_NO_PAD.encode(postcard::to_stdvec(&stored).expect("a vector takes any bytes"))
    }
}

impl TryFrom<String> for History {
    type Error = &'static str;

    fn try_from(text: String) -> Result<History, &'static str> {
        let stored = STANDARD_NO_PAD.decode(text).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let EncodedHistory { steps, digest, begins_with_count } = stored.ok_or("its history is damaged")?;
        let milestones = steps.into_iter().scan((0_i64, 0_i64), |here, (offsets, millis, sum)| {
            *here = (here.0.wrapping_add(offsets), here.1.wrapping_add(millis));
            let digest = Digest { sum: u32::from_le_bytes(sum), newest: Some(Time::from_millis(here.1)) };
            Some(Milestone { next: Offset(here.0), digest })
        });
        Ok(History { milestones: milestones.collect(), digest, begins_with_count })
    }
}
