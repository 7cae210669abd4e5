//! Tells how full a partition is from a sample of its rows, which every writer adds to.
//!
//! A row's hash decides whether it is a sample, at odds that follow its size. So a writer keeps no count that a restart
//! could lose, a row that is written again counts once, and a small partition most likely has no sample at all.

use foldhash::HashMap;

use super::RowWrite;
use crate::format::parts::{Generation, Sample};

/// A partition of the greatest size that is allowed would have samples of this weight, on average.
const WEIGHT_OF_LIMIT: u64 = 128;
/// The odds that a partition reaches its limit with no more than this are below one in a trillion. The rest of the margin
/// is for each writer's rows between its last sample and the one that tells it to move on.
const FULL_WEIGHT: u32 = 56;
/// Rows are placed in stretches that add about this weight to a partition, so that one large write fills many parts in turn.
const STRETCH_WEIGHT: u32 = 8;

#[derive(Clone, Copy)]
pub struct Sampler {
    /// The bytes that a weight of one stands for.
    step: u64,
}

impl Sampler {
    pub fn new(partition_bytes: u64) -> Sampler {
        Sampler { step: (partition_bytes / WEIGHT_OF_LIMIT).clamp(1, u32::MAX.into()) }
    }

    #[inline]
    pub fn sample(self, write: &RowWrite<'_>) -> Option<Sample> {
        let reach = write.bytes as u64 + ((u64::from(write.hash as u32) * self.step) >> 32);
        // With this cap, any stretch fits an empty partition.
        let weight = || (reach / self.step).min(STRETCH_WEIGHT.into()) as u32;
        (reach >= self.step).then(|| Sample::new(write.shard, write.hash, weight()))
    }

    /// Returns how many of the writes make a stretch that adds little to any one partition of this generation.
    pub fn stretch(self, writes: &[RowWrite<'_>], generation: Generation) -> usize {
        let mut weights = HashMap::<_, u32>::default();
        let last = writes.iter().position(|write| {
            self.sample(write).is_some_and(|sample| {
                let weight = weights.entry((generation.part_for(write.hash), write.shard)).or_default();
                *weight += sample.weight;
                *weight >= STRETCH_WEIGHT
            })
        });
        last.map_or(writes.len(), |last| last + 1)
    }
}

/// Takes the keys of one partition's samples, in order. A row that has had several sizes counts at its largest.
pub fn is_full(keys: &[i64]) -> bool {
    let samples: Vec<_> = keys.iter().map(|key| Sample::from_key(*key)).collect();
    let rows = samples.chunk_by(|a, b| a.hash == b.hash);
    rows.filter_map(|sizes| Some(sizes.last()?.weight)).sum::<u32>() > FULL_WEIGHT
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::format::parts::row_hash;
    use crate::time::Time;

    #[test]
    fn a_partition_is_full_at_under_half_of_its_limit_whatever_the_size_of_its_rows() {
        const LIMIT: usize = 1 << 20;
        for bytes in [150, 8000, 8193, 40_000] {
            let share_when_full = |millis| {
                let (time, mut keys) = (Time::from_millis(millis), BTreeSet::new());
                let rows = (1..).find(|id: &usize| {
                    let (id, hash) = ("", row_hash(time, &id.to_string()));
                    let write = RowWrite {
                        shard: 0,
                        time,
                        last_time: time,
                        id,
                        hash,
                        bytes,
                        written_micros: 0,
                        is_deletion: false,
                    };
                    let sample = Sampler::new(LIMIT as u64).sample(&write);
                    sample.is_some_and(|sample| keys.insert(sample.key())) && is_full(&Vec::from_iter(keys.clone()))
                });
                100 * rows.unwrap() * bytes / LIMIT
            };
            let shares: Vec<_> = (0..100).map(share_when_full).collect();
            assert!(shares.iter().all(|share| (25..70).contains(share)), "{bytes}: {shares:?}");
            assert!((41..48).contains(&(shares.iter().sum::<usize>() / 100)), "{bytes}: {shares:?}");
        }
    }
}
