//! From a record's bytes to an event: its fields, its time, and whether it passes a filter.
//!
//! Whatever is wrong with an event is a [`Flaw`], and makes it a dead letter.

mod fields;
mod filter;
mod number;
mod plain;
mod timestamp;
mod value;

pub use fields::{Event, Picker, Slot};
pub use filter::Predicate;
pub use number::Number;
pub use timestamp::{is_possible, read_time};
pub use value::{Json, write_json_string};

/// The largest event, in bytes.
pub const MOST_EVENT_BYTES: usize = 4 << 20;
/// The longest key, id, index value or counted item, in bytes of JSON.
pub const MOST_KEY_BYTES: usize = 8 << 10;

/// Why an event cannot be used, and what would mend it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(pub String);

#[cfg(test)]
mod tests;
