//! Lets live rows go first. A backfill's requests would otherwise fill Cassandra's queues, and live rows wait behind them.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

/// All of a worker's backfills together have about this much in flight, which is two large requests or a dozen small ones.
const BYTES_IN_FLIGHT: usize = 200 << 10;
const BYTES_FOR_EACH_REQUEST: usize = 10 << 10;
/// A backfill must go on even where live rows never pause.
const MAX_WAIT: Duration = Duration::from_millis(20);

pub struct RightOfWay {
    live_writes: watch::Sender<usize>,
    bytes_in_flight: Semaphore,
}

/// Backfills give way for as long as this lives.
pub struct LiveWrite<'a>(&'a RightOfWay);

impl Default for RightOfWay {
    fn default() -> RightOfWay {
        RightOfWay { live_writes: watch::Sender::default(), bytes_in_flight: Semaphore::new(BYTES_IN_FLIGHT) }
    }
}

impl RightOfWay {
    pub fn begin_live_write(&self) -> LiveWrite<'_> {
        self.live_writes.send_modify(|count| *count += 1);
        LiveWrite(self)
    }

    /// Waits until a backfill may send a request of this size.
    pub(super) async fn turn(&self, bytes: usize) -> SemaphorePermit<'_> {
        let weight = (bytes + BYTES_FOR_EACH_REQUEST).min(BYTES_IN_FLIGHT / 2);
        let room = self.bytes_in_flight.acquire_many(weight as u32).await.expect("it is never closed");
        tokio::time::timeout(MAX_WAIT, self.live_writes.subscribe().wait_for(|count| *count == 0)).await.ok();
        room
    }
}

impl Drop for LiveWrite<'_> {
    fn drop(&mut self) {
        self.0.live_writes.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_backfill_waits_for_room_and_briefly_for_live_rows() {
        let (way, began) = (RightOfWay::default(), Instant::now());
        let large = [way.turn(1 << 20).await, way.turn(1 << 20).await];
        assert!(way.turn(1).now_or_never().is_none());
        drop(large);
        let live = way.begin_live_write();
        drop(way.turn(1).await);
        assert_eq!(began.elapsed(), MAX_WAIT);
        drop(live);
        assert!(way.turn(1).now_or_never().is_some());
    }
}
