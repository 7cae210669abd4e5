//! Several runs as one collection, in which a key can have a value in each.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::piece::{Piece, hash};
use super::run::{Run, RunWriter};
use super::{Bytes, Scratch};

/// A search looks into every run, and a merge rewrites its runs. So many keep both costs low.
const MIN_RUNS_MERGED: usize = 4;
/// A step of a merge ends after so many keys, even if it has dropped them all.
const KEYS_A_STEP: usize = if cfg!(test) { 20 } else { 500_000 };

/// One that `IS_SEARCHED` has filters in memory, of about ten bits a key.
#[derive(Default, Serialize, Deserialize)]
pub struct SortedRuns<const IS_SEARCHED: bool> {
    /// The oldest is first.
    runs: Vec<Run>,
    /// The first of these grows by what is taken from the fronts of the others. Each is a valid run between any two steps.
    #[serde(skip)]
    merging: Option<Range<usize>>,
}

fn first_key(runs: &mut [Run]) -> Option<&[u8]> {
    runs.iter_mut().filter_map(|run| run.front().key()).min()
}

impl<const IS_SEARCHED: bool> SortedRuns<IS_SEARCHED> {
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Piece>> {
        self.runs.iter().flat_map(|run| &run.pieces)
    }

    pub fn is_empty(&self) -> bool {
        self.pieces().next().is_none()
    }

    /// A key counts once for each run that has it.
    pub fn len(&self) -> usize {
        self.pieces().map(|piece| piece.body().entries).sum()
    }

    pub fn add_run(&mut self, scratch: &Scratch, write: impl FnOnce(&mut RunWriter<'_>)) {
        let (mut run, mut writer) = (Run::default(), RunWriter::new(scratch, IS_SEARCHED));
        write(&mut writer);
        run.append(writer);
        self.runs.extend(Some(run).filter(|run| !run.pieces.is_empty()));
    }

    /// Returns the key's values, newest first. Each costs a read.
    pub fn get(&mut self, key: &[u8]) -> impl Iterator<Item = &[u8]> {
        let hash = hash(key);
        self.runs.iter_mut().rev().filter_map(move |run| run.get(key, hash))
    }

    /// It reads nothing, and can be wrong only by saying yes.
    pub fn may_have(&self, key: &[u8]) -> bool {
        let hash = hash(key);
        self.runs.iter().any(|run| run.may_have(key, hash))
    }

    /// Returns each run's entries from this key on.
    pub fn scan(&self, from: Bytes) -> impl Iterator<Item = impl Iterator<Item = (Bytes, Bytes)>> {
        self.runs.iter().map(move |run| run.scan(&from))
    }

    pub fn first_key(&mut self) -> Option<&[u8]> {
        first_key(&mut self.runs)
    }

    /// Returns the first key's values, if `key` is that one.
    pub fn first_values(&mut self, key: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.runs.iter_mut().rev().filter_map(|run| run.front().value_of(key))
    }

    /// Takes the first key away, if `key` is that one.
    pub fn pop(&mut self, key: &[u8]) {
        self.runs.iter_mut().for_each(|run| run.pop(key));
    }

    /// Merges about one piece's worth, and returns whether there was anything to merge.
    ///
    /// `combine` writes what stays of a key's values, which come newest first. It is told whether the key can have older ones.
    pub fn merge_step(
        &mut self,
        scratch: &Scratch,
        mut combine: impl FnMut(&[u8], &[&[u8]], bool, &mut RunWriter<'_>),
    ) -> bool {
        let Some(group) = self.merging.take().or_else(|| self.begin_merge()) else { return false };
        let (has_older, mut writer, mut key) = (group.start > 0, RunWriter::new(scratch, IS_SEARCHED), Vec::new());
        let (merged, sources) = self.runs[group.clone()].split_first_mut().expect("a merge has several runs");
        for _ in 0..KEYS_A_STEP {
            let Some(first) = first_key(sources).filter(|_| !writer.has_ended_a_piece()) else { break };
            first.clone_into(&mut key);
            let (mut values, mut holders) = (SmallVec::<_, 8>::new(), SmallVec::<_, 8>::new());
            for (number, run) in sources.iter_mut().enumerate().rev() {
                if let Some(value) = run.front().value_of(&key) {
                    values.push(value);
                    holders.push(number);
                }
            }
            combine(&key, &values, has_older, &mut writer);
            drop(values);
            holders.into_iter().for_each(|number| sources[number].pop(&key));
        }
        merged.append(writer);
        self.merging = first_key(sources).map(|_| group);
        true
    }

    /// A run is merged with all newer ones once they are twice its size, so each entry is rewritten only a few times.
    fn begin_merge(&mut self) -> Option<Range<usize>> {
        self.runs.retain(|run| !run.pieces.is_empty());
        let sizes: Vec<_> = self.runs.iter().map(Run::bytes).collect();
        let is_outgrown = |first: &usize| sizes[first + 1..].iter().sum::<usize>() >= 2 * sizes[*first];
        let first = (0..=sizes.len().checked_sub(MIN_RUNS_MERGED)?).find(is_outgrown)?;
        self.runs.insert(first, Run::default());
        Some(first..self.runs.len())
    }
}
