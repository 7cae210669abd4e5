//! From a record's bytes to events: their fields, their time, and whether they pass a filter.
//!
//! What makes a whole event useless is a [`Flaw`], and it becomes a dead letter. What spoils one value is a [`Remark`].

mod decimal;
mod fields;
mod filter;
mod flaw;
mod mend;
mod number;
mod paths;
mod picker;
mod plain;
mod shape;
mod time;
mod value;
mod walk;

pub use decimal::{Amount, Decimal};
pub use fields::{Event, Remark, Trouble};
pub use filter::Predicate;
pub use flaw::{Flaw, Reason};
pub use number::Number;
pub use paths::{each_field, likeness};
pub use picker::{Picker, Slot};
pub use shape::{Contents, contents};
pub use time::{is_possible, read_time, spells_an_hour};
pub use value::{Json, commands_a_terminal, write_json_string};

/// The largest event, in bytes.
pub const MOST_EVENT_BYTES: usize = 4 << 20;
/// The longest key, id, index value or counted item, in bytes of JSON.
pub const MOST_KEY_BYTES: usize = 8 << 10;

#[cfg(test)]
mod tests;
