//! The last commits of a task, which it repeats when it must change their state before anything else.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::format::Committed;
use crate::position::{Commit, Partition};

pub type Amendment<State> = Box<dyn Fn(&mut State)>;

/// What a task has last committed for each of its partitions.
#[derive(Default)]
pub struct LastCommits(BTreeMap<Partition, Commit>);

impl LastCommits {
    pub fn update(&mut self, commits: &[(Partition, Commit)]) {
        self.0.extend(commits.iter().cloned());
    }

    /// Returns them all, at the same offsets.
    pub fn amend<State>(&mut self, amendment: &Amendment<State>) -> Result<Vec<(Partition, Commit)>>
    where
        State: Serialize + DeserializeOwned,
    {
        for (partition, commit) in &mut self.0 {
            let Committed { next, last, topic_id, owner, mut state, .. } = Committed::decode(partition, commit)?;
            amendment(&mut state);
            *commit = Committed::encode(next, last, &topic_id, &owner, state);
        }
        Ok(self.0.clone().into_iter().collect())
    }
}
