//! Pre-aggregates one analyzer's changes within a batch, as increment batches that each keep Redis busy only briefly.

use std::fmt::Write;
use std::hint::black_box;
use std::ops::Range;

use compact_str::CompactString;
use foldhash::HashMap;

use super::batch_index::{BatchIndex, LOOKUP_GROUP_SIZE, is_same};
use super::source::SourcePartition;
use crate::aggregate::Bins;
use crate::config::{Analyzer, AnalyzerKind, Stream};
use crate::effect::{
    CELL_WORK, Cell, FenceMove, Increment, IncrementBatch, MAX_BATCH_WORK, ONLY_KEY, SAMPLE_WORK, Sample,
};
use crate::event::{Decimal, Event, FieldExtractor, Json, Predicate, Slot};
use crate::format::Reset;
use crate::position::{Offset, Origin, Partition};
use crate::schema::lanes::as_text;
use crate::time::{Span, Time};

/// Past this, a key gets another cell, so that an increment batch can be sent in small parts, and Lua can hold a cell's values.
const MAX_CELL_MEMBERS: u64 = 2000;
/// Redis adds scores as floats, which hold integers exactly up to here.
const MAX_WEIGHT: u128 = 1 << 53;
const WEIGHT_PLACES: u32 = 6;

/// The item, unless it is the whole key, and for each source the offset before which it is forgotten.
type ResetFilter = (Option<String>, Vec<Offset>);

/// What an analyzer takes from one event. Its key and then its item lie in [`AnalyzerPreAggregator::texts`].
#[derive(Clone, Copy)]
struct AnalyzerInput {
    key_end: usize,
    weight: Decimal,
    value: f64,
}

/// A reading that is added with the next few. For a sample, the item is the place of its record.
struct BufferedInput {
    key: Range<usize>,
    item_end: usize,
    weight: Decimal,
    value: f64,
    time: Time,
    bucket: Time,
}

pub struct AnalyzerPreAggregator {
    kind: AnalyzerKind,
    bucket: Span,
    bins: Bins,
    keeps_samples: bool,
    predicate: Predicate,
    key: Option<Slot>,
    of: Option<Slot>,
    weight: Option<Slot>,
    resets: HashMap<CompactString, Vec<ResetFilter>>,

    /// The event at hand has an input if it counts.
    reading: Option<AnalyzerInput>,
    waiting: Vec<BufferedInput>,
    texts: String,
    /// The last event was in the bucket that starts at this time.
    recent_bucket: Time,
    /// The open increment batch begins at these offsets, one for each source.
    fences: Vec<Offset>,
    cells: Vec<Cell>,
    table: BatchIndex,
    newest: Option<Time>,
    latest: Option<Time>,
    /// This is the work of the open increment batch.
    work: usize,
    /// This is the size of all increment batches that are not yet taken.
    bytes: usize,
    increments: Vec<IncrementBatch>,
}

impl AnalyzerPreAggregator {
    pub fn new(
        analyzer: &Analyzer,
        stream: &Stream,
        fences: Vec<Offset>,
        extractor: &mut FieldExtractor,
    ) -> AnalyzerPreAggregator {
        let [key, of, weight] =
            [&analyzer.key, &analyzer.of, &analyzer.weight].map(|field| Some(extractor.want(field.as_ref()?)));
        AnalyzerPreAggregator {
            kind: analyzer.kind,
            bucket: analyzer.bucket,
            bins: Bins::new(analyzer.sketch),
            keeps_samples: !analyzer.is_bucketed(),
            predicate: Predicate::new(&analyzer.filter, &stream.time_settings(), extractor),
            key,
            of,
            weight,
            resets: HashMap::default(),
            reading: None,
            waiting: Vec::new(),
            texts: String::new(),
            recent_bucket: Time::MIN.floor(analyzer.bucket),
            fences,
            cells: Vec::new(),
            table: BatchIndex::default(),
            newest: None,
            latest: None,
            work: 0,
            bytes: 0,
            increments: Vec::new(),
        }
    }

    pub fn honour<'a>(&mut self, reset: &Reset, partitions: impl Iterator<Item = &'a Partition>) {
        let before =
            |partition| reset.fence.iter().find(|(fenced, _)| fenced == partition).map_or(Offset(0), |(_, at)| *at);
        self.resets
            .entry(reset.key.as_str().into())
            .or_default()
            .push((reset.item.clone(), partitions.map(before).collect()));
    }

    /// The texts of the event at hand start here.
    #[inline(always)]
    fn texts_start(&self) -> usize {
        self.waiting.last().map_or(0, |last| last.item_end)
    }

    /// Takes what the analyzer needs from the event, and changes nothing yet.
    #[inline(always)]
    fn read(&mut self, event: &Event<'_>) {
        self.reading = None;
        if !self.predicate.passes(event) {
            return;
        }
        self.texts.truncate(self.texts_start());
        let texts = &mut self.texts;
        let has_key = match self.key {
            Some(slot) => write_text(event, slot, texts),
            None => {
                texts.push_str(ONLY_KEY);
                true
            }
        };
        let key_end = texts.len();
        let value = match (self.kind, self.of) {
            (AnalyzerKind::Quantile, Some(of)) => event.usable(of, |value| Ok(value.quantity()?.float())),
            (_, Some(of)) => write_text(event, of, texts).then_some(0.0),
            (_, None) => Some(0.0),
        };
        let weight = self.weight.map_or(Some(Decimal::ONE), |weight| event.usable(weight, read_weight));
        if let (true, Some(weight), Some(value)) = (has_key, weight, value) {
            self.reading = Some(AnalyzerInput { key_end, weight, value });
        }
    }

    /// Adds the event that was just read, unless Redis has it already.
    #[inline(always)]
    fn add(&mut self, source: usize, origin: Origin<'_>, time: Time, latest: Option<Time>) {
        let offset = origin.offset;
        let Some(AnalyzerInput { key_end, weight, value }) = self.reading.filter(|_| offset >= self.fences[source])
        else {
            return;
        };
        time.raise(&mut self.newest);
        latest.inspect(|latest| latest.raise(&mut self.latest));
        let key = self.texts_start()..key_end;
        if !self.resets.is_empty() && self.is_forgotten(key.clone(), source, offset) {
            return;
        }
        if self.keeps_samples {
            write!(self.texts, "{origin}").expect("a string takes any text");
        }
        if !(Span::ZERO..self.bucket).contains(&(time - self.recent_bucket)) {
            self.recent_bucket = time.floor(self.bucket);
        }
        let (item_end, bucket) = (self.texts.len(), self.recent_bucket);
        self.waiting.push(BufferedInput { key, item_end, weight, value, time, bucket });
        if self.waiting.len() == LOOKUP_GROUP_SIZE {
            self.add_waiting();
        }
    }

    #[inline(never)]
    fn is_forgotten(&self, key: Range<usize>, source: usize, offset: Offset) -> bool {
        let forgets = |(only, before): &ResetFilter| {
            offset < before[source] && only.as_ref().is_none_or(|only| *only == self.texts[key.end..])
        };
        self.resets.get(&self.texts[key.clone()]).is_some_and(|resets| resets.iter().any(forgets))
    }

    fn add_waiting(&mut self) {
        let AnalyzerPreAggregator { cells, work, bytes, texts, waiting, .. } = self;
        let key = |one: &BufferedInput| &texts.as_bytes()[one.key.clone()];
        let item = |one: &BufferedInput| &texts[one.key.end..one.item_end];
        let guesses = self.table.guess(waiting.iter().map(|one| (key(one), one.bucket)));
        // These reads only bring into the cache what the last loop needs.
        let guessed = || guesses.iter().zip(&*waiting).filter_map(|(guess, one)| Some((guess.among(cells)?, one)));
        black_box(guessed().map(|(cell, _)| cell.key.len() + cell.events as usize).sum::<usize>());
        if matches!(self.kind, AnalyzerKind::Uv | AnalyzerKind::Topk) {
            black_box(guessed().map(|(cell, one)| cell.change.touch(item(one))).sum::<usize>());
        }

        let has_members = self.keeps_samples || self.kind == AnalyzerKind::Uv;
        let most_events = if has_members { MAX_CELL_MEMBERS } else { u64::MAX };
        for (one, guess) in waiting.iter().zip(guesses) {
            let (&BufferedInput { weight, value, time, bucket, .. }, key) = (one, key(one));
            let index = self.table.find_or_add(
                guess,
                cells,
                #[inline(always)]
                |cell, _| cell.bucket == bucket && cell.events < most_events && is_same(cell.key.as_bytes(), key),
            );
            if index == cells.len() {
                *work += CELL_WORK + key.len() / 64;
                *bytes += 2 * size_of::<Cell>() + key.len();
                let key = as_text(key).expect("a key is text").into();
                cells.push(Cell { bucket, key, events: 0, change: Increment::new(self.kind) });
            }
            let (cell, length) = (&mut cells[index], one.item_end - one.key.end);
            cell.events += 1;
            let mut grow =
                |more_work: usize, more_bytes: usize| (*work, *bytes) = (*work + more_work, *bytes + more_bytes);
            match &mut cell.change {
                Increment::Counter(total) => *total += weight,
                Increment::Pv(views) => views.push(Sample { time, value, record: item(one).into() }),
                Increment::Uv(visitors) => {
                    grow(0, 4 + length);
                    visitors.push(item(one));
                }
                Increment::Topk(scores) => match scores.get_mut(item(one)) {
                    Some(score) => *score += weight,
                    None => {
                        grow(3 + length / 64, 80 + length);
                        scores.insert(item(one).into(), weight);
                    }
                },
                Increment::Quantile(parts) => {
                    *parts.0.entry(self.bins.of(value)).or_insert_with(|| {
                        grow(2, 96);
                        0
                    }) += 1;
                    if self.keeps_samples {
                        parts.1.push(Sample { time, value, record: item(one).into() });
                    }
                }
            }
            if self.keeps_samples {
                grow(SAMPLE_WORK, 3 * size_of::<Sample>());
            }
            if cell.events >= most_events {
                self.table.remove(guess, index);
            }
        }
        waiting.clear();
    }

    pub fn is_full(&self) -> bool {
        self.work >= MAX_BATCH_WORK && !self.kind.is_idempotent()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has_moved(&self, sources: &[SourcePartition]) -> bool {
        !self.increments.is_empty() || sources.iter().zip(&self.fences).any(|(source, fence)| source.position > *fence)
    }

    pub fn cut(&mut self, sources: &[SourcePartition]) {
        self.add_waiting();
        let audits = sources.iter().zip(&self.fences).map(|(source, fence)| source.audit.complete_from(*fence));
        let complete_from = audits.max().flatten();
        let moves = sources.iter().zip(&mut self.fences).map(|(source, fence)| {
            let to = source.position.max(*fence);
            FenceMove { partition: source.partition.clone(), from: std::mem::replace(fence, to), to }
        });
        self.increments.push(IncrementBatch {
            moves: moves.collect(),
            clock: sources.iter().filter_map(|source| source.checkpoint.clock).max(),
            newest: self.newest.take(),
            latest: self.latest.take(),
            complete_from,
            cells: std::mem::take(&mut self.cells),
        });
        self.table.clear();
        self.work = 0;
    }

    /// There is always one increment batch: even an empty one checks that Redis still has the fence.
    pub fn take(&mut self, sources: &[SourcePartition]) -> Vec<IncrementBatch> {
        self.cut(sources);
        self.bytes = 0;
        std::mem::take(&mut self.increments)
    }
}

#[inline(never)]
pub fn read_for_all(analyzers: &mut [AnalyzerPreAggregator], event: &Event<'_>) {
    for analyzer in analyzers {
        analyzer.read(event);
    }
}

#[inline(never)]
pub fn add_to_all(
    analyzers: &mut [AnalyzerPreAggregator],
    source: usize,
    origin: Origin<'_>,
    time: Time,
    latest: Option<Time>,
) {
    for analyzer in analyzers {
        analyzer.add(source, origin, time, latest);
    }
}

/// Returns whether the field has a usable value.
#[inline(always)]
fn write_text(event: &Event<'_>, slot: Slot, to: &mut String) -> bool {
    event
        .usable(
            slot,
            #[inline(always)]
            |value| value.write_bare_key(to),
        )
        .is_some()
}

fn read_weight(value: Json<'_>) -> Result<Decimal, String> {
    (value.decimal(WEIGHT_PLACES)?.filter(|weight| weight.parts().0.unsigned_abs() < MAX_WEIGHT))
        .ok_or_else(|| "which is a weight of 2^53 or more, too large to add exactly; use a larger unit".into())
}
