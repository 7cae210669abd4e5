//! Arithmetic in decimal, to 28 digits. What does not fit goes on as a float.

use std::cmp::Ordering;
use std::fmt;

use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};

use crate::config::Operation;
use crate::event::Number;

/// Below this size, 28 places hold fewer digits than a float does.
const TINY: Decimal = Decimal::from_parts(1, 0, 0, false, 12);

#[derive(Clone, Copy, Debug)]
pub enum Numeric {
    Exact(Decimal),
    Float(f64),
}

impl Numeric {
    #[inline]
    pub fn parse(text: &str) -> Result<Numeric, String> {
        if let Ok(integer) = text.parse::<i64>() {
            return Ok(integer.into());
        }
        // The library would also take `1_000`, and a point with no digits.
        let is_plain = !text.contains('_') && text.ends_with(|last: char| last.is_ascii_digit());
        if let Some(exact) = Decimal::from_str_exact(text).ok().filter(|_| is_plain) {
            return Ok(Numeric::Exact(exact));
        }
        let float = Number::parse(text)?.float();
        Ok(Decimal::from_scientific(text).map_or(Numeric::Float(float), Numeric::Exact))
    }

    /// Reads a big-endian two's complement integer, of which `scale` digits are after the point.
    pub fn from_unscaled(bytes: &[u8], scale: i64) -> Option<Numeric> {
        let sign = -i128::from(bytes.first()? >> 7);
        let unscaled = bytes.iter().try_fold(sign, |high, low| high.checked_mul(256)?.checked_add((*low).into()))?;
        Numeric::parse(&format!("{unscaled}e{}", scale.checked_neg()?)).ok()
    }

    pub fn float(self) -> f64 {
        match self {
            Numeric::Exact(exact) => exact.to_string().parse().expect("these are digits"),
            Numeric::Float(float) => float,
        }
    }

    pub fn integer(self) -> Option<i64> {
        match self {
            Numeric::Exact(exact) => exact.to_i64().filter(|_| exact.is_integer()),
            Numeric::Float(float) => float.to_i64().filter(|_| float.fract() == 0.0),
        }
    }

    pub fn is_finite(self) -> bool {
        !matches!(self, Numeric::Float(float) if !float.is_finite())
    }

    #[inline]
    pub fn compare(self, other: Numeric) -> Ordering {
        match (self, other) {
            (Numeric::Exact(left), Numeric::Exact(right)) => left.cmp(&right),
            _ => Number::from(self.float()).cmp(&other.float().into()),
        }
    }

    /// It is `None` for a zero divisor.
    #[inline]
    pub fn combine(self, operation: Operation, other: Numeric) -> Option<Numeric> {
        use Operation::{Add, Divide, Multiply, Remainder, Subtract};
        if matches!(operation, Divide | Remainder) && other.compare(0.into()).is_eq() {
            return None;
        }
        if let (Numeric::Exact(left), Numeric::Exact(right)) = (self, other) {
            let keeps_digits = |result: &Decimal| left.is_zero() || right.is_zero() || result.abs() >= TINY;
            let exact = match operation {
                Add => left.checked_add(right),
                Subtract => left.checked_sub(right),
                Multiply if left.scale() + right.scale() <= Decimal::MAX_SCALE => left.checked_mul(right),
                Multiply => left.checked_mul(right).filter(keeps_digits),
                Divide => left.checked_div(right).filter(keeps_digits).map(|quotient| quotient.normalize()),
                _ => left.checked_rem(right),
            };
            if let Some(exact) = exact {
                return Some(Numeric::Exact(exact));
            }
        }
        let (left, right) = (self.float(), other.float());
        Some(Numeric::Float(match operation {
            Add => left + right,
            Subtract => left - right,
            Multiply => left * right,
            Divide => left / right,
            _ => left % right,
        }))
    }

    pub fn map(self, exact: fn(&Decimal) -> Decimal, float: fn(f64) -> f64) -> Numeric {
        match self {
            Numeric::Exact(number) => Numeric::Exact(exact(&number)),
            Numeric::Float(number) => Numeric::Float(float(number)),
        }
    }

    /// A tie goes away from zero in a decimal and to the even digit in a float, as in PostgreSQL.
    pub fn round(self, places: i64) -> Numeric {
        let places = places.clamp(-300, 300);
        match (self, u32::try_from(places)) {
            (Numeric::Exact(exact), Ok(places)) => {
                Numeric::Exact(exact.round_dp_with_strategy(places, RoundingStrategy::MidpointAwayFromZero))
            }
            (Numeric::Float(float), Ok(places)) => {
                Numeric::Float(format!("{float:.0$}", places as usize).parse().expect("these are digits"))
            }
            (_, Err(_)) => {
                let unit = Numeric::parse(&format!("1e{}", -places)).unwrap_or(Numeric::Float(f64::MAX));
                let units = self.combine(Operation::Divide, unit).map(|units| units.round(0));
                units.and_then(|units| units.combine(Operation::Multiply, unit)).expect("the unit is not zero")
            }
        }
    }

    /// Appends it as JSON.
    #[inline]
    pub fn write(self, to: &mut String) {
        match self {
            Numeric::Exact(exact) if exact.scale() == 0 => match i64::try_from(exact.mantissa()) {
                Ok(narrow) => to.push_str(itoa::Buffer::new().format(narrow)),
                Err(_) => to.push_str(itoa::Buffer::new().format(exact.mantissa())),
            },
            _ => fmt::Write::write_fmt(to, format_args!("{self}")).expect("a string takes any text"),
        }
    }
}

impl From<i64> for Numeric {
    fn from(integer: i64) -> Numeric {
        Numeric::Exact(integer.into())
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Numeric::Exact(exact) if exact.is_zero() => exact.abs().fmt(f),
            Numeric::Exact(exact) => exact.fmt(f),
            Numeric::Float(float) if float == 0.0 || (1e-4..1e15).contains(&float.abs()) => (float + 0.0).fmt(f),
            Numeric::Float(float) => write!(f, "{float:e}"),
        }
    }
}
