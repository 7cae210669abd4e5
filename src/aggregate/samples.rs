//! Every value, in order: what `quantile` is read from.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use crate::config::Fraction;
use crate::event::Number;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Samples {
    counts: BTreeMap<Number, u64>,
    total: u64,
    /// The last answer and how many values are below it. The next read walks from there, so a correction costs as
    /// much as it changed, not as much as the window holds.
    #[serde(skip)]
    bookmark: Option<(Number, u64)>,
}

impl Samples {
    /// Returns whether the value is new.
    pub fn add(&mut self, value: Number, times: u64) -> bool {
        self.total += times;
        if let Some((_, below)) = self.bookmark.as_mut().filter(|(mark, _)| value < *mark) {
            *below += times;
        }
        let count = self.counts.entry(value).or_default();
        *count += times;
        *count == times
    }

    pub fn remove(&mut self, value: Number, times: u64) {
        self.total -= times;
        if let Some((_, below)) = self.bookmark.as_mut().filter(|(mark, _)| value < *mark) {
            *below -= times;
        }
        match self.counts.entry(value) {
            Entry::Occupied(count) if *count.get() == times => drop(count.remove()),
            Entry::Occupied(mut count) => *count.get_mut() -= times,
            Entry::Vacant(_) => unreachable!("only what was added is removed"),
        }
    }

    pub fn merge(&mut self, other: &Samples) {
        for (value, times) in &other.counts {
            self.add(*value, *times);
        }
    }

    pub fn subtract(&mut self, other: &Samples) {
        other.counts.iter().for_each(|(value, times)| self.remove(*value, *times));
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Number, u64)> {
        self.counts.iter().map(|(value, times)| (*value, *times))
    }

    pub fn least(&self) -> Option<Number> {
        self.counts.keys().next().copied()
    }

    pub fn most(&self) -> Option<Number> {
        self.counts.keys().next_back().copied()
    }

    pub fn quantile(&mut self, q: Fraction) -> Option<Number> {
        let rank = q.rank(self.total)?;
        let (mark, mut below) = self.bookmark.or(Some((self.least()?, 0)))?;
        let (&value, _) = if rank < below {
            self.counts.range(..mark).rev().find(|(_, times)| {
                below -= **times;
                below <= rank
            })
        } else {
            self.counts.range(mark..).find(|(_, times)| {
                let found = rank < below + **times;
                below += if found { 0 } else { **times };
                found
            })
        }?;
        self.bookmark = Some((value, below));
        Some(value)
    }

    pub fn heap_bytes(&self) -> usize {
        320 + self.counts.len() * 44
    }
}
