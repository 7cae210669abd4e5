//! What Tidemark stores, and how a later build reads it.
//!
//! A build writes the versions below and reads every earlier one. To change a format, raise its version, add a
//! migration from the one before, and keep a sample of each in the tests.

mod checkpoint;
mod claims;
mod commit;
mod cursor;
mod envelope;
mod feeding;
mod findings;
mod from_version_1;
mod history;
mod journal;
mod packed_block;
mod partials;
pub mod parts;
mod pieces;
mod publish_state;

pub use checkpoint::{Checkpoint, Leap, Ledger};
pub use claims::{CLAIM_PARTITIONS, Claim, Claims, Expiry, IdHash, JudgeState, Place, Stretch, Verdicts};
pub use commit::{Committed, START_AFRESH, recreated};
pub use cursor::Cursor;
pub use envelope::{SNAPSHOT, Unreadable};
pub use feeding::{BackfillProgress, Bookmark, Coverage, Feeding, Filled, FilledTables, Gap, GapEnd, TableId};
pub use findings::{FieldPresence, Finding, Findings, FindingsDelta, Problem};
pub use history::{Digest, History, Milestone};
pub use journal::{Ending, Journal, JournalEntry, Reset, reset_prefix};
pub use packed_block::{FULL_BLOCK_BYTES, PackedEntry, decode_block, encode_block};
pub use partials::{Message, MessageHeader, Progress, WindowDebt, WindowNews};
pub use pieces::{PieceList, decode_piece, encode_piece};
pub use publish_state::{Judged, PublishCommit, PublishState};

pub const CHECKPOINT_VERSION: u32 = 2;
pub const CURSOR_VERSION: &str = "1";
pub const JOURNAL_VERSION: u32 = 1;
pub const PACKED_BLOCK_VERSION: u8 = 1;
pub const REDIS_KEYS_VERSION: u32 = 1;
pub const TABLES_VERSION: i32 = 1;
/// A table has this version only once one of its buckets is split into parts.
pub const SPLIT_TABLES_VERSION: i32 = 2;

/// The clause that goes after the name of what a later build wrote.
pub fn too_new(found: impl std::fmt::Display, known: impl std::fmt::Display) -> String {
    format!("has format version {found} and this build reads up to {known}; upgrade Tidemark")
}
