//! The second stage. It merges the partials of its internal partitions, and fires windows by the lowest watermark.
//!
//! `publisher` is one partition's state, and `partition` tracks how far its output is committed and when it needs a
//! snapshot. `shared_progress` lets the windows of a message hear its progress as one. `budget` decides when the open windows take too much memory.

mod batch;
mod budget;
mod partition;
mod publisher;
mod shared_progress;

pub use budget::{StateBudget, Weighing};
pub use partition::{OutputPlace, PublishPartition, Snapshot};
pub use publisher::Publisher;
#[cfg(test)]
pub use shared_progress::SharedProgress;

use std::sync::Arc;

use bytesize::ByteSize;

use crate::config::Config;
use crate::effect::{BatchState, Layout, Outbox, Rows};
use crate::format::{MemoryPressure, Message, PublishCommit, PublishState};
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
    pressure: MemoryPressure,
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
        Publish { config, partitions, batch, budget, pressure: MemoryPressure::Low, replayed_steps: 0 }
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

    pub fn pressure(&self) -> MemoryPressure {
        self.pressure
    }

    /// Weighs the open windows if that is due. It fails if they are past the budget.
    pub fn weigh(&mut self, now: Time) -> Result<Option<Weighing>> {
        if !self.budget.is_weighing_due(self.partitions.iter().map(|one| one.bytes_since_weighing).sum(), now) {
            return Ok(None);
        }
        let weighing = self.budget.record(self.partitions.iter_mut().map(|one| one.weigh() as u64).sum(), now);
        if weighing.is_over {
            return Err(self.past_budget(weighing.total));
        }
        if std::mem::replace(&mut self.pressure, weighing.pressure) != weighing.pressure {
            self.partitions.iter_mut().for_each(|partition| partition.is_changed = true);
        }
        Ok(Some(weighing))
    }

    fn past_budget(&self, total: ByteSize) -> Error {
        let (budget, windows) = (self.budget.limit, self.partitions.iter().flat_map(|one| one.publisher.heap_bytes()));
        let largest = windows.max_by_key(|(_, bytes)| *bytes).map_or("", |(name, _)| name);
        let drop = format!("run `tidemark drop window {largest} --yes`");
        let way_out = if self.config.windows.contains_key(largest) {
            format!(
                "raise the budget or run more workers, and give that window fewer keys, a sketch or less \
                     `allowed_lateness`; or remove it and {drop}"
            )
        } else {
            format!("it has left the configuration and its state has not, so {drop}")
        };
        Error::Refused(format!(
            "open windows take about {total}, past the `state_budget` of {budget} in [worker], and `{largest}` is the largest; \
                 {way_out}"
        ))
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
            let (state_bytes, heard_at) = (partition.state_bytes, partition.publisher.heard_at());
            let state = PublishState { state_bytes, heard_at, windows, results, ..PublishState::under(self.pressure) };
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
