//! Writes to one Cassandra table, held in one buffer. Series items and window results have the same shape.

use std::ops::Range;

use crate::config::{Series, Shape};
use crate::time::{Span, Time};

const RESULT_SHARDS: u16 = 4;

/// How rows are spread over Cassandra partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub bucket: Span,
    pub shards: u16,
    pub is_packed: bool,
}

impl Layout {
    pub fn of_series(series: &Series) -> Layout {
        Layout { bucket: series.bucket, shards: series.shards, is_packed: series.is_packed() }
    }

    /// For window results, whose time is the window's start and whose id is the key.
    pub fn of_results(shape: &Shape) -> Layout {
        let minute = Span::from_seconds(60);
        let bucket = match shape {
            // Short windows share a bucket, so that they too are written in batches.
            Shape::Grid { every, .. } => every.times((minute.millis() / every.millis()).clamp(1, 20)),
            Shape::Sliding(_) | Shape::Session(_) => minute.times(5),
        };
        Layout { bucket, shards: RESULT_SHARDS, is_packed: false }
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

/// The texts lie one after the other from `start`.
struct Stored {
    start: usize,
    index_hash: u32,
    /// The first bytes of the id, which sort as it does.
    id_start: u64,
    index_bytes: u32,
    id_bytes: u32,
    item_bytes: Option<u32>,
    bucket: Time,
    time: Time,
    written_micros: i64,
    ttl_seconds: u32,
    shard: u16,
}

#[derive(Default)]
pub struct Rows {
    text: String,
    rows: Vec<Stored>,
    settled: usize,
}

impl Stored {
    #[inline]
    fn row<'a>(&self, text: &'a str) -> Row<'a> {
        let (index, rest) = text[self.start..].split_at(self.index_bytes as usize);
        let (id, rest) = rest.split_at(self.id_bytes as usize);
        Row {
            address: Address { index, bucket: self.bucket, shard: self.shard, time: self.time, id },
            item: self.item_bytes.map(|bytes| &rest[..bytes as usize]),
            written_micros: self.written_micros,
            ttl_seconds: self.ttl_seconds,
        }
    }
}

impl Rows {
    #[inline]
    pub fn push(&mut self, Row { address, item, written_micros, ttl_seconds }: Row<'_>) {
        let id_start = (address.id.as_bytes().first_chunk().copied())
            .unwrap_or_else(|| std::array::from_fn(|at| address.id.as_bytes().get(at).copied().unwrap_or(0)));
        self.rows.push(Stored {
            start: self.text.len(),
            index_hash: xxhash_rust::xxh3::xxh3_64(address.index.as_bytes()) as u32,
            id_start: u64::from_be_bytes(id_start),
            index_bytes: address.index.len() as u32,
            id_bytes: address.id.len() as u32,
            item_bytes: item.map(|item| item.len() as u32),
            bucket: address.bucket,
            time: address.time,
            written_micros,
            ttl_seconds,
            shard: address.shard,
        });
        self.text.extend([address.index, address.id, item.unwrap_or_default()]);
    }

    /// Keeps or drops the rows that were pushed since the last call.
    #[inline]
    pub fn settle(&mut self, keep: bool) {
        if let Some(first) = self.rows.get(self.settled).filter(|_| !keep) {
            self.text.truncate(first.start);
            self.rows.truncate(self.settled);
        }
        self.settled = self.rows.len();
    }

    /// Leaves room for as many again, and a few more.
    pub fn take(&mut self) -> Rows {
        let room = Rows {
            text: String::with_capacity(self.text.len() * 9 / 8),
            rows: Vec::with_capacity(self.rows.len() * 9 / 8),
            settled: 0,
        };
        std::mem::replace(self, room)
    }

    /// Groups rows by Cassandra partition, in order within each. It keeps each row's last write alone, because Cassandra
    /// would break a tie of timestamps by value.
    pub fn sort(&mut self) {
        let text = &self.text;
        let newest_first = |a: &Stored, b: &Stored| (b.written_micros, b.start).cmp(&(a.written_micros, a.start));
        // The numbers settle nearly every comparison, without a look at the text, which is rarely in the cache.
        let numbers = |row: &Stored| {
            let partition = i128::from(row.index_hash) << 80
                | i128::from((row.bucket - Time::MIN).millis()) << 16
                | i128::from(row.shard);
            (partition, i128::from(row.time.millis()) << 64 | i128::from(row.id_start))
        };
        let in_full =
            |a: &Stored, b: &Stored| a.row(text).address.cmp(&b.row(text).address).then_with(|| newest_first(a, b));
        self.rows.sort_unstable_by_key(numbers);
        for tied in self.rows.chunk_by_mut(|a, b| numbers(a) == numbers(b)) {
            tied.sort_unstable_by(in_full);
        }
        self.rows.dedup_by(|a, b| numbers(a) == numbers(b) && a.row(text).address == b.row(text).address);
    }

    pub fn range(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.rows[range].iter().map(|stored| stored.row(&self.text))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.range(0..self.rows.len())
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + self.rows.len() * size_of::<Stored>()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}
