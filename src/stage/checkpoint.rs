//! What ingest knows of one input partition. It is committed with the offset.

use serde::{Deserialize, Serialize};

use crate::config::Stream;
use crate::position::Offset;
use crate::time::Time;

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
    pub silence: Silence,
    /// The last Cassandra write timestamp.
    pub written_micros: i64,
    pub ledger: Ledger,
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
pub struct Ledger {
    /// All records.
    pub read: u64,
    /// Usable events.
    pub accepted: u64,
    /// Records sent to the dead-letter topic.
    pub dead: u64,
    /// Records with a null or blank value.
    pub skipped: u64,
    /// Accepted events that some window had to leave out.
    pub too_late: u64,
    /// Offsets that retention deleted before they were read.
    pub lost: u64,
}

impl Checkpoint {
    /// Moves the clock for an accepted event. `stamped` is its record's timestamp, capped at the wall clock.
    #[inline]
    pub fn observe(&mut self, time: Time, stamped: Time, stream: &Stream) {
        let capped = time.min(stamped);
        if let Some(previous) = self.previous.replace(capped) {
            // One wrong timestamp must not make all that follows late, so a leap needs a second event.
            let confirmed = if capped - previous > stream.max_future { previous } else { capped };
            self.clock = self.clock.max(Some(confirmed));
            self.watermark = self.watermark.max(Some(confirmed - stream.watermark_delay));
        }
        self.newest = self.newest.max(Some(time));
        self.silence = Silence::Active;
    }

    /// A write timestamp that follows from the log and rises strictly, so that no replay undoes a later write.
    #[inline]
    pub fn next_write_micros(&self, stamped: Time) -> i64 {
        (self.written_micros + 1).max(stamped.millis() * 1000)
    }
}

impl std::iter::Sum for Ledger {
    fn sum<I: Iterator<Item = Ledger>>(ledgers: I) -> Ledger {
        ledgers.fold(Ledger::default(), |a, b| Ledger {
            read: a.read + b.read,
            accepted: a.accepted + b.accepted,
            dead: a.dead + b.dead,
            skipped: a.skipped + b.skipped,
            too_late: a.too_late + b.too_late,
            lost: a.lost + b.lost,
        })
    }
}
