//! Keeps a consumer in its group, and the group waiting no longer than it will, while the worker waits for something.

use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Instant, timeout};

use crate::config::Config;
use crate::kafka::{Member, Rebalance};
use crate::{Error, Result};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// How long a recovery or a last batch may keep the rest of the group waiting.
const MAX_GRACE: Duration = Duration::from_secs(10);

pub struct Membership {
    member: Box<dyn Member>,
    /// A decision that came during a wait, until the driver is told.
    deferred: Option<Rebalance>,
    /// When the group asked for the partitions back, until they are released.
    revoked_at: Option<Instant>,
    grace: Duration,
}

impl Membership {
    pub fn new(member: Box<dyn Member>, config: &Config) -> Membership {
        // The group evicts a member that takes the whole poll interval to answer a rebalance.
        let interval = config.kafka.properties.get("max.poll.interval.ms").and_then(|set| set.expose().parse().ok());
        let grace = interval.map_or(MAX_GRACE, |millis| (Duration::from_millis(millis) / 2).min(MAX_GRACE));
        Membership { member, deferred: None, revoked_at: None, grace }
    }

    pub fn member(&mut self) -> &mut dyn Member {
        &mut *self.member
    }

    pub fn poll(&mut self) -> Result<Option<Rebalance>> {
        self.deferred.take().map_or_else(|| self.poll_member(), |decision| Ok(Some(decision)))
    }

    fn poll_member(&mut self) -> Result<Option<Rebalance>> {
        let decision = self.member.poll()?;
        if let Some(Rebalance::Revoked { .. }) = decision {
            self.revoked_at.get_or_insert_with(Instant::now);
        }
        Ok(decision)
    }

    pub fn release(&mut self) -> Result<()> {
        self.deferred.take_if(|decision| matches!(decision, Rebalance::Revoked { .. }));
        self.revoked_at = None;
        self.member.release()
    }

    /// Polls while `work` is awaited. It is abandoned once the partitions are lost, or the group has waited too long.
    pub async fn keep_during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(outcome) = timeout(POLL_EVERY, &mut work).await {
                return outcome;
            }
            self.deferred = self.poll_member()?.or(self.deferred.take());
            if matches!(self.deferred, Some(Rebalance::Assigned(_) | Rebalance::Revoked { lost: true })) {
                return Err(Error::Stale("the group has moved on".into()));
            }
            if self.revoked_at.is_some_and(|revoked| revoked.elapsed() >= self.grace) {
                return Err(Error::Stale("the group cannot wait any longer for its partitions".into()));
            }
        }
    }
}

/// Runs a long computation on another thread, so that this one can go on polling.
pub async fn off_thread<T: Send + 'static>(compute: impl FnOnce() -> T + Send + 'static) -> T {
    // A simulated history must follow from its seed alone, so it has no second thread.
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return compute();
    }
    tokio::task::spawn_blocking(compute).await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
}
