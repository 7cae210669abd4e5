//! The daemon: the loops that join the state machines to the services.
//!
//! Each stream's ingest, and the publisher, is a `Stage` that `driver` runs in a consumer group on a thread of its own.
//! The driver holds the two rules that make Tidemark exact: the stores acknowledge before the offsets commit, and
//! every failure is answered by forgetting all that is not committed.

mod catch_up;
mod commit;
mod continuity;
mod driver;
mod health;
mod ingest;
mod journal;
mod lane;
mod membership;
mod metrics;
mod patience;
mod publish;
mod recover;
mod reports;
mod services;
mod start;
mod survey;
mod watchdog;

pub(crate) use commit::Committed;
pub(crate) use journal::Journal;
pub(crate) use metrics::Metrics;
pub(crate) use publish::PublishState;
pub(crate) use reports::log_summary;
pub(crate) use services::{ingest_group, partial_partitions, publish_group};
pub use start::{Options, run};

#[cfg(test)]
mod simulation;
