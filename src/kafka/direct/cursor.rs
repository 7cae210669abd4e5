//! Where the next fetch of a partition starts.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::PartitionData;
use tokio::time::Instant;

use super::batch::{BatchHeader, size_of_first};
use super::client::Leader;
use super::connection::MAX_RESPONSE_BYTES;
use super::fault::{Fault, Outcome};
use super::records::Stretch;
use crate::position::{Offset, Partition};

pub struct Cursor {
    pub partition: Partition,
    pub leader: Option<Leader>,
    /// Whether a fetch for the partition is under way.
    pub is_asked: bool,
    /// The partition has had no leader that answers since then.
    pub failing_since: Option<Instant>,
    /// Those that have waited longest for records come first in a request, where they are sure to get a batch.
    pub served_at: Option<Instant>,
    /// The partition has this index in the assignment.
    index: usize,
    offset: i64,
    /// With the epoch of the last batch, the broker can tell whether its log still has that batch.
    last_epoch: i32,
    reported_end: Option<i64>,
    /// The last fetch that brought anything had a batch of this size. With less room, a partition may get nothing.
    batch_bytes: usize,
}

impl Cursor {
    pub fn new(partition: Partition, index: usize, offset: Offset, leader: Option<Leader>) -> Cursor {
        Cursor {
            partition,
            leader,
            is_asked: false,
            failing_since: None,
            served_at: None,
            index,
            offset: offset.0,
            last_epoch: -1,
            reported_end: None,
            batch_bytes: 0,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.leader.is_some() && self.reported_end == Some(self.offset)
    }

    pub fn request(&self, usual_bytes: usize) -> FetchPartition {
        let bytes = usual_bytes.max(self.batch_bytes + self.batch_bytes / 4);
        FetchPartition::default()
            .with_partition(self.partition.number)
            .with_current_leader_epoch(self.leader.as_ref().map_or(-1, |leader| leader.epoch))
            .with_fetch_offset(self.offset)
            .with_last_fetched_epoch(self.last_epoch)
            .with_partition_max_bytes(bytes.try_into().unwrap_or(i32::MAX))
    }

    /// Moves past the whole batches, and returns them unless there is nothing new to deliver.
    pub fn advance(&mut self, data: PartitionData, now: Instant) -> Outcome<Option<Stretch>> {
        if data.diverging_epoch.end_offset >= 0 {
            return Err(Fault::Refused(ResponseError::OffsetOutOfRange, None));
        }
        let (from, mut batches) = (self.offset, data.records.unwrap_or_default());
        let (mut rest, mut largest) = (&batches[..], None);
        while let Some(size) = size_of_first(rest) {
            if size > MAX_RESPONSE_BYTES {
                return Err(Fault::Refused(ResponseError::CorruptMessage, None));
            }
            largest = largest.max(Some(size));
            let Some(batch) = rest.split_off(..size) else { break };
            let header = BatchHeader::of(batch).ok_or_else(|| Fault::unsupported("records are in an old format"))?;
            if header.next_offset > self.offset {
                (self.offset, self.last_epoch, self.served_at) = (header.next_offset, header.leader_epoch, Some(now));
            }
        }
        batches.truncate(batches.len() - rest.len());
        (self.batch_bytes, self.failing_since) = (largest.unwrap_or(self.batch_bytes), None);

        let is_at_end = (0..=self.offset).contains(&data.last_stable_offset);
        let end = Some(self.offset).filter(|end| is_at_end && self.reported_end.replace(*end) != Some(*end));
        let aborted = data.aborted_transactions.into_iter().flatten();
        let aborted = aborted.map(|aborted| (aborted.first_offset, aborted.producer_id.0)).collect();
        let has_news = end.is_some() || !batches.is_empty();
        Ok(has_news.then_some(Stretch { partition: self.index, from, batches, aborted, end }))
    }
}
