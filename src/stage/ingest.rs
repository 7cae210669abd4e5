//! The first stage: decode each record, judge its time, and fold it into a batch.

use super::fold::Fold;
use super::placer::Fallback;
use super::source::{DeadLetters, Source};
use super::tally::Tally;
use super::{Checkpoint, Message, Outbox, Placer, Reset, Rows, Slice, record};
use crate::config::{Config, Stream, TimeSettings};
use crate::event::{Event, Flaw, Picker, Slot, read_time};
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
    pub value: Option<&'a [u8]>,
}

/// Where ingest starts on one partition.
pub struct Claim {
    pub partition: Partition,
    pub committed: Offset,
    pub checkpoint: Checkpoint,
    /// The next offset that each of the stream's analyzers expects.
    pub fences: Vec<Offset>,
    pub dead: DeadLetters,
}

impl Claim {
    /// The committed records that some analyzer has yet to get.
    pub fn rebuilt(&self) -> std::ops::Range<Offset> {
        self.fences.iter().copied().fold(self.committed, Offset::min)..self.committed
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
}

pub struct Ingest {
    pub(super) stream: Stream,
    pub(super) sources: Vec<Source>,
    pub(super) folds: Vec<Fold>,
    /// When the last tick was sent, unless an event has come since.
    pub(super) ticked: Option<Time>,
    pub(super) tick: Option<Time>,
    /// That of the last event that was accepted.
    pub(super) event_time: Time,
    topics: Vec<(String, u32)>,
    picker: Picker,
    time: Option<Slot>,
    time_settings: TimeSettings,
    series: Vec<(Placer, Rows)>,
    most_row_bytes: usize,
    tallies: Vec<Tally>,
    feeds_stores: bool,
    outbox: Outbox,
    late_limit_bytes: usize,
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
                .map(|(index, analyzer)| Tally::new(analyzer, fences(index), &mut picker))
                .collect(),
            sources: claims.into_iter().map(Source::new).collect(),
            stream: stream.clone(),
            time_settings: stream.time_settings(),
            topics,
            picker,
            feeds_stores: true,
            outbox: Outbox::default(),
            late_limit_bytes: usize::MAX,
            ticked: None,
            tick: None,
            event_time: Time::MIN,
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

    /// Takes the next record of the partition with this index. A flaw means that it is to be a dead letter.
    #[inline]
    pub fn accept(&mut self, index: usize, record: &Record<'_>, now: Time) -> Result<(), Flaw> {
        let source = &self.sources[index];
        if record.offset < source.position {
            return Ok(());
        }
        let is_new = record.offset >= source.next;
        let value = record.value.filter(|value| !value.trim_ascii_start().is_empty());
        let outcome = value.map(|value| self.apply(index, record, value, now));

        let source = &mut self.sources[index];
        source.reach(record.offset.next());
        if is_new {
            let ledger = &mut source.checkpoint.ledger;
            ledger.read += 1;
            *match outcome {
                Some(Ok(())) => &mut ledger.accepted,
                Some(Err(_)) => &mut ledger.dead,
                None => &mut ledger.skipped,
            } += 1;
        }
        for tally in self.tallies.iter_mut().filter(|tally| tally.is_full()) {
            tally.cut(&self.sources);
        }
        outcome.filter(|_| is_new).unwrap_or(Ok(()))
    }

    /// Every consumer of the event reads it first, so that a flaw which any of them finds leaves no trace in the others.
    fn apply(&mut self, index: usize, record: &Record<'_>, value: &[u8], now: Time) -> Result<(), Flaw> {
        let source = &mut self.sources[index];
        let is_new = record.offset >= source.next;
        if !is_new && source.dead.places.binary_search(&(record.offset, None)).is_ok() {
            return Ok(());
        }
        let event = self.picker.pick(value)?;
        let time = event_time(&event, self.time, &self.time_settings, record.timestamp, &self.stream)?;
        if !is_new && source.dead.are_all {
            // It was accepted, whatever a window or series that was added since would say.
            for tally in &mut self.tallies {
                if tally.read(&event).is_ok() {
                    tally.add(index, &source.partition, record.offset, time);
                }
            }
            return Ok(());
        }
        let stamped = record.timestamp.map_or(now, |timestamp| timestamp.min(now));
        self.folds.iter_mut().try_for_each(|fold| fold.read(&event))?;
        self.tallies.iter_mut().try_for_each(|tally| tally.read(&event))?;
        if !self.series.is_empty() {
            let fallback = Fallback { time, partition: &source.partition, offset: record.offset };
            // With no timestamp in the log, only the count of writes is the same in a replay.
            let written =
                source.checkpoint.next_write_micros(record.timestamp.map_or(Time::from_millis(0), |_| stamped));
            let stamp = record.timestamp.unwrap_or(time);
            let placed = (self.series.iter_mut())
                .try_for_each(|(placer, rows)| placer.place(&event, Some(fallback), stamp, written, rows));
            let keep = placed.is_ok() && is_new && self.feeds_stores;
            self.series.iter_mut().for_each(|(_, rows)| rows.settle(keep));
            placed?;
            if is_new {
                source.checkpoint.written_micros = written;
            }
        }

        if self.feeds_stores {
            self.tallies.iter_mut().for_each(|tally| tally.add(index, &source.partition, record.offset, time));
        }
        if !is_new {
            return Ok(());
        }
        let mut was_too_late = false;
        for fold in &mut self.folds {
            if let Some(watermark) = fold.add(time, source.checkpoint.watermark) {
                was_too_late = true;
                let (window, key) = (fold.name(), fold.key());
                let late = record::TooLate {
                    window,
                    key,
                    time,
                    watermark,
                    partition: &source.partition,
                    offset: record.offset,
                };
                late.write(event.text(), self.late_limit_bytes, &mut self.outbox);
            }
        }
        source.checkpoint.ledger.too_late += u64::from(was_too_late);
        self.event_time = time;
        source.checkpoint.observe(time, stamped, &self.stream);
        (source.has_news, source.probe, source.silent, self.ticked) = (true, None, None, None);
        Ok(())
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

    pub fn seal(&mut self, now: Time) -> Batch {
        let mut messages = Vec::new();
        self.take_messages(now, |message| messages.push(message));
        // A transaction with no offset in it would not be fenced by the group.
        if let Some(source) = self.sources.first_mut().filter(|_| !messages.is_empty()) {
            source.is_changed = true;
        }
        let changed =
            self.sources.iter_mut().filter_map(|source| std::mem::take(&mut source.is_changed).then_some(&*source));
        Batch {
            checkpoints: changed
                .map(|source| (source.partition.clone(), source.next, source.checkpoint.clone()))
                .collect(),

            slices: self.tallies.iter_mut().map(|tally| tally.take(&self.sources)).collect(),
            messages,
            outbox: self.outbox.take(),
        }
    }
}

#[inline]
fn event_time(
    event: &Event<'_>,
    field: Option<Slot>,
    settings: &TimeSettings,
    stamp: Option<Time>,
    stream: &Stream,
) -> Result<Time, Flaw> {
    let Some(slot) = field else {
        let usable = stamp.filter(|stamp| crate::event::is_possible(*stamp));
        return usable
            .ok_or_else(|| Flaw("the record has no usable timestamp; set the stream's `time` to a field".into()));
    };
    let time = event.read(slot, |value| read_time(&value.text()?, settings))?;
    let time =
        time.ok_or_else(|| event.flaw(slot, "is missing or null; the stream's `time` names it as the event's time"))?;
    match stamp {
        Some(stamp) if time - stamp > stream.max_future => Err(event.flaw(
            slot,
            &format!(
                "says {time}, more than {} after its record's timestamp; mend the producer's clock, or raise `max_future`",
                stream.max_future
            ),
        )),
        _ => Ok(time),
    }
}
