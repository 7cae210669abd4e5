//! `backfill`: a window or series that is added to a running deployment gets the records that it missed.
//!
//! Ingest notes in the journal which offsets each table has missed (`gaps`). A second group reads those through an ingest of
//! its own (`round`), and sends rows and partials as ever. Until it has reached the end of a partition's gap, the publishers take
//! its watermark for that partition's. So both sides of the seam meet in the same open windows. `coverage` adds it all up.

mod coverage;
mod gaps;
mod round;
mod table;

pub use coverage::has_unfilled_gaps;
pub use gaps::Takeover;
pub use round::{Backfill, PartitionPast, Round};
pub use table::Table;
