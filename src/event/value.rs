//! One JSON value, still as text, and the ways to read it.

use std::borrow::Cow;

use super::time::{self, Reading};
use super::{
    Amount, Decimal, FieldExtractor, MAX_KEY_BYTES, Number, decimal, mend, plain, read_time, write_json_string,
};
use crate::config::TimeSettings;
use crate::schema::lanes::has_any_of;
use crate::time::Time;

const EXCERPT_CHARS: usize = 60;

/// Valid JSON. Its methods fail with a clause that goes after "the field `x` is 5,".
#[derive(Clone, Copy)]
pub struct Json<'a>(pub &'a str);

impl<'a> Json<'a> {
    /// A string's content, or the spelling of a number or boolean.
    #[inline(always)]
    pub fn text(self) -> Result<Cow<'a, str>, String> {
        match self.0.as_bytes()[0] {
            b'"' if self.has_escapes() => self.unescaped().map(Cow::Owned),
            b'"' => Ok(Cow::Borrowed(&self.0[1..self.0.len() - 1])),
            b'{' => Err("which is an object, not one value; name a field inside it".into()),
            b'[' => Err("which is a list, not one value; name an element, with [0] after the field".into()),
            _ => Ok(Cow::Borrowed(self.0)),
        }
    }

    #[cold]
    fn unescaped(self) -> Result<String, String> {
        serde_json::from_str(self.0).map_err(|_| "which is not text".into())
    }

    #[inline(always)]
    fn has_escapes(self) -> bool {
        has_any_of(self.0.as_bytes(), *b"\\")
    }

    /// The content of a string that has no escapes.
    #[inline(always)]
    pub fn plain_text(self) -> Option<&'a str> {
        (self.0.starts_with('"') && !self.has_escapes()).then(|| &self.0[1..self.0.len() - 1])
    }

    /// Text that is short enough to name a row, exactly as it was written.
    #[inline(always)]
    pub fn name(self) -> Result<Cow<'a, str>, String> {
        self.within(MAX_KEY_BYTES)?.text()
    }

    /// Text that is short enough to be a key. A number has one spelling, so that 1 and 1.0 are one key.
    #[inline(always)]
    pub fn key(self) -> Result<Cow<'a, str>, String> {
        self.key_within(MAX_KEY_BYTES)
    }

    #[inline(always)]
    pub fn key_within(self, max_bytes: usize) -> Result<Cow<'a, str>, String> {
        if self.within(max_bytes)?.is_number() { Ok(decimal::respelt(self.0)) } else { self.text() }
    }

    #[inline(always)]
    fn within(self, max_bytes: usize) -> Result<Json<'a>, String> {
        if self.0.len() > max_bytes {
            return Err(format!("which is longer than the limit of {max_bytes} bytes; shorten or hash it"));
        }
        Ok(self)
    }

    #[inline(always)]
    pub fn is_number(self) -> bool {
        matches!(self.0.as_bytes()[0], b'-' | b'0'..=b'9')
    }

    /// An integer that is written as one, and fits.
    #[inline(always)]
    pub fn plain_integer(self) -> Option<i64> {
        plain::unsigned(self.0.as_bytes()).or_else(|| self.0.parse().ok())
    }

    /// Unlike the other methods, this takes any text.
    pub fn is_spelt_as_number(self) -> bool {
        !self.0.is_empty() && self.is_number() && serde_json::from_str::<serde::de::IgnoredAny>(self.0).is_ok()
    }

    /// Appends the key as a JSON string, spelt the same however the producer escaped it.
    #[inline(always)]
    pub fn write_key(self, to: &mut String) -> Result<(), String> {
        if !self.is_plain_key() {
            return self.write_any_key(to, write_json_string);
        }
        to.push_str(self.0);
        Ok(())
    }

    /// Appends the key with no quotes.
    #[inline(always)]
    pub fn write_bare_key(self, to: &mut String) -> Result<(), String> {
        if !self.is_plain_key() {
            return self.write_any_key(to, |key, to| to.push_str(key));
        }
        to.push_str(&self.0[1..self.0.len() - 1]);
        Ok(())
    }

    #[inline(always)]
    fn is_plain_key(self) -> bool {
        self.0.len() <= MAX_KEY_BYTES && self.0.starts_with('"') && !self.has_escapes()
    }

    #[inline(never)]
    fn write_any_key(self, to: &mut String, write: impl FnOnce(&str, &mut String)) -> Result<(), String> {
        self.key().map(|key| write(&key, to))
    }

    /// A number, also one written as a string.
    #[inline(always)]
    pub fn number(self) -> Result<Number, String> {
        match self.text() {
            Ok(text) => Number::parse(text.trim_ascii()),
            Err(_) => Err(Number::NOT_A_NUMBER.into()),
        }
    }

    /// A number to aggregate, for which `true` is 1 and `false` is 0.
    #[inline(always)]
    pub fn quantity(self) -> Result<Number, String> {
        self.numeral(Number::parse)
    }

    /// A quantity to add up.
    #[inline(always)]
    pub fn amount(self) -> Result<Amount, String> {
        self.numeral(Amount::parse)
    }

    /// A quantity, rounded to so many places. It is `None` beyond 2^64.
    #[inline(always)]
    pub fn decimal(self, places: u32) -> Result<Option<Decimal>, String> {
        self.numeral(|text| {
            Decimal::parse(text, places).map_or_else(|| Number::parse(text).map(|_| None), |one| Ok(Some(one)))
        })
    }

    #[inline(always)]
    fn numeral<T>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
        if self.is_number() {
            return parse(self.0);
        }
        match self.text().as_deref().map(str::trim_ascii) {
            Ok("true") => parse("1"),
            Ok("false") => parse("0"),
            Ok(text) => parse(text),
            Err(_) => Err(Number::NOT_A_NUMBER.into()),
        }
    }

    /// An object's JSON, also of one that is written as a string.
    #[inline(always)]
    pub fn object(self) -> Result<Cow<'a, str>, String> {
        if self.0.starts_with('{') {
            return Ok(self.0.into());
        }
        let inner = mend::unquoted(self.0).unwrap_or_default();
        let valid = FieldExtractor::default().pick(inner.trim_ascii(), None).map(|object| object.text().to_owned());
        valid.map(Cow::Owned).map_err(|_| "which is not an object or null".into())
    }

    /// `near` is the record's timestamp.
    #[inline(always)]
    pub fn time(self, settings: &TimeSettings, near: Option<Time>) -> Result<Reading, String> {
        match self.0.as_bytes()[0] {
            b'{' | b'[' => time::structured(self.0, settings, near),
            _ if let Some(reading) = time::usual(self.0, settings) => Ok(reading),
            _ => read_time(&self.text()?, settings, near),
        }
    }

    /// Returns the start of the value, made safe to print.
    pub fn excerpt(self) -> String {
        if self.0.len() <= EXCERPT_CHARS && !self.0.contains(commands_a_terminal) {
            return self.0.into();
        }
        let mut letters = self.0.chars().map(|letter| if commands_a_terminal(letter) { ' ' } else { letter });
        let start: String = letters.by_ref().take(EXCERPT_CHARS).collect();
        if letters.next().is_some() { start + "…" } else { start }
    }
}

pub fn commands_a_terminal(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
