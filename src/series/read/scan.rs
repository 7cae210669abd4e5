//! Walks the buckets that the index lists, merges each one's shards and parts, and keeps the next pages in flight.
//!
//! A part is opened only once the read reaches its times, so a long read holds pages of few parts at once.

use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use tokio_util::task::AbortOnDropHandle;

use super::Runs;
use super::buckets::{Bucket, Buckets, LaterPart};
use super::head::Head;
use super::request::{Page, PagePosition, PageSize, Partition, ReadRequest};
use super::small_buckets::SmallBuckets;
use crate::Result;
use crate::event::MAX_EVENT_BYTES;
use crate::format::parts::marker_shard;
use crate::series::item::{Item, Version};
use crate::series::range::Range;
use crate::series::sizes::unlisted_row_bytes;
use crate::series::table::Table;
use crate::time::Time;

const FIRST_PAGE_ROWS: usize = 128;
/// One key's history starts with these, so that a day of minutes takes one round trip.
const HISTORY_PAGE_ROWS: usize = 1024;
const HISTORY_BUCKETS_AHEAD: usize = 2;
const MAX_PAGE_ROWS: usize = 5000;
/// The pages of all the parts that are open together have no more rows than this.
const MAX_MERGED_ROWS: usize = 64_000;
const BLOCKS_A_PAGE: usize = 16;
/// What a page should hold, judging by the rows before it.
const PAGE_BYTES: usize = 1 << 20;
/// What a page may hold if every row is as large as the bucket's largest.
const MAX_PAGE_BYTES: usize = 32 << 20;
/// Until a read has seen a row, nothing suggests that the rows are any smaller than that.
const MAX_FIRST_PAGE_BYTES: usize = 8 << 20;
/// What the buckets that are fetched ahead should hold together.
const AHEAD_BYTES: usize = 4 * PAGE_BYTES;
/// The buckets that are fetched ahead may hold this much if every row is as large as it can be.
const MAX_AHEAD_BYTES: usize = 2 * MAX_PAGE_BYTES;
const MAX_REQUESTS_AHEAD: usize = 64;
const MAX_RUN_ITEMS: usize = 1000;

/// One Cassandra partition, with its next page on the way.
struct Shard {
    bucket: Bucket,
    items: std::vec::IntoIter<Version>,
    next: Option<AbortOnDropHandle<Result<Page>>>,
}

/// What has been asked for before the read reaches it.
enum Ahead {
    Bucket(Vec<Shard>),
    Small(SmallBuckets),
}

impl Ahead {
    fn buckets(&self) -> usize {
        if let Ahead::Small(small) = self { small.buckets.len() } else { 1 }
    }
}

pub struct Scan {
    query: Arc<ReadRequest>,
    left: u64,
    buckets: Buckets,
    /// Each with the most that its first pages can weigh.
    ahead: VecDeque<(Ahead, usize)>,
    /// The count starts at zero, so that a short read fetches only what it returns.
    buckets_ahead: usize,
    /// It ends when a request for several partitions fails, as one does under a guardrail or among many tombstones.
    may_share_requests: bool,
    shards: Vec<Shard>,
    /// The current bucket's parts that the read has not reached. The next is last.
    unopened: Vec<LaterPart>,
    heads: BinaryHeap<Head>,
    page_rows: usize,
    bucket_bytes: usize,
    bucket_items: usize,
    largest_row_seen: Option<usize>,
}

impl Scan {
    /// Runs of items, in order.
    pub fn start(table: Arc<Table>, range: &Range) -> Runs {
        let query = ReadRequest::new(table, range);
        let is_history = query.table.name.is_by_id && range.limit != Some(1);
        let scan = Scan {
            left: if query.range.is_empty() { 0 } else { range.limit.unwrap_or(u64::MAX) },
            buckets: Buckets::new(&query),
            query: query.into(),
            ahead: VecDeque::new(),
            buckets_ahead: if is_history { HISTORY_BUCKETS_AHEAD } else { 0 },
            may_share_requests: true,
            shards: Vec::new(),
            unopened: Vec::new(),
            heads: BinaryHeap::new(),
            page_rows: if is_history { HISTORY_PAGE_ROWS } else { FIRST_PAGE_ROWS },
            bucket_bytes: 0,
            bucket_items: 0,
            largest_row_seen: None,
        };
        let runs =
            futures::stream::try_unfold(scan, |mut scan| async { Ok(scan.next_run().await?.map(|run| (run, scan))) });
        runs.fuse().boxed()
    }

    async fn next_run(&mut self) -> Result<Option<Vec<Item>>> {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while self.left > 0 && run.len() < MAX_RUN_ITEMS.min(self.page_rows) && bytes < PAGE_BYTES {
            if !self.unopened.is_empty() {
                self.open_reached_parts().await?;
            }
            let Some(Head { version, shard, .. }) = self.heads.pop() else {
                if run.is_empty() && self.enter_next_bucket().await? {
                    continue;
                }
                break;
            };
            self.left -= u64::from(!version.is_deletion());
            if self.left > 0 {
                self.advance(shard).await?;
                let is_older = |head: &Head| head.place() == (version.item.time, &version.item.id);
                while let Some(older) = self.heads.peek().filter(|head| is_older(head)).map(|head| head.shard) {
                    self.heads.pop();
                    self.advance(older).await?;
                }
            }
            if !version.is_deletion() {
                bytes += version.item.json.len();
                run.push(version.item);
            }
        }
        Ok((!run.is_empty()).then_some(run))
    }

    /// Opens every part that may hold the next item.
    async fn open_reached_parts(&mut self) -> Result<()> {
        while let Some(nearest) = self.unopened.last().map(|part| self.entry_time(part)) {
            if self.heads.peek().is_some_and(|head| self.is_before(head.version.item.time, nearest)) {
                break;
            }
            // The parts of one generation begin together, so they are fetched side by side.
            let together = self.unopened.iter().rev().take_while(|part| self.entry_time(part) == nearest).count();
            let (bucket, first) = (self.shards[0].bucket, self.shards.len());
            let sharers =
                self.heads.len() + together * self.shard_numbers().len() * if bucket.has_markers { 2 } else { 1 };
            for part in self.unopened.split_off(self.unopened.len() - together) {
                let shards = self.open(bucket, part.place, sharers);
                self.shards.extend(shards);
            }
            for shard in first..self.shards.len() {
                self.advance(shard).await?;
            }
        }
        Ok(())
    }

    fn entry_time(&self, part: &LaterPart) -> Time {
        if self.query.is_reversed { *part.times.end() } else { *part.times.start() }
    }

    fn is_before(&self, one: Time, other: Time) -> bool {
        if self.query.is_reversed { one > other } else { one < other }
    }

    /// Asks for the first page of each of a part's shards.
    fn open(&self, bucket: Bucket, place: Time, sharers: usize) -> Vec<Shard> {
        let size = self.page_size(bucket, sharers);
        let shard = |shard| Shard {
            bucket,
            items: Vec::new().into_iter(),
            next: Some(self.fetch(self.query.first_place(Partition { bucket, place, shard }, sharers), size)),
        };
        let markers = self.shard_numbers().filter(|_| bucket.has_markers && place != bucket.start).map(marker_shard);
        self.shard_numbers().chain(markers).map(shard).collect()
    }

    fn open_first_part(&self, bucket: Bucket) -> (Ahead, usize) {
        let count = self.shard_numbers().len();
        (Ahead::Bucket(self.open(bucket, bucket.start, count)), self.page_size(bucket, count).max_bytes * count)
    }

    /// Judges the next buckets by the one that has just been read.
    async fn fetch_ahead(&mut self) -> Result<()> {
        let mut buckets_a_request = 0;
        if !self.shards.is_empty() {
            let partitions = self.shards.len().max(self.shard_numbers().len());
            let by_memory = AHEAD_BYTES / self.bucket_bytes.clamp(1, PAGE_BYTES * partitions);
            self.buckets_ahead = (2 * self.buckets_ahead + 1).min(by_memory).min(MAX_REQUESTS_AHEAD / partitions);
            // Pages that are larger than their buckets would only take up the room of other requests.
            self.page_rows = self.page_rows.min(FIRST_PAGE_ROWS.max(2 * self.bucket_items / partitions));
            if self.may_share_requests {
                // The first bucket may have been read only in part, so it says nothing of their size.
                let wanted = (self.left as usize / self.bucket_items.max(1)).min(self.buckets_ahead.saturating_sub(1));
                buckets_a_request = self.query.buckets_a_request(self.bucket_items).min(wanted);
            }
        }
        while self.ahead.iter().map(|(ahead, _)| ahead.buckets()).sum::<usize>() <= self.buckets_ahead
            && self.ahead.iter().map(|(_, bytes)| bytes).sum::<usize>() < MAX_AHEAD_BYTES
        {
            let (mut small, mut other) = (Vec::new(), None);
            while other.is_none()
                && small.len() < buckets_a_request.max(1)
                && let Some(bucket) = self.buckets.next(&self.query).await?
            {
                match buckets_a_request > 0 && self.query.may_share_request(&bucket) {
                    true => small.push(bucket),
                    false => other = Some(bucket),
                }
            }
            if small.is_empty() && other.is_none() {
                break;
            }
            if !small.is_empty() {
                let bytes = self.query.max_shared_bytes(small.len());
                self.ahead.push_back((Ahead::Small(SmallBuckets::fetch(&self.query, small)), bytes));
            }
            self.ahead.extend(other.map(|bucket| self.open_first_part(bucket)));
        }
        Ok(())
    }

    /// Small buckets that came together count as one, with a single shard.
    async fn take_ahead(&mut self) -> Option<Vec<Shard>> {
        (self.bucket_bytes, self.bucket_items) = (0, 0);
        loop {
            let SmallBuckets { buckets, answer } = match self.ahead.pop_front()?.0 {
                Ahead::Bucket(shards) => return Some(shards),
                Ahead::Small(small) => small,
            };
            match answer.await {
                Ok(Ok(Some(items))) => {
                    self.bucket_items = items.len().div_ceil(buckets.len());
                    return Some(vec![Shard { bucket: buckets[0], items: items.into_iter(), next: None }]);
                }
                Ok(Ok(None)) => {}
                // The requests for single partitions report a failure that lasts.
                failure => {
                    tracing::debug!("reading single partitions after {:?}", failure.map(Result::err));
                    self.may_share_requests = false;
                }
            }
            buckets.into_iter().rev().for_each(|bucket| self.ahead.push_front(self.open_first_part(bucket)));
        }
    }

    async fn enter_next_bucket(&mut self) -> Result<bool> {
        self.fetch_ahead().await?;
        let Some(shards) = self.take_ahead().await else { return Ok(false) };
        self.shards = shards;
        let mut parts = self.shards[0].bucket.later_parts(&self.query).await?;
        parts.sort_unstable_by_key(|part| self.entry_time(part));
        if !self.query.is_reversed {
            parts.reverse();
        }
        self.unopened = parts;
        for shard in 0..self.shards.len() {
            self.advance(shard).await?;
        }
        Ok(true)
    }

    fn shard_numbers(&self) -> std::ops::Range<u16> {
        let layout = self.query.table.layout;
        self.query.id.as_ref().map(|one| layout.shard(&one.id)).map_or(0..layout.shards, |only| only..only + 1)
    }

    fn page_size(&self, bucket: Bucket, sharers: usize) -> PageSize {
        let table = &self.query.table;
        let rows = self.page_rows.min(if bucket.is_split { (MAX_MERGED_ROWS / sharers).max(1) } else { usize::MAX });
        // Any number of markers may lie before the next item.
        let most = if bucket.has_markers { u64::MAX } else { self.left };
        let wanted = if table.layout.is_packed { BLOCKS_A_PAGE } else { most.min(rows as u64) as usize };
        // Where the index cannot vouch for the sizes, a read expects the worst until it has seen some rows.
        let unannounced = if table.lists_all_sizes { 0 } else { self.largest_row_seen.unwrap_or(MAX_EVENT_BYTES) };
        let row_bytes = bucket.row_bytes.max(unannounced);
        let allowed = if self.largest_row_seen.is_some() { MAX_PAGE_BYTES } else { MAX_FIRST_PAGE_BYTES };
        // A merge holds a page of every shard, so large rows share the allowance.
        let sharers = if row_bytes > unlisted_row_bytes(table.layout) { sharers } else { 1 };
        let rows = wanted.min(allowed / sharers / row_bytes).max(1);
        PageSize { rows, max_bytes: rows * row_bytes }
    }

    fn fetch(&self, place: PagePosition, size: PageSize) -> AbortOnDropHandle<Result<Page>> {
        AbortOnDropHandle::new(tokio::spawn(self.query.clone().page(place, size)))
    }

    /// Puts the shard's next item on the heap, if it has one.
    async fn advance(&mut self, shard: usize) -> Result<()> {
        loop {
            if let Some(version) = self.shards[shard].items.next() {
                let (is_packed, is_reversed) = (self.query.table.layout.is_packed, self.query.is_reversed);
                self.heads.push(Head { version, shard, is_packed, is_reversed });
                return Ok(());
            }
            self.shards[shard].items = Vec::new().into_iter();
            let Some(next) = self.shards[shard].next.take() else { return Ok(()) };
            let Page { items, row_bytes, more } =
                next.await.map_err(|cause| self.query.table.cassandra.failed(cause))??;
            let bytes: usize =
                items.iter().map(|Version { item, .. }| size_of::<Item>() + item.id.len() + item.json.len()).sum();
            self.bucket_bytes += bytes;
            self.bucket_items += items.len();
            self.largest_row_seen = self.largest_row_seen.max(row_bytes);
            let sharers = self.shard_numbers().len().max(self.heads.len() + 1);
            if let Some(rows) = (PAGE_BYTES * items.len()).checked_div(bytes * sharers.div_ceil(8)) {
                self.page_rows = rows.clamp(1, MAX_PAGE_ROWS).min(self.page_rows.max(8 * items.len()));
            }
            let bucket = self.shards[shard].bucket;
            let size = self.page_size(bucket, sharers);
            // An item may turn out to be deleted in another part.
            let may_vanish = bucket.has_markers || (bucket.is_split && self.query.table.layout.is_packed);
            let certain = if may_vanish { 0 } else { items.iter().filter(|version| !version.is_deletion()).count() };
            let wanted = more.filter(|_| (certain as u64) < self.left);
            self.shards[shard].next = wanted.map(|place| self.fetch(place, size));
            self.shards[shard].items = items.into_iter();
        }
    }
}
