//! The items of one window's large accumulators, on disk.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Accumulator;
use super::tally::{Tally, Weights};
use crate::spill::{Bytes, Piece, Scratch, SortedRuns};

pub type SetId = u64;

/// An entry's key is its set and then its item. An item's tally is the sum of its values, so adding to it reads nothing.
#[derive(Default, Serialize, Deserialize)]
pub struct ItemSets {
    runs: SortedRuns<true>,
    live: BTreeSet<SetId>,
    last_id: SetId,
    #[serde(skip)]
    unwritten: Vec<(SetId, Vec<(Bytes, Weights)>)>,
    #[serde(skip)]
    items_scanned: AtomicUsize,
}

fn key_of(set: SetId, item: &[u8]) -> Bytes {
    let mut key = Bytes::from(&set.to_be_bytes()[..]);
    key.extend(item);
    key
}

fn split(key: &[u8]) -> (SetId, &[u8]) {
    let (set, item) = key.split_first_chunk().expect("a key starts with its set");
    (SetId::from_be_bytes(*set), item)
}

fn encode(tally: Weights) -> Bytes {
    postcard::to_extend(&tally, Bytes::new()).expect("a vector takes any bytes")
}

fn sum<'a>(values: impl Iterator<Item = &'a [u8]>) -> Weights {
    let tallies = values.map(|value| postcard::from_bytes(value).expect("a block's checksum is checked"));
    tallies.fold(Weights::default(), Weights::plus)
}

/// Adds up the neighbours that have the same item.
pub(super) fn added_up(sorted: impl Iterator<Item = (Bytes, Weights)>) -> impl Iterator<Item = (Bytes, Weights)> {
    sorted.peekable().batching(|rest| {
        let (item, mut tally) = rest.next()?;
        while let Some((_, more)) = rest.next_if(|(next, _)| *next == item) {
            tally = tally.plus(more);
        }
        Some((item, tally))
    })
}

impl ItemSets {
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Piece>> {
        self.runs.pieces()
    }

    pub(super) fn new_set(&mut self) -> SetId {
        self.last_id += 1;
        self.live.insert(self.last_id);
        self.last_id
    }

    /// The items must be in order. They can be read once [`ItemSets::write`] has been called.
    pub(super) fn add(&mut self, set: SetId, items: Vec<(Bytes, Weights)>) {
        self.unwritten.push((set, items));
    }

    pub fn write(&mut self, scratch: &Scratch) {
        let mut sets = std::mem::take(&mut self.unwritten);
        sets.sort_unstable_by_key(|(set, _)| *set);
        self.runs.add_run(scratch, |run| {
            for (set, items) in sets {
                items.into_iter().for_each(|(item, tally)| run.push(&key_of(set, &item), &encode(tally)));
            }
        });
    }

    pub(super) fn get(&mut self, sets: &[SetId], item: &[u8]) -> Weights {
        sets.iter().map(|set| sum(self.runs.get(&key_of(*set, item)))).fold(Weights::default(), Weights::plus)
    }

    /// Returns the set's items from this one on, in several sequences that are each in order.
    pub(super) fn scan(&self, set: SetId, from: &[u8]) -> impl Iterator<Item = impl Iterator<Item = (Bytes, Weights)>> {
        self.runs.scan(key_of(set, from)).map(move |entries| {
            entries.map_while(move |(key, value)| {
                self.items_scanned.fetch_add(1, Relaxed);
                let (found, item) = split(&key);
                (found == set).then(|| (item.into(), sum([&value[..]].into_iter())))
            })
        })
    }

    /// Returns how many items were scanned since the last call.
    #[inline]
    pub fn take_items_scanned(&mut self) -> usize {
        std::mem::take(self.items_scanned.get_mut())
    }

    /// Gives up what these accumulators have on disk, and returns whether they had anything there.
    #[inline]
    pub fn release(&mut self, values: &[Accumulator]) -> bool {
        let before = self.live.len();
        for value in values {
            if let Accumulator::OnDisk(items) = value {
                items.sets().iter().for_each(|set| _ = self.live.remove(set));
                if self.live.is_empty() {
                    self.runs = SortedRuns::default();
                }
            }
        }
        self.live.len() < before
    }

    pub fn merge_step(&mut self, scratch: &Scratch) -> bool {
        self.runs.merge_step(scratch, |key, values, _, merged| {
            if self.live.contains(&split(key).0) {
                merged.push(key, &encode(sum(values.iter().copied())));
            }
        })
    }
}
