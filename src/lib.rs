//! Event-time windows, time series and analyzers on Kafka, Cassandra and Redis, exact through any crash.
//!
//! ```text
//! input topics ─► INGEST, per input partition                  PUBLISH, per internal partition
//!                 decode, judge time, fold into a batch        merge partials, fire windows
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
mod query;

// The loops: flush order, recovery, shutdown.
mod worker;

// The stores, then the clients that they are built on.
pub mod analyzer;
pub mod results;
pub mod series;

mod cassandra;
mod kafka;

// The core, with no I/O and no clock: the two state machines, then their parts.
mod stage;

mod window;

mod aggregate;

mod format;

mod event;
mod failure;

mod config;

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
