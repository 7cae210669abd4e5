//! What `replay`, `advise` and `init` work out from a file of events, with no service.

mod advisor;
mod arrivals;
mod choose;
mod events;
mod proposal;
mod replay;
mod sample;
mod unusable;

pub use advisor::{Advice, Advisor};
pub use arrivals::{ArrivalReport, Arrivals};
pub use events::EventViewer;
pub use proposal::Proposal;
pub use replay::{Replay, Replayed};
pub use unusable::ValueChecker;
