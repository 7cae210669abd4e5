//! Hands out the committed records of what was fetched. Only one batch is unpacked at a time, just before it is read.

use std::cmp::Reverse;
use std::collections::VecDeque;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::batch::{BatchHeader, HEADER_BYTES, size_of_first};
use super::fault::{Fault, Outcome};
use super::unpack::Unpacker;
use crate::Result;
use crate::kafka::{ConsumerRecord, Delivery, RecordHandler};
use crate::position::{HeaderVisitor, Headers, Offset};
use crate::schema::Input;
use crate::time::Time;

/// What one fetch has brought from one partition.
pub struct Stretch {
    pub partition: usize,
    /// The first batch may begin before this offset.
    pub from: i64,
    /// Each of the batches is whole.
    pub batches: Bytes,
    /// Each aborted transaction that reaches into the batches has its first offset and its producer.
    pub aborted: Vec<(i64, i64)>,
    /// The offset after the batches, if the partition has no more for now.
    pub end: Option<i64>,
}

/// The batch that is unpacked, and how far it has been read.
#[derive(Default)]
struct OpenBatch {
    header: BatchHeader,
    partition: usize,
    from: i64,
    bytes_read: usize,
    records_left: u32,
}

#[derive(Default)]
pub struct FetchedRecords {
    stretches: VecDeque<Stretch>,
    /// These producers are within an aborted transaction, at the place where the first stretch is read.
    aborting: Vec<i64>,
    open: OpenBatch,
    unpacker: Unpacker,
    packed_bytes: usize,
}

impl FetchedRecords {
    pub fn push(&mut self, mut stretch: Stretch) {
        stretch.aborted.sort_unstable_by_key(|&(first, _)| Reverse(first));
        self.packed_bytes += stretch.batches.len();
        self.stretches.push_back(stretch);
    }

    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    /// Makes up to `most` deliveries. The inner result is the receiver's.
    pub fn deliver(&mut self, mut most: usize, receiver: &mut RecordHandler<'_>) -> Outcome<Result<()>> {
        while most > 0 {
            let delivered = if self.open.records_left > 0 {
                self.deliver_open(&mut most, receiver)?
            } else if let Some(finished) = self.stretches.pop_front_if(|stretch| stretch.batches.is_empty()) {
                self.aborting.clear();
                most -= 1;
                finished.end.map_or(Ok(()), |end| receiver(finished.partition, Delivery::End(Offset(end))))
            } else if self.stretches.is_empty() {
                break;
            } else {
                Ok(self.open_next()?)
            };
            if delivered.is_err() {
                return Ok(delivered);
            }
        }
        Ok(Ok(()))
    }

    fn open_next(&mut self) -> Outcome<()> {
        let Stretch { partition, from, batches, aborted, .. } = &mut self.stretches[0];
        let batch = batches.split_to(size_of_first(batches).expect("the batches are whole"));
        self.packed_bytes -= batch.len();
        let header = BatchHeader::of(&batch).expect("the fetcher has read the headers");
        if !header.is_intact(&batch) {
            return Err(Fault::Refused(ResponseError::CorruptMessage, None));
        }
        while let Some((_, producer)) = aborted.pop_if(|(first, _)| *first < header.next_offset) {
            self.aborting.push(producer);
        }
        if header.is_marker() {
            self.aborting.retain(|producer| *producer != header.producer);
        } else if header.records > 0 && !(header.is_transactional() && self.aborting.contains(&header.producer)) {
            self.unpacker.unpack(header.codec(), &batch[HEADER_BYTES..]).map_err(Fault::unsupported)?;
            self.open =
                OpenBatch { header, partition: *partition, from: *from, bytes_read: 0, records_left: header.records };
        }
        Ok(())
    }

    fn deliver_open(&mut self, most: &mut usize, receiver: &mut RecordHandler<'_>) -> Outcome<Result<()>> {
        let OpenBatch { header, partition, from, bytes_read, records_left } = &mut self.open;
        let (unpacked, count) = (self.unpacker.unpacked(), (*records_left as usize).min(*most));
        let mut input = Input(&unpacked[*bytes_read..]);
        for _ in 0..count {
            let mut headers = PackedHeaders(&[]);
            let record = next_record(&mut input, header, &mut headers);
            let record = record.ok_or_else(|| Fault::unsupported("a record is malformed"))?;
            if record.offset.0 >= *from
                && let failure @ Err(_) = receiver(*partition, Delivery::Record(record))
            {
                return Ok(failure);
            }
        }
        (*bytes_read, *records_left, *most) =
            (unpacked.len() - input.0.len(), *records_left - count as u32, *most - count);
        Ok(Ok(()))
    }
}

#[inline(always)]
fn next_record<'a, 'b: 'a>(
    batch: &mut Input<'b>,
    header: &BatchHeader,
    headers: &'a mut PackedHeaders<'b>,
) -> Option<ConsumerRecord<'a>> {
    // The first byte holds attributes, which are unused.
    let mut fields = Input(batch.optional_bytes()??.get(1..)?);
    let timestamp = header.timestamp(fields.short_zigzag().ok()?);
    let offset = Offset(header.first_offset.checked_add(fields.short_zigzag().ok()?)?);
    let (key, value) = (fields.optional_bytes()?, fields.optional_bytes()?);
    headers.0 = fields.0;
    let timestamp = (timestamp >= 0).then_some(Time::from_millis(timestamp));
    Some(ConsumerRecord { offset, leader_epoch: header.leader_epoch, timestamp, key, value, headers })
}

/// A count, and then each header's name and value.
struct PackedHeaders<'a>(&'a [u8]);

impl<'a> PackedHeaders<'a> {
    fn iter(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut input = Input(self.0);
        let count = input.short_zigzag().unwrap_or(0);
        (0..count).map_while(move |_| Some((input.optional_bytes()??, input.optional_bytes()?)))
    }
}

impl Headers for PackedHeaders<'_> {
    fn visit<'a>(&'a self, visitor: &mut HeaderVisitor<'a, '_>) {
        self.iter().for_each(|(name, value)| visitor(name, value));
    }

    /// Each record with a schema asks for this, so it goes without a visitor.
    fn last_value(&self, name: &str) -> Option<&[u8]> {
        self.iter().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }
}
