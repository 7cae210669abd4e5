//! Reads the JSON that is to be encoded, keeping every digit of its numbers.

use std::str::FromStr;

use base64::Engine;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, ToPrimitive};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{Fit, misfit};

/// No decimal that fits a record needs its point moved further.
const MAX_DIGITS: usize = 1200;

/// One value of valid JSON.
#[derive(Clone, Copy)]
pub struct Given<'a>(pub &'a str);

impl<'a> Given<'a> {
    pub const NULL: Given<'static> = Given("null");

    pub fn parse(json: &'a str) -> Fit<Given<'a>> {
        let parsed = serde_json::from_str::<&RawValue>(json).map(|value| Given(value.get()));
        parsed.or_else(|error| misfit(format!("is not valid JSON, from column {}", error.column())))
    }

    pub fn first_byte(self) -> u8 {
        self.0.as_bytes()[0]
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn refuse<T>(self, wanted: &str) -> Fit<T> {
        let shown: String = self.0.chars().take(40).filter(|letter| !letter.is_control()).collect();
        misfit(format!("is {shown}, and must be {wanted}"))
    }

    pub fn members(self) -> Fit<IndexMap<String, Given<'a>>> {
        let Ok(members) = serde_json::from_str::<IndexMap<String, &RawValue>>(self.0) else {
            return self.refuse("an object");
        };
        Ok(members.into_iter().map(|(name, value)| (name, Given(value.get()))).collect())
    }

    /// A lone value is a list of one, as in the dead letter of an exploded record's element.
    pub fn elements(self) -> Vec<Given<'a>> {
        let elements = serde_json::from_str::<Vec<&RawValue>>(self.0);
        elements.map_or_else(|_| vec![self], |elements| elements.into_iter().map(|one| Given(one.get())).collect())
    }

    /// Returns a string's content, or the spelling of a number or a boolean.
    pub fn text(self) -> Fit<String> {
        match self.first_byte() {
            b'"' => serde_json::from_str(self.0).or_else(|_| self.refuse("text")),
            b'{' | b'[' | b'n' => self.refuse("text"),
            _ => Ok(self.0.to_owned()),
        }
    }

    pub fn read<T: FromStr>(self, wanted: &str) -> Fit<T> {
        self.text().ok().and_then(|text| text.trim().parse().ok()).map_or_else(|| self.refuse(wanted), Ok)
    }

    pub fn decimal(self) -> Fit<BigDecimal> {
        let number = (self.0.len() <= MAX_DIGITS).then(|| self.read::<BigDecimal>("a number")).transpose()?;
        let is_near = |number: &BigDecimal| number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64;
        number.filter(is_near).map_or_else(|| self.refuse("a number of at most 1,200 digits"), Ok)
    }

    /// Returns the number times ten to the `scale`, which must be whole.
    pub fn unscaled(self, scale: i64) -> Fit<BigInt> {
        let number = self.decimal()?;
        match (scale.unsigned_abs() <= MAX_DIGITS as u64).then(|| number.with_scale(scale)) {
            Some(scaled) if scaled == number => Ok(scaled.into_bigint_and_scale().0),
            _ if scale == 0 => self.refuse("a whole number"),
            _ => self.refuse(&format!("a number with at most {scale} places")),
        }
    }

    pub fn integer<T: TryFrom<i128>>(self) -> Fit<T> {
        let number = match self.0.parse() {
            Ok(number) => Some(number),
            Err(_) => self.unscaled(0)?.to_i128(),
        };
        let too_large = || self.refuse(&format!("in the range of {}", std::any::type_name::<T>()));
        number.and_then(|number| T::try_from(number).ok()).map_or_else(too_large, Ok)
    }

    pub fn base64(self) -> Fit<Vec<u8>> {
        base64::engine::general_purpose::STANDARD.decode(self.text()?).or_else(|_| self.refuse("base64"))
    }

    pub fn instant(self) -> Fit<jiff::Timestamp> {
        self.read("a time such as \"2026-09-30T10:00:00Z\"")
    }
}

/// Refuses a member that the schema has no field for, since it would be lost.
pub fn ensure_all_taken(rest: &IndexMap<String, Given<'_>>) -> Fit {
    match rest.iter().find(|(_, value)| !value.is_null()) {
        Some((name, _)) => misfit("is not in the schema").map_err(|misfit| misfit.within(name)),
        None => Ok(()),
    }
}
