//! One key's hopping or sliding windows. An event is folded into one pane, however many windows cover it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use serde::{Deserialize, Serialize};

use super::emitter::LastEmitted;
use super::runs::Runs;
use super::{Assigner, Derived, Extent, KeyWindows, WindowRules};
use crate::aggregate::{Accumulator, Accumulators, ItemSets, Rolling};
use crate::time::{Span, Time};

/// A pane is in the windows that end from its `first` to its `last`. One with no values only makes `fill`'s windows exist.
#[derive(Default, Serialize, Deserialize)]
pub struct Overlapping {
    /// The panes are by their last window and then their first, which is the order in which they leave.
    panes: BTreeMap<(Time, Time), Box<[Accumulator]>>,
    /// (first, last) of the same panes: the order in which they enter. Sliding panes need none, as both orders are one.
    entries: BTreeSet<(Time, Time)>,
    sent: Runs,
    #[serde(skip)]
    cursor: Option<RollingWindow>,
}

/// The values of the window that was read last.
struct RollingWindow {
    end: Time,
    values: Box<[Rolling]>,
}

impl RollingWindow {
    fn covers(&self, first: Time, last: Time) -> bool {
        (first..=last).contains(&self.end)
    }

    fn apply(&mut self, change: fn(&mut Rolling, &Accumulator), pane: &[Accumulator]) {
        self.values.iter_mut().zip(pane).for_each(|(rolling, value)| change(rolling, value));
    }
}

impl Overlapping {
    fn covering<'a>(&'a self, end: Time, assigner: &Assigner) -> impl Iterator<Item = &'a [Accumulator]> + use<'a> {
        let latest = assigner.last_end(end - Span::MILLISECOND);
        let candidates = self.panes_by_last(end..latest.max(end).next());
        candidates.filter(move |((_, first), _)| *first <= end).map(|(_, pane)| pane)
    }

    /// Returns the panes whose last window ends in the range. Each bound that the tree is given costs a search.
    fn panes_by_last(&self, ends: Range<Time>) -> impl Iterator<Item = (&(Time, Time), &[Accumulator])> {
        let is_from_first = self.panes.first_key_value().is_none_or(|((last, _), _)| *last >= ends.start);
        let from = if is_from_first { Bound::Unbounded } else { Bound::Included((ends.start, Time::MIN)) };
        self.panes
            .range((from, Bound::Unbounded))
            .take_while(move |((last, _), _)| *last < ends.end)
            .map(|(ends, pane)| (ends, &**pane))
    }

    fn move_cursor(&self, cursor: &mut RollingWindow, end: Time, assigner: &Assigner) {
        let (early, late) = (cursor.end.min(end), cursor.end.max(end));
        let (mut for_early, mut for_late) = (Rolling::leave as fn(&mut _, &_), Rolling::enter as fn(&mut _, &_));
        if end < cursor.end {
            std::mem::swap(&mut for_early, &mut for_late);
        }
        let leaving = self.panes_by_last(early..late).filter(|((_, first), _)| *first <= early);
        leaving.for_each(|(_, pane)| cursor.apply(for_early, pane));
        if let Assigner::Sliding(size) = *assigner {
            let entering = self.panes_by_last((early + size).max(late)..late + size);
            entering.for_each(|(_, pane)| cursor.apply(for_late, pane));
        } else {
            let entering = self.entries.range((early, Time::MAX)..(late, Time::MAX)).filter(|(_, last)| *last >= late);
            entering.for_each(|&(first, last)| cursor.apply(for_late, &self.panes[&(last, first)]));
        }
        cursor.end = end;
    }
}

impl KeyWindows for Overlapping {
    /// The number is higher than for other windows, because panes on disk are read again for each window that they are in.
    const BYTES_WORTH_SHEDDING: usize = if cfg!(test) { 3 << 10 } else { 256 << 10 };

    fn add(
        &mut self,
        extent: Extent,
        values: Accumulators,
        assigner: &Assigner,
        _: impl FnMut(Time, Time, &LastEmitted),
    ) -> (Extent, bool) {
        let Extent { from: first, to: last } = extent;
        let cursor = self.cursor.as_mut().filter(|cursor| cursor.covers(first, last));
        match (self.panes.entry((last, first)), cursor) {
            (Entry::Vacant(place), cursor) => {
                if let Some(cursor) = cursor {
                    cursor.apply(Rolling::enter, &values);
                }
                place.insert(values.into_boxed_slice());
                if !matches!(assigner, Assigner::Sliding(_)) {
                    self.entries.insert((first, last));
                }
                return (extent, true);
            }
            (Entry::Occupied(mut pane), cursor) if pane.get().is_empty() => {
                cursor.into_iter().for_each(|cursor| cursor.apply(Rolling::enter, &values));
                pane.insert(values.into_boxed_slice());
                return (extent, true);
            }
            (Entry::Occupied(pane), Some(cursor)) => {
                let pairs = pane.into_mut().iter_mut().zip(values);
                cursor.values.iter_mut().zip(pairs).for_each(|(rolling, (own, more))| rolling.grow(own, more));
            }
            (Entry::Occupied(pane), None) => {
                pane.into_mut().iter_mut().zip(values).for_each(|(own, more)| own.absorb(more))
            }
        }
        (extent, false)
    }

    fn end_from(&self, from: Time, assigner: &Assigner) -> Option<Time> {
        if let Assigner::Sliding(size) = *assigner {
            let least_last = from + size - Span::MILLISECOND;
            return self.panes.range((least_last, Time::MIN)..).next().map(|(&(_, first), _)| first);
        }
        if let Assigner::Hopping(grid) = assigner {
            let end = grid.end_after(from - Span::MILLISECOND);
            if self.covering(end, assigner).next().is_some() {
                return Some(end);
            }
        }
        self.entries.range((from, Time::MIN)..).next().map(|&(first, _)| first)
    }

    fn start(&self, end: Time, assigner: &Assigner) -> Time {
        assigner.start_of(end)
    }

    fn write_values(
        &mut self,
        end: Time,
        rules: &WindowRules,
        assigner: &Assigner,
        derived: &mut Derived,
        sets: &mut ItemSets,
        to: &mut String,
    ) {
        let mut cursor = self.cursor.take().unwrap_or_else(|| {
            let mut cursor = RollingWindow {
                end,
                values: rules.values.iter().map(|(_, function)| Rolling::new(*function)).collect(),
            };
            self.covering(end, assigner).for_each(|pane| cursor.apply(Rolling::enter, pane));
            cursor
        });
        self.move_cursor(&mut cursor, end, assigner);
        derived.write_values(rules, to, |index, function, to| {
            cursor.values[index].write(
                function,
                || self.covering(end, assigner).filter_map(|pane| pane.get(index)),
                sets,
                to,
            );
        });
        self.cursor = Some(cursor);
    }

    fn sent(&self, end: Time) -> Option<&LastEmitted> {
        self.sent.get(end)
    }

    fn set_sent(&mut self, end: Time, sent: LastEmitted, assigner: &Assigner) {
        self.sent.set(end, sent, assigner);
    }

    fn repeats_previous(&self, end: Time) -> bool {
        self.sent.repeats_previous(end)
    }

    fn close(&mut self, end: Time, assigner: &Assigner, sets: &mut ItemSets) -> Option<Time> {
        self.sent.close(end, assigner);
        while let Some(oldest) = self.panes.first_entry().filter(|oldest| oldest.key().0 <= end) {
            let ((last, first), pane) = oldest.remove_entry();
            self.entries.remove(&(first, last));
            if sets.release(&pane) {
                // The next cursor may do without the disk.
                self.cursor = None;
            }
            if let Some(cursor) = self.cursor.as_mut().filter(|cursor| cursor.covers(first, last)) {
                cursor.apply(Rolling::leave, &pane);
            }
        }
        // A sliding pane outlives its own window, in case a later event opens one that covers it.
        let &(last, first) = self.panes.last_key_value()?.0;
        (matches!(assigner, Assigner::Sliding(_)) && first <= end).then_some(last)
    }

    fn shed(&mut self, sets: &mut ItemSets) {
        for value in self.panes.values_mut().flatten() {
            if value.shed(sets) {
                self.cursor = None;
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.panes.is_empty()
    }

    fn heap_bytes(&self) -> usize {
        const TREE_ROOTS: usize = 1100;
        let pane =
            |pane: &[Accumulator]| 80 + size_of_val(pane) + pane.iter().map(Accumulator::heap_bytes).sum::<usize>();
        let cursor =
            self.cursor.iter().flat_map(|cursor| &cursor.values).map(|value| size_of_val(value) + value.heap_bytes());
        // A busy key has a sliding pane for each millisecond, and a pass over them all would wait for memory at each.
        let panes = match self.panes.values().next().filter(|first| !first.is_empty()) {
            Some(first) if first.iter().all(Accumulator::stays_small) => self.panes.len() * pane(first),
            _ => self.panes.values().map(|values| pane(values)).sum(),
        };
        TREE_ROOTS * usize::from(!self.is_empty()) + panes + cursor.sum::<usize>() + self.sent.heap_bytes()
    }
}
