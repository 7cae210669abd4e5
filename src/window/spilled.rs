//! The keys and timers of one window that are on disk.
//!
//! A key that is needed is read back whole, and its copy in memory counts from then on. Timers name their keys, and are read
//! in the order in which they fire.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Extent, Key, KeyWindows};
use crate::spill::{Piece, RunWriter, Scratch, SortedRuns};
use crate::time::Time;

const INTACT: &str = "a block's checksum is checked";

#[derive(Default, Serialize, Deserialize)]
pub struct Spilled {
    /// The newest value counts. An empty one says that the key has no windows any more.
    keys: SortedRuns<true>,
    pub unpublished: SpilledTimers,
    pub published: SpilledTimers,
    changed: SortedRuns<false>,
}

/// An entry's key is the end of a window and then the window's key.
#[derive(Default, Serialize, Deserialize)]
pub struct SpilledTimers(SortedRuns<false>);

fn as_key(bytes: &[u8]) -> Key {
    Key::from_utf8(bytes).expect(INTACT)
}

fn encode_timer(end: Time, key: &str, to: &mut Vec<u8>) {
    to.clear();
    to.extend_from_slice(&(end.millis() ^ i64::MIN).to_be_bytes());
    to.extend_from_slice(key.as_bytes());
}

fn push_value(key: &[u8], value: &impl Serialize, buffer: &mut Vec<u8>, run: &mut RunWriter<'_>) {
    buffer.clear();
    postcard::to_io(value, &mut *buffer).expect("a vector takes any bytes");
    run.push(key, buffer);
}

fn joined<'a>(values: impl Iterator<Item = &'a [u8]>) -> Option<Extent> {
    values.map(|value| postcard::from_bytes(value).expect(INTACT)).reduce(Extent::joined)
}

impl SpilledTimers {
    /// The timers must be in order, with none twice.
    pub fn add<'a>(&mut self, timers: impl Iterator<Item = (Time, &'a str)>, scratch: &Scratch) {
        let mut entry = Vec::new();
        self.0.add_run(scratch, |run| {
            for (end, key) in timers {
                encode_timer(end, key, &mut entry);
                run.push(&entry, &[]);
            }
        });
    }

    fn first(&mut self) -> Option<(Time, &[u8])> {
        let (end, key) = self.0.first_key()?.split_first_chunk().expect(INTACT);
        Some((Time::from_millis(i64::from_be_bytes(*end) ^ i64::MIN), key))
    }

    pub fn first_by(&mut self, mark: Option<Time>) -> Option<Time> {
        self.first().map(|(end, _)| end).filter(|end| Some(*end) <= mark)
    }

    fn first_at(&mut self, end: Time) -> Option<&[u8]> {
        self.first().filter(|(first, _)| *first == end).map(|(_, key)| key)
    }
}

impl Spilled {
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Piece>> {
        let queues = [&self.unpublished.0, &self.published.0, &self.changed];
        self.keys.pieces().chain(queues.into_iter().flat_map(SortedRuns::pieces))
    }

    /// The keys must be in order.
    pub fn add_keys<'a, W: KeyWindows + 'a>(&mut self, keys: impl Iterator<Item = &'a (Key, W)>, scratch: &Scratch) {
        let mut buffer = Vec::new();
        self.keys.add_run(scratch, |run| {
            for (key, windows) in keys {
                match windows.is_empty() {
                    true => run.push(key.as_bytes(), &[]),
                    false => push_value(key.as_bytes(), windows, &mut buffer, run),
                }
            }
        });
    }

    /// Returns the key's windows, and how many bytes they took.
    pub fn windows<W: KeyWindows>(&mut self, key: &str) -> Option<(W, usize)> {
        let value = self.keys.get(key.as_bytes()).next().filter(|value| !value.is_empty())?;
        Some((postcard::from_bytes(value).expect(INTACT), value.len()))
    }

    pub fn may_have(&self, key: &str) -> bool {
        self.keys.may_have(key.as_bytes())
    }

    /// Returns the first key that has a timer at `end`. No earlier timer may be waiting.
    pub fn first_expired(&mut self, end: Time, is_closed: bool) -> Option<Key> {
        let firsts = [self.unpublished.first_at(end), is_closed.then(|| self.published.first_at(end)).flatten()];
        firsts.into_iter().flatten().min().map(as_key)
    }

    pub fn pop_expired(&mut self, end: Time, is_closed: bool, key: &str, buffer: &mut Vec<u8>) {
        encode_timer(end, key, buffer);
        self.unpublished.0.pop(buffer);
        if is_closed {
            self.published.0.pop(buffer);
        }
    }

    pub fn add_changed(&mut self, changed: BTreeMap<Key, Extent>, scratch: &Scratch) {
        let mut buffer = Vec::new();
        self.changed.add_run(scratch, |run| {
            changed.iter().for_each(|(key, ends)| push_value(key.as_bytes(), ends, &mut buffer, run));
        });
    }

    /// Takes the first key whose running values are due, unless it comes after `last`.
    pub fn pop_changed(&mut self, last: Option<&Key>) -> Option<(Key, Extent)> {
        let key = self.changed.first_key().map(as_key).filter(|key| last.is_none_or(|last| key <= last))?;
        let ends = joined(self.changed.first_values(key.as_bytes()))?;
        self.changed.pop(key.as_bytes());
        Some((key, ends))
    }

    /// Every key with a window has a timer. So once all timers have fired, every key has been read back.
    pub fn is_spent(&self) -> bool {
        self.unpublished.0.is_empty() && self.published.0.is_empty() && self.changed.is_empty()
    }

    /// Returns whether there was anything to merge.
    pub fn merge_step(&mut self, scratch: &Scratch) -> bool {
        let timer = |key: &[u8], _: &[&[u8]], _, merged: &mut RunWriter<'_>| merged.push(key, &[]);
        let mut buffer = Vec::new();
        self.keys.merge_step(scratch, |key, values, has_older, merged| {
            if has_older || !values[0].is_empty() {
                merged.push(key, values[0]);
            }
        }) | self.unpublished.0.merge_step(scratch, timer)
            | self.published.0.merge_step(scratch, timer)
            | self.changed.merge_step(scratch, |key, values, _, merged| {
                joined(values.iter().copied()).inspect(|ends| push_value(key, ends, &mut buffer, merged));
            })
    }
}
