//! Writes to one Cassandra table, held in one buffer. Series items and window results have the same shape.

use std::num::NonZeroU32;
use std::ops::Range;

use super::capacity::next_capacity;
use crate::config::{GridShape, Series, Shape, Ttl};
use crate::time::{Span, Time};

const RESULT_SHARDS: u16 = 4;
const BY_KEY_SHARDS: u16 = 256;

/// How rows are spread over Cassandra partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub bucket: Span,
    pub shards: u16,
    pub is_packed: bool,
    /// Whether each item has its own TTL, so that a row can expire before the one that it overwrote.
    pub has_item_ttls: bool,
}

impl Layout {
    pub fn of_series(series: &Series) -> Layout {
        let has_item_ttls = matches!(series.ttl, Some(Ttl::Field(_)));
        Layout { bucket: series.bucket, shards: series.shards, is_packed: series.is_packed(), has_item_ttls }
    }

    /// For window results, whose time is the window's start and whose id is the key.
    pub fn of_results(shape: &Shape) -> Layout {
        let minute = Span::from_seconds(60);
        let bucket = match shape {
            // Short windows share a bucket, so that they too are written in batches.
            Shape::Grid(GridShape { every, .. }) => every.times((minute.millis() / every.millis()).clamp(1, 20)),
            Shape::Sliding(_) | Shape::Session(_) => minute.times(5),
        };
        Layout { bucket, shards: RESULT_SHARDS, is_packed: false, has_item_ttls: false }
    }

    /// Returns the layout of the results' second table, where one partition has a long stretch of each of its keys.
    pub fn by_key(self) -> Layout {
        let bucket = self.bucket.times(720).min(Span::from_seconds(12 * 3600)).max(self.bucket.times(12));
        Layout { bucket, shards: BY_KEY_SHARDS, ..self }
    }

    #[inline]
    pub fn shard(self, id: &str) -> u16 {
        if self.shards == 1 { 0 } else { (xxhash_rust::xxh3::xxh3_64(id.as_bytes()) % u64::from(self.shards)) as u16 }
    }

    #[inline]
    pub fn address<'a>(self, index: &'a str, time: Time, id: &'a str) -> Address<'a> {
        Address { index, bucket: time.floor(self.bucket), shard: self.shard(id), time, id }
    }
}

/// A row's primary key, in order: three parts name the Cassandra partition, and two the row in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address<'a> {
    pub index: &'a str,
    pub bucket: Time,
    pub shard: u16,
    pub time: Time,
    pub id: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    pub address: Address<'a>,
    /// `None` deletes the row.
    pub item: Option<&'a str>,
    pub written_micros: i64,
    /// Zero keeps the row for ever.
    pub ttl_seconds: u32,
}

/// What can be told of a row without its id and item, which are rarely in the processor's cache.
pub struct RowSummary<'a> {
    pub index: &'a str,
    pub bucket: Time,
    pub shard: u16,
    pub time: Time,
    /// The size covers the id and the item.
    pub bytes: usize,
    pub is_deletion: bool,
    pub ttl_seconds: u32,
}

struct BufferedRow {
    /// The item starts here in `Buffers::rest`.
    start: usize,
    /// This counts from `start`. The id follows the item, unless it is a part of it.
    id_at: u32,
    index_start: usize,
    index_hash: u32,
    /// The first bytes of the id in which rows differ. They sort as it does.
    id_start: u64,
    index_bytes: u16,
    id_bytes: u16,
    item_bytes: Option<NonZeroU32>,
    bucket: Time,
    time: Time,
    written_micros: i64,
    ttl_seconds: u32,
    shard: u16,
}

struct Buffers {
    indexes: String,
    rest: String,
}

impl Buffers {
    fn with_capacity(indexes: usize, rest: usize) -> Buffers {
        // Empty strings that point nowhere take a hundred times as long to compare, where `memcmp` uses AVX-512.
        Buffers { indexes: String::with_capacity(indexes.max(64)), rest: String::with_capacity(rest) }
    }
}

impl Default for Buffers {
    fn default() -> Buffers {
        Buffers::with_capacity(0, 0)
    }
}

#[derive(Default)]
pub struct Rows {
    text: Buffers,
    rows: Vec<BufferedRow>,
    settled: usize,
}

impl BufferedRow {
    #[inline]
    fn index<'a>(&self, text: &'a Buffers) -> &'a str {
        &text.indexes[self.index_start..self.index_start + usize::from(self.index_bytes)]
    }

    #[inline]
    fn row<'a>(&self, text: &'a Buffers) -> Row<'a> {
        let rest = &text.rest[self.start..];
        let id = &rest[self.id_at as usize..][..self.id_bytes.into()];
        Row {
            address: Address { index: self.index(text), bucket: self.bucket, shard: self.shard, time: self.time, id },
            item: self.item_bytes.map(|bytes| &rest[..bytes.get() as usize]),
            written_micros: self.written_micros,
            ttl_seconds: self.ttl_seconds,
        }
    }
}

#[inline]
fn start_of(id: &[u8]) -> u64 {
    u64::from_be_bytes(id.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| *id.get(at).unwrap_or(&0))))
}

impl Rows {
    #[inline]
    pub fn push(&mut self, Row { address, item, written_micros, ttl_seconds }: Row<'_>) {
        let whole = item.unwrap_or_default();
        let id_in_item = (address.id.as_ptr().addr().checked_sub(whole.as_ptr().addr()))
            .filter(|at| at + address.id.len() < whole.len());
        self.rows.push(BufferedRow {
            start: self.text.rest.len(),
            id_at: id_in_item.unwrap_or(whole.len()) as u32,
            index_start: self.text.indexes.len(),
            index_hash: xxhash_rust::xxh3::xxh3_64(address.index.as_bytes()) as u32,
            id_start: start_of(address.id.as_bytes()),
            index_bytes: address.index.len().try_into().expect("an index value is no longer than a key"),
            id_bytes: address.id.len().try_into().expect("an id is no longer than a key"),
            item_bytes: item.map(|item| NonZeroU32::new(item.len() as u32).expect("an item is a JSON object")),
            bucket: address.bucket,
            time: address.time,
            written_micros,
            ttl_seconds,
            shard: address.shard,
        });
        self.text.indexes.push_str(address.index);
        self.text.rest.push_str(whole);
        if id_in_item.is_none() {
            self.text.rest.push_str(address.id);
        }
    }

    /// Returns the same rows where another layout has them, sorted.
    pub fn laid_out(&self, layout: Layout) -> Rows {
        let mut rows = Rows { text: Buffers::with_capacity(0, self.text.rest.len()), ..Rows::default() };
        for row @ Row { address: Address { index, time, id, .. }, .. } in self.iter() {
            rows.push(Row { address: layout.address(index, time, id), ..row });
        }
        rows.sort();
        rows
    }

    /// Keeps or drops the rows that were pushed since the last call.
    #[inline]
    pub fn settle(&mut self, keep: bool) {
        if let Some(first) = self.rows.get(self.settled).filter(|_| !keep) {
            self.text.indexes.truncate(first.index_start);
            self.text.rest.truncate(first.start);
            self.rows.truncate(self.settled);
        }
        self.settled = self.rows.len();
    }

    /// Leaves room for the next ones.
    pub fn take(&mut self) -> Rows {
        let Buffers { indexes, rest } = &self.text;
        let next = Rows {
            text: Buffers::with_capacity(
                next_capacity(indexes.len(), indexes.capacity()),
                next_capacity(rest.len(), rest.capacity()),
            ),
            rows: Vec::with_capacity(next_capacity(self.rows.len(), self.rows.capacity())),
            settled: 0,
        };
        std::mem::replace(self, next)
    }

    /// A window's keys often all begin alike, as the paths of pages do.
    fn skip_common_start(&mut self) {
        let id = |row: &BufferedRow| row.row(&self.text).address.id.as_bytes();
        let mut common = self.rows.first().map_or(&[][..], id);
        for row in &self.rows {
            if !id(row).starts_with(common) {
                common = &common[..common.iter().zip(id(row)).take_while(|(a, b)| a == b).count()];
            }
            if common.is_empty() {
                return;
            }
        }
        self.rows.iter_mut().for_each(|row| row.id_start = start_of(&id(row)[common.len()..]));
    }

    /// Groups rows by Cassandra partition, in order within each. It keeps each row's last write alone, because Cassandra
    /// would break a tie of timestamps by value. No row may be pushed afterwards.
    pub fn sort(&mut self) {
        self.skip_common_start();
        let text = &self.text;
        let newest_first =
            |a: &BufferedRow, b: &BufferedRow| (b.written_micros, b.start).cmp(&(a.written_micros, a.start));
        // The numbers settle nearly every comparison, without a look at the text, which is rarely in the cache.
        let place = |row: &BufferedRow| {
            let (bucket, within) = ((row.bucket - Time::MIN).millis(), (row.time - row.bucket).millis());
            u128::from(row.index_hash) << 96
                | (bucket as u128 % (1 << 49)) << 47
                | u128::from(row.shard) << 31
                | within.clamp(0, i32::MAX.into()) as u128
        };
        let numbers = |row: &BufferedRow| (row.time, row.id_start);
        let in_full = |a: &BufferedRow, b: &BufferedRow| {
            a.row(text).address.cmp(&b.row(text).address).then_with(|| newest_first(a, b))
        };
        // The keys are moved about, since they are much smaller than the rows.
        self.rows.sort_by_cached_key(place);
        for tied in self.rows.chunk_by_mut(|a, b| place(a) == place(b)) {
            tied.sort_unstable_by(|a, b| numbers(a).cmp(&numbers(b)).then_with(|| in_full(a, b)));
        }
        self.rows.dedup_by(|a, b| numbers(a) == numbers(b) && a.row(text).address == b.row(text).address);
    }

    pub fn range(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.rows[range].iter().map(|stored| stored.row(&self.text))
    }

    /// Reads a little of these rows. In a loop that does nothing else, the waits for memory overlap.
    pub fn warm(&self, range: Range<usize>) {
        let text = self.text.rest.as_bytes();
        let lines = |row: &BufferedRow| [0, 64, 128, 192].map(|at| text.get(row.start + at).copied().unwrap_or(0));
        std::hint::black_box(self.rows[range].iter().flat_map(lines).max());
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.range(0..self.rows.len())
    }

    pub fn summaries(&self) -> impl Iterator<Item = RowSummary<'_>> {
        self.rows.iter().map(|row| RowSummary {
            index: row.index(&self.text),
            bucket: row.bucket,
            shard: row.shard,
            time: row.time,
            bytes: (u32::from(row.id_bytes) + row.item_bytes.map_or(0, NonZeroU32::get)) as usize,
            is_deletion: row.item_bytes.is_none(),
            ttl_seconds: row.ttl_seconds,
        })
    }

    pub fn bytes(&self) -> usize {
        self.text.indexes.len() + self.text.rest.len() + self.rows.len() * size_of::<BufferedRow>()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}
