//! Each key's windows, found by the key or by a short id.
//!
//! Sessions come and go all the time, which keeps a hash table half empty. So the table holds only ids.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use slotmap::{SlotMap, SparseSecondaryMap};

use super::Key;

/// Enough keys that their waits for memory overlap, and few enough to stay in the cache until their turn.
pub const KEYS_WARMED: usize = 64;
const SLOTS_NOT_WORTH_FREEING: usize = if cfg!(test) { 2 } else { 1 << 14 };

slotmap::new_key_type! {
    /// An id names nothing once its key is removed.
    pub struct KeyId;
}

/// Each key's new id is here by its old one.
pub type NewIds = SparseSecondaryMap<KeyId, KeyId>;

type Slots<W> = SlotMap<KeyId, (Key, W)>;

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "Slots<W>")]
pub struct Keys<W> {
    slots: Slots<W>,
    #[serde(skip)]
    ids: HashTable<KeyId>,
    #[serde(skip)]
    hasher: RandomState,
}

impl<W> From<Slots<W>> for Keys<W> {
    fn from(slots: Slots<W>) -> Keys<W> {
        let (mut ids, hasher) = (HashTable::with_capacity(slots.len()), RandomState::default());
        let hash = |id: &KeyId| hasher.hash_one(&slots[*id].0);
        for id in slots.keys() {
            ids.insert_unique(hash(&id), id, hash);
        }
        Keys { slots, ids, hasher }
    }
}

impl<W: Default> Keys<W> {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn find(&self, key: &Key) -> Option<KeyId> {
        self.ids.find(self.hasher.hash_one(key), |id| self.slots[*id].0 == *key).copied()
    }

    pub fn find_or_add(&mut self, key: Key) -> KeyId {
        let Keys { slots, ids, hasher } = self;
        let entry = ids.entry(hasher.hash_one(&key), |id| slots[*id].0 == key, |id| hasher.hash_one(&slots[*id].0));
        *entry.or_insert_with(|| slots.insert((key, W::default()))).get()
    }

    pub fn get(&self, id: KeyId) -> Option<&(Key, W)> {
        self.slots.get(id)
    }

    /// Output is sorted by this, because ids differ after a snapshot is loaded.
    pub fn name(&self, id: KeyId) -> Option<&Key> {
        self.get(id).map(|(key, _)| key)
    }

    pub fn get_mut(&mut self, id: KeyId) -> Option<(&Key, &mut W)> {
        self.slots.get_mut(id).map(|(key, windows)| (&*key, windows))
    }

    /// The key must be new.
    pub fn add(&mut self, key: Key, windows: W) -> KeyId {
        let id = self.find_or_add(key);
        self.slots[id].1 = windows;
        id
    }

    #[inline]
    pub fn remove(&mut self, id: KeyId) -> Option<(Key, W)> {
        let (key, windows) = self.slots.remove(id)?;
        self.ids.find_entry(self.hasher.hash_one(&key), |other| *other == id).expect("every key is listed").remove();
        Some((key, windows))
    }

    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.slots.keys()
    }

    pub fn windows_mut(&mut self) -> impl Iterator<Item = (KeyId, &mut W)> {
        self.slots.iter_mut().map(|(id, (_, windows))| (id, windows))
    }

    /// Returns each of these keys once, in order of name.
    ///
    /// `warm` reads a little of a key's windows. In a loop that does nothing else, the waits for memory overlap.
    pub fn in_order(
        &self,
        ids: impl IntoIterator<Item = KeyId>,
        warm: impl Fn(&W) -> usize,
    ) -> impl Iterator<Item = &(Key, W)> {
        // The first bytes settle nearly every comparison, without a look at the key, which is rarely in the cache.
        let start = |key: &Key| u128::from_be_bytes(std::array::from_fn(|at| *key.as_bytes().get(at).unwrap_or(&0)));
        let mut order: Vec<_> = ids.into_iter().filter_map(|id| Some((start(self.name(id)?), id))).collect();
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| self.name(a.1).cmp(&self.name(b.1))));
        order.dedup();
        (0..order.len()).map(move |at| {
            if at % KEYS_WARMED == 0 {
                let next = order[at..].iter().take(KEYS_WARMED).map(|(_, id)| &self.slots[*id]);
                black_box(next.map(|(key, windows)| key.len() ^ warm(windows)).max());
            }
            &self.slots[order[at].1]
        })
    }

    /// Frees the room that a burst of keys has left. If it does, each key has a new id.
    pub fn compact(&mut self) -> Option<NewIds> {
        if self.slots.capacity() <= SLOTS_NOT_WORTH_FREEING.max(8 * self.len()) {
            return None;
        }
        let mut slots = Slots::with_capacity_and_key(self.len());
        let moves = self.slots.drain().map(|(id, entry)| (id, slots.insert(entry))).collect();
        *self = slots.into();
        Some(moves)
    }

    pub fn heap_bytes(&self, of_windows: impl Fn(&W) -> usize) -> usize {
        let spilled = |key: &Key| if key.is_heap_allocated() { key.len() } else { 0 };
        let held: usize = self.slots.values().map(|(key, windows)| spilled(key) + of_windows(windows)).sum();
        self.slots.capacity() * size_of::<(Key, W, u32)>() + self.ids.allocation_size() + held
    }
}
