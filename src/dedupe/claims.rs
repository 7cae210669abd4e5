//! Gathers the ids of usable events for their judges.

use xxhash_rust::xxh3::xxh3_128;

use super::ids::Ids;
use super::second_of;
use crate::effect::{Outbox, Topic};
use crate::format::{CLAIM_PARTITIONS, Claim, Claims, Place, Stretch};
use crate::position::{Offset, Partition};
use crate::time::Time;

const JUDGES: usize = CLAIM_PARTITIONS as usize;
const FULL_CLAIMS: usize = 200_000;
/// So many stay under a broker's default limit.
const CLAIMS_A_MESSAGE: usize = if cfg!(test) { 3 } else { 30_000 };

/// Where an event's id goes.
pub enum Claimant {
    Judges(ClaimBatch),
    /// `replay` has one partition, so it judges for itself.
    Alone(Box<Ids>),
}

pub struct ClaimBatch {
    /// Each source has the offset at which the batch began, and its claims for each judge.
    sources: Vec<(Offset, [Vec<Claim>; JUDGES])>,
    count: usize,
}

impl Claimant {
    pub fn alone() -> Claimant {
        Claimant::Alone(Box::default())
    }

    /// Returns whether the event is already known to be a duplicate. Its id is to be kept until the watermark reaches `until`.
    #[inline]
    pub fn claim(&mut self, (source, place): (usize, Place), id: &[u8], until: Time, watermark: Option<Time>) -> bool {
        let [id @ .., _, _, _, judge] = xxh3_128(id).to_le_bytes();
        let expiry = second_of(until) + 1;
        match self {
            Claimant::Judges(batch) => {
                batch.sources[source].1[usize::from(judge) % JUDGES].push(Claim { expiry, id, place });
                batch.count += 1;
                false
            }
            Claimant::Alone(ids) => {
                ids.forgotten = watermark.map_or(0, second_of);
                ids.insert(id, expiry)
            }
        }
    }
}

impl ClaimBatch {
    pub fn new(positions: impl Iterator<Item = Offset>) -> ClaimBatch {
        ClaimBatch { sources: positions.map(|position| (position, Default::default())).collect(), count: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.count >= FULL_CLAIMS
    }

    /// Tells every judge of the sources that have `moved`, each of which comes with its index and its next offset.
    pub fn send(&mut self, moved: &[(usize, Partition, Offset)], lowest: Option<Time>, at: Time, outbox: &mut Outbox) {
        for judge in 0..JUDGES {
            let mut send = |stretches, lowest_watermark| {
                outbox.push(Topic::Claims(judge as i32), None, &Claims { stretches, lowest_watermark, at }.encode());
            };
            let (mut stretches, mut room) = (Vec::new(), CLAIMS_A_MESSAGE);
            for (index, partition, next) in moved {
                let (from, claims) = &mut self.sources[*index];
                let stretch = |end, entries: &[Claim]| Stretch {
                    partition: partition.clone(),
                    offsets: *from..end,
                    entries: entries.to_vec(),
                };
                let mut rest = &claims[judge][..];
                while let Some((first, more)) = rest.split_at_checked(room).filter(|(_, more)| !more.is_empty()) {
                    stretches.push(stretch(*from, first));
                    send(std::mem::take(&mut stretches), None);
                    (rest, room) = (more, CLAIMS_A_MESSAGE);
                }
                room -= rest.len();
                stretches.push(stretch(*next, rest));
                claims[judge].clear();
            }
            send(stretches, lowest);
        }
        moved.iter().for_each(|(index, _, next)| self.sources[*index].0 = *next);
        self.count = 0;
    }
}
