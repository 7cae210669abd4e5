//! Pre-aggregates one window's events within a batch, so that only partials are shuffled.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::hash_table::Entry;

use super::batch_index::{BatchIndex, Hashes, IndexEntry, LOOKUP_GROUP_SIZE, is_same};
use super::operands::OperandReader;
use crate::aggregate::{Accumulator, Operand};
use crate::config::{Stream, Window};
use crate::effect::next_capacity;
use crate::event::{Event, FieldExtractor, IssueKind, MAX_KEY_BYTES, Predicate, Slot};
use crate::format::WindowNews;
use crate::time::Time;
use crate::window::{Assigner, Extent, Partial, WindowRules};

/// A partial that has grown this much is followed by a fresh one, so that each fits a message.
const MAX_PARTIAL_BYTES: usize = 128 << 10;

/// An event that is folded in with the next few.
struct BufferedEvent {
    key: Range<usize>,
    extent: Extent,
    time: Time,
}

/// What the events of one partial have in common.
#[inline]
fn slot(assigner: &Assigner, extent: Extent) -> Extent {
    match assigner {
        // Events in one gap-long step are always in one session.
        Assigner::Session(gap) => assigner.extent(extent.from.floor(*gap)),
        _ => extent,
    }
}

pub struct WindowPreAggregator {
    pub assigner: Assigner,
    rules: Arc<WindowRules>,
    publishers: u32,
    predicate: Predicate,
    key_fields: Vec<Slot>,
    value_fields: Vec<OperandReader>,
    /// The last event had this extent. A calendar's boundaries are slow to find.
    recent: Extent,

    // The next two fields belong to the event at hand.
    passes: bool,
    /// The event's key starts here in `keys`.
    key_start: usize,

    waiting: Vec<BufferedEvent>,
    // The keys and the operands are those of the buffered events, and then of the one at hand.
    keys: String,
    operands: Vec<Operand>,
    partials: Vec<Partial>,
    /// By how many bytes each has grown, as far as any has.
    growth: Vec<usize>,
    open: BatchIndex,
    hasher: RandomState,
    last_hash: u32,
    bytes: usize,
    /// The earliest end of a window that the last event belongs to, if it passed the filter.
    pub earliest_end: Option<Time>,
    /// When the publishers must hear from this worker again to send running values.
    wake: Option<Time>,
}

impl WindowPreAggregator {
    pub fn new(window: &Window, stream: &Stream, extractor: &mut FieldExtractor) -> WindowPreAggregator {
        WindowPreAggregator {
            assigner: Assigner::new(&window.shape),
            rules: WindowRules::new(window, stream).into(),
            publishers: window.publishers,
            predicate: Predicate::new(&window.filter, &stream.time_settings(), extractor),
            key_fields: window.key.iter().map(|field| extractor.want(field)).collect(),
            value_fields: OperandReader::all(window, stream, extractor),
            recent: Extent { from: Time::MIN, to: Time::MIN },
            passes: false,
            key_start: 0,
            waiting: Vec::new(),
            keys: String::new(),
            operands: Vec::new(),
            partials: Vec::new(),
            growth: Vec::new(),
            open: BatchIndex::default(),
            hasher: RandomState::default(),
            last_hash: 0,
            bytes: 0,
            earliest_end: None,
            wake: None,
        }
    }

    pub fn rules(&self) -> &WindowRules {
        &self.rules
    }

    pub fn name(&self) -> &str {
        &self.rules.name
    }

    pub fn key(&self) -> &str {
        &self.keys[self.key_start..]
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes what the window needs from the event, and changes nothing yet.
    #[inline]
    pub fn read(&mut self, event: &Event<'_>) {
        self.passes = self.predicate.passes(event);
        if !self.passes {
            return;
        }
        if self.waiting.len() == LOOKUP_GROUP_SIZE {
            self.fold_waiting();
        }
        self.read_key(event);
        self.operands.truncate(self.waiting.len() * self.value_fields.len());
        for reader in &self.value_fields {
            reader.read(event, &mut self.operands);
        }
    }

    #[inline]
    fn read_key(&mut self, event: &Event<'_>) {
        let key = &mut self.keys;
        self.key_start = self.waiting.last().map_or(0, |last| last.key.end);
        key.truncate(self.key_start);
        let is_compound = self.key_fields.len() > 1;
        for (index, &slot) in self.key_fields.iter().enumerate() {
            if is_compound {
                key.push(if index == 0 { '[' } else { ',' });
            }
            let part_start = key.len();
            if event.usable(slot, |value| value.write_key(key)).is_none() {
                key.push_str("null");
            } else if is_compound && key.len() - self.key_start > MAX_KEY_BYTES {
                let cause = format!("which takes the key past the limit of {MAX_KEY_BYTES} bytes; shorten or hash it");
                event.note_issue(slot, IssueKind::Unusable, cause);
                key.replace_range(part_start.., "null");
            }
        }
        match self.key_fields.len() {
            0 => key.push_str("null"),
            1 => {}
            _ => key.push(']'),
        }
    }

    /// Whether an event at `time` is too late for some window, at this watermark.
    pub fn is_too_late(&self, time: Time, watermark: Time) -> bool {
        self.assigner.is_too_late(self.assigner.extent(time), watermark - self.rules.allowed_lateness)
    }

    /// Folds in the event that was just read. Returns its partition's watermark if that made it too late for a window.
    #[inline]
    pub fn add(&mut self, time: Time, watermark: Option<Time>) -> Option<Time> {
        self.earliest_end = None;
        if !self.passes {
            return None;
        }
        if !(matches!(self.assigner, Assigner::Tumbling(_)) && (self.recent.from..self.recent.to).contains(&time)) {
            self.recent = self.assigner.extent(time);
        }
        let extent = self.recent;
        self.earliest_end = Some(self.assigner.earliest_end(extent));
        let closed = watermark.map(|watermark| watermark - self.rules.allowed_lateness);
        let Some(closed) = closed.filter(|closed| self.assigner.is_too_late(extent, *closed)) else {
            self.fold(extent, time);
            return None;
        };
        if let Some(open) = self.assigner.still_open(extent, closed) {
            self.fold(open, time);
        }
        watermark
    }

    #[inline]
    fn fold(&mut self, extent: Extent, time: Time) {
        self.waiting.push(BufferedEvent { key: self.key_start..self.keys.len(), extent, time });
    }

    fn fold_waiting(&mut self) {
        let WindowPreAggregator { assigner, partials, value_fields, keys, .. } = self;
        let hash = |one: &BufferedEvent| {
            self.hasher.hash_one((&keys.as_bytes()[one.key.clone()], slot(assigner, one.extent).from))
        };
        let hashes: Hashes = self.waiting.iter().map(|one| hash(one) as u32).collect();
        // These reads only bring into the cache what the last loop needs.
        let guesses = self.open.guess(&hashes);
        let guessed = guesses.iter().flatten().map(|index| &partials[*index as usize]);
        black_box(
            guessed
                .map(|partial| (partial.key.len() + partial.values.len()) ^ partial.extent.to.millis() as usize)
                .reduce(usize::wrapping_add),
        );

        let mut operands = self.operands.iter();
        for (BufferedEvent { key, extent, time }, hash) in self.waiting.drain(..).zip(hashes) {
            let key = &keys[key];
            self.last_hash = hash;
            let wanted = slot(assigner, extent);
            let is_own = |partial: &Partial| is_same(&partial.key, key) && slot(assigner, partial.extent) == wanted;
            let entry = self.open.entry(hash, |index| is_own(&partials[index])).or_insert_with(|| {
                self.bytes += size_of::<Partial>() + key.len() + value_fields.len() * size_of::<Accumulator>();
                let values = value_fields.iter().map(|value| Accumulator::new(value.function)).collect();
                partials.push(Partial { key: key.into(), extent, values });
                IndexEntry::new(hash, partials.len() - 1)
            });
            let partial = &mut partials[entry.get().index()];
            partial.extent = partial.extent.joined(extent);
            let grown: usize =
                partial.values.iter_mut().zip(&mut operands).map(|(value, operand)| value.add(operand, time)).sum();
            if grown > 0 {
                self.bytes += 3 * grown;
                self.growth.resize(partials.len(), 0);
                self.growth[entry.get().index()] += grown;
                if self.growth[entry.get().index()] > MAX_PARTIAL_BYTES {
                    entry.remove();
                }
            }
        }
    }

    /// Takes the last event's partial alone, if it is new and changes a window that ends by `due`.
    pub fn take_correction(&mut self, due: Time) -> Option<WindowNews> {
        self.earliest_end.filter(|end| *end <= due)?;
        self.fold_waiting();
        let partial = self.partials.pop_if(|partial| self.assigner.earliest_end(partial.extent) <= due)?;
        self.growth.truncate(self.partials.len());
        if let Entry::Occupied(entry) = self.open.entry(self.last_hash, |index| index == self.partials.len()) {
            entry.remove();
        }
        Some(self.news(vec![partial]))
    }

    fn news(&self, partials: Vec<Partial>) -> WindowNews {
        let (rules, publishers) = (self.rules.clone(), self.publishers);
        WindowNews { rules, publishers, partials, is_complete: true, debts: Vec::new() }
    }

    pub fn wants_to_send(&self, now: Time) -> bool {
        self.wake.is_some_and(|wake| wake <= now)
    }

    pub fn take(&mut self, now: Time) -> WindowNews {
        self.fold_waiting();
        if !self.partials.is_empty() {
            self.wake = self.rules.early.map(|early| now + early);
        }
        self.wake.take_if(|wake| *wake <= now);
        self.growth.clear();
        self.open.clear();
        self.bytes = 0;
        let next = Vec::with_capacity(next_capacity(self.partials.len(), self.partials.capacity()));
        let partials = std::mem::replace(&mut self.partials, next);
        self.news(partials)
    }
}
