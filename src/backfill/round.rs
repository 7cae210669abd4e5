//! One round of a backfill. In each partition it reads one run of offsets, which serves every table that has a gap there.

use std::ops::Range;

use smallvec::SmallVec;

use super::Table;
use crate::effect::Outbox;
use crate::format::{
    BackfillProgress, Bookmark, Checkpoint, Feeding, Filled, FilledTables, GapEnd, History, Journal, Message,
    MessageHeader, Progress, TableId,
};
use crate::ingest::{Ingest, PartitionStart, Share};
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::window::{EventTimes, Silence};
use crate::{Error, Result};

/// All that is known of one partition's past.
pub struct PartitionPast {
    pub partition: Partition,
    pub feeding: Feeding,
    pub filled: FilledTables,
    /// This is the backfill's own commit.
    pub committed: Option<(Offset, Checkpoint)>,
    /// The history is that of the partition's live ingest.
    pub history: History,
    pub log_start: Offset,
    /// No event that retention has deleted lies after this, as far as the records' timestamps tell.
    pub deleted_until: Option<Time>,
    pub is_compacted: bool,
}

/// What one partition's round is to read.
pub struct Round {
    past: PartitionPast,
    from: Bookmark,
    pub end: Offset,
    /// Each of the backfill's tables has its gaps in this round here.
    gaps: Vec<Vec<(Range<Offset>, GapEnd)>>,
    /// This is what the journal has, or will have once the last batch is committed.
    journaled: FilledTables,
    began_at: Option<Time>,
    pub has_more_rounds: bool,
}

impl Round {
    pub fn plan(mut past: PartitionPast, tables: &[Table]) -> Result<Round> {
        let journaled = past.filled.clone();
        let under_way = past.committed.iter().flat_map(|(_, commit)| &commit.backfill).flat_map(|one| &one.next);
        for (id, next) in under_way {
            past.filled.entry(*id).and_modify(|filled| filled.next = filled.next.max(*next));
        }
        let is_cut_off = |table: &&Table| past.filled.get(&table.id).is_some_and(|filled| filled.is_under_way);
        if let Some(Table { name, .. }) =
            tables.iter().filter(is_cut_off).find(|one| one.is_window() && past.committed.is_none())
        {
            return Err(Error::Refused(format!(
                "the backfill of the window `{name}` has lost its offset for {}, so events would be counted twice; \
                 run `tidemark drop window {name} --yes` to begin it again",
                past.partition
            )));
        }

        let next = |table: &Table| past.filled.get(&table.id).map(|filled| filled.next).unwrap_or_default();
        let gaps_of = |(index, table): (usize, &Table)| {
            let next = next(table);
            past.feeding.unfilled(table.id, next).map(move |(start, end)| (index, next.max(start.offset), start, end))
        };
        let mut all: Vec<_> = tables.iter().enumerate().flat_map(gaps_of).collect();
        all.sort_by_key(|(_, needed_from, ..)| *needed_from);
        let committed = past.committed.as_ref().map(|(next, checkpoint)| Bookmark::of(*next, checkpoint));
        // Lateness depends on the clock, so reading starts where the clock is known.
        let from = match all.first() {
            Some(&(_, needed_from, start, _)) => {
                committed.filter(|commit| start.offset < commit.offset && commit.offset <= needed_from).unwrap_or(start)
            }
            None => committed.unwrap_or_default(),
        };
        let (mut end, mut gaps) = (all.first().map_or(from.offset, |first| first.1), vec![Vec::new(); tables.len()]);
        let mut has_more_rounds = false;
        for (index, needed_from, _, gap_end) in all {
            if needed_from > end {
                has_more_rounds = true;
                break;
            }
            end = end.max(gap_end.offset);
            gaps[index].push((needed_from..gap_end.offset, gap_end));
        }
        let mut round = Round { past, from, end, gaps, journaled, began_at: None, has_more_rounds };
        for (table, gaps) in tables.iter().zip(&round.gaps).filter(|(_, gaps)| !gaps.is_empty()) {
            let filled = round.past.filled.entry(table.id).or_default();
            (filled.next, filled.is_under_way) = (gaps[0].0.start, true);
        }
        round.pass_what_is_deleted(tables);
        Ok(round)
    }

    fn pass_what_is_deleted(&mut self, tables: &[Table]) {
        let deleted = self.from.offset..self.past.log_start.min(self.end);
        if !deleted.is_empty() {
            let by_history = self.past.history.newest_before(deleted.end);
            let newest = by_history.min(self.past.deleted_until.or(by_history));
            self.note_loss(deleted.clone(), newest, tables);
            (self.from.offset, self.from.previous) = (deleted.end, newest);
        }
    }

    fn note_loss(&mut self, lost: Range<Offset>, newest: Option<Time>, tables: &[Table]) {
        for (table, gaps) in tables.iter().zip(&self.gaps) {
            if gaps.iter().any(|(gap, _)| gap.start < lost.end && lost.start < gap.end) {
                let filled = self.past.filled.entry(table.id).or_default();
                filled.lost_until = filled.lost_until.max(newest);
            }
        }
    }

    /// The offsets that are read.
    pub fn offsets(&self) -> Range<Offset> {
        self.from.offset..self.end
    }

    /// Every event before the round's start is older than this.
    pub fn newest_before(&self) -> Option<Time> {
        self.past.history.before(self.from.offset)?.digest.newest
    }

    pub fn start(&self) -> PartitionStart {
        let mut start = PartitionStart::new(self.past.partition.clone(), self.from.offset, self.from.checkpoint());
        start.shares = self.gaps.iter().map(|gaps| Share(gaps.clone())).collect();
        start.dedupe_switches.clone_from(&self.past.feeding.dedupe_switches);
        start.end = Some(self.end);
        start
    }

    /// Moves each table on to `position`, and returns what the group commits.
    fn reach(&mut self, position: Offset, tables: &[Table], now: Time) -> BackfillProgress {
        for (table, gaps) in tables.iter().zip(&self.gaps) {
            if let Some(((last, _), filled)) = gaps.last().zip(self.past.filled.get_mut(&table.id)) {
                (filled.next, filled.is_under_way) = (filled.next.max(position.min(last.end)), position < last.end);
            }
        }
        let millis = (now - *self.began_at.get_or_insert(now)).millis().max(1);
        let under_way = self.past.filled.iter().filter(|(_, filled)| filled.is_under_way);
        BackfillProgress {
            next: under_way.map(|(id, filled)| (*id, filled.next)).collect(),
            offsets_a_second: if position < self.end {
                ((position.0 - self.from.offset.0) * 1000 / millis) as u64
            } else {
                0
            },
        }
    }

    /// Returns the journal's entry if it has changed in more than how far a table is that is under way.
    fn news(&mut self) -> Option<&FilledTables> {
        let gist =
            |(id, filled): (&TableId, &Filled)| (*id, filled.lost_until, (!filled.is_under_way).then_some(filled.next));
        let is_same = self.past.filled.iter().map(gist).eq(self.journaled.iter().map(gist));
        (!is_same).then(|| {
            self.journaled.clone_from(&self.past.filled);
            &self.journaled
        })
    }
}

/// The rounds of one task's partitions.
pub struct Backfill {
    /// These are in the order of the ingest's windows and series.
    pub tables: Vec<Table>,
    pub rounds: Vec<Round>,
}

/// A batch's effects, other than its rows.
pub struct SealedBackfill {
    pub outbox: Outbox,
    pub offsets: Vec<(Partition, Offset, Checkpoint)>,
    pub changes_coverage: bool,
}

impl Backfill {
    /// Whether the journal has gaps that the rounds did not know of.
    pub fn is_outdated(&self, stream: &str, journal: &Journal) -> bool {
        let differs = |past: &PartitionPast| {
            journal.feeding(stream, &past.partition).unwrap_or_default().gaps != past.feeding.gaps
        };
        self.rounds.iter().any(|round| differs(&round.past))
    }

    /// Takes word that the partition's next record is at `offset`, or that it has none before that.
    ///
    /// Transactions leave holes among the offsets too, but in a compacted topic they cannot be told from those of compaction.
    #[inline]
    pub fn come_to(&mut self, index: usize, position: Offset, offset: Offset) {
        if position < offset && self.rounds[index].past.is_compacted {
            self.note_loss(index, position..offset.min(self.rounds[index].end));
        }
    }

    #[cold]
    pub fn note_loss(&mut self, index: usize, lost: Range<Offset>) {
        let round = &mut self.rounds[index];
        round.note_loss(lost.clone(), round.past.history.newest_before(lost.end), &self.tables);
    }

    pub fn seal(&mut self, ingest: &mut Ingest, now: Time) -> SealedBackfill {
        let mut sealed =
            SealedBackfill { outbox: ingest.outbox().take(), offsets: Vec::new(), changes_coverage: false };
        let mut progress = vec![SmallVec::<_, 1>::new(); ingest.windows.len()];
        for (index, round) in self.rounds.iter_mut().enumerate() {
            if !std::mem::take(&mut ingest.sources[index].is_changed) {
                continue;
            }
            let (source, topic) = (&ingest.sources[index], ingest.topic_index(index));
            let backfill = Some(round.reach(source.next, &self.tables, now));
            for ((progress, table), _) in
                progress.iter_mut().zip(&self.tables).zip(&round.gaps).filter(|(_, gaps)| !gaps.is_empty())
            {
                let Filled { next, lost_until, is_under_way } = round.past.filled[&table.id];
                progress.push(Progress {
                    topic,
                    partition: source.partition.number as usize,
                    watermark: source.checkpoint.watermark.filter(|_| is_under_way),
                    backfilled_until: Some(next),
                    missed: EventTimes::until(lost_until),
                    ..Progress::default()
                });
            }
            if let Some(filled) = round.news() {
                sealed.outbox.push_journal_entry(Journal::filled_entry(&ingest.stream.name, &source.partition, filled));
                sealed.changes_coverage = true;
            }
            // A partition that is finished must not hold the others back when memory is short.
            let silence = if source.is_finished() { Silence::Dormant } else { Silence::Active };
            let clock = Bookmark::of(source.next, &source.checkpoint).checkpoint();
            sealed.offsets.push((source.partition.clone(), source.next, Checkpoint { silence, backfill, ..clock }));
            ingest.sources[index].checkpoint.silence = silence;
        }
        // Windows that were added together have come equally far, so they share a message.
        let mut messages = Vec::<Message>::new();
        for (index, progress) in progress.into_iter().enumerate().filter(|(_, progress)| !progress.is_empty()) {
            let news = ingest.windows[index].take(now);
            match messages.iter_mut().find(|message| message.header.progress == progress) {
                Some(message) => message.windows.push(news),
                None => messages
                    .push(Message { header: MessageHeader { progress, ..ingest.header(now) }, windows: [news].into() }),
            }
        }
        messages.into_iter().for_each(|message| sealed.outbox.push_message(message));
        sealed
    }
}
