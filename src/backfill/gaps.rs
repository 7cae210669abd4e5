//! What ingest notes when it takes a partition over: where gaps open and close, and where `dedupe` is turned on or off.

use super::Table;
use crate::config::{Reach, Stream};
use crate::format::{Bookmark, Feeding, Gap, GapEnd, Journal};
use crate::ingest::{Debt, PartitionStart};
use crate::time::Time;
use crate::window::EventTimes;

pub struct Takeover<'a> {
    pub stream: &'a Stream,
    pub journal: &'a Journal,
    pub tables: &'a [Table],
    /// The highest clock of the stream's partitions.
    pub stream_clock: Option<Time>,
    pub now: Time,
}

impl Takeover<'_> {
    /// Completes `start`, and returns what the journal must say from its first commit on.
    pub fn feeding(&self, start: &mut PartitionStart) -> Feeding {
        let known = self.journal.feeding(&self.stream.name, &start.partition);
        let is_first_entry = known.is_none();
        let mut feeding = known.unwrap_or_default();
        feeding.started_at = feeding.started_at.or(start.started_at);
        self.switch_dedupe(&mut feeding, start);

        let here = Bookmark::of(start.committed, &start.checkpoint);
        for (_, gaps) in feeding.gaps.iter_mut().filter(|(id, _)| self.tables.iter().all(|table| table.id != **id)) {
            if gaps.last().is_none_or(|last| last.end.is_some()) {
                gaps.push(Gap { start: here, end: None });
            }
        }
        let filled = self.journal.filled(&self.stream.name, &start.partition);
        for table in self.tables {
            let whole_past =
                Gap { start: Bookmark { offset: start.checkpoint.first, ..Bookmark::default() }, end: None };
            let is_new = !is_first_entry || table.is_known_to_be_new;
            let gaps =
                feeding.gaps.entry(table.id).or_insert_with(|| is_new.then_some(whole_past).into_iter().collect());
            let closed = gaps.pop_if(|last| last.end.is_none()).and_then(|open| self.close(open.start, table, start));
            gaps.extend(closed.clone());
            if table.is_window() {
                let next = filled.get(&table.id).map(|filled| filled.next).unwrap_or_default();
                let bridged = closed.and_then(|gap| gap.end.filter(|end| end.is_backfilled).zip(Some(gap.start)));
                let missed =
                    EventTimes::until(bridged.and_then(|(end, _)| end.missed_until).max(feeding.missed_by_start()));
                start.debts.push(Debt {
                    until: feeding.unfilled(table.id, next).last().map(|(_, end)| end.offset),
                    accepted_before: bridged.map(|(_, start)| start.accepted),
                    missed,
                });
            }
        }
        start.dedupe_switches.clone_from(&feeding.dedupe_switches);
        feeding
    }

    fn switch_dedupe(&self, feeding: &mut Feeding, start: &PartitionStart) {
        if feeding.is_deduped() == self.stream.dedupe.is_some() {
            return;
        }
        // An analyzer that is ahead of the commit has counted those records as the last owner did.
        let offset = start.fences.iter().chain(feeding.dedupe_switches.last()).fold(start.committed, |a, b| a.max(*b));
        if feeding.dedupe_switches.pop_if(|last| *last == offset).is_none() {
            feeding.dedupe_switches.push(offset);
        }
        feeding.deduped_since = (feeding.dedupe_switches != [start.checkpoint.first]).then_some(self.now);
    }

    /// Ends a gap at the commit. Returns `None` if the table has missed nothing.
    fn close(&self, mut from: Bookmark, table: &Table, start: &mut PartitionStart) -> Option<Gap> {
        let (offset, checkpoint) = (start.committed, &mut start.checkpoint);
        if from.offset >= offset || (table.backfill.is_none() && from.accepted == checkpoint.ledger.accepted) {
            return None;
        }
        let missed_until = match table.backfill {
            None => checkpoint.history.digest.newest,
            Some(Reach::All) => None,
            Some(Reach::Back(span)) => self.stream_clock.map(|clock| table.unneeded_until(clock - span)),
        };
        // A short gap, as in a rolling restart, is filled whole.
        let missed_until = missed_until.filter(|until| table.backfill.is_none() || from.clock <= Some(*until));
        let unneeded =
            missed_until.and_then(|until| checkpoint.history.before(checkpoint.history.start_for(until.next())?));
        if let Some(milestone) = unneeded.filter(|milestone| table.backfill.is_some() && milestone.next > from.offset) {
            (from.offset, from.previous) = (milestone.next.min(offset), milestone.digest.newest);
        }
        // Version 1 kept no write timestamp for a stream that had no series.
        if checkpoint.written_micros == 0 {
            checkpoint.written_micros = self.now.millis() * 1000;
        }
        let (written_micros, is_backfilled) = (checkpoint.written_micros, table.backfill.is_some());
        Some(Gap { start: from, end: Some(GapEnd { offset, written_micros, is_backfilled, missed_until }) })
    }
}
