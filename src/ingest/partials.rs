//! Folds events into partials by key and extent, for one window or for several that share the work.

use std::hint::black_box;
use std::ops::Range;

use super::batch_index::{BatchIndex, Guess, LOOKUP_GROUP_SIZE, is_same};
use super::operands::OperandReader;
use crate::aggregate::{Accumulator, Accumulators, Operand};
use crate::config::{Shape, Stream, Window};
use crate::effect::next_capacity;
use crate::event::{Event, FieldExtractor, IssueKind, MAX_KEY_BYTES, Predicate, Slot};
use crate::schema::lanes::as_text;
use crate::time::{Span, Time};
use crate::window::{Extent, Partial};

/// A partial that has grown this much is followed by a fresh one, so that each fits a message.
const MAX_PARTIAL_BYTES: usize = 128 << 10;

/// An event that is folded in with the next few.
struct BufferedEvent {
    key: Range<usize>,
    extent: Extent,
    time: Time,
}

pub struct PartialFolder {
    predicate: Predicate,
    key_fields: Vec<Slot>,
    value_fields: Vec<OperandReader>,

    // The next two fields belong to the event at hand.
    pub passes: bool,
    /// The event's key starts here in `keys`.
    key_start: usize,

    waiting: Vec<BufferedEvent>,
    // The keys and the operands are those of the buffered events, and then of the one at hand. Later operands are stale.
    keys: String,
    operands: Vec<Operand>,
    open: OpenPartials,
    last_guess: Guess,
}

#[derive(Default)]
struct OpenPartials {
    session_gap: Option<Span>,
    partials: Vec<Partial>,
    /// By how many bytes each has grown, as far as any has.
    growth: Vec<usize>,
    index: BatchIndex,
    bytes: usize,
}

impl OpenPartials {
    /// What the events of one partial have in common. Those in one gap-long step are always in one session.
    #[inline]
    fn slot(gap: Option<Span>, extent: Extent) -> Extent {
        gap.map_or(extent, |gap| Extent { from: extent.from.floor(gap), to: Time::MAX })
    }

    /// Returns the index of the partial for this key and extent, which it makes if there is none.
    #[inline(always)]
    fn find(&mut self, guess: Guess, key: &[u8], extent: Extent, readers: &[OperandReader]) -> usize {
        let (growth, slot) = (&self.growth, |extent| OpenPartials::slot(self.session_gap, extent));
        let index = self.index.find_or_add(
            guess,
            &self.partials,
            #[inline(always)]
            |partial, index| {
                is_same(partial.key.as_bytes(), key)
                    && (partial.extent == extent || slot(partial.extent) == slot(extent))
                    && growth.get(index).is_none_or(|bytes| *bytes <= MAX_PARTIAL_BYTES)
            },
        );
        match self.partials.get_mut(index) {
            Some(partial) => partial.extent = partial.extent.joined(extent),
            None => self.open(key, extent, readers),
        }
        index
    }

    #[inline(never)]
    fn open(&mut self, key: &[u8], extent: Extent, readers: &[OperandReader]) {
        self.bytes += size_of::<Partial>() + key.len() + readers.len() * size_of::<Accumulator>();
        let key = as_text(key).expect("a key is text").into();
        let partial = self.partials.push_mut(Partial { key, extent, values: Accumulators::new() });
        partial.values.reserve_exact(readers.len());
        readers.iter().for_each(|value| partial.values.push(Accumulator::new(value.function)));
    }

    #[inline(always)]
    fn note_growth(&mut self, guess: Guess, index: usize, bytes: usize) {
        if bytes > 0 {
            self.bytes += 3 * bytes;
            self.growth.resize(self.partials.len(), 0);
            self.growth[index] += bytes;
            if self.growth[index] > MAX_PARTIAL_BYTES {
                self.index.remove(guess, index);
            }
        }
    }
}

#[inline(always)]
fn write_key_part(event: &Event<'_>, slot: Slot, to: &mut String) {
    if event
        .usable(
            slot,
            #[inline(always)]
            |value| value.write_key(to),
        )
        .is_none()
    {
        to.push_str("null");
    }
}

impl PartialFolder {
    /// It has the window's filter and key, and any values.
    pub fn new(
        window: &Window,
        stream: &Stream,
        extractor: &mut FieldExtractor,
        values: impl FnOnce(&mut FieldExtractor) -> Vec<OperandReader>,
    ) -> Self {
        let session_gap = if let Shape::Session(gap) = window.shape { Some(gap) } else { None };
        let predicate = Predicate::new(&window.filter, &stream.time_settings(), extractor);
        let key_fields = window.key.iter().map(|field| extractor.want(field)).collect();
        let value_fields = values(extractor);
        PartialFolder {
            operands: vec![Operand::Missing; LOOKUP_GROUP_SIZE * value_fields.len()],
            predicate,
            key_fields,
            value_fields,
            passes: false,
            key_start: 0,
            waiting: Vec::new(),
            keys: String::new(),
            open: OpenPartials { session_gap, ..OpenPartials::default() },
            last_guess: Guess::NONE,
        }
    }

    pub fn key(&self) -> &str {
        &self.keys[self.key_start..]
    }

    pub fn bytes(&self) -> usize {
        self.open.bytes
    }

    /// Takes what is needed from the event, and changes nothing yet.
    #[inline(always)]
    pub fn read(&mut self, event: &Event<'_>) {
        self.passes = self.predicate.passes(event);
        if !self.passes {
            return;
        }
        if self.waiting.len() == LOOKUP_GROUP_SIZE {
            self.fold_waiting();
        }
        self.read_key(event);
        let operands = &mut self.operands[self.waiting.len() * self.value_fields.len()..];
        for (reader, operand) in self.value_fields.iter().zip(operands) {
            reader.read(event, operand);
        }
    }

    #[inline(always)]
    fn read_key(&mut self, event: &Event<'_>) {
        self.key_start = self.waiting.last().map_or(0, |last| last.key.end);
        self.keys.truncate(self.key_start);
        match self.key_fields[..] {
            [] => self.keys.push_str("null"),
            [slot] => write_key_part(event, slot, &mut self.keys),
            _ => self.read_compound_key(event),
        }
    }

    #[inline(never)]
    fn read_compound_key(&mut self, event: &Event<'_>) {
        let key = &mut self.keys;
        for (index, &slot) in self.key_fields.iter().enumerate() {
            key.push(if index == 0 { '[' } else { ',' });
            let part_start = key.len();
            write_key_part(event, slot, key);
            if key.len() - self.key_start > MAX_KEY_BYTES && &key[part_start..] != "null" {
                let cause = format!("which takes the key past the limit of {MAX_KEY_BYTES} bytes; shorten or hash it");
                event.note_issue(slot, IssueKind::Unusable, cause);
                key.replace_range(part_start.., "null");
            }
        }
        key.push(']');
    }

    /// Folds in the event that was just read.
    #[inline(always)]
    pub fn fold(&mut self, extent: Extent, time: Time) {
        self.waiting.push(BufferedEvent { key: self.key_start..self.keys.len(), extent, time });
    }

    fn fold_waiting(&mut self) {
        let PartialFolder { open, value_fields, waiting, .. } = self;
        let key = |event: &BufferedEvent| &self.keys.as_bytes()[event.key.clone()];
        let wanted = waiting.iter().map(|one| (key(one), OpenPartials::slot(open.session_gap, one.extent).from));
        let guesses = &open.index.guess(wanted)[..waiting.len()];
        // These reads only bring into the cache what the last loop needs.
        let touch =
            |partial: &Partial| (partial.key.len() + partial.values.len()) ^ partial.extent.to.millis() as usize;
        black_box(
            guesses.iter().filter_map(|guess| guess.among(&open.partials)).map(touch).fold(0, usize::wrapping_add),
        );

        for (number, (event, guess)) in waiting.iter().zip(guesses).enumerate() {
            let (index, mut grown) = (open.find(*guess, key(event), event.extent, value_fields), 0);
            let operands = &self.operands[number * value_fields.len()..];
            for (value, operand) in open.partials[index].values.iter_mut().zip(operands) {
                grown += value.add(operand, event.time);
            }
            open.note_growth(*guess, index, grown);
        }
        self.last_guess = *guesses.last().unwrap_or(&self.last_guess);
        waiting.clear();
    }

    /// Merges values that another folder has gathered, and that have grown by so many bytes there.
    #[inline]
    pub fn merge<'a>(&mut self, key: &str, extent: Extent, more: impl Iterator<Item = &'a Accumulator>, grown: usize) {
        let open = &mut self.open;
        let guess = open.index.blind_guess(key.as_bytes(), OpenPartials::slot(open.session_gap, extent).from);
        let index = open.find(guess, key.as_bytes(), extent, &self.value_fields);
        open.partials[index].values.iter_mut().zip(more).for_each(|(value, more)| value.merge(more));
        open.note_growth(guess, index, grown);
    }

    /// Takes the newest partial alone, if it is the last event's and is wanted.
    pub fn take_last_if(&mut self, is_wanted: impl FnOnce(&mut Partial) -> bool) -> Option<Partial> {
        self.fold_waiting();
        let OpenPartials { partials, growth, index, .. } = &mut self.open;
        let partial = partials.pop_if(is_wanted)?;
        growth.truncate(partials.len());
        index.remove(self.last_guess, partials.len());
        Some(partial)
    }

    /// Returns the partials, and by how many bytes each has grown, as far as any has.
    pub fn take(&mut self) -> (Vec<Partial>, Vec<usize>) {
        self.fold_waiting();
        let OpenPartials { partials, growth, index, bytes, .. } = &mut self.open;
        index.clear();
        *bytes = 0;
        let next = Vec::with_capacity(next_capacity(partials.len(), partials.capacity()));
        (std::mem::replace(partials, next), std::mem::take(growth))
    }
}
