//! One key's tumbling windows or sessions. Both are spans that merge where they overlap.

use serde::{Deserialize, Serialize};

use super::emitter::LastEmitted;
use super::short_deque::ShortDeque;
use super::{Assigner, Derived, Extent, KeyWindows, WindowRules};
use crate::aggregate::{Accumulator, Accumulators, ItemSets};
use crate::time::Time;

/// The windows are in order of time.
#[derive(Default, Serialize, Deserialize)]
pub struct Disjoint(ShortDeque<OpenWindow>);

#[derive(Serialize, Deserialize)]
struct OpenWindow {
    start: Time,
    end: Time,
    values: Accumulators,
    /// The record is boxed, because most open windows have sent nothing yet.
    sent: Option<Box<LastEmitted>>,
}

impl Disjoint {
    fn index_from(&self, end: Time) -> usize {
        self.0.partition_point(|open| open.end < end)
    }

    fn at(&self, end: Time) -> &OpenWindow {
        self.0.get(self.index_from(end)).expect("the window is open")
    }

    fn at_mut(&mut self, end: Time) -> &mut OpenWindow {
        self.0.get_mut(self.index_from(end)).expect("the window is open")
    }
}

impl OpenWindow {
    fn heap_bytes(&self) -> usize {
        let spilled = if self.values.spilled() { size_of_val(self.values.as_slice()) } else { 0 };
        spilled
            + self
                .values
                .iter()
                .map(Accumulator::heap_bytes)
                .chain(self.sent.as_deref().map(LastEmitted::heap_bytes))
                .sum::<usize>()
    }

    fn absorb(&mut self, values: Accumulators) {
        self.values.iter_mut().zip(values).for_each(|(own, more)| own.absorb(more));
    }
}

impl KeyWindows for Disjoint {
    const BYTES_WORTH_SHEDDING: usize = if cfg!(test) { 0 } else { 16 << 10 };

    fn add(
        &mut self,
        extent: Extent,
        values: Accumulators,
        _: &Assigner,
        mut replaced: impl FnMut(Time, Time, &LastEmitted),
    ) -> (Extent, bool) {
        let only = |end| Extent { from: end, to: end };
        let index = self.index_from(extent.from.next());
        if let Some(open) = self.0.get_mut(index).filter(|open| open.start <= extent.from && extent.to <= open.end) {
            open.absorb(values);
            return (only(open.end), false);
        }
        let mut joined = OpenWindow { start: extent.from, end: extent.to, values, sent: None };
        while self.0.get(index).is_some_and(|open| open.start < joined.end)
            && let Some(open) = self.0.remove(index)
        {
            (joined.start, joined.end) = (joined.start.min(open.start), joined.end.max(open.end));
            joined.absorb(open.values);
            if let Some(sent) = open.sent {
                replaced(open.start, open.end, &sent);
            }
        }
        let end = joined.end;
        self.0.insert(index, joined);
        (only(end), true)
    }

    fn end_from(&self, from: Time, _: &Assigner) -> Option<Time> {
        self.0.get(self.index_from(from)).map(|open| open.end)
    }

    fn start(&self, end: Time, _: &Assigner) -> Time {
        self.at(end).start
    }

    fn write_values(
        &mut self,
        end: Time,
        rules: &WindowRules,
        _: &Assigner,
        derived: &mut Derived,
        sets: &mut ItemSets,
        to: &mut String,
    ) {
        let values = &mut self.at_mut(end).values;
        derived.write_values(rules, to, |index, function, to| values[index].write(function, sets, to));
    }

    fn sent(&self, end: Time) -> Option<&LastEmitted> {
        self.at(end).sent.as_deref()
    }

    fn set_sent(&mut self, end: Time, sent: LastEmitted, _: &Assigner) {
        self.at_mut(end).sent = Some(Box::new(sent));
    }

    fn close(&mut self, end: Time, _: &Assigner, sets: &mut ItemSets) -> Option<Time> {
        for _ in 0..self.index_from(end.next()) {
            self.0.remove(0).inspect(|window| _ = sets.release(&window.values));
        }
        None
    }

    fn shed(&mut self, sets: &mut ItemSets) {
        for index in 0.. {
            let Some(open) = self.0.get_mut(index) else { return };
            open.values.iter_mut().for_each(|value| _ = value.shed(sets));
        }
    }

    fn is_empty(&self) -> bool {
        self.0.get(0).is_none()
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.0.iter().map(OpenWindow::heap_bytes).sum::<usize>()
    }
}
