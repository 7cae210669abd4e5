//! Records that have been fetched and that their task cannot take yet, because `dedupe` has not judged them.

use std::collections::VecDeque;

use crate::Result;
use crate::kafka::{ConsumerRecord, Delivery};
use crate::position::{Header, Offset};
use crate::time::Time;

const MAX_BYTES: usize = if cfg!(test) { 2 << 10 } else { 16 << 20 };
/// A task is asked whether its batch is full after this many.
const RECORDS_A_TURN: usize = 1000;

enum Copied {
    Record {
        offset: Offset,
        leader_epoch: i32,
        timestamp: Option<Time>,
        key: Option<Box<[u8]>>,
        value: Option<Box<[u8]>>,
        headers: Vec<Header>,
    },
    End(Offset),
}

/// Each partition has its deliveries in order, and each of those its weight.
#[derive(Default)]
pub struct Waiting {
    partitions: Vec<VecDeque<(Copied, usize)>>,
    bytes: usize,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    #[inline]
    pub fn has_any_of(&self, index: usize) -> bool {
        self.partitions.get(index).is_some_and(|queue| !queue.is_empty())
    }

    pub fn push(&mut self, index: usize, delivery: &Delivery<'_>) {
        let (copied, bytes) = match *delivery {
            Delivery::End(offset) => (Copied::End(offset), 0),
            Delivery::Record(ConsumerRecord { offset, leader_epoch, timestamp, key, value, headers }) => {
                let headers = headers.all();
                let parts = headers.iter().map(|(_, value)| value.as_deref()).chain([key, value]);
                let (bytes, key, value) =
                    (parts.flatten().map(<[u8]>::len).sum(), key.map(Box::from), value.map(Box::from));
                (Copied::Record { offset, leader_epoch, timestamp, key, value, headers }, bytes)
            }
        };
        self.partitions.resize_with(self.partitions.len().max(index + 1), VecDeque::new);
        self.partitions[index].push_back((copied, bytes + size_of::<Copied>()));
        self.bytes += bytes + size_of::<Copied>();
    }

    /// Offers each partition's deliveries until one is not taken. Returns whether any was.
    pub fn release(&mut self, mut take: impl FnMut(usize, &Delivery<'_>) -> Result<bool>) -> Result<bool> {
        let (before, share) = (self.bytes, RECORDS_A_TURN.div_ceil(self.partitions.len().max(1)));
        for (index, queue) in self.partitions.iter_mut().enumerate() {
            for _ in 0..share {
                let Some((copied, bytes)) = queue.front() else { break };
                let delivery = match *copied {
                    Copied::End(offset) => Delivery::End(offset),
                    Copied::Record { offset, leader_epoch, timestamp, ref key, ref value, ref headers } => {
                        let (key, value) = (key.as_deref(), value.as_deref());
                        Delivery::Record(ConsumerRecord { offset, leader_epoch, timestamp, key, value, headers })
                    }
                };
                if !take(index, &delivery)? {
                    break;
                }
                self.bytes -= bytes;
                queue.pop_front();
            }
        }
        Ok(self.bytes < before)
    }
}
