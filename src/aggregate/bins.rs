//! The quantile sketch of windows and analyzers: bins that are cut from the leading bits of a float, so that their bounds are exact on every machine.

use crate::config::Fraction;

const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;

/// Bins rise with their values, and zero has one of its own.
#[derive(Clone, Copy, Debug)]
pub struct Bins {
    dropped_bits: u32,
}

impl Bins {
    /// Bins whose middle is within `error` of all they hold. Without one, they are under 1% wide.
    pub fn new(error: Option<Fraction>) -> Bins {
        let kept_bits = error.map_or(7, |error| (0.5 / error.value()).log2().ceil() as u32);
        Bins { dropped_bits: MANTISSA_BITS - kept_bits }
    }

    pub fn of(self, value: f64) -> i32 {
        let magnitude = (value.abs().to_bits() >> self.dropped_bits) as i32 + i32::from(value != 0.0);
        if value < 0.0 { -magnitude } else { magnitude }
    }

    /// The least and the greatest value of a bin, both inclusive.
    pub fn bounds(self, bin: i32) -> (f64, f64) {
        let Some(leading) = u64::from(bin.unsigned_abs()).checked_sub(1) else { return (0.0, 0.0) };
        let near = f64::from_bits((leading << self.dropped_bits).max(1));
        let far = f64::from_bits(((leading + 1) << self.dropped_bits) - 1);
        if bin < 0 { (-far, -near) } else { (near, far) }
    }

    pub fn middle(self, bin: i32) -> f64 {
        let (least, most) = self.bounds(bin);
        least.midpoint(most)
    }
}
