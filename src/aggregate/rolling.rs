//! An aggregate over a changing set of panes, so that the next overlapping window costs only the difference.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::endpoint::Endpoint;
use super::samples::Samples;
use super::{Accumulator, ItemSets, write_number};
use crate::config::Function;

pub enum Rolling {
    /// Counts, sums and multisets can simply be subtracted.
    Invertible(Accumulator),
    /// The samples are each pane's least or greatest value.
    Extremes(Samples),
    /// So many panes have each of these as their first or last.
    Endpoints(BTreeMap<Endpoint, usize>),
    /// A HyperLogLog cannot forget, and nor can items on disk, so the panes are merged for each read.
    Merged,
}

impl Rolling {
    pub fn new(function: Function) -> Rolling {
        match function {
            Function::Min | Function::Max => Rolling::Extremes(Samples::default()),
            Function::Distinct { sketch: Some(_) } => Rolling::Merged,
            Function::First | Function::Last => Rolling::Endpoints(BTreeMap::new()),
            Function::Count
            | Function::Formula
            | Function::Stddev
            | Function::WeightedTop { .. }
            | Function::Sum
            | Function::Mean
            | Function::Distinct { sketch: None }
            | Function::Top { .. }
            | Function::Quantile { .. } => Rolling::Invertible(Accumulator::new(function)),
        }
    }

    pub fn enter(&mut self, pane: &Accumulator) {
        match (self, pane) {
            (rolling, Accumulator::OnDisk(_)) => *rolling = Rolling::Merged,
            (Rolling::Invertible(total), _) => total.merge(pane),
            (Rolling::Extremes(all), Accumulator::Min(Some(value)) | Accumulator::Max(Some(value))) => {
                all.add(*value, 1);
            }
            (Rolling::Endpoints(all), Accumulator::First(Some(one)) | Accumulator::Last(Some(one))) => {
                *all.entry(one.clone()).or_default() += 1;
            }
            _ => {}
        }
    }

    pub fn leave(&mut self, pane: &Accumulator) {
        use Accumulator as A;
        match (self, pane) {
            (Rolling::Invertible(A::Count(count)), A::Count(less)) => *count -= less,
            (Rolling::Invertible(A::Sum(sum)), A::Sum(less)) => sum.subtract(less),
            (Rolling::Invertible(A::Items(items)), A::Items(less)) => items.subtract(less),
            (Rolling::Invertible(A::Samples(samples)), A::Samples(less)) => samples.subtract(less),
            (Rolling::Extremes(all), A::Min(Some(value)) | A::Max(Some(value))) => all.remove(*value, 1),
            (Rolling::Invertible(A::Spread(spread)), A::Spread(less)) => spread.subtract(less),
            (Rolling::Invertible(A::WeightedItems(items)), A::WeightedItems(less)) => items.subtract(less),
            (Rolling::Endpoints(all), A::First(Some(one)) | A::Last(Some(one))) => match all.entry(one.clone()) {
                Entry::Occupied(mut panes) if *panes.get() > 1 => *panes.get_mut() -= 1,
                Entry::Occupied(panes) => _ = panes.remove(),
                Entry::Vacant(_) => unreachable!("only what has entered leaves"),
            },
            (Rolling::Invertible(_), _) => unreachable!("an invertible aggregate is subtracted above"),
            (Rolling::Extremes(_) | Rolling::Endpoints(_) | Rolling::Merged, _) => {}
        }
    }

    /// Merges `more` into a pane that has entered.
    pub fn grow(&mut self, pane: &mut Accumulator, more: Accumulator) {
        if let Rolling::Extremes(_) | Rolling::Endpoints(_) = self {
            self.leave(pane);
            pane.absorb(more);
            self.enter(pane);
        } else {
            self.enter(&more);
            pane.absorb(more);
        }
    }

    /// `panes` gives those that have entered and not left.
    pub fn write<'a, Panes>(
        &mut self,
        function: Function,
        panes: impl FnOnce() -> Panes,
        sets: &mut ItemSets,
        to: &mut String,
    ) where
        Panes: Iterator<Item = &'a Accumulator>,
    {
        match self {
            Rolling::Invertible(total) => total.write(function, sets, to),
            Rolling::Extremes(all) => {
                write_number(if function == Function::Min { all.least() } else { all.most() }, to)
            }
            Rolling::Endpoints(all) => Endpoint::write(
                if function == Function::First { all.keys().next() } else { all.keys().next_back() },
                to,
            ),
            Rolling::Merged => {
                let mut total = Accumulator::new(function);
                panes().for_each(|pane| total.merge(pane));
                total.write(function, sets, to);
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Rolling::Invertible(total) => total.heap_bytes(),
            Rolling::Extremes(all) => all.heap_bytes(),
            Rolling::Endpoints(all) => 480 + all.len() * 72,
            Rolling::Merged => 0,
        }
    }
}
