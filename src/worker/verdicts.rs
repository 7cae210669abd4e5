//! Follows the log of a stream's verdicts, for a task that reads its input.

use tokio::sync::mpsc::Receiver;
use tokio::sync::mpsc::error::TryRecvError;

use super::names::verdict_partition;
use super::services::Services;
use crate::format::Verdicts;
use crate::ingest::Ingest;
use crate::kafka::{Followed, OffsetSpec};
use crate::position::{Offset, Partition};
use crate::{Error, Result};

/// Past this many verdicts in memory, the log is read only while a record waits for it.
const MAX_READ_AHEAD: usize = 1 << 20;

pub struct VerdictFeed {
    log: Partition,
    messages: Receiver<Result<Followed>>,
    /// For each partition, every verdict before this offset was in the log when the feed began.
    judged_before: Vec<Offset>,
    pub is_awaited: bool,
}

/// Returns where a stream's log of verdicts is at `place`.
pub async fn verdict_offset(services: &Services, stream: &str, place: OffsetSpec) -> Result<Offset> {
    Ok(services.broker.offsets(&[verdict_partition(&services.config, stream)], place).await?[0])
}

impl VerdictFeed {
    pub async fn start(
        services: &Services,
        stream: &str,
        from: Offset,
        judged_before: Vec<Offset>,
    ) -> Result<VerdictFeed> {
        let log = verdict_partition(&services.config, stream);
        Ok(VerdictFeed { messages: services.broker.follow(&log, from).await?, log, judged_before, is_awaited: false })
    }

    pub fn pass_on(&mut self, ingest: &mut Ingest) -> Result<()> {
        let held: usize = ingest.sources.iter().flat_map(|source| &source.verdicts).map(|one| one.len()).sum();
        if !std::mem::take(&mut self.is_awaited) && held > MAX_READ_AHEAD {
            return Ok(());
        }
        for _ in 0..self.messages.max_capacity() {
            match self.messages.try_recv() {
                Ok(Ok(Followed::Record(offset, bytes))) => {
                    let unreadable =
                        |cause| Error::Refused(format!("offset {offset} of {} cannot be read: {cause}", self.log));
                    ingest.hear_verdicts(offset, &Verdicts::decode(&bytes).map_err(unreadable)?);
                }
                Ok(Ok(Followed::CaughtUp)) => {
                    for (source, offset) in ingest.sources.iter_mut().zip(&self.judged_before) {
                        source.verdicts.iter_mut().for_each(|verdicts| verdicts.expect_none_before(*offset));
                    }
                }
                Ok(Err(error)) => return Err(error),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Err(Error::Stale(format!("{} is no longer read", self.log))),
            }
        }
        Ok(())
    }
}
