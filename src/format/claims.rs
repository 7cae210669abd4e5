//! What `dedupe` sends over its two internal topics, and what a judge commits.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::PublishState;
use super::envelope::{CLAIMS, Unreadable, VERDICTS};
use crate::position::{Offset, Partition};
use crate::time::Time;

/// The count is fixed, because an id's claims must all meet in one place.
pub const CLAIM_PARTITIONS: i32 = 8;

/// Ninety-six bits of an id's hash. Three more have picked its judge.
pub type IdHash = [u8; 12];

/// A second since 1970, and never 0.
pub type Expiry = u32;

/// An event's place in its partition: its offset, and below that its index in its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Claim {
    #[serde(with = "postcard::fixint::le")]
    pub expiry: Expiry,
    pub id: IdHash,
    pub place: Place,
}

/// What one judge has to do with some of a partition's records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stretch<T> {
    pub partition: Partition,
    /// With these entries, the judge has had all that concern these offsets. It is empty where more follow.
    pub offsets: Range<Offset>,
    pub entries: Vec<T>,
}

#[derive(Serialize, Deserialize)]
pub struct Claims {
    pub stretches: Vec<Stretch<Claim>>,
    /// The stream's lowest watermark holds once these claims are judged.
    pub lowest_watermark: Option<Time>,
    /// The sender's wall clock.
    pub at: Time,
}

/// Each stretch lists its duplicates.
#[derive(Serialize, Deserialize)]
pub struct Verdicts {
    pub judge: i32,
    pub stretches: Vec<Stretch<Place>>,
}

/// What is committed with an offset of the claims.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct JudgeState {
    /// The stage before reads this as it reads a publisher's.
    #[serde(flatten)]
    pub load: PublishState,
    pub ids: usize,
    /// Every claim before this offset has expired.
    pub replay_from: Offset,
    /// Claims with this expiry or an earlier one are forgotten.
    pub forgotten: Expiry,
}

impl Place {
    #[inline]
    pub fn new(offset: Offset, element: u32) -> Place {
        Place((offset.0 as u64) << 16 | u64::from(element))
    }

    pub fn offset(self) -> Offset {
        Offset((self.0 >> 16) as i64)
    }
}

impl Claims {
    pub fn encode(&self) -> Vec<u8> {
        CLAIMS.seal(self, &[])
    }

    pub fn decode(bytes: &[u8]) -> Result<Claims, Unreadable> {
        Ok(postcard::from_bytes(&CLAIMS.open(bytes)?)?)
    }
}

impl Verdicts {
    pub fn encode(&self) -> Vec<u8> {
        VERDICTS.seal(self, &[])
    }

    pub fn decode(bytes: &[u8]) -> Result<Verdicts, Unreadable> {
        let verdicts: Verdicts = postcard::from_bytes(&VERDICTS.open(bytes)?)?;
        (0..CLAIM_PARTITIONS).contains(&verdicts.judge).then_some(verdicts).ok_or(Unreadable::Damaged)
    }
}
