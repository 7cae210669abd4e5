//! What is committed with an offset, as JSON in its metadata.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{CHECKPOINT_VERSION, too_new};
use crate::position::{Commit, Offset, Partition, RecordId};
use crate::{Error, Result};

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// Version 2 only added members, which have defaults.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Committed<State> {
    version: u32,
    /// The offset again, to notice a tool that moves one and keeps the metadata.
    pub next: Offset,
    pub topic_id: String,
    /// The transactional id that the next owner must fence.
    pub owner: String,
    /// The last record that was read, to notice a log that is truncated. It is absent until there has been one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<RecordId>,
    pub state: State,
}

impl<State: Serialize + DeserializeOwned> Committed<State> {
    pub fn encode(next: Offset, last: Option<RecordId>, topic_id: &str, owner: &str, state: State) -> Commit {
        let committed = Committed {
            version: CHECKPOINT_VERSION,
            next,
            topic_id: topic_id.to_owned(),
            owner: owner.to_owned(),
            last,
            state,
        };
        Commit { offset: next, metadata: serde_json::to_string(&committed).expect("plain data has a JSON form") }
    }

    pub fn decode(partition: &Partition, commit: &Commit) -> Result<Committed<State>> {
        if let Ok(Versioned { version }) = serde_json::from_str(&commit.metadata)
            && version > CHECKPOINT_VERSION
        {
            let cause = too_new(version, CHECKPOINT_VERSION);
            return Err(Error::Refused(format!("the checkpoint of {partition} {cause}")));
        }
        let committed = serde_json::from_str::<Committed<State>>(&commit.metadata).ok();
        committed.filter(|committed| committed.next == commit.offset).ok_or_else(|| {
            Error::Refused(format!(
                "another program set the offset of {partition} to {}, so events would be lost or counted twice; {START_AFRESH}",
                commit.offset
            ))
        })
    }

    pub fn decode_all(partitions: &[Partition], commits: &[Option<Commit>]) -> Result<Vec<Option<Committed<State>>>> {
        partitions
            .iter()
            .zip(commits)
            .map(|(partition, commit)| commit.as_ref().map(|commit| Self::decode(partition, commit)).transpose())
            .collect()
    }
}

/// The way out when a deployment's record of its progress is gone.
pub const START_AFRESH: &str =
    "run under a new `name`, which leaves this one's results in place, or delete them with `tidemark drop deployment`";

pub fn recreated(topic: &str) -> Error {
    Error::Refused(format!(
        "the topic {topic} that was being read has been deleted, and its offsets mean nothing in a new one; {START_AFRESH}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Checkpoint;

    #[test]
    fn metadata_without_a_last_record_is_read() {
        let metadata = concat!(
            r#"{"version":1,"next":7,"topic_id":"t","owner":"o","state":{"first":0,"clock":null,"watermark":null,"#,
            r#""previous":null,"newest":null,"silence":"idle","written_micros":0,"#,
            r#""ledger":{"read":7,"accepted":7,"dead":0,"skipped":0,"too_late":0,"lost":0}}}"#
        );
        let stored = Commit { offset: Offset(7), metadata: metadata.into() };
        let Committed::<Checkpoint> { last, state, .. } = Committed::decode(&Partition::new("t", 0), &stored).unwrap();
        assert_eq!((last, state.ledger.read), (None, 7));
    }
}
