//! Pre-aggregates one window's events within a batch, so that only partials are shuffled.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::message::{Heading, Message, Progress};
use crate::aggregate::{Accumulator, Operand};
use crate::config::{Function, Stream, Window};
use crate::event::{Event, Flaw, MOST_KEY_BYTES, Picker, Predicate, Slot};
use crate::time::Time;
use crate::window::{Assigner, Extent, Key, Partial, Rules};

/// A partial that has grown this much is followed by a fresh one, so that each fits a message.
const MOST_PARTIAL_BYTES: usize = 128 << 10;
/// What the `top` items of one result may weigh, so that a record with its `previous` fits the topic.
const MOST_TOP_BYTES: usize = 2 << 20;
const MOST_WAITING: usize = 32;

/// Finds the partial that takes further events of one key and slot. It is small, so that the table stays in the cache.
struct Open {
    hash: u32,
    partial: u32,
    bytes: u32,
}

/// An event that is folded in with the next few.
struct Waiting {
    key: Key,
    extent: Extent,
    hash: u32,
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

/// The table looks at both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

pub struct Fold {
    pub assigner: Assigner,
    heading: Arc<Heading>,
    predicate: Predicate,
    key_fields: Vec<Slot>,
    value_fields: Vec<(Function, Option<Slot>)>,
    most_top_item_bytes: usize,

    // The event at hand.
    passes: bool,
    key: String,
    operands: Vec<Operand>,

    waiting: Vec<Waiting>,
    /// One for each value of each waiting event.
    waiting_operands: Vec<Operand>,
    partials: Vec<Partial>,
    open: HashTable<Open>,
    hasher: RandomState,
    last_hash: u32,
    bytes: usize,
    /// The earliest end of a window that the last event belongs to, if it passed the filter.
    pub earliest_end: Option<Time>,
    /// When the publishers must hear from this worker again to send running values.
    wake: Option<Time>,
}

impl Fold {
    pub fn new(window: &Window, stream: &Stream, topics: &[(String, u32)], picker: &mut Picker) -> Fold {
        let values = || window.values.values();
        let top_items: u32 = values().map(|value| if let Function::Top { k } = value.function { k } else { 0 }).sum();
        Fold {
            assigner: Assigner::new(&window.shape),
            heading: Arc::new(Heading { rules: Rules::new(window, stream), topics: topics.to_vec() }),
            predicate: Predicate::new(&window.filter, picker),
            key_fields: window.key.iter().map(|field| picker.want(field)).collect(),
            value_fields: values()
                .map(|value| (value.function, value.field.as_ref().map(|field| picker.want(field))))
                .collect(),
            most_top_item_bytes: MOST_KEY_BYTES.min(MOST_TOP_BYTES / top_items.max(1) as usize),
            passes: false,
            key: String::new(),
            operands: Vec::new(),
            waiting: Vec::new(),
            waiting_operands: Vec::new(),
            partials: Vec::new(),
            open: HashTable::new(),
            hasher: RandomState::default(),
            last_hash: 0,
            bytes: 0,
            earliest_end: None,
            wake: None,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.heading.rules
    }

    pub fn name(&self) -> &str {
        &self.heading.rules.name
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes what the window needs from the event, and changes nothing yet.
    #[inline]
    pub fn read(&mut self, event: &Event<'_>) -> Result<(), Flaw> {
        self.passes = self.predicate.passes(event)?;
        if !self.passes {
            return Ok(());
        }
        self.read_key(event)?;
        self.operands.clear();
        for &(function, field) in &self.value_fields {
            let operand = field.map_or(Ok(Some(Operand::Present)), |slot| {
                event.read(slot, |value| match function {
                    Function::Count => Ok(Operand::Present),
                    Function::Distinct { .. } => Ok(Operand::Text(value.key()?.as_ref().into())),
                    Function::Top { .. } => {
                        Ok(Operand::Text(value.text_within(self.most_top_item_bytes)?.as_ref().into()))
                    }
                    _ => value.number().map(Operand::Number),
                })
            })?;
            self.operands.push(operand.unwrap_or(Operand::Missing));
        }
        Ok(())
    }

    #[inline]
    fn read_key(&mut self, event: &Event<'_>) -> Result<(), Flaw> {
        let key = &mut self.key;
        key.clear();
        let is_compound = self.key_fields.len() > 1;
        for (index, &slot) in self.key_fields.iter().enumerate() {
            if is_compound {
                key.push(if index == 0 { '[' } else { ',' });
            }
            if event.read(slot, |value| value.write_key(key))?.is_none() {
                key.push_str("null");
            }
            if is_compound && key.len() > MOST_KEY_BYTES {
                return Err(event.flaw(
                    slot,
                    &format!("takes the key past the limit of {MOST_KEY_BYTES} bytes; shorten or hash it"),
                ));
            }
        }
        match self.key_fields.len() {
            0 => key.push_str("null"),
            1 => {}
            _ => key.push(']'),
        }
        Ok(())
    }

    /// Folds in the event that was just read. Returns its partition's watermark if that made it too late for a window.
    #[inline]
    pub fn add(&mut self, time: Time, watermark: Option<Time>) -> Option<Time> {
        self.earliest_end = None;
        if !self.passes {
            return None;
        }
        let extent = self.assigner.extent(time);
        self.earliest_end = Some(self.assigner.earliest_end(extent));
        let closed = watermark.map(|watermark| watermark - self.heading.rules.allowed_lateness);
        let Some(closed) = closed.filter(|closed| self.assigner.is_too_late(extent, *closed)) else {
            self.fold(extent);
            return None;
        };
        if let Some(open) = self.assigner.still_open(extent, closed) {
            self.fold(open);
        }
        watermark
    }

    #[inline]
    fn fold(&mut self, extent: Extent) {
        let hash = self.hasher.hash_one((self.key.as_bytes(), slot(&self.assigner, extent).from)) as u32;
        self.last_hash = hash;
        self.waiting.push(Waiting { key: self.key.as_str().into(), extent, hash });
        self.waiting_operands.append(&mut self.operands);
        if self.waiting.len() == MOST_WAITING {
            self.fold_waiting();
        }
    }

    fn fold_waiting(&mut self) {
        let Fold { assigner, partials, value_fields, .. } = self;
        // Each look-up waits for memory twice. In a loop that does nothing else, those waits overlap.
        let found =
            self.waiting.iter().filter_map(|one| self.open.find(spread(one.hash), |open| open.hash == one.hash));
        let found = found.map(|open| &partials[open.partial as usize]);
        std::hint::black_box(found.map(|partial| partial.key.len() + partial.values.len()).sum::<usize>());

        let mut operands = self.waiting_operands.iter();
        for Waiting { key, extent, hash } in self.waiting.drain(..) {
            let wanted = slot(assigner, extent);
            let is_own = |partial: &Partial| partial.key == key && slot(assigner, partial.extent) == wanted;
            let matches = |open: &Open| open.hash == hash && is_own(&partials[open.partial as usize]);
            let mut entry = self.open.entry(spread(hash), matches, |open| spread(open.hash)).or_insert_with(|| {
                self.bytes += size_of::<Partial>() + key.len() + value_fields.len() * size_of::<Accumulator>();
                let values = value_fields.iter().map(|(function, _)| Accumulator::new(*function)).collect();
                partials.push(Partial { key, extent, values });
                Open { hash, partial: partials.len() as u32 - 1, bytes: 0 }
            });
            let open = entry.get_mut();
            let partial = &mut partials[open.partial as usize];
            partial.extent =
                Extent { from: partial.extent.from.min(extent.from), to: partial.extent.to.max(extent.to) };
            let grown: usize =
                partial.values.iter_mut().zip(&mut operands).map(|(value, operand)| value.add(operand)).sum();
            self.bytes += 3 * grown;
            open.bytes += grown as u32;
            if open.bytes as usize > MOST_PARTIAL_BYTES {
                entry.remove();
            }
        }
        self.waiting_operands.clear();
    }

    /// Takes the last event's partial alone, if it is new and changes a window that ends by `due`.
    pub fn take_correction(&mut self, due: Time) -> Option<Message> {
        self.earliest_end.filter(|end| *end <= due)?;
        self.fold_waiting();
        let partial = self.partials.pop_if(|partial| self.assigner.earliest_end(partial.extent) <= due)?;
        if let Ok(entry) =
            self.open.find_entry(spread(self.last_hash), |open| open.partial as usize == self.partials.len())
        {
            entry.remove();
        }
        Some(Message {
            heading: self.heading.clone(),
            at: due,
            partials: vec![partial],
            progress: SmallVec::new(),
            tick: None,
        })
    }

    pub fn wants_to_send(&self, now: Time) -> bool {
        self.wake.is_some_and(|wake| wake <= now)
    }

    pub fn take(&mut self, progress: SmallVec<[Progress; 1]>, tick: Option<Time>, now: Time) -> Message {
        self.fold_waiting();
        if !self.partials.is_empty() {
            self.wake = self.heading.rules.early.map(|early| now + early);
        }
        self.wake.take_if(|wake| *wake <= now);
        // Clearing costs the table's capacity, which one large batch must not add to all the small ones after it.
        if self.open.capacity() > 64 + 16 * self.partials.len() {
            self.open = HashTable::with_capacity(self.open.capacity() / 4);
        }
        self.open.clear();
        self.bytes = 0;
        let room = Vec::with_capacity(self.partials.len() * 9 / 8);
        let partials = std::mem::replace(&mut self.partials, room);
        Message { heading: self.heading.clone(), at: now, partials, progress, tick }
    }
}
