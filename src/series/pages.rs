//! Walks the buckets that the index lists, merges each one's shards, and keeps the next pages in flight.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use scylla::response::PagingState;
use scylla::value::CqlTimestamp;
use tokio_util::task::AbortOnDropHandle;

use super::items::OneId;
use super::{Cursor, Item, Range, Table};
use crate::Result;
use crate::time::Time;

const FIRST_PAGE_ROWS: usize = 128;
const MOST_PAGE_ROWS: usize = 5000;
const PAGE_BYTES: usize = 1 << 20;
/// What the buckets that are fetched ahead should hold together.
const AHEAD_BYTES: usize = 4 * PAGE_BYTES;
const MOST_REQUESTS_AHEAD: usize = 64;
const BUCKETS_A_PAGE: i32 = 256;
const MOST_RUN_ITEMS: usize = 1000;

/// What every request of one read shares.
struct Query {
    table: Arc<Table>,
    index: String,
    /// Inclusive.
    lower: Cursor,
    /// Exclusive.
    upper: Cursor,
    is_reversed: bool,
    id: Option<OneId>,
}

struct Page {
    items: Vec<Item>,
    more: Option<PagingState>,
}

/// One Cassandra partition, with its next page on the way.
struct Shard {
    bucket: Time,
    number: u16,
    items: std::vec::IntoIter<Item>,
    next: Option<AbortOnDropHandle<Result<Page>>>,
}

/// The next item of one shard. The heap's greatest is the one to return first.
struct Head {
    item: Item,
    shard: usize,
    is_reversed: bool,
}

pub(super) struct Scan {
    query: Arc<Query>,
    left: u64,
    buckets: VecDeque<Time>,
    more_buckets: Option<PagingState>,
    ahead: VecDeque<Vec<Shard>>,
    /// It starts at none, so that a short read fetches only what it returns.
    buckets_ahead: usize,
    shards: Vec<Shard>,
    heads: BinaryHeap<Head>,
    page_rows: usize,
    bucket_bytes: usize,
}

impl Query {
    fn new(table: Arc<Table>, range: &Range) -> Query {
        let at = |time| Cursor { time, id: String::new() };
        let (mut lower, mut upper) = (at(range.from.unwrap_or(Time::MIN)), at(range.to.unwrap_or(Time::MAX)));
        match range.after.clone() {
            Some(after) if range.is_reversed => upper = upper.min(after),
            // No id lies between one and the same with a zero byte appended.
            Some(Cursor { time, id }) => lower = lower.max(Cursor { time, id: id + "\0" }),
            None => {}
        }
        Query {
            table,
            index: range.index.clone().unwrap_or_default(),
            lower,
            upper,
            is_reversed: range.is_reversed,
            id: range.id.clone(),
        }
    }

    async fn buckets(&self, paging: PagingState) -> Result<(Vec<Time>, Option<PagingState>)> {
        let Table { cassandra, list_buckets, layout, name, .. } = &*self.table;
        let mut statement = list_buckets[usize::from(self.is_reversed)].clone();
        statement.set_page_size(BUCKETS_A_PAGE);
        let values = (&name.name, &self.index, stamp(self.lower.time.floor(layout.bucket)), stamp(self.upper.time));
        let (page, more) = cassandra
            .session
            .execute_single_page(&statement, values, paging)
            .await
            .map_err(|error| cassandra.failed(error))?;
        let buckets = cassandra.rows::<(CqlTimestamp,)>(page)?.into_iter().map(|(bucket,)| Time::from_millis(bucket.0));
        Ok((buckets.collect(), more.into_paging_control_flow().continue_value()))
    }

    async fn page(self: Arc<Self>, bucket: Time, shard: u16, rows: usize, paging: PagingState) -> Result<Page> {
        let Query { table, index, lower, upper, .. } = &*self;
        let (session, start, shard) = (&table.cassandra.session, stamp(bucket), shard as i16);
        let sized = |statement: &scylla::statement::prepared::PreparedStatement| {
            let mut statement = statement.clone();
            statement.set_page_size(rows as i32);
            statement
        };
        let (from, to) = (stamp(lower.time), stamp(upper.time));
        let answer = match &self.id {
            None => {
                let values = (index, start, shard, from, &lower.id, to, &upper.id);
                session
                    .execute_single_page(&sized(&table.list_rows[usize::from(self.is_reversed)]), values, paging)
                    .await
            }
            Some(OneId { id, step: None }) => {
                session
                    .execute_single_page(&sized(&table.rows_of_id), (index, start, shard, from, to, id), paging)
                    .await
            }
            Some(OneId { id, step: Some(step) }) => {
                let (first, end) = (bucket.max(lower.time).ceil(*step), upper.time.min(bucket + table.layout.bucket));
                let times: Vec<_> =
                    (first.millis()..end.millis()).step_by(step.millis() as usize).map(CqlTimestamp).collect();
                session
                    .execute_single_page(&sized(&table.rows_of_id_at), (index, start, shard, times, id), paging)
                    .await
            }
        };
        let (page, more) = answer.map_err(|error| table.cassandra.failed(error))?;
        let rows = table.cassandra.rows::<(CqlTimestamp, String, String)>(page)?.into_iter();
        let items = rows.map(|(time, id, json)| Item { time: Time::from_millis(time.0), id, json }).collect();
        Ok(Page { items, more: more.into_paging_control_flow().continue_value() })
    }
}

fn stamp(time: Time) -> CqlTimestamp {
    CqlTimestamp(time.millis())
}

impl Scan {
    /// Runs of items, in order.
    pub fn start(table: Arc<Table>, range: &Range) -> BoxStream<'static, Result<Vec<Item>>> {
        let query = Query::new(table, range);
        let scan = Scan {
            left: if query.lower < query.upper { range.limit.unwrap_or(u64::MAX) } else { 0 },
            query: query.into(),
            buckets: VecDeque::new(),
            more_buckets: Some(PagingState::start()),
            ahead: VecDeque::new(),
            buckets_ahead: 0,
            shards: Vec::new(),
            heads: BinaryHeap::new(),
            page_rows: FIRST_PAGE_ROWS,
            bucket_bytes: 0,
        };
        let runs =
            futures::stream::try_unfold(scan, |mut scan| async { Ok(scan.next_run().await?.map(|run| (run, scan))) });
        runs.fuse().boxed()
    }

    async fn next_run(&mut self) -> Result<Option<Vec<Item>>> {
        while self.left > 0 && self.heads.is_empty() {
            if !self.enter_next_bucket().await? {
                return Ok(None);
            }
        }
        let mut run = Vec::new();
        while self.left > 0
            && run.len() < MOST_RUN_ITEMS.min(self.page_rows)
            && let Some(Head { item, shard, .. }) = self.heads.pop()
        {
            run.push(item);
            self.left -= 1;
            if self.left > 0 {
                self.advance(shard).await?;
            }
        }
        Ok((!run.is_empty()).then_some(run))
    }

    async fn enter_next_bucket(&mut self) -> Result<bool> {
        if !self.shards.is_empty() {
            let by_memory = AHEAD_BYTES / self.bucket_bytes.clamp(1, PAGE_BYTES * self.shards.len());
            self.buckets_ahead =
                (2 * self.buckets_ahead + 1).min(by_memory).min(MOST_REQUESTS_AHEAD / self.shards.len());
        }
        while self.ahead.len() <= self.buckets_ahead {
            if let Some(bucket) = self.buckets.pop_front() {
                let layout = self.query.table.layout;
                let numbers = self
                    .query
                    .id
                    .as_ref()
                    .map_or(0..=layout.shards - 1, |one| layout.shard(&one.id)..=layout.shard(&one.id));
                let shard = |number| Shard {
                    bucket,
                    number,
                    items: Vec::new().into_iter(),
                    next: Some(self.fetch(bucket, number, PagingState::start())),
                };
                let shards = numbers.map(shard).collect();
                self.ahead.push_back(shards);
            } else if let Some(paging) = self.more_buckets.take() {
                let (buckets, more) = self.query.buckets(paging).await?;
                (self.buckets, self.more_buckets) = (buckets.into(), more);
            } else {
                break;
            }
        }
        let Some(shards) = self.ahead.pop_front() else { return Ok(false) };
        (self.shards, self.bucket_bytes) = (shards, 0);
        for shard in 0..self.shards.len() {
            self.advance(shard).await?;
        }
        Ok(true)
    }

    fn fetch(&self, bucket: Time, shard: u16, paging: PagingState) -> AbortOnDropHandle<Result<Page>> {
        let rows = self.left.min(self.page_rows as u64).max(1) as usize;
        AbortOnDropHandle::new(tokio::spawn(self.query.clone().page(bucket, shard, rows, paging)))
    }

    /// Puts the shard's next item on the heap, if it has one.
    async fn advance(&mut self, shard: usize) -> Result<()> {
        loop {
            if let Some(item) = self.shards[shard].items.next() {
                self.heads.push(Head { item, shard, is_reversed: self.query.is_reversed });
                return Ok(());
            }
            let Some(next) = self.shards[shard].next.take() else { return Ok(()) };
            let Page { items, more } = next.await.map_err(|error| self.query.table.cassandra.failed(error))??;
            let bytes: usize = items.iter().map(|item| size_of::<Item>() + item.id.len() + item.json.len()).sum();
            self.bucket_bytes += bytes;
            if let Some(rows) = (PAGE_BYTES * items.len()).checked_div(bytes * self.shards.len().div_ceil(8)) {
                self.page_rows = rows.clamp(1, MOST_PAGE_ROWS).min(self.page_rows.max(8 * items.len()));
            }
            let Shard { bucket, number, .. } = self.shards[shard];
            let wanted = more.filter(|_| (items.len() as u64) < self.left);
            self.shards[shard].next = wanted.map(|paging| self.fetch(bucket, number, paging));
            self.shards[shard].items = items.into_iter();
        }
    }
}

impl Ord for Head {
    fn cmp(&self, other: &Head) -> Ordering {
        let order = (self.item.time, &self.item.id).cmp(&(other.item.time, &other.item.id));
        if self.is_reversed { order } else { order.reverse() }
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Head) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Head) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}
