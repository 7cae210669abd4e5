//! Mergeable accumulators. No result depends on the order or the grouping in which values arrive.
//!
//! A new aggregate is a variant of `Function` in `config/values.rs`, an accumulator here, and the reading of its operand
//! in `ingest/windows.rs`. `rolling` subtracts it for hopping and sliding windows.

mod bins;
mod items;
mod rolling;
mod samples;
mod sketch;
mod sum;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use bins::Bins;
pub use rolling::Rolling;

use crate::config::Function;
use crate::event::{Amount, Number};
use items::Items;
use samples::Samples;
use sketch::DistinctSketch;
use sum::Sum;

/// What one event gives to one accumulator.
#[derive(Clone, Debug)]
pub enum Operand {
    Missing,
    Present,
    Number(Number),
    Amount(Amount),
    Text(CompactString),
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
    Items(Box<Items>),
    Samples(Box<Samples>),
    DistinctSketch(Box<DistinctSketch>),
}

/// One accumulator for each of a window's values.
pub type Accumulators = SmallVec<Accumulator, 2>;

impl Accumulator {
    pub fn new(function: Function) -> Accumulator {
        match function {
            Function::Count => Accumulator::Count(0),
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
            (Self::Count(_), F::Count)
                | (Self::Sum(_), F::Sum | F::Mean)
                | (Self::Min(_), F::Min)
                | (Self::Max(_), F::Max)
                | (Self::Items(_), F::Distinct { sketch: None } | F::Top { .. })
                | (Self::Samples(_), F::Quantile { .. })
                | (Self::DistinctSketch(_), F::Distinct { sketch: Some(_) })
        )
    }

    /// Returns about how many bytes larger its encoding has become.
    #[inline]
    pub fn add(&mut self, operand: &Operand) -> usize {
        match (self, operand) {
            (_, Operand::Missing) => {}
            (Self::Count(count), _) => *count += 1,
            (Self::Sum(sum), Operand::Amount(amount)) => sum.add(*amount),
            (Self::Min(least), Operand::Number(number)) => {
                *least = Some(least.map_or(*number, |least| least.min(*number)))
            }
            (Self::Max(most), Operand::Number(number)) => *most = (*most).max(Some(*number)),
            (Self::Items(items), Operand::Text(item)) => return usize::from(items.add(item, 1)) * (item.len() + 8),
            (Self::Samples(samples), Operand::Number(number)) => return usize::from(samples.add(*number, 1)) * 16,
            (Self::DistinctSketch(sketch), Operand::Text(item)) => return sketch.add(item),
            _ => unreachable!("an operand is read for its own function"),
        }
        0
    }

    pub fn merge(&mut self, other: &Accumulator) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (extreme, Self::Min(number) | Self::Max(number)) => {
                extreme.add(&number.map_or(Operand::Missing, Operand::Number));
            }
            (Self::Items(items), Self::Items(more)) => items.merge(more),
            (Self::Samples(samples), Self::Samples(more)) => samples.merge(more),
            (Self::DistinctSketch(sketch), Self::DistinctSketch(more)) => sketch.merge(more),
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

    /// An estimate of what it holds outside itself.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Count(_) | Self::Min(_) | Self::Max(_) => 0,
            Self::Sum(sum) => sum.heap_bytes(),
            Self::Items(items) => items.heap_bytes(),
            Self::Samples(samples) => samples.heap_bytes(),
            Self::DistinctSketch(sketch) => sketch.heap_bytes(),
        }
    }

    /// Appends the result as JSON. Reading leaves caches behind that make the next read cheap.
    pub fn write(&mut self, function: Function, to: &mut String) {
        match (self, function) {
            (Self::Count(count), _) => write_integer(*count, to),
            (Self::Sum(sum), Function::Mean) => write_number(sum.mean(), to),
            (Self::Sum(sum), _) => sum.write(to),
            (Self::Min(number) | Self::Max(number), _) => write_number(*number, to),
            (Self::Items(items), Function::Top { k }) => items.write_top(k as usize, to),
            (Self::Items(items), _) => write_integer(items.distinct(), to),
            (Self::DistinctSketch(sketch), _) => write_integer(sketch.estimate(), to),
            (Self::Samples(samples), Function::Quantile { q, .. }) => write_number(samples.quantile(q), to),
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
