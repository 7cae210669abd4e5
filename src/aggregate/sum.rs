//! Sums with no rounding until they are read.

use serde::{Deserialize, Serialize};

use super::{write_integer, write_number};
use crate::event::Number;

/// Integers are added in 128 bits, which 2^63 of the largest do not overflow. Floats are kept as an expansion (Shewchuk,
/// 1997): parts that do not overlap and add up exactly. So a value can be taken out again without leaving a trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sum {
    count: u64,
    integers: Wide,
    /// Smallest first. Boxed, because most sums have none and there may be millions of them.
    #[allow(clippy::box_collection)]
    floats: Option<Box<Vec<f64>>>,
}

/// Aligned like a pointer, which makes every accumulator a sixth smaller.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(C, packed(8))]
struct Wide(i128);

impl Sum {
    #[inline]
    pub fn add(&mut self, number: Number) {
        self.count += 1;
        match number.integer() {
            Some(integer) => self.integers.0 += integer,
            None => grow(self.floats.get_or_insert_default(), number.float()),
        }
    }

    pub fn merge(&mut self, other: &Sum) {
        self.count += other.count;
        self.integers.0 += other.integers.0;
        other.parts().iter().for_each(|part| grow(self.floats.get_or_insert_default(), *part));
    }

    pub(super) fn subtract(&mut self, other: &Sum) {
        self.count -= other.count;
        self.integers.0 -= other.integers.0;
        other.parts().iter().for_each(|part| grow(self.floats.get_or_insert_default(), -part));
    }

    fn parts(&self) -> &[f64] {
        self.floats.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The float nearest to the exact sum.
    pub fn float(&self) -> f64 {
        if self.parts().is_empty() {
            return self.integers.0 as f64;
        }
        let mut parts = self.parts().to_vec();
        let mut rest = self.integers.0;
        while rest != 0 {
            grow(&mut parts, rest as f64);
            rest -= rest as f64 as i128;
        }
        round(parts)
    }

    pub(super) fn mean(&self) -> Option<Number> {
        (self.count > 0).then(|| (self.float() / self.count as f64).into())
    }

    pub fn write(&self, to: &mut String) {
        match self.count {
            0 => write_number(None, to),
            _ if self.parts().is_empty() => write_integer(self.integers.0, to),
            _ => write_number(Some(self.float().into()), to),
        }
    }
}

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

fn grow(parts: &mut Vec<f64>, mut carry: f64) {
    parts.retain_mut(|part| {
        (carry, *part) = two_sum(carry, *part);
        *part != 0.0
    });
    if carry != 0.0 {
        parts.push(carry);
    }
}

fn round(mut parts: Vec<f64>) -> f64 {
    let (mut total, mut lost) = (0.0, 0.0);
    while lost == 0.0
        && let Some(part) = parts.pop()
    {
        (total, lost) = two_sum(total, part);
    }
    // Exactly half a step was lost and rounded to even, but a smaller part breaks the tie.
    let tie_is_broken = parts.last().is_some_and(|next| next.signum() == lost.signum());
    let other = total + 2.0 * lost;
    if tie_is_broken && other - total == 2.0 * lost { other } else { total }
}

impl From<Sum> for serde_json::Number {
    fn from(sum: Sum) -> serde_json::Number {
        let exact = serde_json::Number::from_i128(sum.integers.0).filter(|_| sum.parts().is_empty());
        exact.unwrap_or_else(|| Number::from(sum.float()).into())
    }
}
