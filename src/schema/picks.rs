//! The quickest way through a record, for a stream that names only plain values: each is noted where it is met, and no
//! JSON object is written or parsed. It gives up on any record that is at all unusual, which is then decoded as ever.

use std::ops::Range;

use super::Need;
use super::input::ensure_text;
use super::lanes::is_plain_ascii;
use super::output::{in_quotes, write_integer, write_text};

/// The values that were picked from one record.
#[derive(Default)]
pub struct Picked {
    /// The values are JSON, one after another.
    pub text: Vec<u8>,
    /// Each wanted path has the place of its value here, which is empty if it has none.
    pub found: Vec<Range<usize>>,
    /// A timestamp that is wanted only as a time is given in milliseconds, and its text is just `0`.
    pub millis: Option<i64>,
}

pub struct Wanted<'a> {
    pub paths: Vec<&'a str>,
    /// The path with this index is read only as a time.
    pub time: Option<usize>,
    /// Whether a time of 13 digits is in milliseconds.
    pub takes_millis: bool,
    pub need: &'a dyn Fn(&str) -> Need,
}

/// What is done with one field.
#[derive(Clone, Debug)]
pub enum Pick<Inner> {
    Skip,
    /// The value goes to the wanted path with this index.
    Value(usize),
    Time(usize),
    Enter(Inner),
}

impl Wanted<'_> {
    /// Returns `None` for a field that has a wanted path inside it and is wanted itself, or is inside another.
    pub(super) fn pick(&self, path: &str) -> Option<Pick<()>> {
        let mut wanted = self.paths.iter().enumerate().filter(|(_, one)| one.starts_with(path));
        let is_entered = wanted.clone().any(|(_, one)| one[path.len()..].starts_with(['.', '[']));
        match ((self.need)(path), wanted.find(|(_, one)| **one == path)) {
            (Need::Nothing, _) => Some(Pick::Skip),
            (Need::Part, _) => Some(Pick::Enter(())),
            (Need::All, Some((index, _))) if !is_entered => {
                Some(if self.time == Some(index) { Pick::Time(index) } else { Pick::Value(index) })
            }
            (Need::All, _) => None,
        }
    }
}

impl Picked {
    #[inline(always)]
    pub fn clear(&mut self, paths: usize) {
        self.text.clear();
        if self.found.len() != paths {
            self.found = vec![0..0; paths];
        }
        self.found.fill(0..0);
        self.millis = None;
    }

    /// Takes the text from `start` on as a path's value.
    #[inline(always)]
    fn keep(&mut self, index: usize, start: usize) {
        self.found[index] = start..self.text.len();
    }

    /// Keeps a value of any type. JSON has no NaN or infinity, so those are unusual.
    #[inline(always)]
    pub(super) fn note(&mut self, index: usize, start: usize) -> Option<()> {
        self.keep(index, start);
        (!matches!(self.text.last(), Some(b'N' | b'y'))).then_some(())
    }

    #[inline(always)]
    pub(super) fn note_text(&mut self, index: usize, text: &[u8]) -> Option<()> {
        let start = self.text.len();
        if is_plain_ascii(text) {
            in_quotes(&mut self.text, |to| to.extend_from_slice(text));
        } else {
            self.write_any_text(text)?;
        }
        self.keep(index, start);
        Some(())
    }

    #[inline(never)]
    fn write_any_text(&mut self, text: &[u8]) -> Option<()> {
        ensure_text(text).ok().map(|()| write_text(text, &mut self.text))
    }

    #[inline(always)]
    pub(super) fn note_time(&mut self, index: usize, millis: i64) -> Option<()> {
        self.millis = Some(millis);
        self.text.push(b'0');
        self.keep(index, self.text.len() - 1);
        Some(())
    }

    /// Takes a time that is a bare integer. Any but the commonest kind is left to the reader of times.
    #[inline(always)]
    pub(super) fn note_epoch(&mut self, index: usize, number: i64) -> Option<()> {
        if (1_000_000_000_000..7_000_000_000_000).contains(&number) {
            return self.note_time(index, number);
        }
        self.note_integer(index, number)
    }

    #[inline(always)]
    pub(super) fn note_integer(&mut self, index: usize, number: i64) -> Option<()> {
        let start = self.text.len();
        write_integer(number, &mut self.text);
        self.keep(index, start);
        Some(())
    }
}
