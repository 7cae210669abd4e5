//! How often each item was seen: the exact `distinct` and `top`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::write_integer;
use crate::event::write_json_string;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Items {
    counts: HashMap<CompactString, u64>,
    /// The bytes of items too long to be held inline.
    spilled_bytes: usize,
    /// Most windows are read once, so this is built by the second read and kept up from then on.
    #[serde(skip)]
    ranking: Option<BTreeSet<(Reverse<u64>, CompactString)>>,
    #[serde(skip)]
    was_read: bool,
}

impl Items {
    /// Returns whether the item is new.
    pub fn add(&mut self, item: &CompactString, times: u64) -> bool {
        let before = match self.counts.get_mut(item) {
            Some(count) => std::mem::replace(count, *count + times),
            None => {
                self.spilled_bytes += spilled(item);
                self.counts.insert(item.clone(), times).unwrap_or(0)
            }
        };
        self.rerank(item, before, before + times);
        before == 0
    }

    pub fn merge(&mut self, other: &Items) {
        for (item, times) in &other.counts {
            self.add(item, *times);
        }
    }

    pub fn subtract(&mut self, other: &Items) {
        for (item, times) in &other.counts {
            let count = self.counts.get_mut(item).expect("only what was merged is subtracted");
            *count -= times;
            let after = *count;
            if after == 0 {
                self.spilled_bytes -= spilled(item);
                self.counts.remove(item);
            }
            self.rerank(item, after + times, after);
        }
    }

    fn rerank(&mut self, item: &CompactString, before: u64, after: u64) {
        if let Some(ranking) = &mut self.ranking {
            let mut entry = (Reverse(before), item.clone());
            ranking.remove(&entry);
            if after > 0 {
                entry.0 = Reverse(after);
                ranking.insert(entry);
            }
        }
    }

    pub fn distinct(&self) -> usize {
        self.counts.len()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Items>() + (self.counts.len() * 56 + self.spilled_bytes) * (1 + usize::from(self.ranking.is_some()))
    }

    /// The most frequent first; ties by name.
    pub fn write_top(&mut self, k: usize, to: &mut String) {
        let entries = || self.counts.iter().map(|(item, count)| (Reverse(*count), item));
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
            to.push_str(",\"count\":");
            write_integer(count, to);
            to.push('}');
        }
        to.push(']');
    }
}

fn spilled(item: &str) -> usize {
    if item.len() > size_of::<CompactString>() { item.len() } else { 0 }
}
