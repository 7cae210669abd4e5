//! What ingest tells publish, and its encoding on the internal topic.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::envelope::{PARTIALS, Unreadable};
use crate::position::Offset;
use crate::time::Time;
use crate::window::{EventTimes, Partial, PartitionWatermark, Silence, WindowRules};

/// The count is fixed, because a key's state lives where its partials have always gone.
pub const PARTIAL_PARTITIONS: i32 = 8;
/// With one last partial on top, a message stays under a broker's default limit.
const FULL_BYTES: usize = 512 << 10;

/// News of one window.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    pub header: Arc<MessageHeader>,
    /// The sender's wall clock.
    pub at: Time,
    pub progress: SmallVec<Progress, 1>,
    /// If the whole stream is idle, publish the windows that end by this.
    pub tick: Option<Time>,
    /// The partials are encoded one by one after the rest, so that a message can be closed at any of them.
    #[serde(skip)]
    pub partials: Vec<Partial>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageHeader {
    pub rules: WindowRules,
    /// The stream's topics, each with its partition count.
    pub topics: Vec<(String, u32)>,
}

/// How far one input partition has come. It holds once the message's partials are merged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// An index into the header's topics.
    pub topic: usize,
    pub partition: usize,
    pub watermark: Option<Time>,
    pub is_idle: bool,
    pub accepted: u64,
    /// If the publisher last heard another count than this, the window was not defined for the events between.
    pub accepted_before: u64,
    /// These ranges cover the times of all the events in that count.
    pub times_before: EventTimes,
    /// The partition holds back no publishing up to this, whatever its watermark is.
    pub skew_floor: Option<Time>,
    /// The partition holds the window back until its backfill has got this far.
    pub owed_until: Option<Offset>,
    /// If there is an offset, this is the backfill's word: it has sent all before that, and the watermark is its own.
    pub backfilled_until: Option<Offset>,
    /// The window will never get some events at these times.
    pub missed: EventTimes,
}

impl Progress {
    pub fn partition_watermark(&self) -> PartitionWatermark {
        let silence = if self.is_idle { Silence::Idle } else { Silence::Active };
        PartitionWatermark { watermark: self.watermark, skew_floor: self.skew_floor, silence }
    }
}

impl Message {
    /// Splits it by key over the internal partitions. Each of them gets the progress, in its last message.
    pub fn encode(mut self, mut send: impl FnMut(i32, &[u8])) {
        let seed = xxh3_64(self.header.rules.name.as_bytes());
        let partials = std::mem::take(&mut self.partials);
        let interim = Message { progress: SmallVec::new(), tick: None, ..self.clone() };
        let mut bodies = vec![Vec::new(); PARTIAL_PARTITIONS as usize];
        for partial in partials {
            let partition = (xxh3_64_with_seed(partial.key.as_bytes(), seed) % PARTIAL_PARTITIONS as u64) as usize;
            let body = &mut bodies[partition];
            if body.len() >= FULL_BYTES {
                send(partition as i32, &PARTIALS.seal(&interim, body));
                body.clear();
            }
            postcard::to_io(&partial, body).expect("a vector takes any bytes");
        }
        for (partition, body) in (0..).zip(bodies) {
            send(partition, &PARTIALS.seal(&self, &body));
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Message, Unreadable> {
        let body = PARTIALS.open(bytes)?;
        let (mut message, mut rest): (Message, _) = postcard::take_from_bytes(&body)?;
        let rules = &message.header.rules;
        rules.shape.check().map_err(Unreadable::Unfit)?;
        while !rest.is_empty() {
            let partial: Partial;
            (partial, rest) = postcard::take_from_bytes(rest)?;
            let fits = partial.values.len() == rules.values.len()
                && partial.values.iter().zip(&rules.values).all(|(value, (_, function))| value.serves(*function));
            if !fits {
                return Err(Unreadable::Unfit("a partial does not fit its window".into()));
            }
            message.partials.push(partial);
        }
        Ok(message)
    }
}
