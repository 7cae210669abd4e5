//! Numbers as they are written, in decimal, so that 0.1 and 0.2 make 0.3.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, AddAssign, Neg};

use serde::{Deserialize, Serialize};

use super::Number;
use super::number::MAX_INTEGER;

/// A key with more zeros than this keeps an exponent.
const MAX_ZEROS: i64 = 400;

/// An exact number with up to 18 places. Unlike the decimal crates' types, it has room for any sum of 64-bit values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(C, packed(8))]
pub struct Decimal {
    floor: i128,
    /// What is above `floor`, in units of the last place.
    fraction: u64,
}

/// What an event adds to a sum.
#[derive(Clone, Copy, Debug)]
pub enum Amount {
    Exact(Decimal),
    /// The number is beyond 2^64, or so small that 18 places would show nothing of it.
    Float(f64),
}

/// The pieces of a number's text.
struct Numeral<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl Numeral<'_> {
    #[inline]
    fn parse(text: &str) -> Option<Numeral<'_>> {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = unsigned.split_at(digits(unsigned));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), |rest| rest.split_at(digits(rest)));
        let exponent = if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into() };
        let numeral = Numeral { is_negative: text.starts_with('-'), whole, fraction, exponent };
        (whole.len() + fraction.len() > 0).then_some(numeral)
    }

    /// Each digit, with the power of ten that it stands for.
    #[inline]
    fn digits(&self) -> impl Iterator<Item = (u64, i64)> {
        let first = self.whole.len() as i64 - 1 + self.exponent;
        let digits = self.whole.bytes().chain(self.fraction.bytes());
        digits.zip(0..).map(move |(digit, place)| (u64::from(digit - b'0'), first - place))
    }
}

const POWERS_OF_TEN: [u64; 20] = {
    let (mut powers, mut at) = ([1; 20], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

impl Decimal {
    pub const PLACES: u32 = 18;
    pub const ZERO: Decimal = Decimal { floor: 0, fraction: 0 };
    pub const ONE: Decimal = Decimal { floor: 1, fraction: 0 };
    const UNIT: u64 = POWERS_OF_TEN[Decimal::PLACES as usize];

    #[inline]
    pub fn whole(floor: i128) -> Decimal {
        Decimal { floor, fraction: 0 }
    }

    /// `fraction` is in units of the last place, and may be of any size and sign.
    pub fn new(whole: i128, fraction: i128) -> Decimal {
        let unit = i128::from(Decimal::UNIT);
        Decimal { floor: whole + fraction.div_euclid(unit), fraction: fraction.rem_euclid(unit) as u64 }
    }

    /// Rounds to `places`, and a tie to the even digit. It is `None` if the text is no number, or is beyond 2^64.
    #[inline]
    pub fn parse(text: &str, places: u32) -> Option<Decimal> {
        let numeral = Numeral::parse(text)?;
        let (last, mut whole, mut fraction) = (-i64::from(places), 0_u128, 0);
        // The first digit that is cut off, doubled, plus one if any other follows.
        let mut cut = 0;
        for (digit, power) in numeral.digits().filter(|(digit, _)| *digit > 0) {
            match power {
                0.. => whole += u128::from(digit) * u128::from(*POWERS_OF_TEN.get(power as usize)?),
                _ if power >= last => fraction += digit * POWERS_OF_TEN[(i64::from(Decimal::PLACES) + power) as usize],
                _ if power == last - 1 => cut = 2 * digit,
                _ => cut |= 1,
            }
        }
        let step = POWERS_OF_TEN[(Decimal::PLACES - places) as usize];
        if cut > 10 || (cut == 10 && fraction / step % 2 == 1) {
            fraction += step;
        }
        let size = Decimal { floor: whole as i128, fraction: 0 } + Decimal { floor: 0, fraction };
        (whole <= MAX_INTEGER).then_some(if numeral.is_negative { -size } else { size })
    }

    #[inline]
    pub fn power_of_ten(exponent: u32) -> u64 {
        POWERS_OF_TEN[exponent as usize]
    }

    /// The decimal that a float stands for, to the 15 digits that every float keeps. A whole one keeps all of them.
    pub fn of_float(float: f64) -> Decimal {
        let rounded = (float.fract() != 0.0).then(|| Decimal::parse(&format!("{float:.14e}"), Decimal::PLACES));
        // Only another program stores more than this, and sums of it must not overflow.
        rounded.flatten().unwrap_or(Decimal::whole(float.clamp(-1e30, 1e30) as i128))
    }

    /// The integer at or below it, and the rest in units of the last place.
    #[inline]
    pub fn parts(self) -> (i128, u64) {
        (self.floor, self.fraction)
    }

    /// Returns the nearest float.
    pub fn float(self) -> f64 {
        self.divided_by(1)
    }

    /// The float nearest to the quotient.
    pub fn divided_by(self, count: u64) -> f64 {
        if self.fraction == 0 {
            return self.floor as f64 / count as f64;
        }
        let (sign, whole, fraction) = self.sign_and_size();
        let (count, unit) = (u128::from(count), u128::from(Decimal::UNIT));
        let upper = whole % count * unit + u128::from(fraction);
        let (first, second) = (upper / count, upper % count * unit / count);
        format!("{sign}{}.{first:018}{second:018}", whole / count).parse().expect("these are digits")
    }

    fn sign_and_size(self) -> (&'static str, u128, u64) {
        match self.parts() {
            (floor @ 0.., fraction) => ("", floor.unsigned_abs(), fraction),
            (floor, 0) => ("-", floor.unsigned_abs(), 0),
            (floor, fraction) => ("-", floor.unsigned_abs() - 1, Decimal::UNIT - fraction),
        }
    }

    pub fn write(self, to: &mut String) {
        let ((sign, whole, fraction), mut digits) = (self.sign_and_size(), itoa::Buffer::new());
        to.extend([sign, digits.format(whole)]);
        if fraction > 0 {
            to.extend([".", digits.format(Decimal::UNIT + fraction)[1..].trim_end_matches('0')]);
        }
    }
}

impl Add for Decimal {
    type Output = Decimal;

    #[inline]
    fn add(self, other: Decimal) -> Decimal {
        let fraction = self.fraction + other.fraction;
        let carry = u64::from(fraction >= Decimal::UNIT);
        Decimal { floor: self.floor + other.floor + i128::from(carry), fraction: fraction - carry * Decimal::UNIT }
    }
}

impl Neg for Decimal {
    type Output = Decimal;

    #[inline]
    fn neg(self) -> Decimal {
        match self.parts() {
            (floor, 0) => Decimal { floor: -floor, fraction: 0 },
            (floor, fraction) => Decimal { floor: -floor - 1, fraction: Decimal::UNIT - fraction },
        }
    }
}

impl AddAssign for Decimal {
    #[inline]
    fn add_assign(&mut self, other: Decimal) {
        *self = *self + other;
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}

impl From<Decimal> for serde_json::Number {
    fn from(decimal: Decimal) -> serde_json::Number {
        let exact = serde_json::Number::from_i128(decimal.floor).filter(|_| decimal.fraction == 0);
        exact.unwrap_or_else(|| Number::from(decimal.float()).into())
    }
}

impl Amount {
    #[inline]
    pub fn parse(text: &str) -> Result<Amount, String> {
        if let Ok(integer) = text.parse::<i64>() {
            return Ok(Amount::Exact(Decimal { floor: integer.into(), fraction: 0 }));
        }
        match Decimal::parse(text, Decimal::PLACES) {
            Some(decimal) if decimal != Decimal::ZERO => Ok(Amount::Exact(decimal)),
            _ => Number::parse(text).map(|number| Amount::Float(number.float())),
        }
    }
}

/// The one spelling of a JSON number: no exponent, and no zeros that say nothing. No digit is lost.
#[inline]
pub fn respelt(number: &str) -> Cow<'_, str> {
    if number.bytes().all(|digit| digit.is_ascii_digit()) { number.into() } else { respelt_in_full(number) }
}

fn respelt_in_full(number: &str) -> Cow<'_, str> {
    let Some(numeral) = Numeral::parse(number) else { return number.into() };
    let Some((_, power)) = numeral.digits().find(|(digit, _)| *digit > 0) else { return "0".into() };
    let all = [numeral.whole, numeral.fraction].concat();
    let (sign, digits) = (if numeral.is_negative { "-" } else { "" }, all.trim_matches('0'));
    let (zeros, whole_digits) = (|count: i64| "0".repeat(count as usize), power + 1);
    Cow::Owned(match whole_digits - digits.len() as i64 {
        trailing @ 0..=MAX_ZEROS => format!("{sign}{digits}{}", zeros(trailing)),
        ..0 if whole_digits > 0 => {
            let (whole, fraction) = digits.split_at(whole_digits as usize);
            format!("{sign}{whole}.{fraction}")
        }
        ..0 if -whole_digits <= MAX_ZEROS => format!("{sign}0.{}{digits}", zeros(-whole_digits)),
        exponent => format!("{sign}{digits}e{exponent}"),
    })
}
