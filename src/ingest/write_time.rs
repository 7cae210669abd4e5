//! The Cassandra write timestamps of one partition's rows, chosen so that no old owner can undo a later write.
//!
//! A timestamp is its record's, and rises strictly. One from the future is capped at the wall clock, or it would make
//! its row, and all that follow it, proof against other writers for as long. But owners read different wall clocks. So
//! no row is sent with a timestamp above the partition's committed limit, and the next owner caps no lower than that.

use crate::format::Checkpoint;
use crate::time::{Span, Time};

/// How far each commit sets the limit ahead. After a longer silence, the next row waits for a commit of its own.
const LIMIT_AHEAD: Span = Span::from_seconds(15);

pub struct WriteTimes {
    /// No earlier owner has sent a higher timestamp, nor ever will.
    inherited_limit: Time,
    /// Rows up to this may be sent even while the last batch is not committed.
    allowed_micros: i64,
    /// A backfill knows that no record had a true timestamp above this, so it needs neither a clock nor a limit.
    ceiling_micros: Option<i64>,
}

fn micros(time: Time) -> i64 {
    time.millis().saturating_mul(1000)
}

impl WriteTimes {
    pub fn new(checkpoint: &Checkpoint, ceiling_micros: Option<i64>) -> WriteTimes {
        let Checkpoint { write_limit, written_micros, .. } = *checkpoint;
        WriteTimes {
            inherited_limit: write_limit.unwrap_or(Time::MIN),
            allowed_micros: ceiling_micros.map_or(write_limit.map_or(written_micros, micros), |_| i64::MAX),
            ceiling_micros,
        }
    }

    #[inline]
    pub fn next_micros(&self, checkpoint: &Checkpoint, timestamp: Option<Time>, now: Time) -> i64 {
        // With no timestamp in the log, only the count of writes is the same in a replay.
        let capped = match self.ceiling_micros {
            None => timestamp.map_or(0, |timestamp| micros(timestamp.min(now.max(self.inherited_limit)))),
            Some(ceiling) => timestamp.map(micros).filter(|stamp| *stamp <= ceiling).unwrap_or(0),
        };
        (checkpoint.written_micros + 1).max(capped)
    }

    /// Whether the rows so far are within a limit that is known to be committed.
    pub fn allows_rows(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.written_micros <= self.allowed_micros
    }

    pub fn note_limit_committed(&mut self, checkpoint: &Checkpoint) {
        self.allowed_micros = checkpoint.write_limit.map_or(self.allowed_micros, micros);
    }

    /// Raises the limit in a checkpoint that is about to be committed. Returns it if this batch's own rows need it.
    pub fn raise_limit(&self, checkpoint: &mut Checkpoint, now: Time) -> Option<Time> {
        let written = Time::from_millis(checkpoint.written_micros / 1000).next();
        checkpoint.raise_write_limit(Some(written.max(now + LIMIT_AHEAD)));
        checkpoint.write_limit.filter(|_| !self.allows_rows(checkpoint))
    }
}
