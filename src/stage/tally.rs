//! Pre-aggregates one analyzer's changes within a batch, in slices that each keep Redis busy only briefly.

use std::hash::BuildHasher;

use compact_str::{CompactString, format_compact};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use super::source::Source;
use crate::aggregate::{Bins, Sum};
use crate::config::{Analyzer, AnalyzerKind};
use crate::event::{Event, Flaw, Json, Number, Picker, Predicate, Slot};
use crate::position::{Offset, Partition};
use crate::time::{Span, Time};

/// The one key of an analyzer that has no `key`.
pub const ONLY_KEY: &str = "all";
/// Work is counted in about a microsecond of Redis's time.
const MOST_SLICE_WORK: usize = 40_000;
const CELL_WORK: usize = 3;
const SAMPLE_WORK: usize = 8;
/// Past this, a key gets another cell, so that a slice can be sent in small parts.
const MOST_CELL_MEMBERS: usize = 2000;
/// Redis adds scores as floats, which hold integers exactly up to here.
const LARGEST_WEIGHT: f64 = (1_u64 << 53) as f64;

/// What a slice adds to one key in one bucket. Each kind of analyzer fills the parts that it needs.
///
/// The order is fixed, so that what most events touch lies together.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Cell {
    pub key: CompactString,
    pub events: u64,
    pub total: Sum,
    /// With repeats.
    pub visitors: Vec<CompactString>,
    pub items: HashMap<CompactString, f64>,
    pub bins: HashMap<i32, u64>,
    /// Each with its time, its value and the place of its record.
    pub samples: Vec<(Time, f64, CompactString)>,
}

/// A move of an analyzer's fence on one partition.
#[derive(Clone, Debug)]
pub struct Move {
    pub partition: Partition,
    pub from: Offset,
    pub to: Offset,
}

/// The changes of exactly the records that `moves` pass. Redis applies it whole or not at all, unless repeating a part of
/// it does no harm.
#[derive(Clone)]
pub struct Slice {
    pub moves: Vec<Move>,
    pub clock: Option<Time>,
    pub newest: Option<Time>,
    /// Each with the start of its bucket.
    pub cells: Vec<(Time, Cell)>,
}

impl Slice {
    /// Its cells in order of time, in parts that each keep Redis busy only briefly.
    pub fn parts(&self, kind: AnalyzerKind) -> Vec<Vec<&(Time, Cell)>> {
        let mut cells: Vec<_> = self.cells.iter().collect();
        cells.sort_by_key(|(bucket, _)| *bucket);
        let (mut parts, mut work) = (vec![Vec::new()], 0);
        for cell in cells {
            if kind.is_idempotent() && work >= MOST_SLICE_WORK / 4 {
                parts.push(Vec::new());
                work = 0;
            }
            work += CELL_WORK + cell.1.visitors.len() + cell.1.samples.len() * SAMPLE_WORK / 2;
            parts.last_mut().expect("there is one from the start").push(cell);
        }
        parts
    }
}

/// A user's order to forget a key, or one item of it, as far as the fence had come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reset {
    pub number: u64,
    pub key: String,
    pub item: Option<String>,
    pub fence: Vec<(Partition, Offset)>,
}

/// The item, unless it is the whole key, and for each source the offset before which it is forgotten.
type Forgotten = (Option<String>, Vec<Offset>);

/// The event at hand.
struct Reading {
    counts: bool,
    key: String,
    item: String,
    number: Number,
}

pub struct Tally {
    kind: AnalyzerKind,
    bucket: Span,
    bins: Bins,
    keeps_samples: bool,
    predicate: Predicate,
    key: Option<Slot>,
    of: Option<Slot>,
    weight: Option<Slot>,
    resets: HashMap<CompactString, Vec<Forgotten>>,

    reading: Reading,
    /// For each source, where the open slice begins.
    fences: Vec<Offset>,
    cells: Vec<(Time, Cell)>,
    table: HashTable<u32>,
    hasher: RandomState,
    newest: Option<Time>,
    work: usize,
    slices: Vec<Slice>,
}

impl Tally {
    pub fn new(analyzer: &Analyzer, fences: Vec<Offset>, picker: &mut Picker) -> Tally {
        let [key, of, weight] =
            [&analyzer.key, &analyzer.of, &analyzer.weight].map(|field| Some(picker.want(field.as_ref()?)));
        Tally {
            kind: analyzer.kind,
            bucket: analyzer.bucket,
            bins: Bins::new(analyzer.sketch),
            keeps_samples: !analyzer.is_bucketed(),
            predicate: Predicate::new(&analyzer.filter, picker),
            key,
            of,
            weight,
            resets: HashMap::default(),
            reading: Reading { counts: false, key: String::new(), item: String::new(), number: Number::ONE },
            fences,
            cells: Vec::new(),
            table: HashTable::new(),
            hasher: RandomState::default(),
            newest: None,
            work: 0,
            slices: Vec::new(),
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

    /// Takes what the analyzer needs from the event, and changes nothing yet.
    #[inline]
    pub fn read(&mut self, event: &Event<'_>) -> Result<(), Flaw> {
        self.reading.counts = false;
        if !self.predicate.passes(event)? {
            return Ok(());
        }
        let text = |slot: Option<Slot>, otherwise: &'static str| match slot {
            Some(slot) => event.read(slot, Json::key),
            None => Ok(Some(otherwise.into())),
        };
        let (item, number) = match (self.kind, self.of, self.weight) {
            (AnalyzerKind::Quantile, Some(of), _) => (text(None, "")?, event.read(of, Json::number)?),
            (_, of, Some(weight)) => (text(of, "")?, event.read(weight, read_weight)?),
            (_, of, None) => (text(of, "")?, Some(Number::ONE)),
        };
        if let (Some(key), Some(item), Some(number)) = (text(self.key, ONLY_KEY)?, item, number) {
            let reading = &mut self.reading;
            reading.key.clear();
            reading.key.push_str(&key);
            reading.item.clear();
            reading.item.push_str(&item);
            (reading.number, reading.counts) = (number, true);
        }
        Ok(())
    }

    /// Adds the event that was just read, unless Redis has it already.
    #[inline]
    pub fn add(&mut self, source: usize, partition: &Partition, offset: Offset, time: Time) {
        let Reading { counts, ref key, ref item, number } = self.reading;
        if !counts || offset < self.fences[source] {
            return;
        }
        self.newest = self.newest.max(Some(time));
        let forgets =
            |(only, before): &Forgotten| offset < before[source] && only.as_ref().is_none_or(|only| only == item);
        if !self.resets.is_empty() && self.resets.get(key.as_str()).is_some_and(|resets| resets.iter().any(forgets)) {
            return;
        }

        let (bucket, cells, hasher) = (time.floor(self.bucket), &mut self.cells, &self.hasher);
        let name = |index: &u32| (cells[*index as usize].0, cells[*index as usize].1.key.as_str());
        let wanted = (bucket, key.as_str());
        let entry = self.table.entry(
            hasher.hash_one(wanted),
            |index| name(index) == wanted,
            |index| hasher.hash_one(name(index)),
        );
        let entry = entry.or_insert_with(|| {
            self.work += CELL_WORK + key.len() / 64;
            cells.push((bucket, Cell { key: key.into(), ..Cell::default() }));
            cells.len() as u32 - 1
        });
        let cell = &mut cells[*entry.get() as usize].1;
        cell.events += 1;
        match self.kind {
            AnalyzerKind::Counter => cell.total.add(number),
            AnalyzerKind::Uv => {
                self.work += 1 + item.len() / 64;
                cell.visitors.push(item.into());
            }
            AnalyzerKind::Topk => {
                if let Some(score) = cell.items.get_mut(item.as_str()) {
                    *score += number.float();
                } else {
                    self.work += 3 + item.len() / 64;
                    cell.items.insert(item.into(), number.float());
                }
            }
            AnalyzerKind::Quantile => {
                *cell.bins.entry(self.bins.of(number.float())).or_insert_with(|| {
                    self.work += 2;
                    0
                }) += 1;
            }
            AnalyzerKind::Pv => {}
        }
        if self.keeps_samples {
            self.work += SAMPLE_WORK;
            cell.samples.push((time, number.float(), format_compact!("{partition}:{offset}")));
        }
        if cell.visitors.len() + cell.samples.len() >= MOST_CELL_MEMBERS {
            entry.remove();
        }
    }

    pub fn is_full(&self) -> bool {
        self.work >= MOST_SLICE_WORK && !self.kind.is_idempotent()
    }

    pub fn bytes(&self) -> usize {
        (self.slices.len() * MOST_SLICE_WORK + self.work) * 48
    }

    pub fn has_moved(&self, sources: &[Source]) -> bool {
        !self.slices.is_empty() || sources.iter().zip(&self.fences).any(|(source, fence)| source.position > *fence)
    }

    pub fn cut(&mut self, sources: &[Source]) {
        let moves = sources.iter().zip(&mut self.fences).map(|(source, fence)| {
            let to = source.position.max(*fence);
            Move { partition: source.partition.clone(), from: std::mem::replace(fence, to), to }
        });
        self.slices.push(Slice {
            moves: moves.collect(),
            clock: sources.iter().filter_map(|source| source.checkpoint.clock).max(),
            newest: self.newest.take(),
            cells: std::mem::take(&mut self.cells),
        });
        self.table.clear();
        self.work = 0;
    }

    /// There is always one slice: even an empty one checks that Redis still has the fence.
    pub fn take(&mut self, sources: &[Source]) -> Vec<Slice> {
        self.cut(sources);
        std::mem::take(&mut self.slices)
    }
}

fn read_weight(value: Json<'_>) -> Result<Number, String> {
    let weight = value.number()?;
    if weight.float().abs() >= LARGEST_WEIGHT {
        return Err("which is a weight of 2^53 or more, too large to add exactly; use a larger unit".into());
    }
    Ok(weight)
}
