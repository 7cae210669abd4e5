//! Reads the bucket index: which buckets of a range hold data, and how large their rows can be.

use std::collections::VecDeque;

use scylla::value::CqlTimestamp;

use super::pager::{Bounds, RangePager};
use super::request::{ReadRequest, stamp};
use crate::Result;
use crate::format::Cursor;
use crate::series::sizes::{SizeEntry, unlisted_row_bytes};
use crate::time::Time;

const ENTRIES_A_PAGE: i32 = 256;

#[derive(Clone, Copy)]
pub struct Bucket {
    pub start: Time,
    /// No row is larger, as far as the index knows.
    pub row_bytes: usize,
}

pub struct Buckets {
    starts: IndexPager,
    sizes: IndexPager,
}

/// One partition of the index.
struct IndexPager {
    walk: RangePager,
    keys: VecDeque<Time>,
}

impl Buckets {
    pub fn new(query: &ReadRequest) -> Buckets {
        let listing = |[start, end]: [Time; 2]| IndexPager {
            walk: RangePager::new(Cursor::at(start)..Cursor::at(end), Bounds::Times, query.is_reversed),
            keys: VecDeque::new(),
        };
        // Bounds beyond the calendar hold nothing more, and would overflow the keys of sizes.
        let [from, to] = [query.range.start.time, query.range.end.time].map(|time| time.clamp(Time::MIN, Time::MAX));
        let range = [from.floor(query.table.layout.bucket), to.next()];
        Buckets { starts: listing(range), sizes: listing(range.map(|bucket| SizeEntry { bucket, class: 0 }.key())) }
    }

    pub async fn next(&mut self, query: &ReadRequest) -> Result<Option<Bucket>> {
        let name = &query.table.name;
        // Side by side, the sizes cost a short read no round trip.
        tokio::try_join!(self.starts.peek(query, &name.rows), self.sizes.peek(query, &name.sizes))?;
        let Some(start) = self.starts.keys.pop_front() else { return Ok(None) };
        let mut row_bytes = unlisted_row_bytes(query.table.layout);
        while let Some(size) = self.sizes.peek(query, &name.sizes).await?.map(SizeEntry::from_key) {
            if size.bucket == start {
                row_bytes = row_bytes.max(size.row_bytes());
            } else if (size.bucket > start) != query.is_reversed {
                break;
            }
            self.sizes.keys.pop_front();
        }
        Ok(Some(Bucket { start, row_bytes }))
    }
}

impl IndexPager {
    async fn peek(&mut self, query: &ReadRequest, name: &str) -> Result<Option<Time>> {
        let cassandra = &query.table.cassandra;
        let time = |(key,): &(CqlTimestamp,)| Time::from_millis(key.0);
        while self.keys.is_empty()
            && let Some((stretch, paging)) = self.walk.next_request()
        {
            let mut statement = query.table.list_buckets[usize::from(query.is_reversed)].clone();
            statement.set_page_size(ENTRIES_A_PAGE);
            let values = (name, &query.index, stamp(stretch.start.time), stamp(stretch.end.time));
            let answer = cassandra.session.execute_single_page(&statement, values, paging).await;
            self.keys.extend(self.walk.advance(cassandra, answer, |row| Cursor::at(time(row)))?.iter().map(time));
        }
        Ok(self.keys.front().copied())
    }
}
