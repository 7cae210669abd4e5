//! What Tidemark stores, and how a later build reads it.
//!
//! A build writes the versions below and reads every earlier one. To change a format, raise its version, add a
//! migration from the one before, and keep a sample of each in the tests.

pub mod findings;
mod from_version_1;
mod sealed;

pub use sealed::{PARTIALS, SNAPSHOT, Unreadable};

pub const CHECKPOINT_VERSION: u32 = 2;
pub const CURSOR_VERSION: &str = "1";
pub const JOURNAL_VERSION: u32 = 1;
pub const PACKED_BLOCK_VERSION: u8 = 1;
pub const REDIS_KEYS_VERSION: u32 = 1;
pub const TABLES_VERSION: i32 = 1;

/// The clause that goes after the name of what a later build wrote.
pub fn too_new(found: impl std::fmt::Display, known: impl std::fmt::Display) -> String {
    format!("has format version {found} and this build reads up to {known}; upgrade Tidemark")
}
