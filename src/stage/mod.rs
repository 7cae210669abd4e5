//! The two state machines. Neither does I/O nor reads a clock: records and the time go in, effects come out.
//!
//! [`Ingest`] judges each record of its input partitions and folds it into a [`Batch`]. The batch's [`Message`]s are
//! shuffled by window and key to a [`Publisher`], which merges them and fires windows.

mod accept;
mod advice;
mod audit;
mod change_feed;
mod checkpoint;
mod findings;
mod fold;
mod history;
mod ingest;
mod message;
mod open;
mod outbox;
mod placer;
mod publish;
mod record;
mod replay;
mod report;
mod reporter;
mod rows;
mod silence;
mod skew;
mod slice;
mod source;
mod tally;
mod write_time;

pub use advice::{Advice, Advisor};
pub use checkpoint::{Checkpoint, Ledger, Silence};
pub use history::History;
pub use ingest::{Batch, Claim, Ingest, Record};
pub use message::{Heading, Message, PARTIAL_PARTITIONS};
pub use outbox::{Header, Outbox, Outgoing, Topic};
pub use placer::Placer;
pub use publish::Publisher;
pub use record::{RecordWriter, Rejected, dead_letter, origin_of_dead_letter};
pub use replay::{Replay, Replayed};
pub use report::{Locator, Notice, Report, by_line, by_offset};
pub use reporter::Reporter;
pub use rows::{Address, Layout, Outline, Row, Rows};
pub use skew::MemoryPressure;
pub use slice::{Change, Sample, Slice};
pub use source::DeadLetters;
pub use tally::{ONLY_KEY, Reset};

#[cfg(test)]
mod tests;

/// The capacity for the next batch's buffer. While it stays the same, the allocator can hand the same memory back.
fn room(used: usize, capacity: usize) -> usize {
    if used > capacity / 8 { capacity } else { capacity / 2 }
}
