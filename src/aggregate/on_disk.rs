//! A `distinct`, `top` or `quantile` that has most of its items on disk.
//!
//! The first read goes through all of them. It leaves a summary, so that a correction costs only as much as it changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::item_sets::{ItemSets, SetId, added_up};
use super::tally::{Tally, Weights};
use super::{Accumulator, write_integer, write_number};
use crate::config::{Fraction, Function};
use crate::event::{Decimal, Number};
use crate::spill::Bytes;

/// A quantile's bookmark lies so many values before its answer, because the disk is only read forwards.
const BOOKMARK_LEAD: usize = if cfg!(test) { 2 } else { 2048 };

/// An item is its text, or a number in bytes that sort as numbers do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ItemsOnDisk {
    /// Sessions that merge bring their sets together. New items go to the first.
    sets: SmallVec<SetId, 1>,
    /// These are not on disk yet, and the summary has them.
    held: BTreeMap<Bytes, Weights>,
    /// These have come since the last read.
    news: HashMap<Bytes, Weights>,
    long_item_bytes: usize,
    total: u64,
    summary: Option<Summary>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Summary {
    Distinct(u64),
    /// So many values are below this one.
    Bookmark(Bytes, u64),
    Top(Leaders),
}

#[derive(Clone, Serialize, Deserialize)]
struct Leaders {
    k: usize,
    is_weighted: bool,
    ranked: BTreeMap<(Reverse<(Decimal, u64)>, Bytes), Weights>,
}

impl Leaders {
    fn score(&self, tally: Weights) -> Reverse<(Decimal, u64)> {
        Reverse((tally.sum, if self.is_weighted { 0 } else { tally.count }))
    }

    fn offer(&mut self, item: Bytes, tally: Weights) {
        let rank = (self.score(tally), item);
        if self.ranked.len() < self.k || self.ranked.last_key_value().is_some_and(|(last, _)| rank < *last) {
            self.ranked.insert(rank, tally);
        }
        if self.ranked.len() > self.k {
            self.ranked.pop_last();
        }
    }

    /// Returns false if a leader has fallen, since any other item may then have passed it.
    fn update(&mut self, item: Bytes, before: Weights, after: Weights) -> bool {
        let was_leader = self.ranked.remove(&(self.score(before), item.clone())).is_some();
        self.offer(item, after);
        !was_leader || after.sum >= before.sum
    }

    fn write(&self, function: Function, to: &mut String) {
        let mut top = Accumulator::new(function);
        for ((_, item), tally) in &self.ranked {
            let item = CompactString::from_utf8_lossy(item);
            match &mut top {
                Accumulator::WeightedItems(items) => items.add(&item, *tally),
                Accumulator::Items(items) => items.add(&item, tally.count),
                _ => unreachable!("only a `top` has leaders"),
            };
        }
        top.write(function, &mut ItemSets::default(), to);
    }
}

/// Shows `take` the items that an accumulator has in memory. An item may come twice.
fn each_item(accumulator: &Accumulator, mut take: impl FnMut(&[u8], Weights)) {
    let times = |count| Weights { sum: Decimal::ZERO, count };
    match accumulator {
        Accumulator::Items(items) => items.iter().for_each(|(item, count)| take(item.as_bytes(), times(count))),
        Accumulator::WeightedItems(items) => items.iter().for_each(|(item, tally)| take(item.as_bytes(), tally)),
        Accumulator::Samples(all) => all.iter().for_each(|(value, count)| take(&value.sortable(), times(count))),
        Accumulator::OnDisk(items) => items.held.iter().chain(&items.news).for_each(|(item, tally)| take(item, *tally)),
        _ => unreachable!("only these have items"),
    }
}

impl ItemsOnDisk {
    pub(super) fn sets(&self) -> &[SetId] {
        &self.sets
    }

    pub(super) fn items_in_memory(&self) -> usize {
        self.held.len() + self.news.len()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.items_in_memory() * size_of::<(Bytes, Weights)>() * 7 / 4 + self.long_item_bytes
    }

    /// Moves the accumulator's items to the sets.
    pub(super) fn shed(accumulator: &mut Accumulator, sets: &mut ItemSets) {
        if let Accumulator::OnDisk(own) = accumulator
            && own.summary.is_some()
        {
            own.settle(sets);
        }
        let mut items = Vec::<(Bytes, _)>::new();
        each_item(accumulator, |item, tally| items.push((item.into(), tally)));
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let rest = match accumulator {
            Accumulator::OnDisk(own) => (std::mem::take(&mut own.sets), own.total, own.summary.take()),
            _ => ([sets.new_set()].into(), items.iter().map(|(_, tally)| tally.count).sum(), None),
        };
        let rest = ItemsOnDisk { sets: rest.0, total: rest.1, summary: rest.2, ..ItemsOnDisk::default() };
        sets.add(rest.sets[0], added_up(items.into_iter()).collect());
        *accumulator = Accumulator::OnDisk(rest.into());
    }

    pub(super) fn merge(&mut self, other: &Accumulator) {
        let total_before = self.total;
        each_item(other, |item, more| {
            let item = Bytes::from(item);
            let long_bytes = if item.spilled() { item.len() } else { 0 };
            let tally = self.news.entry(item).or_insert_with(|| {
                self.long_item_bytes += long_bytes;
                Weights::default()
            });
            (*tally, self.total) = (tally.plus(more), self.total + more.count);
        });
        if let Accumulator::OnDisk(other) = other {
            self.sets.extend(&other.sets);
            (self.total, self.summary) = (total_before + other.total, None);
        }
    }

    /// Brings the news into the summary.
    fn settle(&mut self, sets: &mut ItemSets) {
        // In order, neighbours share their reads.
        for (item, more) in std::mem::take(&mut self.news).into_iter().sorted_unstable_by(|a, b| a.0.cmp(&b.0)) {
            let held = self.held.entry(item.clone()).or_default();
            let held_before = std::mem::replace(held, held.plus(more));
            let mut before = || held_before.plus(sets.get(&self.sets, &item));
            match &mut self.summary {
                Some(Summary::Distinct(count)) => *count += u64::from(held_before.count == 0 && before().count == 0),
                Some(Summary::Bookmark(mark, below)) if item < *mark => *below += more.count,
                Some(Summary::Top(leaders)) => {
                    let before = before();
                    if !leaders.update(item, before, before.plus(more)) {
                        self.summary = None;
                    }
                }
                Some(Summary::Bookmark(..)) | None => {}
            }
        }
    }

    /// Returns the items from this one on, in order. There must be no news.
    fn scan<'a>(&'a self, from: &'a [u8], sets: &'a ItemSets) -> impl Iterator<Item = (Bytes, Weights)> {
        let held = self.held.range::<[u8], _>((Bound::Included(from), Bound::Unbounded));
        let stored = self.sets.iter().flat_map(|set| sets.scan(*set, from)).map(Either::Left);
        let all = stored.chain([Either::Right(held.map(|(item, tally)| (item.clone(), *tally)))]);
        added_up(all.kmerge_by(|a, b| a.0 < b.0))
    }

    pub(super) fn write(&mut self, function: Function, sets: &mut ItemSets, to: &mut String) {
        self.settle(sets);
        let summary = self.summary.take();
        self.summary = Some(match function {
            Function::Quantile { q, .. } => {
                let (value, bookmark) = self.quantile(q, summary, sets);
                write_number(value, to);
                bookmark
            }
            Function::Top { k } | Function::WeightedTop { k } => {
                let leaders = if let Some(Summary::Top(leaders)) = summary {
                    leaders
                } else {
                    let is_weighted = matches!(function, Function::WeightedTop { .. });
                    let mut leaders = Leaders { k: k as usize, is_weighted, ranked: BTreeMap::new() };
                    self.scan(&[], sets).for_each(|(item, tally)| leaders.offer(item, tally));
                    leaders
                };
                leaders.write(function, to);
                Summary::Top(leaders)
            }
            _ => {
                let count = if let Some(Summary::Distinct(count)) = summary {
                    count
                } else {
                    self.scan(&[], sets).count() as u64
                };
                write_integer(count, to);
                Summary::Distinct(count)
            }
        });
    }

    fn quantile(&self, q: Fraction, summary: Option<Summary>, sets: &ItemSets) -> (Option<Number>, Summary) {
        let rank = q.rank(self.total).unwrap_or(0);
        let (from, mut below) = match summary {
            Some(Summary::Bookmark(mark, below)) if below <= rank => (mark, below),
            _ => Default::default(),
        };
        let mut passed = VecDeque::new();
        for (value, Weights { count, .. }) in self.scan(&from, sets) {
            if passed.len() > BOOKMARK_LEAD {
                passed.pop_front();
            }
            passed.push_back((value, below));
            below += count;
            if rank < below {
                break;
            }
        }
        let answer = passed.back().and_then(|(value, _)| Some(Number::from_sortable(*value.first_chunk()?)));
        let (mark, below) = passed.pop_front().unwrap_or_default();
        (answer, Summary::Bookmark(mark, below))
    }
}
