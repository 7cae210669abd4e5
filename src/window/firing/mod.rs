//! When windows are published, corrected and made final. The same logic serves every kind.
//!
//! One message can concern every window of every key. So what it causes is sent a little at a time, in an order that
//! does not depend on where the pauses fall.

mod spilling;

use std::collections::BTreeMap;
use std::hint::black_box;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::emitter::Emitter;
use super::keys::{KEYS_WARMED, KeyId, Keys};
use super::spilled::Spilled;
use super::timers::{KeyIds, Timers};
use super::{Assigner, Extent, Key, KeyWindows, Partial, RecordKind, Step};
use crate::aggregate::{Accumulators, ItemSets};
use crate::time::Time;

/// The number is low, because a publisher may hold many windows in each of its partitions.
const KEYS_THAT_STAY_CACHED: usize = 500;

/// How far time has come. Each bound is inclusive.
#[derive(Clone, Copy, Debug, Default)]
pub struct FiringWatermarks {
    /// Windows that end by this are published.
    pub due: Option<Time>,
    /// Windows that end by this are final.
    pub closed: Option<Time>,
    /// Windows that exist now and end by this are published, once.
    pub tick: Option<Time>,
    /// Running values are to be sent now.
    pub early: bool,
}

/// What the last message has still to send, in this order.
struct PendingFiring {
    /// These are yet to be merged. Only a message whose keys are read from disk pauses among them.
    partials: std::vec::IntoIter<Partial>,
    /// The ends of each key's windows that may need a correction. The next is last.
    revised: Vec<(Key, Extent)>,
    marks: FiringWatermarks,
    /// The keys of the timers up to this have been brought into the cache.
    warm_until: Time,
    /// The keys whose timers for this end are yet to fire. The next is last.
    expired: (Time, KeyIds),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Firing<W> {
    keys: Keys<W>,
    unpublished: Timers,
    published: Timers,
    due: Option<Time>,
    closed: Option<Time>,
    /// No window that ends after this is published. It leads `due` after a tick.
    frontier: Option<Time>,
    /// The ends of each key's windows that changed since running values were last sent.
    changed: BTreeMap<Key, Extent>,
    spilled: Option<Box<Spilled>>,
    sets: ItemSets,
    /// Snapshots are only taken between messages.
    #[serde(skip)]
    pending: Option<PendingFiring>,
    #[serde(skip)]
    values: String,
}

impl<W: KeyWindows> Firing<W> {
    pub(super) fn begin(&mut self, partials: Vec<Partial>, marks: FiringWatermarks, step: Step<'_, '_>) -> bool {
        assert!(self.pending.is_none(), "the last message is not finished");
        let (partials, expired) = (partials.into_iter(), (Time::MIN, KeyIds::new()));
        self.work_through(PendingFiring { partials, revised: Vec::new(), marks, warm_until: Time::MIN, expired }, step)
    }

    pub(super) fn carry_on(&mut self, step: Step<'_, '_>) -> bool {
        self.pending.take().is_none_or(|pending| self.work_through(pending, step))
    }

    /// This and each of its parts return whether they finished before the emitter was full.
    fn work_through(&mut self, mut pending: PendingFiring, step: Step<'_, '_>) -> bool {
        let (mut values, mut sets) = (std::mem::take(&mut self.values), std::mem::take(&mut self.sets));
        let emitter = &mut Emitter::new(step, &mut values, &mut sets);
        let is_finished = self.merge_all(&mut pending, emitter)
            && self.correct(&mut pending.revised, emitter)
            && self.advance(&mut pending, emitter)
            && (!pending.marks.early || self.send_running_values(emitter));
        (self.values, self.sets) = (values, sets);
        if !is_finished {
            self.pending = Some(pending);
            return false;
        }
        self.free_spent();
        if let Some(moves) = self.keys.compact() {
            self.unpublished.follow(&moves);
            self.published.follow(&moves);
        }
        true
    }

    /// With many keys, each look-up waits for memory. In a loop that does nothing else, those waits overlap.
    fn warm(&self, ids: impl Iterator<Item = KeyId>, assigner: &Assigner) {
        if self.keys.len() > KEYS_THAT_STAY_CACHED {
            let ids: SmallVec<_, KEYS_WARMED> = ids.collect();
            black_box(ids.iter().filter_map(|id| self.keys.get(*id)?.1.end_from(Time::MIN, assigner)).max());
        }
    }

    /// Warms the keys of the next few timers that are due, and returns how far those reach.
    fn warm_timers(&self, publish_by: Option<Time>, assigner: &Assigner) -> Time {
        let due = self.unpublished.due_by(publish_by).merge(self.published.due_by(self.closed)).take(KEYS_WARMED);
        let mut last = Time::MAX;
        self.warm(due.inspect(|(end, _)| last = *end).map(|(_, id)| id), assigner);
        last
    }

    fn merge_all(&mut self, pending: &mut PendingFiring, emitter: &mut Emitter<'_, '_>) -> bool {
        let mut warm = 0;
        while let Some(partial) = pending.partials.next() {
            if warm == 0 {
                let next = pending.partials.as_slice().iter().take(KEYS_WARMED);
                self.warm(next.filter_map(|partial| self.keys.find(&partial.key)), emitter.assigner);
                warm = KEYS_WARMED;
            }
            warm -= 1;
            self.merge(partial, &mut pending.revised, emitter);
            if pending.partials.len() == 0 {
                put_in_order(&mut pending.revised);
            } else if emitter.has_loaded_enough() {
                return false;
            }
        }
        true
    }

    fn merge(&mut self, mut partial: Partial, revised: &mut Vec<(Key, Extent)>, emitter: &mut Emitter<'_, '_>) {
        if let Some(closed) = self.closed.filter(|closed| emitter.assigner.is_too_late(partial.extent, *closed)) {
            emitter.refuse(&mut partial);
            let Some(open) = emitter.assigner.still_open(partial.extent, closed) else { return };
            partial.extent = open;
        } else if emitter.is_for_abandoned_window(partial.extent) {
            // The partial is merged all the same, because a later window that it is in may be whole.
            emitter.refuse(&mut partial);
        }
        let Partial { key, extent, values } = partial;
        let found = if self.spilled.is_some() { self.find(&key, emitter) } else { None };
        let id = found.unwrap_or_else(|| self.keys.find_or_add(key));
        let (key, windows) = self.keys.get_mut(id).expect("it was just found");
        let (mut ends, is_new) =
            windows.add(extent, values, emitter.assigner, |start, end, sent| emitter.retract(key, start, end, sent));
        if emitter.rules.early.is_some() {
            note_change(&mut self.changed, key.clone(), ends);
        }
        if is_new
            && let last = emitter.assigner.filled_until(ends.to)
            && last > ends.to
        {
            ends.to = last;
            windows.add(ends, Accumulators::new(), emitter.assigner, |_, _, _| {});
        }
        if Some(ends.from) <= self.frontier {
            revised.push((key.clone(), ends));
        } else if is_new {
            self.unpublished.set(ends.from, id);
        }
    }

    /// Sends a correction for each changed window that is published or due.
    fn correct(&mut self, revised: &mut Vec<(Key, Extent)>, emitter: &mut Emitter<'_, '_>) -> bool {
        while let Some((key, mut ends)) = revised.pop() {
            // Only a disk that fails can lose a key that was just merged into.
            let Some(id) = self.find(&key, emitter) else { continue };
            let (_, windows) = self.keys.get_mut(id).expect("it was just found");
            while let Some(end) = windows.end_from(ends.from, emitter.assigner).filter(|end| *end <= ends.to) {
                if !emitter.take_turn() {
                    revised.push((key, ends));
                    return false;
                }
                let was_published = is_published(windows, end);
                if was_published || Some(end) <= self.due {
                    emitter.send(RecordKind::Correction, &key, windows, end);
                    if !was_published && needs_closing_timer(windows, end, emitter.assigner) {
                        self.published.set(end, id);
                    }
                } else {
                    self.unpublished.set(end, id);
                    if Some(end) > self.frontier {
                        break;
                    }
                }
                ends.from = end.next();
            }
        }
        true
    }

    /// Goes in order of end, because closing a window frees panes that an earlier one may need.
    fn advance(&mut self, pending: &mut PendingFiring, emitter: &mut Emitter<'_, '_>) -> bool {
        let PendingFiring { marks, warm_until, expired: (end, ids), .. } = pending;
        self.closed = self.closed.max(marks.closed);
        self.due = self.due.max(marks.due).max(self.closed);
        self.frontier = self.frontier.max(self.due);
        let publish_by = self.due.max(marks.tick);
        loop {
            if !self.fire_spilled(*end, ids, emitter) {
                return false;
            }
            while let Some(&id) = ids.last() {
                if !emitter.take_turn() {
                    return false;
                }
                ids.pop();
                if ids.len().is_multiple_of(KEYS_WARMED) {
                    self.warm(ids.iter().rev().take(KEYS_WARMED).copied(), emitter.assigner);
                }
                self.fire(id, *end, emitter);
            }
            let firsts = [self.unpublished.first_by(publish_by), self.published.first_by(self.closed)];
            let spilled = self.spilled.as_mut().map_or([None; 2], |spilled| {
                [spilled.unpublished.first_by(publish_by), spilled.published.first_by(self.closed)]
            });
            let Some(next) = firsts.into_iter().chain(spilled).flatten().min() else { return true };
            if next > *warm_until {
                *warm_until = self.warm_timers(publish_by, emitter.assigner);
            }
            (*end, *ids) = (next, self.unpublished.take(next));
            if Some(next) <= self.closed {
                ids.append(&mut self.published.take(next));
            }
            ids.sort_unstable_by_key(|id| self.keys.name(*id));
            ids.dedup();
            ids.reverse();
            self.frontier = self.frontier.max(Some(next));
        }
    }

    fn fire(&mut self, id: KeyId, end: Time, emitter: &mut Emitter<'_, '_>) {
        let Some((key, windows)) = self.keys.get_mut(id) else { return };
        let assigner = emitter.assigner;
        let exists = windows.end_from(end, assigner) == Some(end);
        let was_published = exists && is_published(windows, end);
        // A hopping pane sets a timer for its first window only; each window sets that of the next.
        if let Assigner::Hopping(_) = assigner
            && let Some(next) = windows.end_from(end.next(), assigner)
        {
            let is_closing = was_published && Some(end) <= self.closed;
            if is_closing { &mut self.published } else { &mut self.unpublished }.set(next, id);
        }
        if Some(end) <= self.closed {
            if exists {
                emitter.send_final(key, windows, end);
            }
            if let Some(again) = windows.close(end, assigner, emitter.sets) {
                self.published.set(again, id);
            }
            if windows.is_empty() {
                self.remove(id);
            }
        } else if exists && !was_published {
            emitter.send(RecordKind::OnTime, key, windows, end);
            if needs_closing_timer(windows, end, assigner) {
                self.published.set(end, id);
            }
        }
    }

    fn send_running_values(&mut self, emitter: &mut Emitter<'_, '_>) -> bool {
        while let Some((key, mut ends)) = self.pop_changed() {
            ends.from = self.due.map_or(ends.from, |due| ends.from.max(due.next()));
            let found = (ends.from <= ends.to).then(|| self.find(&key, emitter)).flatten();
            let Some((_, windows)) = found.and_then(|id| self.keys.get_mut(id)) else { continue };
            while let Some(end) = windows.end_from(ends.from, emitter.assigner).filter(|end| *end <= ends.to) {
                if !emitter.take_turn() {
                    self.changed.insert(key, ends);
                    return false;
                }
                if !is_published(windows, end) {
                    emitter.send(RecordKind::Early, &key, windows, end);
                }
                ends.from = end.next();
            }
            if emitter.has_loaded_enough() {
                return false;
            }
        }
        true
    }

    fn pop_changed(&mut self) -> Option<(Key, Extent)> {
        let spilled = self.spilled.as_mut().and_then(|spilled| spilled.pop_changed(self.changed.keys().next()));
        spilled.into_iter().for_each(|(key, ends)| note_change(&mut self.changed, key, ends));
        self.changed.pop_first()
    }

    pub(super) fn frontier(&self) -> Option<Time> {
        self.frontier
    }

    pub(super) fn clear(&mut self) {
        *self = Firing { due: self.due, closed: self.closed, frontier: self.frontier, ..Firing::default() };
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let timers = self.unpublished.heap_bytes() + self.published.heap_bytes();
        self.keys.heap_bytes(W::heap_bytes) + self.changed.len() * 64 + timers
    }
}

fn note_change(changed: &mut BTreeMap<Key, Extent>, key: Key, ends: Extent) {
    changed.entry(key).and_modify(|known| *known = known.joined(ends)).or_insert(ends);
}

/// Joins the ranges that overlap, so that a window gets one correction however many partials changed it.
fn put_in_order(revised: &mut Vec<(Key, Extent)>) {
    revised.sort_unstable();
    revised.dedup_by(|(key, later), (same, earlier)| {
        let overlaps = key == same && later.from <= earlier.to;
        if overlaps {
            earlier.to = earlier.to.max(later.to);
        }
        overlaps
    });
    revised.reverse();
}

/// For a window that was just published. In a run of hopping windows, each gets its timer as the one before closes.
fn needs_closing_timer(windows: &impl KeyWindows, end: Time, assigner: &Assigner) -> bool {
    !matches!(assigner, Assigner::Hopping(_)) || !windows.repeats_previous(end)
}

fn is_published(windows: &impl KeyWindows, end: Time) -> bool {
    windows.sent(end).is_some_and(|sent| sent.is_published)
}
