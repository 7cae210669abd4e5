//! What the driver needs of a stage, and of the task that a stage runs for one assignment of partitions.

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::health::Activity;
use super::last_commits::Amendment;
use crate::Result;
use crate::effect::{BatchState, Outbox};
use crate::format::Committed;
use crate::kafka::{ConsumerRecord, ConsumerSpec};
use crate::position::{Offset, Partition, TopicMetadata};
use crate::time::Time;

/// The partitions of one assignment, and what was committed for them.
pub struct Assignment<'a, State> {
    pub topics: &'a [TopicMetadata],
    pub partitions: &'a [Partition],
    pub committed: Vec<Option<Committed<State>>>,
}

#[async_trait(?Send)]
pub trait Stage {
    type Task: StageTask;

    fn group(&self) -> String;

    fn topics(&self) -> Vec<String>;

    fn spec(&self) -> ConsumerSpec;

    /// Builds its state from what the services hold. This is the only way in, at the start and after every failure.
    async fn resume(&mut self, assignment: Assignment<'_, <Self::Task as StageTask>::State>) -> Result<Self::Task>;

    /// Takes back a task whose every batch was committed.
    fn retire(&mut self, _: Self::Task) {}

    /// The group has more workers than partitions.
    fn stand_by(&mut self) {}
}

/// A stage's hold on its partitions, which are known by their index.
pub trait StageTask {
    type State: Serialize + DeserializeOwned;

    /// The most records that it takes before it is asked again whether it is full.
    const RECORDS_A_TURN: usize = usize::MAX;
    /// Whether its commits name their last record, so that a truncated log is noticed.
    const CHECKS_TRUNCATION: bool = true;

    /// Where to read each partition from, if that has changed. `None` pauses one.
    fn take_seek(&mut self) -> Option<Vec<Option<Offset>>>;

    /// What it waits for, if that is more than records. While it waits for the publishers or the disk, it reads nothing.
    fn waits_for(&self) -> Option<Activity> {
        None
    }

    /// Whether it must commit what it has, and be resumed.
    fn is_outdated(&self) -> bool {
        false
    }

    /// A record that it may not take yet is kept, with all that follow it in its partition.
    #[inline]
    fn may_take(&mut self, _index: usize, _offset: Offset) -> bool {
        true
    }

    /// Takes a bounded step in what the last record has left to do, if anything. No record is read until that is done.
    fn carry_on(&mut self) -> bool {
        false
    }

    /// How many of those steps only repeated what is committed.
    fn replayed_steps(&self) -> u64 {
        0
    }

    fn accept(&mut self, index: usize, record: &ConsumerRecord<'_>, now: Time) -> Result<()>;

    /// Whether the partition's last record was not taken, so that it will be read again.
    fn is_held(&self, _index: usize) -> bool {
        false
    }

    fn reached(&mut self, index: usize, offset: Offset);

    /// Does what is due by the clock. It must not wait.
    fn tend(&mut self, now: Time) -> Result<BatchState>;

    /// Ends once the rows, claims or verdicts that were made since the last call are acknowledged.
    fn take_rows(&mut self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Takes all of the batch but its rows.
    fn seal(&mut self, now: Time) -> Result<Flush<Self::State>>;
}

/// A batch's effects, in the order in which they happen.
pub struct Flush<State> {
    /// A change to each partition's last commit, which must be committed before the batch's rows are sent.
    pub amendment: Option<Amendment<State>>,
    /// Ends once Redis has acknowledged everything.
    pub analyzers: BoxFuture<'static, Result<()>>,
    pub outbox: Box<dyn FnOnce() -> Outbox + Send>,
    pub offsets: Vec<(Partition, Offset, State)>,
    pub afterwards: BoxFuture<'static, Result<()>>,
}

impl<State> Flush<State> {
    /// Makes one that is only a transaction.
    pub fn of(outbox: Outbox, offsets: Vec<(Partition, Offset, State)>) -> Flush<State> {
        let nothing = || Box::pin(async { Ok(()) });
        Flush {
            amendment: None,
            analyzers: nothing(),
            outbox: Box::new(move || outbox),
            offsets,
            afterwards: nothing(),
        }
    }
}
