//! One item of a series.

use serde::Deserialize;

use crate::format::Cursor;
use crate::time::Time;
use crate::{Error, Result};

/// A stored item.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Item {
    /// The item's time.
    pub time: Time,
    /// The item's id.
    pub id: String,
    /// The item's JSON, as it came.
    pub json: String,
}

/// One write of an item, as one Cassandra partition has it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    pub item: Item,
    /// It is zero where no other partition can have the item.
    pub written_micros: i64,
}

impl Version {
    /// A packed series and a split bucket show their deletions. No item's JSON is empty.
    pub fn is_deletion(&self) -> bool {
        self.item.json.is_empty()
    }
}

impl Item {
    /// Deserializes the item.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(&self.json)
            .map_err(|cause| Error::Invalid(format!("the item {:?} does not fit the type: {cause}", self.id)))
    }

    /// The place just past this item.
    pub fn cursor(&self) -> Cursor {
        Cursor { time: self.time, id: self.id.clone() }
    }

    pub(crate) fn write_cursor(&self, to: &mut String) {
        Cursor::write(self.time, &self.id, to);
    }
}
