//! Reading a series. `scan` merges buckets, parts and shards, which `request` reads a page at a time.

mod buckets;
mod head;
mod index_pager;
mod newest;
mod pager;
mod request;
mod scan;
mod slice_merger;
mod small_buckets;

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
use crate::sheet::{Columns, csv_record};
pub(super) use index_pager::IndexPager;
pub(crate) use newest::{Newest, keep_newest, newest_of_each_id};
pub(super) use request::stamp;

/// Items in order, some at a time.
pub(crate) type Runs = BoxStream<'static, Result<Vec<Item>>>;

type Source = Arc<dyn Fn(&Range) -> Runs + Send + Sync>;

pub(crate) fn scan(table: Arc<Table>, range: &Range) -> Runs {
    scan::Scan::start(table, range)
}

/// A stream of items. It holds a few pages at a time, and ends after its first error.
pub struct Items {
    source: Source,
    range: Range,
    pub(crate) columns: Columns,
    runs: Runs,
    run: std::vec::IntoIter<Item>,
    left: u64,
    last: Option<Cursor>,
}

impl Items {
    pub(crate) fn new(range: Range, columns: Columns, source: Source) -> Items {
        let (runs, left, last) = (source(&range), range.limit.unwrap_or(u64::MAX), range.after.clone());
        Items { source, range, columns, runs, run: Vec::new().into_iter(), left, last }
    }

    /// Gives the items as lines of CSV, after a header. A window's results have a column for each value.
    pub fn into_csv(self) -> impl Stream<Item = Result<String>> + Unpin {
        let columns = self.columns.clone();
        let rows = futures::stream::iter([Ok(columns.header())]).chain(self.map(move |item| columns.row(&item?)));
        rows.map(|row| Ok(csv_record(row?) + "\n"))
    }

    /// Names the last item that was returned. Pass it to [`Range::after`] to go on from there.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.last.as_ref()
    }

    /// Starts again, and reads afresh.
    pub fn rewind(&mut self) {
        *self = Items::new(self.range.clone(), self.columns.clone(), self.source.clone());
    }

    /// Deserializes each item.
    pub fn parsed<T: serde::de::DeserializeOwned>(self) -> impl Stream<Item = Result<T>> + Unpin {
        self.map(|item| item?.parse())
    }
}

impl Stream for Items {
    type Item = Result<Item>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Item>>> {
        while self.left > 0 {
            if let Some(item) = self.run.next() {
                self.left -= 1;
                let last = self.last.get_or_insert_with(|| item.cursor());
                last.time = item.time;
                last.id.clone_from(&item.id);
                return Poll::Ready(Some(Ok(item)));
            }
            match ready!(self.runs.poll_next_unpin(context)) {
                Some(Ok(run)) => self.run = run.into_iter(),
                end => {
                    self.left = 0;
                    return Poll::Ready(end.and_then(Result::err).map(Err));
                }
            }
        }
        Poll::Ready(None)
    }
}
