//! Reading a series. `scan` merges buckets and shards, which `request` reads a page at a time.

mod buckets;
mod pager;
mod request;
mod scan;
mod slice_merger;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use super::item::Item;
use super::range::Range;
use super::table::Table;
use crate::Result;
use crate::format::Cursor;
use scan::Scan;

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
