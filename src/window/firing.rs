//! When windows are published, corrected and made final. The same logic serves every kind.
//!
//! One message can concern every window of every key. So what it causes is sent a little at a time, in an order that
//! does not depend on where the pauses fall.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::emitter::Emitter;
use super::keys::KeyId;
use super::keys::Keys;
use super::{Assigner, Extent, Key, KeyWindows, Partial, RecordKind, Step};
use crate::aggregate::Accumulators;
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

/// Keys by the end of a window. Stale and repeated entries are harmless.
#[derive(Default, Serialize, Deserialize)]
struct Timers(BTreeMap<Time, KeyIds>);

/// Sessions and sliding windows end at any millisecond, so few share a timer.
type KeyIds = SmallVec<KeyId, 2>;

impl Timers {
    fn set(&mut self, end: Time, id: KeyId) {
        self.0.entry(end).or_default().push(id);
    }

    fn first_by(&self, mark: Option<Time>) -> Option<Time> {
        self.0.keys().next().copied().filter(|end| Some(*end) <= mark)
    }

    fn keys_by(&self, mark: Option<Time>) -> impl Iterator<Item = KeyId> {
        self.0.iter().take_while(move |(end, _)| Some(**end) <= mark).flat_map(|(_, ids)| ids.iter().copied())
    }

    fn take(&mut self, end: Time) -> KeyIds {
        self.0.remove(&end).unwrap_or_default()
    }
}

/// What the last message has still to send, in this order.
struct PendingFiring {
    /// The ends of each key's windows that may need a correction. The next is last.
    revised: Vec<(KeyId, Extent)>,
    marks: FiringWatermarks,
    /// Whether the keys that these marks concern have been brought into the cache.
    is_warm: bool,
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
    /// Snapshots are only taken between messages.
    #[serde(skip)]
    pending: Option<PendingFiring>,
    #[serde(skip)]
    scratch: String,
}

impl<W: KeyWindows> Firing<W> {
    pub(super) fn begin(&mut self, partials: Vec<Partial>, marks: FiringWatermarks, step: Step<'_, '_>) -> bool {
        assert!(self.pending.is_none(), "the last message is not finished");
        let mut values = std::mem::take(&mut self.scratch);
        let mut emitter = Emitter::new(step, &mut values);
        let mut revised = Vec::new();
        self.warm(partials.iter().filter_map(|partial| self.keys.find(&partial.key)), emitter.assigner);
        for partial in partials {
            self.merge(partial, &mut revised, &mut emitter);
        }
        self.put_in_order(&mut revised);
        let pending = PendingFiring { revised, marks, is_warm: false, expired: (Time::MIN, KeyIds::new()) };
        let is_finished = self.work_through(pending, &mut emitter);
        self.scratch = values;
        is_finished
    }

    pub(super) fn carry_on(&mut self, step: Step<'_, '_>) -> bool {
        let Some(pending) = self.pending.take() else { return true };
        let mut values = std::mem::take(&mut self.scratch);
        let mut emitter = Emitter::new(step, &mut values);
        let is_finished = self.work_through(pending, &mut emitter);
        self.scratch = values;
        is_finished
    }

    /// This and each of its parts return whether they finished before the emitter was full.
    fn work_through(&mut self, mut pending: PendingFiring, emitter: &mut Emitter<'_, '_>) -> bool {
        let is_finished = self.correct(&mut pending.revised, emitter)
            && self.advance(&mut pending, emitter)
            && (!pending.marks.early || self.send_running_values(emitter));
        if !is_finished {
            self.pending = Some(pending);
        } else if let Some(moves) = self.keys.compact() {
            for ids in self.unpublished.0.values_mut().chain(self.published.0.values_mut()) {
                *ids = ids.iter().filter_map(|id| moves.get(*id).copied()).collect();
            }
        }
        is_finished
    }

    /// With many keys, each look-up waits for memory. In a loop that does nothing else, those waits overlap.
    fn warm(&self, ids: impl Iterator<Item = KeyId>, assigner: &Assigner) {
        if self.keys.len() > KEYS_THAT_STAY_CACHED {
            std::hint::black_box(ids.filter_map(|id| self.keys.get(id)?.1.end_from(Time::MIN, assigner)).max());
        }
    }

    fn merge(&mut self, mut partial: Partial, revised: &mut Vec<(KeyId, Extent)>, emitter: &mut Emitter<'_, '_>) {
        if let Some(closed) = self.closed.filter(|closed| emitter.assigner.is_too_late(partial.extent, *closed)) {
            emitter.refuse(&mut partial);
            let Some(open) = emitter.assigner.still_open(partial.extent, closed) else { return };
            partial.extent = open;
        } else if emitter.is_for_abandoned_window(partial.extent) {
            // The partial is merged all the same, because a later window that it is in may be whole.
            emitter.refuse(&mut partial);
        }
        let Partial { key, extent, values } = partial;
        let id = self.keys.find_or_add(key);
        let (key, windows) = self.keys.get_mut(id).expect("it was just found");
        let (mut ends, is_new) = windows.add(extent, values, |start, end, sent| emitter.retract(key, start, end, sent));
        if emitter.rules.early.is_some() {
            let changed = self.changed.entry(key.clone()).or_insert(ends);
            *changed = Extent { from: changed.from.min(ends.from), to: changed.to.max(ends.to) };
        }
        if is_new
            && let last = emitter.assigner.filled_until(ends.to)
            && last > ends.to
        {
            ends.to = last;
            windows.add(ends, Accumulators::new(), |_, _, _| {});
        }
        if Some(ends.from) <= self.frontier {
            revised.push((id, ends));
        } else if is_new {
            self.unpublished.set(ends.from, id);
        }
    }

    /// Joins the ranges that overlap, so that a window gets one correction however many partials changed it.
    fn put_in_order(&self, revised: &mut Vec<(KeyId, Extent)>) {
        revised.sort_unstable_by_key(|(id, ends)| (self.keys.name(*id), *ends));
        revised.dedup_by(|(id, later), (same, earlier)| {
            let overlaps = id == same && later.from <= earlier.to;
            if overlaps {
                earlier.to = earlier.to.max(later.to);
            }
            overlaps
        });
        revised.reverse();
    }

    /// Sends a correction for each changed window that is published or due.
    fn correct(&mut self, revised: &mut Vec<(KeyId, Extent)>, emitter: &mut Emitter<'_, '_>) -> bool {
        while let Some((id, mut ends)) = revised.pop() {
            let (key, windows) = self.keys.get_mut(id).expect("it was just merged into");
            while let Some(end) = windows.end_from(ends.from, emitter.assigner).filter(|end| *end <= ends.to) {
                if !emitter.take_turn() {
                    revised.push((id, ends));
                    return false;
                }
                let was_published = is_published(windows, end);
                if was_published || Some(end) <= self.due {
                    emitter.send(RecordKind::Correction, key, windows, end);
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
        let PendingFiring { marks, is_warm, expired: (end, ids), .. } = pending;
        self.closed = self.closed.max(marks.closed);
        self.due = self.due.max(marks.due).max(self.closed);
        self.frontier = self.frontier.max(self.due);
        let publish_by = self.due.max(marks.tick);
        if !std::mem::replace(is_warm, true) {
            self.warm(
                self.unpublished.keys_by(publish_by).chain(self.published.keys_by(self.closed)),
                emitter.assigner,
            );
        }
        loop {
            while let Some(&id) = ids.last() {
                if !emitter.take_turn() {
                    return false;
                }
                ids.pop();
                self.fire(id, *end, emitter);
            }
            let firsts = [self.unpublished.first_by(publish_by), self.published.first_by(self.closed)];
            let Some(next) = firsts.into_iter().flatten().min() else { return true };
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
            if let Some(again) = windows.close(end, assigner) {
                self.published.set(again, id);
            }
            if windows.is_empty() {
                self.changed.remove(key);
                self.keys.remove(id);
            }
        } else if exists && !was_published {
            emitter.send(RecordKind::OnTime, key, windows, end);
            if needs_closing_timer(windows, end, assigner) {
                self.published.set(end, id);
            }
        }
    }

    fn send_running_values(&mut self, emitter: &mut Emitter<'_, '_>) -> bool {
        while let Some((key, mut ends)) = self.changed.pop_first() {
            let Some((_, windows)) = self.keys.find(&key).and_then(|id| self.keys.get_mut(id)) else { continue };
            ends.from = self.due.map_or(ends.from, |due| ends.from.max(due.next()));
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
        }
        true
    }

    pub(super) fn frontier(&self) -> Option<Time> {
        self.frontier
    }

    pub(super) fn clear(&mut self) {
        *self = Firing { due: self.due, closed: self.closed, frontier: self.frontier, ..Firing::default() };
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let timers = self.unpublished.0.values().chain(self.published.0.values());
        let timers: usize = timers.map(|ids| 40 + ids.capacity() * size_of::<KeyId>()).sum();
        self.keys.heap_bytes(W::heap_bytes) + self.changed.len() * 64 + timers
    }
}

/// For a window that was just published. In a run of hopping windows, each gets its timer as the one before closes.
fn needs_closing_timer(windows: &impl KeyWindows, end: Time, assigner: &Assigner) -> bool {
    !matches!(assigner, Assigner::Hopping(_)) || !windows.repeats_previous(end)
}

fn is_published(windows: &impl KeyWindows, end: Time) -> bool {
    windows.sent(end).is_some_and(|sent| sent.is_published)
}
