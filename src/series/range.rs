//! Which items a read asks for.

use crate::format::Cursor;
use crate::time::Time;

/// Which items to read, and in which direction. Items are ordered by time, then by id.
#[derive(Clone, Debug, Default)]
pub struct Range {
    pub(crate) index: Option<String>,
    pub(crate) from: Option<Time>,
    pub(crate) to: Option<Time>,
    pub(crate) is_reversed: bool,
    pub(crate) after: Option<Cursor>,
    pub(crate) limit: Option<u64>,
    /// A read with an id gives only its rows. It can be reversed only in a table that is in order of id.
    pub(crate) id: Option<OneId>,
}

#[derive(Clone, Debug)]
pub(crate) struct OneId {
    pub id: String,
    /// Where a row's time can only be a multiple of this, rows are asked for by name instead of filtered.
    pub step: Option<crate::time::Span>,
}

impl Range {
    /// Every item, oldest first.
    pub fn all() -> Range {
        Range::default()
    }

    /// The index value. A series that has an `index` needs one.
    pub fn index(self, value: impl Into<String>) -> Range {
        Range { index: Some(value.into()), ..self }
    }

    /// The earliest time, inclusive.
    pub fn from(self, time: Time) -> Range {
        Range { from: Some(time), ..self }
    }

    /// The latest time, exclusive.
    pub fn to(self, time: Time) -> Range {
        Range { to: Some(time), ..self }
    }

    /// Reads the newest item first.
    pub fn reversed(self) -> Range {
        Range { is_reversed: true, ..self }
    }

    /// Starts strictly after the cursor's item, in the direction of travel. The bounds still hold.
    pub fn after(self, cursor: Cursor) -> Range {
        Range { after: Some(cursor), ..self }
    }

    /// Reads at most this many items. Unlike `take` on the stream, this also keeps the read from fetching more.
    pub fn limit(self, items: u64) -> Range {
        Range { limit: Some(items), ..self }
    }
}
