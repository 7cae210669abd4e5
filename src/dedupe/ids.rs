//! The ids that one judge remembers, in 20 to 31 bytes each, or on disk.
//!
//! A general hash table doubles, which leaves it up to 56% empty and needs both sizes at once. These grow by about a third,
//! one shard at a time, and drop expired ids as they do.

use std::hint::black_box;

use crate::format::{Expiry, IdHash};
use crate::spill::{Scratch, SortedRuns};

const SHARDS: usize = 16;
const FULL_PERCENT: usize = 82;
const REBUILT_PERCENT: usize = 60;

/// An empty slot has the expiry 0.
#[derive(Clone, Copy, Default)]
struct Slot {
    id: IdHash,
    expiry: Expiry,
}

#[derive(Default)]
struct Shard {
    slots: Vec<Slot>,
    taken: usize,
}

#[derive(Default)]
pub struct Ids {
    shards: [Shard; SHARDS],
    spilled: Option<Box<SpilledIds>>,
    /// Ids with this expiry or an earlier one count as absent.
    pub forgotten: Expiry,
}

#[derive(Default)]
struct SpilledIds {
    runs: SortedRuns<true>,
    last_expiry: Expiry,
    may_need_merging: bool,
}

fn expiry_in(value: &[u8]) -> Expiry {
    Expiry::from_le_bytes(value.try_into().expect("a block's checksum is checked"))
}

fn shard_of(id: &IdHash) -> usize {
    usize::from(id[11]) % SHARDS
}

impl Shard {
    #[inline]
    fn home(&self, id: &IdHash) -> usize {
        let bits = u64::from_le_bytes(*id.first_chunk().expect("an id is longer"));
        ((u128::from(bits) * self.slots.len() as u128) >> 64) as usize
    }

    /// Returns the id's slot, or the empty one where it belongs.
    #[inline]
    fn slot(&mut self, id: &IdHash) -> &mut Slot {
        let mut at = self.home(id);
        while self.slots[at].expiry != 0 && self.slots[at].id != *id {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        &mut self.slots[at]
    }

    fn rebuild(&mut self, forgotten: Expiry) {
        let old = std::mem::take(&mut self.slots);
        let live = || old.iter().filter(|slot| slot.expiry > forgotten);
        self.taken = live().count();
        self.slots = vec![Slot::default(); (self.taken + 4) * 100 / REBUILT_PERCENT];
        live().for_each(|slot| *self.slot(&slot.id) = *slot);
    }
}

impl Ids {
    /// Returns whether the id was there already. Every copy prolongs it, so a replay needs no verdict to find the same ids.
    #[inline]
    pub fn insert(&mut self, id: IdHash, expiry: Expiry) -> bool {
        let shard = &mut self.shards[shard_of(&id)];
        if (shard.taken + 1) * 100 > shard.slots.len() * FULL_PERCENT {
            shard.rebuild(self.forgotten);
        }
        let slot = shard.slot(&id);
        let before = std::mem::replace(slot, Slot { id, expiry: expiry.max(slot.expiry) }).expiry;
        shard.taken += usize::from(before == 0);
        let is_live = |expiry| expiry > self.forgotten;
        is_live(before)
            || self.spilled.as_mut().is_some_and(|spilled| spilled.runs.get(&id).map(expiry_in).any(is_live))
    }

    /// Moves all ids to disk.
    pub fn spill(&mut self, scratch: &Scratch) {
        let mut slots = Vec::with_capacity(self.len_in_memory());
        for shard in std::mem::take(&mut self.shards) {
            slots.extend(shard.slots.into_iter().filter(|slot| slot.expiry > self.forgotten));
        }
        slots.sort_unstable_by_key(|slot| slot.id);
        let spilled = self.spilled.get_or_insert_default();
        spilled.last_expiry = slots.iter().map(|slot| slot.expiry).fold(spilled.last_expiry, Expiry::max);
        spilled
            .runs
            .add_run(scratch, |run| slots.iter().for_each(|slot| run.push(&slot.id, &slot.expiry.to_le_bytes())));
        spilled.may_need_merging = true;
    }

    /// Merges a little of what is on disk, which drops expired ids. Returns whether there was anything to merge.
    pub fn merge_step(&mut self, scratch: &Scratch) -> bool {
        self.spilled.take_if(|spilled| spilled.last_expiry <= self.forgotten);
        let Some(spilled) = self.spilled.as_mut().filter(|spilled| spilled.may_need_merging) else { return false };
        spilled.may_need_merging = spilled.runs.merge_step(scratch, |id, values, _, merged| {
            let last = values.iter().copied().map(expiry_in).max().filter(|last| *last > self.forgotten);
            last.into_iter().for_each(|last| merged.push(id, &last.to_le_bytes()));
        });
        spilled.may_need_merging
    }

    /// Brings these ids' slots into the cache. In a loop that does nothing else, the waits for memory overlap.
    pub fn warm<'a>(&self, ids: impl Iterator<Item = &'a IdHash>) {
        let expiry = |id| {
            let shard = &self.shards[shard_of(id)];
            shard.slots.get(shard.home(id)).map_or(0, |slot| slot.expiry)
        };
        black_box(ids.map(expiry).max());
    }

    pub fn free_expired(&mut self) {
        self.shards.iter_mut().for_each(|shard| shard.rebuild(self.forgotten));
    }

    /// The count includes expired ids that are not freed yet, and an id that is on disk may count twice.
    pub fn len(&self) -> usize {
        self.len_in_memory() + self.spilled.as_ref().map_or(0, |spilled| spilled.runs.len())
    }

    pub fn len_in_memory(&self) -> usize {
        self.shards.iter().map(|shard| shard.taken).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        self.shards.iter().map(|shard| size_of_val(&shard.slots[..])).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_while_ids_come_and_expire() {
        let (mut ids, live) = compared_with_a_plain_map(200_000, |ids, step| {
            assert!(step % 1000 > 0 || ids.heap_bytes() <= 27 * ids.len() + 2000);
        });
        ids.free_expired();
        assert_eq!(ids.len(), live);
    }

    #[test]
    fn ids_on_disk_count_until_they_expire() {
        let scratch = Scratch::default();
        let (mut ids, live) = compared_with_a_plain_map(60_000, |ids, step| {
            ids.merge_step(&scratch);
            if step % 700 == 0 {
                ids.spill(&scratch);
            }
        });
        assert!(ids.len_in_memory() < 700 && (live..3 * live).contains(&ids.len()), "{} for {live}", ids.len());
        ids.forgotten = 2000;
        ids.merge_step(&scratch);
        assert_eq!(scratch.bytes(), 0);
    }

    /// Also returns how many ids have not expired.
    fn compared_with_a_plain_map(steps: u32, after_step: impl Fn(&mut Ids, u32)) -> (Ids, usize) {
        let (random, mut ids, mut plain) = (&mut fastrand::Rng::with_seed(1), Ids::default(), HashMap::new());
        for step in 0..steps {
            let hash = xxhash_rust::xxh3::xxh3_128(&random.u32(..step / 2 + 1).to_le_bytes()).to_le_bytes();
            let (id, expiry) = (*hash.first_chunk().unwrap(), step / 100 + random.u32(1..500));
            ids.forgotten = step / 100;
            let known: &mut Expiry = plain.entry(id).or_default();
            assert_eq!(ids.insert(id, expiry), *known > ids.forgotten);
            *known = expiry.max(*known);
            after_step(&mut ids, step);
        }
        let live = plain.values().filter(|expiry| **expiry > ids.forgotten).count();
        (ids, live)
    }
}
