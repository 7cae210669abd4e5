//! Walks the buckets that the index lists, merges each one's shards, and keeps the next pages in flight.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use scylla::response::PagingState;
use tokio_util::task::AbortOnDropHandle;

use super::requests::{Page, Place, Query};
use super::{Item, Range, Table};
use crate::Result;
use crate::time::Time;

const FIRST_PAGE_ROWS: usize = 128;
const MOST_PAGE_ROWS: usize = 5000;
const PAGE_BYTES: usize = 1 << 20;
/// What the buckets that are fetched ahead should hold together.
const AHEAD_BYTES: usize = 4 * PAGE_BYTES;
const MOST_REQUESTS_AHEAD: usize = 64;
const MOST_RUN_ITEMS: usize = 1000;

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
                    next: Some(self.fetch(bucket, number, Place::default())),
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

    fn fetch(&self, bucket: Time, shard: u16, place: Place) -> AbortOnDropHandle<Result<Page>> {
        let rows = self.left.min(self.page_rows as u64).max(1) as usize;
        AbortOnDropHandle::new(tokio::spawn(self.query.clone().page(bucket, shard, rows, place)))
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
            self.shards[shard].next = wanted.map(|place| self.fetch(bucket, number, place));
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
