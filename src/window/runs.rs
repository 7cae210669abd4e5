//! What was last sent for each of one key's overlapping windows.
//!
//! One event can be in thousands of hopping windows, which then all say the same. So neighbours that do share an entry.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Assigner;
use super::emitter::LastEmitted;
use crate::time::{Span, Time};

/// The runs are by the end of their first window.
#[derive(Default, Serialize, Deserialize)]
pub struct Runs(BTreeMap<Time, Run>);

#[derive(Clone, Serialize, Deserialize)]
struct Run {
    /// The run has the windows that end by this, inclusive.
    last: Time,
    sent: LastEmitted,
}

impl Runs {
    /// The run that has the window, and its first end.
    fn find(&self, end: Time) -> Option<(Time, &Run)> {
        self.0.range(..=end).next_back().filter(|(_, run)| end <= run.last).map(|(first, run)| (*first, run))
    }

    pub fn get(&self, end: Time) -> Option<&LastEmitted> {
        self.find(end).map(|(_, run)| &run.sent)
    }

    pub fn repeats_previous(&self, end: Time) -> bool {
        self.find(end).is_some_and(|(first, _)| first < end)
    }

    pub fn set(&mut self, end: Time, sent: LastEmitted, assigner: &Assigner) {
        let next = assigner.end_after(end);
        self.cut_out(end, next);
        let is_joined = self.0.get(&next).is_some_and(|after| after.sent == sent);
        let last = if is_joined { self.0.remove(&next).map_or(end, |after| after.last) } else { end };
        match self.0.range_mut(..end).next_back() {
            Some((_, before)) if before.sent == sent && assigner.end_after(before.last) == end => before.last = last,
            _ => _ = self.0.insert(end, Run { last, sent }),
        }
    }

    /// Takes a window out of its run. `next` is the first end after it.
    fn cut_out(&mut self, end: Time, next: Time) {
        let Some((&first, run)) = self.0.range_mut(..=end).next_back().filter(|(_, run)| end <= run.last) else {
            return;
        };
        let rest = (next <= run.last).then(|| run.clone());
        run.last = end - Span::MILLISECOND;
        if first == end {
            self.0.remove(&first);
        }
        self.0.extend(rest.map(|rest| (next, rest)));
    }

    /// Frees the runs that have no window after `end`.
    pub fn close(&mut self, end: Time, assigner: &Assigner) {
        let next = assigner.end_after(end);
        while let Some(oldest) = self.0.first_entry().filter(|oldest| oldest.get().last < next) {
            oldest.remove();
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.values().map(|run| 48 + run.sent.heap_bytes()).sum()
    }
}
