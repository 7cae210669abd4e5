//! Each key's windows, found by the key or by a short id.
//!
//! Sessions come and go all the time, which keeps a hash table half empty. So the table holds only ids.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use slotmap::{SlotMap, SparseSecondaryMap};

use super::Key;

const SLOTS_NOT_WORTH_FREEING: usize = if cfg!(test) { 2 } else { 1 << 14 };

slotmap::new_key_type! {
    /// An id names nothing once its key is removed.
    pub struct KeyId;
}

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

    pub fn remove(&mut self, id: KeyId) {
        let Some((key, _)) = self.slots.remove(id) else { return };
        self.ids.find_entry(self.hasher.hash_one(&key), |other| *other == id).expect("every key is listed").remove();
    }

    /// Frees the room that a burst of keys has left. If it does, each key has a new id, which it returns by the old one.
    pub fn compact(&mut self) -> Option<SparseSecondaryMap<KeyId, KeyId>> {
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
