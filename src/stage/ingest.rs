//! The first stage: its partitions, and the batch that their records are folded into.

use super::audit::Audit;
use super::fold::Fold;
use super::history::Milestone;
use super::source::{DeadLetters, Source};
use super::tally::Tally;
use super::{Checkpoint, Message, Outbox, Placer, Reset, Rows, Slice};
use crate::config::{Config, Stream, TimeSettings};
use crate::event::{Picker, Slot};
use crate::format::findings::{Finding, Findings, Sightings};
use crate::position::{Offset, Partition};
use crate::time::Time;

// A batch is full at about this many bytes. One more is being written meanwhile.
const MOST_KAFKA_BYTES: usize = 8 << 20;
/// With too little room for its keys, a window would send a partial for nearly every event.
const BYTES_FOR_EACH_FURTHER_WINDOW: usize = 2 << 20;
const MOST_BYTES_FOR_ALL_WINDOWS: usize = 48 << 20;
const MOST_REDIS_BYTES: usize = 16 << 20;
const MOST_ROW_BYTES: usize = if cfg!(test) { 300 } else { 18 << 20 };

/// A record of an input partition.
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Option<Time>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// Where ingest starts on one partition.
pub struct Claim {
    pub partition: Partition,
    pub committed: Offset,
    pub checkpoint: Checkpoint,
    /// The next offset that each of the stream's analyzers expects.
    pub fences: Vec<Offset>,
    /// The first offset that Kafka still has.
    pub log_start: Offset,
    pub dead: DeadLetters,
    /// As the journal has them.
    pub findings: Findings,
}

impl Claim {
    /// With no analyzer to catch up and no findings.
    pub fn new(partition: Partition, committed: Offset, checkpoint: Checkpoint) -> Claim {
        let dead = DeadLetters { places: Vec::new(), are_all: true };
        let (fences, findings) = (Vec::new(), Findings::default());
        Claim { partition, committed, checkpoint, fences, log_start: Offset(0), dead, findings }
    }

    /// The lowest fence, if some analyzer has yet to get committed records.
    fn lagging_fence(&self) -> Option<Offset> {
        self.fences.iter().copied().min().filter(|fence| *fence < self.committed)
    }

    /// Only a whole stretch of the history can be checked, so a rebuild begins at a milestone.
    pub fn rebuild_start(&self) -> Option<Milestone> {
        self.checkpoint.history.before(self.lagging_fence()?)
    }

    /// The committed records that are read again.
    pub fn rebuilt(&self) -> std::ops::Range<Offset> {
        let start = |_| self.rebuild_start().map_or(self.checkpoint.first, |start| start.next).max(self.log_start);
        self.lagging_fence().map_or(self.committed, start).min(self.committed)..self.committed
    }

    pub(super) fn audit(&self) -> Audit {
        let audit = |_| Audit::new(&self.checkpoint.history, self.rebuild_start(), self.committed);
        self.lagging_fence().map(audit).unwrap_or_default()
    }
}

/// The effects of a run of records. Its `slices`, and all rows made so far, must be acknowledged before the rest is
/// committed, as one.
pub struct Batch {
    /// For each analyzer, in order.
    pub slices: Vec<Vec<Slice>>,
    pub messages: Vec<Message>,
    pub outbox: Outbox,
    pub checkpoints: Vec<(Partition, Offset, Checkpoint)>,
    /// If there is one, the partitions' last commits must be repeated with it before the batch's rows are sent.
    pub write_limit: Option<Time>,
    /// What is new since the last batch.
    pub findings: Vec<(Partition, Finding)>,
}

pub struct Ingest {
    pub(super) stream: Stream,
    pub(super) sources: Vec<Source>,
    pub(super) folds: Vec<Fold>,
    /// When the last tick was sent, unless an event has come since.
    pub(super) ticked: Option<Time>,
    pub(super) tick: Option<Time>,
    /// The stream's highest watermark when the partitions were last compared.
    pub(super) lead: Option<Time>,
    /// That of the last event that was accepted.
    pub(super) event_time: Time,
    /// Whether the last record was a list.
    pub(super) had_list: bool,
    topics: Vec<(String, u32)>,
    pub(super) picker: Picker,
    pub(super) time: Option<Slot>,
    pub(super) time_settings: TimeSettings,
    pub(super) series: Vec<(Placer, Rows)>,
    most_row_bytes: usize,
    pub(super) tallies: Vec<Tally>,
    pub(super) feeds_stores: bool,
    pub(super) outbox: Outbox,
    pub(super) late_limit_bytes: usize,
}

impl Ingest {
    /// `topics` has the partition count of each of the stream's topics, whoever owns them.
    pub fn new(config: &Config, stream: &Stream, topics: Vec<(String, u32)>, claims: Vec<Claim>) -> Ingest {
        let mut picker = Picker::default();
        let fences = |index: usize| {
            claims.iter().map(|claim| claim.fences.get(index).copied().unwrap_or(claim.committed)).collect()
        };
        // Each index value in a batch costs Cassandra a write of its own, and more rows share that cost.
        let is_scattered = config.series_of(stream).any(|series| series.index.is_some() && !series.is_packed());
        Ingest {
            most_row_bytes: MOST_ROW_BYTES * if is_scattered { 2 } else { 1 },
            time: stream.time.as_ref().map(|field| picker.want(field)),
            folds: config.windows_of(stream).map(|window| Fold::new(window, stream, &topics, &mut picker)).collect(),
            series: config
                .series_of(stream)
                .map(|one| (Placer::new(one, stream, &mut picker), Rows::default()))
                .collect(),
            tallies: (config.analyzers_of(stream).enumerate())
                .map(|(index, analyzer)| Tally::new(analyzer, stream, fences(index), &mut picker))
                .collect(),
            sources: claims.into_iter().map(|claim| Source::new(claim, stream, &picker)).collect(),
            stream: stream.clone(),
            time_settings: stream.time_settings(),
            topics,
            picker,
            feeds_stores: true,
            outbox: Outbox::default(),
            late_limit_bytes: usize::MAX,
            ticked: None,
            tick: None,
            lead: None,
            event_time: Time::MIN,
            had_list: false,
        }
    }

    /// Series and analyzers still judge each event, so the same ones are dead letters, but nothing is kept for them.
    pub fn without_stores(self) -> Ingest {
        Ingest { feeds_stores: false, ..self }
    }

    pub fn limit_late_records(&mut self, most_bytes: usize) {
        self.late_limit_bytes = most_bytes;
    }

    /// Keeps what a user has reset out of a rebuild of the analyzer with this index.
    pub fn honour(&mut self, analyzer: usize, reset: &Reset) {
        self.tallies[analyzer].honour(reset, self.sources.iter().map(|source| &source.partition));
    }

    /// Where to read each partition from.
    pub fn positions(&self) -> impl Iterator<Item = Offset> {
        self.sources.iter().map(|source| source.position)
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        self.sources.iter().map(|source| &source.checkpoint)
    }

    /// For the dead letter that [`Ingest::accept`] asks for, and for reading too-late records.
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// The fields that the configuration names for the stream.
    pub fn fields_of(config: &Config, stream: &Stream) -> Vec<String> {
        let picker = Ingest::new(config, stream, Vec::new(), Vec::new()).picker;
        picker.expected().iter().map(|slot| picker.path(*slot).to_owned()).collect()
    }

    /// For each partition, which of those its events have had.
    pub fn sightings(&self) -> impl Iterator<Item = &Sightings> {
        self.sources.iter().map(|source| source.findings.fields())
    }

    /// The partition has no records before `position` that are still to come.
    pub fn reached(&mut self, index: usize, position: Offset) {
        self.sources[index].reach(position);
        self.confirm_silence();
    }

    pub fn has_work(&self, now: Time) -> bool {
        self.sources.iter().any(|source| source.is_changed)
            || self.tallies.iter().any(|tally| tally.has_moved(&self.sources))
            || self.folds.iter().any(|fold| self.tick.is_some() || fold.wants_to_send(now))
    }

    pub fn has_enough_rows(&self) -> bool {
        self.series.iter().map(|(_, rows)| rows.bytes()).sum::<usize>() >= self.most_row_bytes
    }

    /// If not, the rows wait for their batch, which raises the write limit.
    pub fn may_rows_go_ahead(&self) -> bool {
        self.sources.iter().all(|source| source.write_times.allows_rows(&source.checkpoint))
    }

    /// Whether it must be sealed, because more than its rows is large.
    pub fn is_full(&self) -> bool {
        let room = MOST_KAFKA_BYTES + self.folds.len().saturating_sub(1) * BYTES_FOR_EACH_FURTHER_WINDOW;
        self.folds.iter().map(Fold::bytes).sum::<usize>() + self.outbox.bytes() >= room.min(MOST_BYTES_FOR_ALL_WINDOWS)
            || self.outbox.bytes() >= MOST_KAFKA_BYTES
            || self.tallies.iter().map(Tally::bytes).sum::<usize>() >= MOST_REDIS_BYTES
    }

    /// Each series' rows so far. They can be written ahead of their batch, which then goes on aggregating.
    pub fn take_rows(&mut self) -> Vec<Rows> {
        self.series.iter_mut().map(|(_, rows)| rows.take()).collect()
    }

    /// Hands each window's news to `send`.
    pub(super) fn take_messages(&mut self, now: Time, mut send: impl FnMut(Message)) {
        let progress: Vec<_> =
            self.sources.iter_mut().filter_map(|source| source.take_progress(&self.topics)).collect();
        let tick = self.tick.take();
        for fold in &mut self.folds {
            if !progress.is_empty() || tick.is_some() || fold.wants_to_send(now) {
                send(fold.take(progress.as_slice().into(), tick, now));
            }
        }
    }

    /// Returns the limit that the batch's rows need, if some partition's is too low.
    fn raise_write_limits(&mut self, now: Time) -> Option<Time> {
        if self.series.is_empty() {
            return None;
        }
        self.sources.iter_mut().for_each(|source| source.write_times.note_limit_committed(&source.checkpoint));
        let changed = self.sources.iter_mut().filter(|source| source.is_changed);
        let needed = changed.filter_map(|source| source.write_times.raise_limit(&mut source.checkpoint, now)).max();
        // The others get it too, so that quiet partitions do not each wait for a commit of their own.
        self.sources.iter_mut().for_each(|source| source.checkpoint.raise_write_limit(needed));
        needed
    }

    /// The batch before must be committed.
    pub fn seal(&mut self, now: Time) -> Batch {
        self.sources.iter_mut().for_each(|source| source.note_if_heard(now));
        let mut messages = Vec::new();
        self.take_messages(now, |message| messages.push(message));
        // A transaction with no offset in it would not be fenced by the group.
        if let Some(source) = self.sources.first_mut().filter(|_| !messages.is_empty()) {
            source.is_changed = true;
        }
        let write_limit = self.raise_write_limits(now);
        let (mut checkpoints, mut findings) = (Vec::new(), Vec::new());
        for source in &mut self.sources {
            if std::mem::take(&mut source.is_changed) {
                let key = || Findings::journal_key(&self.stream.name, &source.partition);
                source.checkpoint.findings = source.findings.save(key, now, &mut self.outbox);
                checkpoints.push((source.partition.clone(), source.next, source.checkpoint.clone()));
                findings.extend(source.findings.take_news().map(|finding| (source.partition.clone(), finding)));
            }
        }
        Batch {
            slices: self.tallies.iter_mut().map(|tally| tally.take(&self.sources)).collect(),
            messages,
            outbox: self.outbox.take(),
            checkpoints,
            write_limit,
            findings,
        }
    }
}
