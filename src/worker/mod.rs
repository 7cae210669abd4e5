//! The daemon: the loops that carry out what the stages ask for.
//!
//! Each stage runs in a consumer group on a thread of its own. Two rules make Tidemark exact.
//! In `runner`, the stores acknowledge before the offsets commit. In `driver`, every rebalance and every failure is answered
//! by forgetting all that is not committed.

mod backfill;
mod background;
mod backoff;
mod catch_up;
mod claim;
mod coverage;
mod driver;
mod epochs;
mod health;
mod ingest;
mod input;
mod judge;
mod last_commits;
mod lookup;
mod membership;
mod metrics;
mod names;
mod notify;
mod publish;
mod recovery;
mod reports;
mod runner;
mod schemas;
mod scratch;
mod sent_ahead;
mod services;
mod snapshots;
mod stage;
mod start;
mod throttles;
mod verdicts;
mod waiting;
mod watchdog;

pub(crate) use metrics::Metrics;
pub(crate) use names::{
    all_groups, backfill_group, claim_partitions, ingest_group, judge_group, partial_partitions, publish_group,
};
pub(crate) use reports::log_summary;
pub use services::Options;
pub use start::run;

#[cfg(test)]
mod simulation;
