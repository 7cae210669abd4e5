//! State beyond memory, as sorted runs of entries that never change.
//!
//! A [`Scratch`] is room on a [`Disk`], which the caller supplies. It holds [`Piece`]s, which are also what a snapshot saves,
//! each of them once. A `run` is a sequence of pieces in order of key, and [`SortedRuns`] searches, drains and merges several.
//!
//! Nothing here fails. A write that the disk refuses stays in memory, and a read that it fails finds nothing. So the caller
//! must look at the scratch before it acts on any outcome.

mod piece;
mod reader;
mod run;
mod scratch;
mod sorted_runs;
#[cfg(test)]
mod tests;

pub use piece::{Piece, PieceId};
pub use run::RunWriter;
pub use scratch::{Disk, Scratch};
pub use sorted_runs::SortedRuns;
#[cfg(test)]
pub use tests::MemoryDisk;

/// A key or a value. Most are short.
pub type Bytes = smallvec::SmallVec<u8, 22>;
