//! What each item adds up to: the exact `distinct` and `top`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::tally::Tally;
use crate::event::write_json_string;

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound(serialize = "T: Serialize", deserialize = "T: Deserialize<'de>"))]
pub struct Items<T: Tally> {
    counts: HashMap<CompactString, T>,
    /// The bytes of items too long to be held inline.
    spilled_bytes: usize,
    /// Most windows are read once, so this is built by the second read and kept up from then on.
    #[serde(skip)]
    ranking: Option<BTreeSet<(Reverse<T::Score>, CompactString)>>,
    #[serde(skip)]
    was_read: bool,
}

impl<T: Tally> Default for Items<T> {
    fn default() -> Items<T> {
        Items { counts: HashMap::default(), spilled_bytes: 0, ranking: None, was_read: false }
    }
}

impl<T: Tally> Items<T> {
    /// Returns whether the item is new.
    pub fn add(&mut self, item: &CompactString, more: T) -> bool {
        let before = match self.counts.get_mut(item) {
            Some(tally) => std::mem::replace(tally, tally.plus(more)),
            None => {
                self.spilled_bytes += spilled(item);
                self.counts.insert(item.clone(), more).unwrap_or_default()
            }
        };
        self.rerank(item, before, before.plus(more));
        before == T::default()
    }

    pub fn merge(&mut self, other: &Items<T>) {
        for (item, more) in &other.counts {
            self.add(item, *more);
        }
    }

    pub fn subtract(&mut self, other: &Items<T>) {
        for (item, less) in &other.counts {
            let tally = self.counts.get_mut(item).expect("only what was merged is subtracted");
            let (before, after) = (*tally, tally.minus(*less));
            *tally = after;
            if after == T::default() {
                self.spilled_bytes -= spilled(item);
                self.counts.remove(item);
            }
            self.rerank(item, before, after);
        }
    }

    fn rerank(&mut self, item: &CompactString, before: T, after: T) {
        if let Some(ranking) = &mut self.ranking {
            let mut entry = (Reverse(before.score()), item.clone());
            ranking.remove(&entry);
            if after != T::default() {
                entry.0 = Reverse(after.score());
                ranking.insert(entry);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&CompactString, T)> {
        self.counts.iter().map(|(item, tally)| (item, *tally))
    }

    pub fn distinct(&self) -> usize {
        self.counts.len()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + (self.counts.len() * size_of::<(CompactString, T)>() * 7 / 4 + self.spilled_bytes)
                * (1 + usize::from(self.ranking.is_some()))
    }

    /// The highest score first; ties by name.
    pub fn write_top(&mut self, k: usize, to: &mut String) {
        let entries = || self.counts.iter().map(|(item, count)| (Reverse(count.score()), item));
        if std::mem::replace(&mut self.was_read, true) && self.ranking.is_none() && self.counts.len() > 4 * k {
            self.ranking = Some(entries().map(|(count, item)| (count, item.clone())).collect());
        }
        let mut top: Vec<_> = match &self.ranking {
            Some(ranking) => ranking.iter().take(k).map(|(count, item)| (*count, item)).collect(),
            None => entries().collect(),
        };
        if top.len() > k {
            top.select_nth_unstable(k);
            top.truncate(k);
        }
        top.sort_unstable();
        to.push('[');
        for (place, (Reverse(count), item)) in top.into_iter().enumerate() {
            to.push_str(if place == 0 { "{\"item\":" } else { ",{\"item\":" });
            write_json_string(item, to);
            to.push(',');
            T::write(count, to);
            to.push('}');
        }
        to.push(']');
    }
}

fn spilled(item: &str) -> usize {
    if item.len() > size_of::<CompactString>() { item.len() } else { 0 }
}
