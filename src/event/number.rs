//! A number from an event, with nothing rounded away.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// Integers up to here are exact, which covers every signed and unsigned 64-bit type.
pub(super) const MAX_INTEGER: u128 = 1 << 64;
/// The limit leaves room to add up 2^64 values without reaching infinity.
const MAX_FLOAT: f64 = 1e288;

/// A finite float, or an integer held as the nearest float and the rest. `5` and `5.0` are the same number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Number {
    nearest: f64,
    rest: i16,
}

impl Number {
    pub(super) const NOT_A_NUMBER: &str = "which is not a number; send a number, or null for none";

    #[inline]
    pub fn parse(text: &str) -> Result<Number, String> {
        text.parse::<i64>().map_or_else(|_| Number::parse_wider(text), |integer| Ok(integer.into()))
    }

    fn parse_wider(text: &str) -> Result<Number, String> {
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit()) {
            let integer = text.parse::<i128>().ok().filter(|integer| integer.unsigned_abs() <= MAX_INTEGER);
            return integer
                .map(Number::wide)
                .ok_or("an integer beyond 2^64, which would be rounded; send it as a float".into());
        }
        match text.parse::<f64>() {
            Ok(float) if float.abs() <= MAX_FLOAT => Ok(float.into()),
            Ok(float) if !float.is_nan() => Err(format!("which is beyond the limit of {MAX_FLOAT:e}")),
            _ => Err(Number::NOT_A_NUMBER.into()),
        }
    }

    fn wide(integer: i128) -> Number {
        let nearest = integer as f64;
        Number { nearest, rest: (integer - nearest as i128) as i16 }
    }

    pub fn float(self) -> f64 {
        self.nearest
    }

    /// Returns bytes that sort as the numbers do.
    pub fn sortable(self) -> [u8; 10] {
        let bits = self.nearest.to_bits();
        let bits = if self.nearest < 0.0 { !bits } else { bits | 1 << 63 };
        let all = u128::from(bits) << 64 | u128::from((self.rest ^ i16::MIN) as u16) << 48;
        *all.to_be_bytes().first_chunk().expect("it has sixteen")
    }

    pub fn from_sortable([float @ .., high, low]: [u8; 10]) -> Number {
        let bits = u64::from_be_bytes(float);
        let nearest = f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits });
        Number { nearest, rest: i16::from_be_bytes([high, low]) ^ i16::MIN }
    }

    pub fn integer(self) -> Option<i128> {
        // The narrow conversion is one instruction, and the wide one a call.
        let narrow = self.nearest as i64;
        if narrow as f64 == self.nearest && narrow != i64::MAX {
            return Some(i128::from(narrow) + i128::from(self.rest));
        }
        let is_wide = (i64::MAX as f64..=MAX_INTEGER as f64).contains(&self.nearest.abs());
        is_wide.then(|| self.nearest as i128 + i128::from(self.rest))
    }
}

impl From<i64> for Number {
    fn from(integer: i64) -> Number {
        if integer.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
            Number { nearest: integer as f64, rest: 0 }
        } else {
            Number::wide(integer.into())
        }
    }
}

impl From<f64> for Number {
    fn from(float: f64) -> Number {
        // Adding zero turns -0 into 0.
        Number { nearest: float + 0.0, rest: 0 }
    }
}

impl Eq for Number {}

impl Ord for Number {
    fn cmp(&self, other: &Number) -> Ordering {
        self.nearest.total_cmp(&other.nearest).then(self.rest.cmp(&other.rest))
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Number) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<Number> for serde_json::Number {
    fn from(number: Number) -> serde_json::Number {
        (number.integer().and_then(serde_json::Number::from_i128))
            .or(serde_json::Number::from_f64(number.nearest))
            .unwrap_or(0.into())
    }
}
