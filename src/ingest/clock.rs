//! How accepted events move a partition's clock and its watermark, and the guards against wrong timestamps.

use crate::config::Stream;
use crate::format::{Checkpoint, Leap};
use crate::position::Offset;
use crate::time::{Span, Time};
use crate::window::{EventTimes, Silence};

/// The clock of a quiet stream often moves by less than this.
const MIN_LEAP: Span = Span::from_seconds(10);
/// An event that is no further ahead of its record, and of the wall clock, is not from the future.
const USUAL_CLOCK_ERROR: Span = Span::from_seconds(10);

impl Checkpoint {
    /// Moves the clock for an accepted event. `stamped` is its record's timestamp, capped at the wall clock.
    /// `offsets` are those of the last event's record and of this one's.
    #[inline(always)]
    pub fn observe(&mut self, time: Time, stamped: Time, offsets: [Offset; 2], stream: &Stream) {
        let capped = time.min(stamped);
        if let Some(previous) = self.previous.replace(capped) {
            // One wrong timestamp must not make all that follows late, so a leap needs a second event.
            let confirmed = if capped - previous > stream.max_future { previous } else { capped };
            if let Some(from) = self.clock.filter(|clock| confirmed - *clock > MIN_LEAP) {
                let offset = offsets[usize::from(previous <= from)];
                self.note_leap(Leap { offset, from, to: confirmed });
            }
            confirmed.raise(&mut self.clock);
            (confirmed - stream.watermark_delay).raise(&mut self.watermark);
        }
        time.raise(&mut self.newest);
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
    #[cold]
    fn note_leap(&mut self, leap: Leap) {
        if self.leap.is_none_or(|known| leap.to - known.to >= known.to - known.from) {
            self.leap = Some(leap);
        }
    }
}
