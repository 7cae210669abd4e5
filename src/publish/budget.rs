//! The budget for open windows, which all of a worker's publishers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;

use crate::format::MemoryPressure;
use crate::time::{Span, Time};

const WEIGH_EVERY: Span = Span::from_seconds(1);

/// One publisher's view of the budget.
#[derive(Clone)]
pub struct StateBudget {
    pub limit: ByteSize,
    /// The bytes of state in each of the worker's publishers, by rank.
    sizes: Arc<[AtomicU64]>,
    rank: usize,
    weighed_at: Time,
}

/// What a publisher's state weighs, and what follows from that.
#[derive(Debug, PartialEq)]
pub struct Weighing {
    pub own_bytes: u64,
    /// The total is of all the worker's publishers.
    pub total: ByteSize,
    pub pressure: MemoryPressure,
    /// Whether this publisher must stop the worker.
    pub is_over: bool,
}

impl StateBudget {
    pub fn shared_by(publishers: usize, limit: ByteSize) -> impl Iterator<Item = StateBudget> {
        let sizes: Arc<[_]> = (0..publishers).map(|_| AtomicU64::new(0)).collect();
        (0..publishers).map(move |rank| StateBudget { limit, sizes: sizes.clone(), rank, weighed_at: Time::MIN })
    }

    /// Weighing takes a pass over all keys, so it waits for time to pass or for much to be read.
    pub fn is_weighing_due(&self, bytes_read: usize, now: Time) -> bool {
        bytes_read > 0 && (now - self.weighed_at >= WEIGH_EVERY || bytes_read as u64 >= self.limit.as_u64() / 64)
    }

    pub fn record(&mut self, own_bytes: u64, now: Time) -> Weighing {
        self.weighed_at = now;
        self.sizes[self.rank].store(own_bytes, Ordering::Relaxed);
        let (total, limit) = (self.sizes.iter().map(|size| size.load(Ordering::Relaxed)).sum(), self.limit.as_u64());
        let pressure = match total {
            bytes if bytes > limit / 4 * 3 => MemoryPressure::NearlyFull,
            bytes if bytes > limit / 4 => MemoryPressure::Crowded,
            _ => MemoryPressure::Low,
        };
        // A publisher with far less than its share would name the wrong window. A heavier one speaks at its next message.
        let is_over = total > limit && 2 * own_bytes * self.sizes.len() as u64 >= total;
        Weighing { own_bytes, total: ByteSize(total), pressure, is_over }
    }

    /// Takes this publisher's state out of the total, once it has no partitions.
    pub fn release(&self) {
        self.sizes[self.rank].store(0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::MemoryPressure::{Crowded, Low, NearlyFull};
    use super::*;

    #[test]
    fn pressure_follows_the_total_and_only_a_publisher_with_a_fair_share_stops_the_worker() {
        let mut budgets: Vec<_> = StateBudget::shared_by(2, ByteSize(1000)).collect();
        for (rank, bytes, pressure, is_over) in [
            (0, 250, Low, false),
            (1, 1, Crowded, false),
            (0, 750, NearlyFull, false),
            (1, 250, NearlyFull, false),
            (1, 251, NearlyFull, true),
            (0, 900, NearlyFull, true),
            (1, 200, NearlyFull, false),
            (0, 0, Low, false),
        ] {
            let weighing = budgets[rank].record(bytes, Time::MIN);
            assert_eq!((weighing.pressure, weighing.is_over), (pressure, is_over), "{bytes} in {rank}");
        }
    }

    #[test]
    fn state_is_weighed_each_second_or_once_much_is_read() {
        let mut budget = StateBudget::shared_by(1, ByteSize(6400)).next().unwrap();
        budget.record(0, Time::from_millis(0));
        let steps = [(99, 999), (100, 999), (1, 1000), (0, 5000)];
        let is_due = steps.map(|(bytes, millis)| budget.is_weighing_due(bytes, Time::from_millis(millis)));
        assert_eq!(is_due, [false, true, true, false]);
    }
}
