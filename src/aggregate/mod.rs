//! Mergeable accumulators. No result depends on the order or the grouping in which values arrive.
//!
//! A new aggregate is a variant of `Function` in `config/values.rs`, an accumulator here, and the reading of its operand
//! in `ingest/operands.rs`. `rolling` subtracts it for hopping and sliding windows.

mod bins;
mod endpoint;
mod item_sets;
mod items;
mod on_disk;
mod rolling;
mod samples;
mod sketch;
mod spread;
mod sum;
mod tally;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use bins::Bins;
pub use item_sets::ItemSets;
pub use rolling::Rolling;

use crate::config::Function;
use crate::event::{Amount, Decimal, Number};
use crate::time::Time;
use endpoint::Endpoint;
use items::Items;
use on_disk::ItemsOnDisk;
use samples::Samples;
use sketch::DistinctSketch;
use spread::Spread;
use sum::Sum;
use tally::Weights;

/// What one event gives to one accumulator. Its tag is a byte of its own, which is quicker to test.
#[derive(Clone, Debug)]
#[repr(u8)]
pub enum Operand {
    Missing,
    Present,
    Number(Number),
    Amount(Amount),
    Text(CompactString),
    Flag(bool),
    Weighted(CompactString, Decimal),
}

impl Operand {
    /// A quantile's sketch is its exact samples, of values that are each moved to the middle of their bin.
    #[inline]
    pub fn sample(value: Number, sketch: Option<Bins>) -> Operand {
        Operand::Number(sketch.map_or(value, |bins| bins.middle(bins.of(value.float())).into()))
    }
}

/// The variants' order is part of the format of partials and snapshots.
#[derive(Clone, Serialize, Deserialize)]
pub enum Accumulator {
    Count(u64),
    Sum(Sum),
    Min(Option<Number>),
    Max(Option<Number>),
    Items(Box<Items<u64>>),
    Samples(Box<Samples>),
    DistinctSketch(Box<DistinctSketch>),
    First(Option<Endpoint>),
    Last(Option<Endpoint>),
    Spread(Box<Spread>),
    WeightedItems(Box<Items<Weights>>),
    /// Items, weighted ones or samples become this when their publisher is short of memory.
    OnDisk(Box<ItemsOnDisk>),
}

/// Fewer items than this take less room in their accumulator than on their own.
const ITEMS_WORTH_SHEDDING: usize = if cfg!(test) { 2 } else { 64 };

/// One accumulator for each of a window's values.
pub type Accumulators = SmallVec<Accumulator, 2>;

impl Accumulator {
    pub fn new(function: Function) -> Accumulator {
        match function {
            // A formula only keeps its place among the values.
            Function::Count | Function::Formula => Accumulator::Count(0),
            Function::First => Accumulator::First(None),
            Function::Last => Accumulator::Last(None),
            Function::Stddev => Accumulator::Spread(Box::default()),
            Function::WeightedTop { .. } => Accumulator::WeightedItems(Box::default()),
            Function::Sum | Function::Mean => Accumulator::Sum(Sum::default()),
            Function::Min => Accumulator::Min(None),
            Function::Max => Accumulator::Max(None),
            Function::Distinct { sketch: None } | Function::Top { .. } => Accumulator::Items(Box::default()),
            Function::Quantile { .. } => Accumulator::Samples(Box::default()),
            Function::Distinct { sketch: Some(error) } => {
                Accumulator::DistinctSketch(DistinctSketch::new(error).into())
            }
        }
    }

    /// Whether it is of the kind that [`Accumulator::new`] makes for `function`.
    pub fn serves(&self, function: Function) -> bool {
        use Function as F;
        matches!(
            (self, function),
            (Self::Count(_), F::Count | F::Formula)
                | (Self::First(_), F::First)
                | (Self::Last(_), F::Last)
                | (Self::Spread(_), F::Stddev)
                | (Self::WeightedItems(_), F::WeightedTop { .. })
                | (Self::Sum(_), F::Sum | F::Mean)
                | (Self::Min(_), F::Min)
                | (Self::Max(_), F::Max)
                | (Self::Items(_), F::Distinct { sketch: None } | F::Top { .. })
                | (Self::Samples(_), F::Quantile { .. })
                | (Self::DistinctSketch(_), F::Distinct { sketch: Some(_) })
        )
    }

    /// Returns about how many bytes larger its encoding has become.
    #[inline(always)]
    pub fn add(&mut self, operand: &Operand, time: Time) -> usize {
        match (self, operand) {
            (_, Operand::Missing) => {}
            (Self::Count(count), _) => *count += 1,
            (Self::Sum(sum), Operand::Amount(amount)) => sum.add(*amount),
            (other, _) => return other.add_to_other(operand, time),
        }
        0
    }

    /// Only counts and sums are added in the caller's own loop.
    #[inline(never)]
    fn add_to_other(&mut self, operand: &Operand, time: Time) -> usize {
        match (self, operand) {
            (Self::Min(least), Operand::Number(number)) => {
                *least = Some(least.map_or(*number, |least| least.min(*number)))
            }
            (Self::Max(most), Operand::Number(number)) => *most = (*most).max(Some(*number)),
            (Self::Items(items), Operand::Text(item)) => return usize::from(items.add(item, 1)) * (item.len() + 8),
            (Self::Samples(samples), Operand::Number(number)) => return usize::from(samples.add(*number, 1)) * 16,
            (Self::DistinctSketch(sketch), Operand::Text(item)) => return sketch.add(item),
            (Self::First(first), _) => return Endpoint::keep_first(first, time, operand),
            (Self::Last(last), _) => return Endpoint::keep_last(last, time, operand),
            (Self::Spread(spread), Operand::Amount(amount)) => spread.add(*amount),
            (Self::WeightedItems(items), &Operand::Weighted(ref item, sum)) => {
                return usize::from(items.add(item, Weights { sum, count: 1 })) * (item.len() + 24);
            }
            _ => unreachable!("an operand is read for its own function"),
        }
        0
    }

    pub fn merge(&mut self, other: &Accumulator) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (extreme, Self::Min(number) | Self::Max(number)) => {
                extreme.add(&number.map_or(Operand::Missing, Operand::Number), Time::MIN);
            }
            (Self::Items(items), Self::Items(more)) => items.merge(more),
            (Self::Samples(samples), Self::Samples(more)) => samples.merge(more),
            (Self::DistinctSketch(sketch), Self::DistinctSketch(more)) => sketch.merge(more),
            (Self::First(first), Self::First(Some(other))) => _ = Endpoint::replace(first, other.clone(), Ord::min),
            (Self::Last(last), Self::Last(Some(other))) => _ = Endpoint::replace(last, other.clone(), Ord::max),
            (_, Self::First(None) | Self::Last(None)) => {}
            (Self::Spread(spread), Self::Spread(more)) => spread.merge(more),
            (Self::WeightedItems(items), Self::WeightedItems(more)) => items.merge(more),
            (Self::OnDisk(items), more) => items.merge(more),
            (own, Self::OnDisk(_)) => {
                let more = std::mem::replace(own, other.clone());
                own.merge(&more);
            }
            _ => unreachable!("a message's accumulators are checked against its definition"),
        }
    }

    /// Merges the smaller into the larger, so that a long session is not copied for each event that extends it.
    pub fn absorb(&mut self, mut other: Accumulator) {
        if other.heap_bytes() > self.heap_bytes() {
            std::mem::swap(self, &mut other);
        }
        self.merge(&other);
    }

    /// Moves its items to the sets if it has many, and returns whether it did.
    pub fn shed(&mut self, sets: &mut ItemSets) -> bool {
        let items = match self {
            Self::Items(items) => items.distinct(),
            Self::WeightedItems(items) => items.distinct(),
            Self::Samples(samples) => samples.iter().len(),
            Self::OnDisk(items) => items.items_in_memory(),
            _ => 0,
        };
        (items >= ITEMS_WORTH_SHEDDING).then(|| ItemsOnDisk::shed(self, sets)).is_some()
    }

    /// An estimate of what it holds outside itself.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Count(_) | Self::Min(_) | Self::Max(_) => 0,
            Self::Sum(sum) => sum.heap_bytes(),
            Self::First(endpoint) | Self::Last(endpoint) => endpoint.as_ref().map_or(0, Endpoint::heap_bytes),
            Self::Spread(spread) => spread.heap_bytes(),
            Self::WeightedItems(items) => items.heap_bytes(),
            Self::Items(items) => items.heap_bytes(),
            Self::Samples(samples) => samples.heap_bytes(),
            Self::DistinctSketch(sketch) => sketch.heap_bytes(),
            Self::OnDisk(items) => items.heap_bytes(),
        }
    }

    /// Whether one of its kind takes about as much room as any other.
    pub fn stays_small(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Sum(_) | Self::Min(_) | Self::Max(_) | Self::Spread(_))
    }

    /// Appends the result as JSON. Reading leaves caches behind that make the next read cheap.
    pub fn write(&mut self, function: Function, sets: &mut ItemSets, to: &mut String) {
        match (self, function) {
            (Self::Count(count), _) => write_integer(*count, to),
            (Self::Sum(sum), Function::Mean) => write_number(sum.mean(), to),
            (Self::Sum(sum), _) => sum.write(to),
            (Self::Min(number) | Self::Max(number), _) => write_number(*number, to),
            (Self::Items(items), Function::Top { k }) => items.write_top(k as usize, to),
            (Self::Items(items), _) => write_integer(items.distinct(), to),
            (Self::DistinctSketch(sketch), _) => write_integer(sketch.estimate(), to),
            (Self::Samples(samples), Function::Quantile { q, .. }) => write_number(samples.quantile(q), to),
            (Self::First(endpoint) | Self::Last(endpoint), _) => Endpoint::write(endpoint.as_ref(), to),
            (Self::Spread(spread), _) => write_number(spread.deviation(), to),
            (Self::WeightedItems(items), Function::WeightedTop { k }) => items.write_top(k as usize, to),
            (Self::OnDisk(items), _) => items.write(function, sets, to),
            _ => unreachable!("an accumulator is read for its own function"),
        }
    }
}

fn write_integer(integer: impl itoa::Integer, to: &mut String) {
    to.push_str(itoa::Buffer::new().format(integer));
}

fn write_number(number: Option<Number>, to: &mut String) {
    use std::fmt::Write;
    match number.map(|number| number.integer().ok_or(number)) {
        None => to.push_str("null"),
        Some(Ok(integer)) => write_integer(integer, to),
        Some(Err(float)) => write!(to, "{}", serde_json::Number::from(float)).expect("a string takes any text"),
    }
}

#[cfg(test)]
mod tests;
