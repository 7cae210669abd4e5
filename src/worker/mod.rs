//! The daemon: the loops that carry out what the stages ask for.
//!
//! Each stream's ingest, and publish, runs in a consumer group on a thread of its own. Two rules make Tidemark exact.
//! In `runner`, the stores acknowledge before the offsets commit. In `driver`, every rebalance and every failure is answered
//! by forgetting all that is not committed.

mod background;
mod backoff;
mod catch_up;
mod driver;
mod epochs;
mod health;
mod ingest;
mod last_commits;
mod lookup;
mod membership;
mod metrics;
mod names;
mod publish;
mod recovery;
mod reports;
mod runner;
mod schemas;
mod services;
mod stage;
mod start;
mod throttles;
mod watchdog;

pub(crate) use metrics::Metrics;
pub(crate) use names::{ingest_group, partial_partitions, publish_group};
pub(crate) use reports::log_summary;
pub use services::Options;
pub use start::run;

#[cfg(test)]
mod simulation;
