//! What `replay`, `advise` and `init` work out from a file of events, with no service.

mod advisor;
mod choose;
mod events;
mod proposal;
mod replay;
mod sample;

pub use advisor::{Advice, Advisor};
pub use events::EventViewer;
pub use proposal::Proposal;
pub use replay::{Replay, Replayed};
