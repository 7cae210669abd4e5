//! Event-time windows, time series and analyzers on Kafka, Cassandra and Redis, exact through any crash.
//!
//! ```text
//! input topics ─► INGEST, per input partition                  PUBLISH, per internal partition
//!                 decode, check lateness, fold into a batch    merge partials, fire windows
//!                   1. Cassandra items ┐ side by side            1. Cassandra: window results
//!                   2. Redis analyzers ┘                         2. one Kafka transaction:
//!                   3. one Kafka transaction:                       results, corrections, offsets
//!                      too-late events, dead letters,                      ▲
//!                      partials and watermarks ──► <name>.partials ────────┘
//!                      offsets and checkpoints
//! ```
//!
//! Other programs use [`series`], [`results`] and [`analyzer`], with a [`Config`]. The rest is the daemon; each line of modules
//! below depends only on the lines after it.

#![warn(missing_docs)]

// What people and probes call.
mod cli;
mod http;

mod offline;
mod query;

// The loops that carry out what the stages ask for.
mod worker;

// The stores, then the clients that they are built on.
pub mod analyzer;
pub mod results;
pub mod series;

mod sheet;

mod alertmanager;
mod cassandra;
mod kafka;
mod redis;
mod registry;

mod web;

mod failure;

// The core, with no I/O and no clock: the two stages, then their parts.
mod alert;
mod backfill;

mod ingest;
mod publish;

mod dedupe;

mod effect;

mod format;

mod window;

mod aggregate;

mod spill;

mod event;

mod config;

mod schema;

mod error;
mod position;
mod time;

/// The entry point of the `tidemark` binary, which is no part of the library's interface.
#[doc(hidden)]
pub use cli::main as run_command_line;
pub use config::Config;
pub use error::{Error, Result};
pub use time::{Span, Time};

#[cfg(test)]
#[path = "../tests/support/naive.rs"]
mod naive;
#[cfg(test)]
mod tests;
