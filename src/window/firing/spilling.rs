//! Moves a window's keys to disk and back. It may happen between any two steps, and changes no record.

use std::sync::Arc;

use super::{Firing, KeyIds};
use crate::spill::{Piece, Scratch};
use crate::time::Time;
use crate::window::emitter::Emitter;
use crate::window::keys::KeyId;
use crate::window::{Key, KeyWindows};

/// A key that is this heavy even without its items has a great many panes, so it is busy and would be read back at once.
const HEAVY_KEY_BYTES: usize = if cfg!(test) { 6 << 10 } else { 4 << 20 };
const HEAVY_KEYS_KEPT: usize = if cfg!(test) { 1 } else { 4 };

impl<W: KeyWindows> Firing<W> {
    pub(in crate::window) fn spill(&mut self, scratch: &Scratch) {
        if let Some((end, ids)) = self.pending.as_mut().map(|pending| &mut pending.expired) {
            std::mem::take(ids).into_iter().for_each(|id| self.unpublished.set(*end, id));
        }
        let (mut keys, mut heavy) = (std::mem::take(&mut self.keys), Vec::new());
        for (id, windows) in keys.windows_mut() {
            if windows.heap_bytes() > W::BYTES_WORTH_SHEDDING {
                windows.shed(&mut self.sets);
                heavy.extend((heavy.len() < HEAVY_KEYS_KEPT && windows.heap_bytes() > HEAVY_KEY_BYTES).then_some(id));
            }
        }
        self.sets.write(scratch);
        let spilled = self.spilled.get_or_insert_default();
        spilled.unpublished.add(std::mem::take(&mut self.unpublished).into_named(&keys), scratch);
        spilled.published.add(std::mem::take(&mut self.published).into_named(&keys), scratch);
        spilled.add_changed(std::mem::take(&mut self.changed), scratch);
        for (key, windows) in heavy.into_iter().filter_map(|id| keys.remove(id)) {
            self.keys.add(key, windows);
        }
        spilled.add_keys(keys.in_order(keys.ids(), W::heap_bytes), scratch);
    }

    /// Finds a key in memory, or brings it there.
    pub(super) fn find(&mut self, key: &Key, emitter: &mut Emitter<'_, '_>) -> Option<KeyId> {
        self.keys.find(key).or_else(|| {
            let (windows, bytes) = self.spilled.as_mut()?.windows(key)?;
            emitter.loaded_bytes += bytes;
            Some(self.keys.add(key.clone(), windows))
        })
    }

    /// An empty copy of the key stays in memory while it has an older one to hide.
    pub(super) fn remove(&mut self, id: KeyId) {
        let Some((key, windows)) = self.keys.get_mut(id) else { return };
        self.changed.remove(key);
        if self.spilled.as_ref().is_some_and(|spilled| spilled.may_have(key)) {
            *windows = W::default();
        } else {
            self.keys.remove(id);
        }
    }

    /// Fires the timers at `end` that are on disk, and those of `ids` that come before them. Returns whether it finished.
    pub(super) fn fire_spilled(&mut self, end: Time, ids: &mut KeyIds, emitter: &mut Emitter<'_, '_>) -> bool {
        let (is_closed, mut buffer) = (Some(end) <= self.closed, Vec::new());
        while let Some(spilled) = &mut self.spilled
            && let Some(key) = spilled.first_expired(end, is_closed)
        {
            if !emitter.take_turn() {
                return false;
            }
            let next_in_memory = ids.last().map(|id| self.keys.name(*id).cmp(&Some(&key)));
            if next_in_memory.is_none_or(|order| order.is_ge()) {
                spilled.pop_expired(end, is_closed, &key, &mut buffer);
            }
            let id =
                if next_in_memory.is_some_and(|order| order.is_le()) { ids.pop() } else { self.find(&key, emitter) };
            id.into_iter().for_each(|id| self.fire(id, end, emitter));
        }
        true
    }

    /// Frees the disk once nothing on it counts. No message may be unfinished, since its keys may lack their timers.
    pub(super) fn free_spent(&mut self) {
        if self.spilled.take_if(|spilled| spilled.is_spent()).is_some() {
            let empty: Vec<_> =
                self.keys.windows_mut().filter(|(_, windows)| windows.is_empty()).map(|(id, _)| id).collect();
            empty.into_iter().for_each(|id| _ = self.keys.remove(id));
        }
    }

    pub(in crate::window) fn merge_step(&mut self, scratch: &Scratch) -> bool {
        self.spilled.as_mut().is_some_and(|spilled| spilled.merge_step(scratch)) | self.sets.merge_step(scratch)
    }

    pub(in crate::window) fn pieces(&self) -> Vec<Arc<Piece>> {
        self.spilled.iter().flat_map(|spilled| spilled.pieces()).chain(self.sets.pieces()).cloned().collect()
    }
}
