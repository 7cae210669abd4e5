//! The second stage. It merges the partials of its internal partitions, and fires windows by the lowest watermark.
//!
//! `publisher` is one partition's state, and `partition` tracks how far its output is committed and when it needs a
//! snapshot. `shared_progress` lets the windows of a message hear its progress as one. `budget` decides which open
//! windows move to disk.

mod batch;
mod budget;
mod partition;
mod publisher;
mod shared_progress;

pub use budget::StateBudget;
pub use partition::{OutputPlace, PublishPartition, Snapshot};
pub use publisher::Publisher;
#[cfg(test)]
pub use shared_progress::SharedProgress;

use std::sync::Arc;

use crate::config::Config;
use crate::effect::{BatchState, Layout, Outbox, Rows};
use crate::format::{Message, PublishCommit, PublishState};
use crate::position::{Offset, Partition};
use crate::time::Time;
use crate::window::RecordKind;
use crate::{Error, Result};
use batch::ResultBatch;
use partition::STEP_BYTES;

const MAX_BATCH_BYTES: usize = if cfg!(test) { 2 << 10 } else { 8 << 20 };

pub struct Publish {
    config: Arc<Config>,
    pub partitions: Vec<PublishPartition>,
    batch: ResultBatch,
    budget: StateBudget,
    pub is_crowded: bool,
    /// How many steps only repeated what is committed.
    pub replayed_steps: u64,
}

/// A batch's effects, other than its rows.
pub struct SealedResults {
    pub outbox: Outbox,
    pub offsets: Vec<(Partition, Offset, PublishCommit)>,
    /// For each window of the configuration, how many records of each kind the batch has.
    pub counts: Vec<[u64; RecordKind::ALL.len()]>,
    /// The snapshot is to be saved once the offsets are committed.
    pub snapshot: Option<Snapshot>,
}

impl Publish {
    pub fn new(config: Arc<Config>, partitions: Vec<PublishPartition>, budget: StateBudget) -> Publish {
        let batch = ResultBatch::new(&config);
        Publish { config, partitions, batch, budget, is_crowded: false, replayed_steps: 0 }
    }

    /// Takes the first step of a message. [`Publish::carry_on`] must finish it before the next one comes.
    pub fn accept(&mut self, index: usize, offset: Offset, bytes: &[u8]) -> Result<()> {
        let partition = &mut self.partitions[index];
        if offset < partition.position {
            return Ok(());
        }
        let message = Message::decode(bytes).map_err(|cause| {
            Error::Refused(format!("the message at offset {offset} of {} cannot be read: {cause}", partition.partition))
        })?;
        partition.begin(offset, message, bytes.len())?;
        self.step(index);
        Ok(())
    }

    /// Takes a further step of an unfinished message, and returns whether there was one.
    pub fn carry_on(&mut self) -> bool {
        let Some(index) = self.partitions.iter().position(PublishPartition::is_busy) else { return false };
        self.replayed_steps += u64::from(self.partitions[index].place() < self.partitions[index].committed);
        self.step(index);
        true
    }

    /// Windows that have little to send share a step.
    fn step(&mut self, index: usize) {
        let (partition, full_bytes) = (&mut self.partitions[index], self.batch.outbox.bytes() + STEP_BYTES);
        while let Some(rules) = partition.unfinished() {
            partition.carry_on(self.batch.for_window(&rules, &self.config));
            if !partition.is_between_windows() || self.batch.outbox.bytes() >= full_bytes {
                break;
            }
        }
    }

    /// Weighs the open windows if that is due, and moves to disk what is past the budget. Returns whether it weighed them.
    pub fn keep_budget(&mut self, now: Time) -> bool {
        self.partitions.iter_mut().any(PublishPartition::merge_step);
        if !self.budget.is_weighing_due(self.partitions.iter().map(|one| one.bytes_since_weighing).sum(), now) {
            return false;
        }
        let windows = self.partitions.iter_mut().enumerate().flat_map(|(index, partition)| {
            partition.weigh().iter().enumerate().map(move |(window, (_, bytes))| ((index, window), *bytes))
        });
        for (index, window) in self.budget.weigh(windows.collect(), now) {
            self.partitions[index].spill(window);
        }
        let is_crowded = self.budget.is_crowded(self.scratch_bytes());
        if std::mem::replace(&mut self.is_crowded, is_crowded) != is_crowded {
            self.partitions.iter_mut().for_each(|partition| partition.is_changed = true);
        }
        true
    }

    pub fn scratch_bytes(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.scratch.bytes()).sum()
    }

    pub fn batch_state(&self) -> BatchState {
        if self.batch.outbox.bytes() >= MAX_BATCH_BYTES
            || self.partitions.iter().any(PublishPartition::needs_batch_to_end)
        {
            BatchState::Full
        } else if !self.batch.outbox.is_empty() {
            BatchState::Filling
        } else if self.partitions.iter().any(|partition| partition.is_changed) {
            BatchState::OnlyOffsets
        } else {
            BatchState::Empty
        }
    }

    /// Returns the rows so far, by their window's name and identity.
    pub fn take_rows(&mut self) -> impl Iterator<Item = ((String, u64), (Layout, Rows))> + use<> {
        std::mem::take(&mut self.batch.rows).into_iter()
    }

    pub fn seal(&mut self) -> SealedResults {
        let (mut offsets, mut snapshot) = (Vec::new(), None);
        for partition in self.partitions.iter_mut().filter(|partition| partition.is_changed) {
            let OutputPlace { offset, windows, results } = partition.seal();
            let (state_bytes, scratch_bytes) = (partition.state_bytes(), partition.scratch.bytes());
            let heard_at = partition.publisher.heard_at();
            let state =
                PublishState { state_bytes, scratch_bytes, is_crowded: self.is_crowded, heard_at, windows, results };
            // In the middle of a message, some of the windows that are due have not been judged yet.
            let is_told = |window: &str| !partition.is_busy() && self.config.windows.contains_key(window);
            let judged = partition.publisher.judged().filter(|(window, _)| is_told(window));
            offsets.push((partition.partition.clone(), offset, PublishCommit::new(state, judged)));
            // A batch takes one snapshot at most, so that only one is in memory.
            snapshot = snapshot.or_else(|| partition.snapshot(|window| self.config.windows.contains_key(window)));
        }
        let counts = self.batch.sent.iter_mut().map(std::mem::take).collect();
        SealedResults { outbox: self.batch.outbox.take(), offsets, counts, snapshot }
    }
}
