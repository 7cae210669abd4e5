//! `dedupe`: of the events with one id, on whatever partitions, one counts.
//!
//! Which copy came first does not follow from any one partition, so it is logged before anything is counted.
//!
//! ```text
//! input ─► CLAIM ─► <name>.claims.<stream> ─► JUDGE ─► <name>.verdicts.<stream> ─► INGEST ◄─ input
//! ```
//!
//! The claim stage reads the input ahead of ingest, and sends a hash of each id to the judge that owns it (`claims`). A judge
//! remembers its `ids`, and names the duplicates (`judge`). Ingest takes a record once every judge has spoken (`verdicts`).

mod claims;
mod ids;
mod judge;
mod verdicts;

pub use claims::{ClaimBatch, Claimant};
pub use judge::Judge;
pub use verdicts::PartitionVerdicts;

use crate::format::Expiry;
use crate::time::Time;

/// The last second that has passed by this time.
fn second_of(time: Time) -> Expiry {
    (time.millis() / 1000).clamp(0, i64::from(Expiry::MAX) - 1) as Expiry
}
