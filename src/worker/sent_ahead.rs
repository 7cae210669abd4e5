//! Sends claims and verdicts at once, outside any transaction, and keeps their offsets for the next commit.
//!
//! An event waits for both, and a transaction takes several round trips. Both follow from a log, and their readers pass
//! over what comes twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::stage::Flush;
use crate::Result;
use crate::effect::{BatchState, Outbox};
use crate::kafka::Appender;
use crate::position::{Offset, Partition};

pub struct SentAhead<State> {
    appender: Arc<dyn Appender>,
    uncommitted: BTreeMap<Partition, (Offset, State)>,
}

impl<State> SentAhead<State> {
    pub fn new(appender: Arc<dyn Appender>) -> SentAhead<State> {
        SentAhead { appender, uncommitted: BTreeMap::new() }
    }

    /// Ends once Kafka has acknowledged the records, which are all that follows from the log up to the offsets.
    pub fn send(&mut self, outbox: Outbox, offsets: Vec<(Partition, Offset, State)>) -> BoxFuture<'static, Result<()>> {
        self.uncommitted.extend(offsets.into_iter().map(|(partition, next, state)| (partition, (next, state))));
        let appender = self.appender.clone();
        Box::pin(async move { if outbox.is_empty() { Ok(()) } else { appender.append(outbox).await } })
    }

    /// Returns the state of a batch that has nothing more to send.
    pub fn batch_state(&self) -> BatchState {
        if self.uncommitted.is_empty() { BatchState::Empty } else { BatchState::OnlyOffsets }
    }

    pub fn seal(&mut self) -> Flush<State> {
        let offsets = std::mem::take(&mut self.uncommitted).into_iter();
        Flush::of(Outbox::default(), offsets.map(|(partition, (next, state))| (partition, next, state)).collect())
    }
}
