//! One JSON value, still as text, and the ways to read it.

use std::borrow::Cow;

use super::{MOST_KEY_BYTES, Number};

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
            b'{' | b'[' => Err("which is not a string, number or boolean; name a field inside it".into()),
            _ => Ok(Cow::Borrowed(self.0)),
        }
    }

    #[cold]
    fn unescaped(self) -> Result<String, String> {
        serde_json::from_str(self.0).map_err(|_| "which is not text".into())
    }

    fn has_escapes(self) -> bool {
        self.0.bytes().fold(false, |found, byte| found | (byte == b'\\'))
    }

    /// Text that is short enough to be a key.
    #[inline(always)]
    pub fn key(self) -> Result<Cow<'a, str>, String> {
        self.text_within(MOST_KEY_BYTES)
    }

    #[inline(always)]
    pub fn text_within(self, most_bytes: usize) -> Result<Cow<'a, str>, String> {
        if self.0.len() > most_bytes {
            return Err(format!("which is longer than the limit of {most_bytes} bytes; shorten or hash it"));
        }
        self.text()
    }

    /// Appends the key as a JSON string, spelt the same however the producer escaped it.
    #[inline(always)]
    pub fn write_key(self, to: &mut String) -> Result<(), String> {
        match self.key()? {
            Cow::Borrowed(plain) => to.extend(["\"", plain, "\""]),
            Cow::Owned(unescaped) => write_json_string(&unescaped, to),
        }
        Ok(())
    }

    /// A number, also one written as a string.
    #[inline(always)]
    pub fn number(self) -> Result<Number, String> {
        match self.text() {
            Ok(text) => Number::parse(text.trim_ascii()),
            Err(_) => Err(Number::NOT_A_NUMBER.into()),
        }
    }

    /// Its start, safe to print.
    pub fn excerpt(self) -> String {
        let mut letters = self.0.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
        let start: String = letters.by_ref().take(EXCERPT_CHARS).collect();
        if letters.next().is_some() { start + "…" } else { start }
    }
}

pub fn write_json_string(text: &str, to: &mut String) {
    to.push_str(&serde_json::to_string(text).expect("any text is a JSON string"));
}
