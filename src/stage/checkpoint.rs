//! What ingest knows of one input partition. It is committed with the offset.

use serde::{Deserialize, Serialize};

use super::History;
use crate::config::Stream;
use crate::format::findings::Recent;
use crate::position::Offset;
use crate::time::{Span, Time};
use crate::window::EventTimes;

/// The clock of a quiet stream often moves by less than this.
const SHORTEST_LEAP: Span = Span::from_seconds(10);
/// An event that is no further ahead of its record, and of the wall clock, is not from the future.
const USUAL_CLOCK_ERROR: Span = Span::from_seconds(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Where this deployment began to read.
    pub first: Offset,
    /// The highest event time, behind its guards.
    pub clock: Option<Time>,
    pub watermark: Option<Time>,
    /// The last event's capped time, which confirms or denies a leap.
    pub previous: Option<Time>,
    /// The highest event time, with no guards.
    pub newest: Option<Time>,
    /// Those of all accepted events.
    #[serde(default)]
    pub times: EventTimes,
    pub silence: Silence,
    /// The last Cassandra write timestamp.
    pub written_micros: i64,
    /// No row is sent with a higher write timestamp until this is raised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_limit: Option<Time>,
    pub ledger: Ledger,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leap: Option<Leap>,
    #[serde(default, skip_serializing_if = "Recent::is_empty")]
    pub findings: Recent,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
    /// How far publishing may go whatever the watermark is: `max_skew` behind the partition that leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skew_floor: Option<Time>,
    /// The wall clock when the last event was accepted, or else when the partition was first committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heard_at: Option<Time>,
}

/// A record that moved the clock far, and so may be why others are too late.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leap {
    pub offset: Offset,
    pub from: Time,
    pub to: Time,
}

/// How long a partition has had no events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Silence {
    /// It holds back both publishing and finality.
    #[default]
    Active,
    /// It no longer holds back publishing.
    Idle,
    /// Its watermark follows the others', so it no longer holds back finality.
    Dormant,
}

/// What became of every record: `read` is the sum of `accepted`, `dead` and `skipped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// All records.
    pub read: u64,
    /// Usable events, and lists of events.
    pub accepted: u64,
    /// Records sent to the dead-letter topic.
    pub dead: u64,
    /// Records with a null or blank value, or an empty list.
    pub skipped: u64,
    /// Accepted events that some window had to leave out.
    pub too_late: u64,
    /// Offsets that retention deleted before they were read.
    pub lost: u64,
    /// Elements of accepted lists that were sent to the dead-letter topic.
    pub dead_elements: u64,
    /// Accepted events of which some value had to be left out.
    pub unusable: u64,
    /// Accepted events of which some time was guessed.
    pub guessed: u64,
}

impl Checkpoint {
    pub fn publishing_watermark(&self) -> Option<Time> {
        self.watermark.max(self.skew_floor)
    }

    /// Whether publishing has gone past it because of `max_skew`.
    pub fn is_slow(&self) -> bool {
        self.silence == Silence::Active && self.skew_floor > self.watermark
    }

    /// Moves the clock for an accepted event. `stamped` is its record's timestamp, capped at the wall clock.
    /// `offsets` are those of the last event's record and of this one's.
    #[inline]
    pub fn observe(&mut self, time: Time, stamped: Time, offsets: [Offset; 2], stream: &Stream) {
        let capped = time.min(stamped);
        if let Some(previous) = self.previous.replace(capped) {
            // One wrong timestamp must not make all that follows late, so a leap needs a second event.
            let confirmed = if capped - previous > stream.max_future { previous } else { capped };
            if let Some(from) = self.clock.filter(|clock| confirmed - *clock > SHORTEST_LEAP) {
                let offset = offsets[usize::from(previous <= from)];
                self.note_leap(Leap { offset, from, to: confirmed });
            }
            self.clock = self.clock.max(Some(confirmed));
            self.watermark = self.watermark.max(Some(confirmed - stream.watermark_delay));
        }
        self.newest = self.newest.max(Some(time));
        self.times.add(time, self.clock);
        self.silence = Silence::Active;
    }

    /// Version 1 remembered only the newest event, and the last.
    pub fn guess_missing_times(&mut self, stream: &Stream) {
        let Some(newest) = self.newest.filter(|_| self.times.is_empty()) else { return };
        self.times = EventTimes::guess(newest, self.clock, stream.max_future);
        self.times.add(self.previous.unwrap_or(newest), self.clock);
    }

    /// How far an event moves an analyzer's `latest`. One from the future moves it no further than the clock.
    #[inline]
    pub fn latest_with(&self, time: Time, stamped: Time) -> Option<Time> {
        if time - stamped <= USUAL_CLOCK_ERROR { Some(time) } else { self.clock.min(Some(time)) }
    }

    pub fn raise_write_limit(&mut self, limit: Option<Time>) {
        self.write_limit = self.write_limit.max(limit);
    }

    /// A longer leap stays the suspect until the clock has gone as far again.
    fn note_leap(&mut self, leap: Leap) {
        if self.leap.is_none_or(|known| leap.to - known.to >= known.to - known.from) {
            self.leap = Some(leap);
        }
    }
}

impl Ledger {
    /// Applies `combine` to each pair of counts.
    pub fn zip(self, other: Ledger, combine: fn(u64, u64) -> u64) -> Ledger {
        Ledger {
            read: combine(self.read, other.read),
            accepted: combine(self.accepted, other.accepted),
            dead: combine(self.dead, other.dead),
            skipped: combine(self.skipped, other.skipped),
            too_late: combine(self.too_late, other.too_late),
            lost: combine(self.lost, other.lost),
            dead_elements: combine(self.dead_elements, other.dead_elements),
            unusable: combine(self.unusable, other.unusable),
            guessed: combine(self.guessed, other.guessed),
        }
    }
}

impl std::iter::Sum for Ledger {
    fn sum<I: Iterator<Item = Ledger>>(ledgers: I) -> Ledger {
        ledgers.fold(Ledger::default(), |sum, ledger| sum.zip(ledger, u64::saturating_add))
    }
}
