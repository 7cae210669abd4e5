//! What is kept for each item of a `top`: how often it came, or what its weights add up to.

use serde::{Deserialize, Serialize};

use super::write_integer;
use crate::event::Decimal;

/// The default is that of an item that is not there.
pub trait Tally: Copy + Default + PartialEq {
    type Score: Copy + Ord;

    fn plus(self, other: Self) -> Self;

    fn minus(self, other: Self) -> Self;

    fn score(self) -> Self::Score;

    /// Appends the score as a member of a JSON object.
    fn write(score: Self::Score, to: &mut String);
}

impl Tally for u64 {
    type Score = u64;

    fn plus(self, other: u64) -> u64 {
        self + other
    }

    fn minus(self, other: u64) -> u64 {
        self - other
    }

    fn score(self) -> u64 {
        self
    }

    fn write(count: u64, to: &mut String) {
        to.push_str("\"count\":");
        write_integer(count, to);
    }
}

/// The count tells an item whose weights cancel out from one that has left.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Weights {
    pub sum: Decimal,
    pub count: u64,
}

impl Tally for Weights {
    type Score = Decimal;

    fn plus(self, other: Weights) -> Weights {
        Weights { sum: self.sum + other.sum, count: self.count + other.count }
    }

    fn minus(self, other: Weights) -> Weights {
        Weights { sum: self.sum + -other.sum, count: self.count - other.count }
    }

    fn score(self) -> Decimal {
        self.sum
    }

    fn write(sum: Decimal, to: &mut String) {
        to.push_str("\"score\":");
        sum.write(to);
    }
}
