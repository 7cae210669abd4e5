//! Pages through one partition of the bucket index.

use std::collections::VecDeque;

use scylla::value::CqlTimestamp;

use super::pager::{Bounds, RangePager};
use super::request::stamp;
use crate::Result;
use crate::format::Cursor;
use crate::series::table::Table;
use crate::time::Time;

pub struct IndexPager {
    name: String,
    range: [Time; 2],
    is_reversed: bool,
    page_rows: usize,
    walk: RangePager,
    keys: VecDeque<Time>,
}

impl IndexPager {
    pub fn new(name: String, range: [Time; 2], is_reversed: bool, page_rows: usize) -> IndexPager {
        let walk = RangePager::new(Cursor::at(range[0])..Cursor::at(range[1]), Bounds::Times, is_reversed);
        IndexPager { name, range, is_reversed, page_rows, walk, keys: VecDeque::new() }
    }

    pub async fn peek(&mut self, table: &Table, index: &str) -> Result<Option<Time>> {
        let cassandra = &table.cassandra;
        let time = |(key,): &(CqlTimestamp,)| Time::from_millis(key.0);
        while self.keys.is_empty()
            && let Some((stretch, paging)) = self.walk.next_request()
        {
            let mut statement = table.list_buckets[usize::from(self.is_reversed)].clone();
            statement.set_page_size(self.page_rows as i32);
            let values = (&self.name, index, stamp(stretch.start.time), stamp(stretch.end.time));
            let answer = cassandra.session.execute_single_page(&statement, values, paging).await;
            self.keys.extend(self.walk.advance(cassandra, answer, |row| Cursor::at(time(row)))?.iter().map(time));
        }
        Ok(self.keys.front().copied())
    }

    pub async fn next(&mut self, table: &Table, index: &str) -> Result<Option<Time>> {
        self.peek(table, index).await?;
        Ok(self.keys.pop_front())
    }

    /// Passes over the next keys while they lie in this range, without reading those that have not come yet.
    pub fn skip(&mut self, keys: std::ops::Range<Time>) {
        let mut has_skipped = false;
        while self.keys.pop_front_if(|key| keys.contains(key)).is_some() {
            has_skipped = true;
        }
        if has_skipped && self.keys.is_empty() && !self.walk.is_done() {
            let rest = if self.is_reversed { [self.range[0], keys.start] } else { [keys.end, self.range[1]] };
            *self = IndexPager::new(std::mem::take(&mut self.name), rest, self.is_reversed, self.page_rows);
        }
    }
}
