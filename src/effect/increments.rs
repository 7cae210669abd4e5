//! What a run of records changes in one analyzer.

use compact_str::CompactString;
use foldhash::HashMap;

use crate::config::AnalyzerKind;
use crate::event::Decimal;
use crate::position::{Offset, Partition};
use crate::time::Time;

/// The one key of an analyzer that has no `key`.
pub const ONLY_KEY: &str = "all";
/// Work is counted in about a microsecond of Redis's time.
pub const MAX_BATCH_WORK: usize = 40_000;
pub const CELL_WORK: usize = 3;
pub const SAMPLE_WORK: usize = 8;

/// The changes of exactly the records that `moves` pass. Redis applies it whole or not at all, unless repeating a part of
/// it does no harm.
#[derive(Clone)]
pub struct IncrementBatch {
    pub moves: Vec<FenceMove>,
    pub clock: Option<Time>,
    pub newest: Option<Time>,
    /// The newest event that is not from the future.
    pub latest: Option<Time>,
    /// Set where these records are not those that were counted before.
    pub complete_from: Option<Time>,
    pub cells: Vec<Cell>,
}

/// A move of an analyzer's fence on one partition.
#[derive(Clone, Debug)]
pub struct FenceMove {
    pub partition: Partition,
    pub from: Offset,
    pub to: Offset,
}

/// What a batch adds to one key in one bucket.
#[derive(Clone)]
pub struct Cell {
    pub bucket: Time,
    pub key: CompactString,
    pub events: u64,
    pub change: Increment,
}

#[derive(Clone)]
pub enum Increment {
    Counter(Decimal),
    Pv(Vec<Sample>),
    Uv(Texts),
    Topk(HashMap<CompactString, Decimal>),
    /// The count in each bin, and the samples if it is exact.
    Quantile(Box<(HashMap<i32, u64>, Vec<Sample>)>),
}

#[derive(Clone)]
pub struct Sample {
    pub time: Time,
    pub value: f64,
    /// The record's place tells equal samples apart.
    pub record: CompactString,
}

/// Texts no longer than a key, each after its length. They take less than half the room of as many strings.
#[derive(Clone, Default)]
pub struct Texts(Vec<u8>);

impl Texts {
    #[inline]
    pub fn push(&mut self, text: &str) {
        self.0.extend_from_slice(&u16::try_from(text.len()).expect("no longer than a key").to_le_bytes());
        self.0.extend_from_slice(text.as_bytes());
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (length, text) = rest.split_first_chunk()?;
            rest = text;
            rest.split_off(..usize::from(u16::from_le_bytes(*length)))
        })
    }
}

impl Increment {
    pub fn new(kind: AnalyzerKind) -> Increment {
        match kind {
            AnalyzerKind::Counter => Increment::Counter(Decimal::ZERO),
            AnalyzerKind::Pv => Increment::Pv(Vec::new()),
            AnalyzerKind::Uv => Increment::Uv(Texts::default()),
            AnalyzerKind::Topk => Increment::Topk(HashMap::default()),
            AnalyzerKind::Quantile => Increment::Quantile(Box::default()),
        }
    }

    /// Reads what adding `item` will touch, and returns a number that means nothing.
    #[inline]
    pub fn touch(&self, item: &str) -> usize {
        match self {
            Increment::Uv(visitors) => visitors.0.last().map_or(0, |byte| (*byte).into()),
            Increment::Topk(scores) => scores.contains_key(item).into(),
            _ => 0,
        }
    }
}

impl IncrementBatch {
    /// Returns the cells in order of time, in parts that each keep Redis busy only briefly.
    pub fn parts(&self, kind: AnalyzerKind) -> Vec<Vec<&Cell>> {
        let mut cells: Vec<_> = self.cells.iter().collect();
        cells.sort_by_key(|cell| cell.bucket);
        let (mut parts, mut work) = (vec![Vec::new()], 0);
        for cell in cells {
            if kind.is_idempotent() && work >= MAX_BATCH_WORK / 4 {
                parts.push(Vec::new());
                work = 0;
            }
            work += CELL_WORK + cell.events as usize * if kind == AnalyzerKind::Pv { SAMPLE_WORK / 2 } else { 1 };
            parts.last_mut().expect("there is one from the start").push(cell);
        }
        parts
    }
}
