//! What `stddev` is read from: the sum of the values and the sum of their squares, both with no rounding.
//!
//! So large, close values lose no digit, and a value can be taken out again without a trace.

use bigdecimal::{BigDecimal, Zero};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::event::{Amount, Decimal, Number};

/// A float holds every power of ten up to this exactly.
const MAX_EXACT_POWER: u32 = 22;
/// A square can lie beyond the range of floats, until its point is moved by twice this.
const SHIFT: i32 = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spread {
    count: u64,
    narrow: Sums,
    /// These are the sums of what has not fitted.
    wide: Option<Box<[Wide; 2]>>,
}

/// The values are counted in units of their last place.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Sums {
    places: u32,
    values: i128,
    squares: i128,
}

#[derive(Clone, Default)]
struct Wide(BigDecimal);

impl Sums {
    /// Takes as few places as it can, and no fewer than `places`.
    #[inline]
    fn of(decimal: Decimal, mut places: u32) -> Option<Sums> {
        let (whole, fraction) = decimal.parts();
        let unit = |places| Decimal::power_of_ten(Decimal::PLACES - places);
        while fraction % unit(places) != 0 {
            places += 1;
        }
        let values = whole * i128::from(Decimal::power_of_ten(places)) + i128::from(fraction / unit(places));
        let narrow = i128::from(i64::try_from(values).ok()?);
        Some(Sums { places, values, squares: narrow * narrow })
    }

    #[inline]
    fn with_places(self, places: u32) -> Option<Sums> {
        if places <= self.places {
            return Some(self);
        }
        let factor = i128::from(Decimal::power_of_ten(places - self.places));
        Some(Sums {
            places,
            values: self.values.checked_mul(factor)?,
            squares: self.squares.checked_mul(factor * factor)?,
        })
    }

    #[inline]
    fn plus(self, other: Sums) -> Option<Sums> {
        let (own, other) = (self.with_places(other.places)?, other.with_places(self.places)?);
        let (values, squares) = (own.values.checked_add(other.values)?, own.squares.checked_add(other.squares)?);
        // The least integer could not be subtracted again.
        (values.min(squares) > i128::MIN).then_some(Sums { values, squares, ..own })
    }

    fn widened(self) -> [BigDecimal; 2] {
        let places = i64::from(self.places);
        [BigDecimal::new(self.values.into(), places), BigDecimal::new(self.squares.into(), 2 * places)]
    }
}

impl Spread {
    #[inline]
    pub fn add(&mut self, amount: Amount) {
        self.count += 1;
        let value = match amount {
            Amount::Exact(decimal) if let Some(sums) = Sums::of(decimal, self.narrow.places) => {
                return self.add_narrow(sums);
            }
            Amount::Float(0.0) => return,
            Amount::Exact(decimal) => decimal.to_string(),
            Amount::Float(float) => format!("{float:e}"),
        };
        let value: BigDecimal = value.parse().expect("these are digits");
        self.add_wide([value.clone(), &value * &value]);
    }

    #[inline]
    fn add_narrow(&mut self, more: Sums) {
        self.narrow = self.narrow.plus(more).unwrap_or_else(|| {
            self.add_wide(self.narrow.widened());
            more
        });
    }

    #[cold]
    fn add_wide(&mut self, more: [BigDecimal; 2]) {
        self.wide.get_or_insert_default().iter_mut().zip(more).for_each(|(sum, more)| sum.0 += more);
    }

    pub fn merge(&mut self, other: &Spread) {
        self.count += other.count;
        self.add_narrow(other.narrow);
        other.wide.iter().for_each(|wide| self.add_wide(wide.each_ref().map(|sum| sum.0.clone())));
    }

    pub fn subtract(&mut self, other: &Spread) {
        self.count -= other.count;
        self.add_narrow(Sums { values: -other.narrow.values, squares: -other.narrow.squares, ..other.narrow });
        other.wide.iter().for_each(|wide| self.add_wide(wide.each_ref().map(|sum| -&sum.0)));
    }

    /// It is that of a sample. Both ways round the same exact number to its nearest float, so they always agree.
    pub fn deviation(&self) -> Option<Number> {
        let pairs = (self.count > 1).then(|| self.count as f64 * (self.count - 1) as f64)?;
        if let Some(differences) = self.narrow_differences() {
            return Some((differences / pairs).sqrt().into());
        }
        let mut sums = self.narrow.widened();
        sums.iter_mut().zip(self.wide.iter().flat_map(|wide| &**wide)).for_each(|(sum, more)| *sum += &more.0);
        let exact = &sums[1] * BigDecimal::from(self.count) - &sums[0] * &sums[0];
        let (digits, places) = exact.as_bigint_and_exponent();
        let shifted = |shift: i32| nearest_float(&digits, places + 2 * i64::from(shift));
        let shift = match shifted(0) {
            f64::INFINITY => SHIFT,
            ..1e-250 if !exact.is_zero() => -SHIFT,
            _ => 0,
        };
        Some(((shifted(shift) / pairs).sqrt() * nearest_float(1, (-shift).into())).into())
    }

    /// Returns the sum of the squared differences of all pairs of values.
    fn narrow_differences(&self) -> Option<f64> {
        let Sums { places, values, squares } = self.wide.is_none().then_some(self.narrow)?;
        let units = squares.checked_mul(self.count.into())?.checked_sub(values.checked_mul(values)?)?;
        if units < 1 << f64::MANTISSA_DIGITS && 2 * places <= MAX_EXACT_POWER {
            let unit = Decimal::power_of_ten(places) as f64;
            return Some(units as i64 as f64 / (unit * unit));
        }
        Some(nearest_float(units, (2 * places).into()))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Spread>() + self.wide.as_ref().map_or(0, |_| 256)
    }
}

fn nearest_float(digits: impl std::fmt::Display, places: i64) -> f64 {
    format!("{digits}e{}", -places).parse().expect("these are digits")
}

impl Serialize for Wide {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (digits, places) = self.0.as_bigint_and_exponent();
        (digits.to_signed_bytes_le(), places).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Wide {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Wide, D::Error> {
        let (digits, places) = <(Vec<u8>, i64)>::deserialize(from)?;
        Ok(Wide(BigDecimal::new(bigdecimal::num_bigint::BigInt::from_signed_bytes_le(&digits), places)))
    }
}
