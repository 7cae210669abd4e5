//! Sums with no rounding until they are read.

use serde::{Deserialize, Serialize};

use super::write_number;
use crate::event::{Amount, Decimal, Number};

/// Decimals are added in fixed point, which 2^63 of the largest do not overflow. The few floats are kept as an expansion
/// (Shewchuk, 1997): parts that do not overlap and add up exactly. So a value can be taken out again without a trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sum {
    count: u64,
    integers: Wide,
    /// The rest is boxed, because most sums have none and there may be millions of them.
    rest: Option<Box<Rest>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Rest {
    /// The fractions are counted in units of a decimal's last place.
    fractions: Wide,
    /// The smallest part comes first.
    floats: Vec<f64>,
}

/// This integer is aligned like a pointer, which makes every accumulator a sixth smaller.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(C, packed(8))]
struct Wide(i128);

impl Sum {
    #[inline(always)]
    pub fn add(&mut self, amount: Amount) {
        self.count += 1;
        match amount {
            Amount::Exact(decimal) => {
                let (whole, fraction) = decimal.parts();
                self.integers.0 += whole;
                if fraction > 0 {
                    self.rest.get_or_insert_default().fractions.0 += i128::from(fraction);
                }
            }
            Amount::Float(0.0) => {}
            Amount::Float(float) => grow(&mut self.rest.get_or_insert_default().floats, float),
        }
    }

    pub fn merge(&mut self, other: &Sum) {
        self.count += other.count;
        self.add_times(other, 1);
    }

    pub(super) fn subtract(&mut self, other: &Sum) {
        self.count -= other.count;
        self.add_times(other, -1);
    }

    #[inline]
    fn add_times(&mut self, other: &Sum, sign: i8) {
        self.integers.0 += i128::from(sign) * other.integers.0;
        if let Some(more) = &other.rest {
            let rest = self.rest.get_or_insert_default();
            rest.fractions.0 += i128::from(sign) * more.fractions.0;
            more.floats.iter().for_each(|part| grow(&mut rest.floats, f64::from(sign) * part));
        }
    }

    /// The sum as a decimal, or else as the float nearest to it.
    fn total(&self) -> Amount {
        let Some(rest) = &self.rest else { return Amount::Exact(Decimal::whole(self.integers.0)) };
        let decimal = Decimal::new(self.integers.0, rest.fractions.0);
        // Values below the last place count only where there is nothing else.
        if rest.floats.is_empty() || (decimal != Decimal::ZERO && round(rest.floats.clone()).abs() < 0.5) {
            return Amount::Exact(decimal);
        }
        let ((mut whole, fraction), mut parts) = (decimal.parts(), rest.floats.clone());
        grow(&mut parts, Decimal::new(0, fraction.into()).float());
        while whole != 0 {
            grow(&mut parts, whole as f64);
            whole -= whole as f64 as i128;
        }
        Amount::Float(round(parts))
    }

    pub(super) fn mean(&self) -> Option<Number> {
        (self.count > 0).then(|| match self.total() {
            Amount::Exact(decimal) => decimal.divided_by(self.count).into(),
            Amount::Float(float) => (float / self.count as f64).into(),
        })
    }

    pub fn write(&self, to: &mut String) {
        match self.total() {
            _ if self.count == 0 => write_number(None, to),
            Amount::Exact(decimal) => decimal.write(to),
            Amount::Float(float) => write_number(Some(float.into()), to),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.rest.as_ref().map_or(0, |rest| size_of::<Rest>() + size_of_val(&rest.floats[..]))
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
