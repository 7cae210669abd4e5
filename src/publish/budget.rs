//! The budget for state in memory, which all of a worker's publishers share. Its judges share another.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;

use crate::time::{Span, Time};

/// A pass over this much state takes about a hundredth of a second, so weighing waits a second for each.
const BYTES_WEIGHED_A_SECOND: u64 = 16 << 20;
const MAX_SECONDS_UNWEIGHED: u64 = 10;

/// One consumer's view of the budget.
#[derive(Clone)]
pub struct StateBudget {
    pub limit: ByteSize,
    /// The bytes of state in each of the worker's consumers, by rank.
    sizes: Arc<[AtomicU64]>,
    rank: usize,
    weighed_at: Time,
}

impl StateBudget {
    pub fn shared_by(consumers: usize, limit: ByteSize) -> impl Iterator<Item = StateBudget> {
        let sizes: Arc<[_]> = (0..consumers).map(|_| AtomicU64::new(0)).collect();
        (0..consumers).map(move |rank| StateBudget { limit, sizes: sizes.clone(), rank, weighed_at: Time::MIN })
    }

    /// Weighing takes a pass over all keys, so it waits for time to pass or for much to be read.
    pub fn is_weighing_due(&self, bytes_read: usize, now: Time) -> bool {
        let seconds = self.sizes[self.rank].load(Ordering::Relaxed) / BYTES_WEIGHED_A_SECOND;
        let pause = Span::from_seconds(seconds.clamp(1, MAX_SECONDS_UNWEIGHED) as i64);
        bytes_read > 0 && (now - self.weighed_at >= pause || bytes_read as u64 >= self.limit.as_u64() / 64)
    }

    fn total(&self) -> u64 {
        self.sizes.iter().map(|size| size.load(Ordering::Relaxed)).sum()
    }

    /// Takes the parts of this consumer's state with their sizes, and returns those that must move to disk.
    pub fn weigh<Part>(&mut self, mut parts: Vec<(Part, usize)>, now: Time) -> Vec<Part> {
        self.weighed_at = now;
        let (mut own, mut moved) = (parts.iter().map(|(_, bytes)| *bytes as u64).sum(), Vec::new());
        self.sizes[self.rank].store(own, Ordering::Relaxed);
        if self.total() > self.limit.as_u64() {
            // The largest parts make the longest runs.
            parts.sort_by_key(|(_, bytes)| Reverse(*bytes));
        }
        for (part, bytes) in parts {
            // A consumer with far less than its share leaves it to a heavier one, which weighs at its next message.
            let total = self.total();
            if total <= self.limit.as_u64() || 2 * own * (self.sizes.len() as u64) < total {
                break;
            }
            own -= bytes as u64;
            self.sizes[self.rank].store(own, Ordering::Relaxed);
            moved.push(part);
        }
        moved
    }

    /// Whether partitions that lead should wait, so that the state grows no further than it must.
    pub fn is_crowded(&self, own_scratch_bytes: u64) -> bool {
        own_scratch_bytes > 0 || self.total() > self.limit.as_u64() / 4
    }

    /// Takes this consumer's state out of the total, once it has no partitions.
    pub fn release(&self) {
        self.sizes[self.rank].store(0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_budget_a_consumer_with_a_fair_share_moves_its_largest_parts() {
        let mut budgets: Vec<_> = StateBudget::shared_by(2, ByteSize(1000)).collect();
        for (rank, sizes, moved, is_crowded) in [
            (0, &[250][..], &[][..], false),
            (1, &[1], &[], true),
            (0, &[500, 400], &[], true),
            (1, &[200], &[], true),
            (0, &[300, 600], &[1], true),
            (1, &[500, 600, 550], &[1, 2], true),
            (0, &[], &[], true),
            (1, &[2000], &[0], false),
        ] {
            assert_eq!(budgets[rank].weigh(sizes.iter().copied().enumerate().collect(), Time::MIN), moved);
            assert_eq!(budgets[rank].is_crowded(0), is_crowded, "{sizes:?} in {rank}");
        }
        assert!(budgets[0].is_crowded(1));
    }

    #[test]
    fn state_is_weighed_each_second_or_once_much_is_read() {
        let mut budget = StateBudget::shared_by(1, ByteSize(6400)).next().unwrap();
        budget.weigh(vec![((), 0)], Time::from_millis(0));
        let steps = [(99, 999), (100, 999), (1, 1000), (0, 5000)];
        let is_due = steps.map(|(bytes, millis)| budget.is_weighing_due(bytes, Time::from_millis(millis)));
        assert_eq!(is_due, [false, true, true, false]);
    }
}
