//! What a read asks for, and the stream that answers it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use serde::Deserialize;

use super::pages::Scan;
use super::{Cursor, Table};
use crate::time::Time;
use crate::{Error, Result};

/// Which items to read, and in which direction. Items are ordered by time, then by id.
#[derive(Clone, Debug, Default)]
pub struct Range {
    pub(crate) index: Option<String>,
    pub(crate) from: Option<Time>,
    pub(crate) to: Option<Time>,
    pub(crate) is_reversed: bool,
    pub(crate) after: Option<Cursor>,
    pub(crate) limit: Option<u64>,
    /// Only the rows with this id. Such a read goes forwards.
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

    /// Newest first.
    pub fn reversed(self) -> Range {
        Range { is_reversed: true, ..self }
    }

    /// Starts strictly after the cursor's item, in the direction of travel. The bounds still hold.
    pub fn after(self, cursor: Cursor) -> Range {
        Range { after: Some(cursor), ..self }
    }

    /// At most so many items. Unlike `take` on the stream, this also keeps the read from fetching more.
    pub fn limit(self, items: u64) -> Range {
        Range { limit: Some(items), ..self }
    }
}

/// A stored item.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Item {
    /// Its time.
    pub time: Time,
    /// Its id.
    pub id: String,
    /// Its JSON, as it came.
    pub json: String,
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

/// A stream of items. It holds a few pages at a time, and ends after its first error.
pub struct Items {
    table: Arc<Table>,
    range: Range,
    runs: BoxStream<'static, Result<Vec<Item>>>,
    run: std::vec::IntoIter<Item>,
    last: Option<Cursor>,
}

impl Items {
    pub(crate) fn new(table: Arc<Table>, range: Range) -> Items {
        let runs = Scan::start(table.clone(), &range);
        Items { last: range.after.clone(), table, range, runs, run: Vec::new().into_iter() }
    }

    /// Names the last item that was returned. Pass it to [`Range::after`] to go on from there.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.last.as_ref()
    }

    /// Starts again, and reads afresh.
    pub fn rewind(&mut self) {
        *self = Items::new(self.table.clone(), self.range.clone());
    }

    /// Deserializes each item.
    pub fn parsed<T: serde::de::DeserializeOwned>(self) -> impl Stream<Item = Result<T>> + Unpin {
        self.map(|item| item?.parse())
    }
}

impl Stream for Items {
    type Item = Result<Item>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Item>>> {
        loop {
            if let Some(item) = self.run.next() {
                let last = self.last.get_or_insert_with(|| item.cursor());
                last.time = item.time;
                last.id.clone_from(&item.id);
                return Poll::Ready(Some(Ok(item)));
            }
            match ready!(self.runs.poll_next_unpin(context)) {
                Some(Ok(run)) => self.run = run.into_iter(),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }
}
