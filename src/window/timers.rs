//! Which keys have a window that ends when.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::keys::{KeyId, Keys, NewIds};
use crate::time::Time;

/// Keys by the end of a window. Stale and repeated entries are harmless.
#[derive(Default, Serialize, Deserialize)]
pub struct Timers(BTreeMap<Time, KeyIds>);

/// Sessions and sliding windows end at any millisecond, so few share a timer.
pub type KeyIds = SmallVec<KeyId, 2>;

impl Timers {
    #[inline]
    pub fn set(&mut self, end: Time, id: KeyId) {
        self.0.entry(end).or_default().push(id);
    }

    pub fn first_by(&self, mark: Option<Time>) -> Option<Time> {
        self.0.keys().next().copied().filter(|end| Some(*end) <= mark)
    }

    pub fn due_by(&self, mark: Option<Time>) -> impl Iterator<Item = (Time, KeyId)> {
        let due = self.0.iter().take_while(move |(end, _)| Some(**end) <= mark);
        due.flat_map(|(end, ids)| ids.iter().map(|id| (*end, *id)))
    }

    pub fn take(&mut self, end: Time) -> KeyIds {
        self.0.remove(&end).unwrap_or_default()
    }

    pub fn follow(&mut self, moves: &NewIds) {
        for ids in self.0.values_mut() {
            *ids = ids.iter().filter_map(|id| moves.get(*id).copied()).collect();
        }
    }

    /// Returns them in the order in which they fire. A stale one has an empty name, and stays because it moves the frontier.
    pub fn into_named<W: Default>(self, keys: &Keys<W>) -> impl Iterator<Item = (Time, &str)> {
        self.0.into_iter().flat_map(move |(end, ids)| {
            let mut names = keys.in_order(ids, |_| 0).map(|(key, _)| key.as_str()).peekable();
            let stale = names.peek().is_none().then_some("");
            stale.into_iter().chain(names).map(move |name| (end, name))
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.values().map(|ids| 40 + ids.capacity() * size_of::<KeyId>()).sum()
    }
}
