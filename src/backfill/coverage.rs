//! From when a table is complete, and how far its backfill has come, over all partitions.

use super::Table;
use crate::config::{Config, Stream};
use crate::format::{BackfillProgress, Coverage, Feeding, Journal};
use crate::position::{Offset, Partition};

/// How many offsets a table's backfill has to read in all, and how many of those are left.
#[derive(Clone, Copy, Default)]
pub struct TableProgress {
    pub total: i64,
    pub left: i64,
    pub offsets_a_second: u64,
}

impl Table {
    pub fn coverage(&self, stream: &Stream, journal: &Journal) -> Coverage {
        let (mut missed_until, mut is_filling) = (None, false);
        for (partition, feeding) in journal.feedings(stream) {
            let filled = journal.filled(&stream.name, &partition).get(&self.id).copied().unwrap_or_default();
            let gaps = feeding.gaps.get(&self.id);
            is_filling |= gaps.is_none_or(|gaps| gaps.iter().any(|gap| gap.end.is_none()));
            is_filling |= feeding.unfilled(self.id, filled.next).next().is_some();
            let by_gaps = gaps.into_iter().flatten().filter_map(|gap| gap.end?.missed_until).max();
            missed_until = missed_until.max(by_gaps).max(filled.lost_until).max(feeding.missed_by_start());
        }
        Coverage { complete_from: missed_until.map(|time| self.complete_after(time)), is_filling }
    }

    /// Whether it has `backfill` now, and had none when it missed events.
    pub fn asks_too_late_for_backfill(&self, stream: &Stream, journal: &Journal) -> bool {
        let began_without = |(_, feeding): &(Partition, Feeding)| {
            let mut ends = feeding.gaps.get(&self.id).into_iter().flatten().filter_map(|gap| gap.end);
            ends.next().is_some_and(|end| !end.is_backfilled)
        };
        self.backfill.is_some() && journal.feedings(stream).iter().any(began_without)
    }

    /// `committed` gives what the backfill's group has committed for a partition.
    pub fn progress<'a>(
        &self,
        stream: &Stream,
        journal: &Journal,
        committed: impl Fn(&Partition) -> Option<&'a BackfillProgress>,
    ) -> TableProgress {
        let mut progress = TableProgress::default();
        for (partition, feeding) in journal.feedings(stream) {
            let under_way = committed(&partition).and_then(|commit| {
                commit.next.iter().find(|(id, _)| *id == self.id).map(|(_, next)| (*next, commit.offsets_a_second))
            });
            let journaled = journal.filled(&stream.name, &partition).get(&self.id).map(|filled| filled.next);
            let next = journaled.max(under_way.map(|(next, _)| next)).unwrap_or_default();
            progress.total += self.offsets_from(&feeding, Offset(0));
            progress.left += self.offsets_from(&feeding, next);
            progress.offsets_a_second += under_way.map_or(0, |(_, rate)| rate);
        }
        progress
    }

    fn offsets_from(&self, feeding: &Feeding, next: Offset) -> i64 {
        feeding.unfilled(self.id, next).map(|(start, end)| end.offset.0 - next.max(start.offset).0).sum()
    }
}

pub fn has_unfilled_gaps(config: &Config, stream: &Stream, journal: &Journal) -> bool {
    Table::all(config, stream, journal).iter().any(|table| table.progress(stream, journal, |_| None).left > 0)
}
