//! How the bucket index records the parts of a split bucket.
//!
//! The index has no column but its key, so each record is a number in the column `bucket`, under a `name` of its own.
//! Records are only ever added, so writers need not agree on anything.

use std::ops::{Range, RangeInclusive};

use crate::time::{Span, Time};

/// Part 0 is the bucket's own partition in each shard.
pub type Part = u32;

const PART_BITS: u32 = 19;
const TICK_BITS: u32 = 18;
const WIDTH_BITS: u32 = 4;
const SAMPLE_HASH_BITS: u32 = 28;
const WEIGHT_BITS: u32 = 4;
const KEY_BITS: u32 = 59;
/// Every record lies in this range.
pub const RECORD_KEYS: Range<i64> = 0..1 << KEY_BITS;
/// This is longer than the calendar, so a part that lies this far from its bucket meets no other bucket.
const ERA_MILLIS: i64 = 1 << 49;
const ERAS: i64 = 16_000;

/// The time that one bucket covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BucketSpan {
    pub start: Time,
    pub length: Span,
}

impl BucketSpan {
    /// The value of the column `bucket`. It lies within the bucket for as long as that has milliseconds left.
    pub fn place_of(self, part: Part) -> Time {
        let (era, offset) = (i64::from(part) / self.length.millis(), i64::from(part) % self.length.millis());
        Time::from_millis(self.start.millis() + offset + era * ERA_MILLIS)
    }

    pub fn max_parts(self) -> Part {
        (self.length.millis() * ERAS).min(1 << PART_BITS) as Part
    }

    fn tick_millis(self) -> i64 {
        (self.length.millis() - 1) / (1 << TICK_BITS) + 1
    }

    /// A record has room only for times that are rounded down to a tick. Those outside the bucket count as its ends.
    pub fn tick(self, time: Time) -> u32 {
        ((time - self.start).millis().clamp(0, self.length.millis() - 1) / self.tick_millis()) as u32
    }

    pub fn last_tick(self) -> u32 {
        self.tick(self.start + self.length)
    }

    /// Of the times with these ticks, the first and the last.
    pub fn times(self, from: u32, until: u32) -> RangeInclusive<Time> {
        let start_of = |tick: u32| self.start + Span::from_millis(i64::from(tick) * self.tick_millis());
        start_of(from)..=start_of(until + 1) - Span::MILLISECOND
    }

    /// Says that a row was deleted. Other rows may share the key, which does them no harm.
    pub fn deletion_key(self, time: Time, hash: u64) -> i64 {
        const HASH_BITS: u32 = KEY_BITS - TICK_BITS;
        i64::from(self.tick(time)) << HASH_BITS | (hash >> (64 - HASH_BITS)) as i64
    }
}

/// Parts that are filled side by side. A row's hash picks one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    pub first: Part,
    /// The count of parts is a power of two.
    pub width: u32,
}

impl Generation {
    pub const UNSPLIT: Generation = Generation { first: 0, width: 1 };

    pub fn parts(self) -> Range<Part> {
        self.first..self.first + self.width
    }

    pub fn part_for(self, hash: u64) -> Part {
        self.first + (hash >> 32) as u32 % self.width
    }
}

/// Says that a generation may hold rows from one tick up to and including another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub generation: Generation,
    pub from: u32,
    pub until: u32,
}

fn bits(key: i64, lowest: u32, count: u32) -> u32 {
    (key >> lowest & ((1 << count) - 1)) as u32
}

impl Extent {
    pub fn key(self) -> i64 {
        let generation = i64::from(self.generation.first) << WIDTH_BITS | i64::from(self.generation.width.ilog2());
        (generation << TICK_BITS | i64::from(self.from)) << TICK_BITS | i64::from(self.until)
    }

    pub fn from_key(key: i64) -> Extent {
        let first = bits(key, 2 * TICK_BITS + WIDTH_BITS, PART_BITS);
        Extent {
            generation: Generation { first, width: 1 << bits(key, 2 * TICK_BITS, WIDTH_BITS) },
            from: bits(key, TICK_BITS, TICK_BITS),
            until: bits(key, 0, TICK_BITS),
        }
    }
}

/// A row that stands for a share of its partition's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub shard: u16,
    pub hash: u32,
    pub weight: u32,
}

impl Sample {
    pub fn new(shard: u16, row_hash: u64, weight: u32) -> Sample {
        Sample { shard, hash: (row_hash >> (64 - SAMPLE_HASH_BITS)) as u32, weight }
    }

    pub fn keys_of(shard: u16) -> Range<i64> {
        let first = |shard| Sample { shard, hash: 0, weight: 0 }.key();
        first(shard)..first(shard + 1)
    }

    pub fn key(self) -> i64 {
        (i64::from(self.shard) << SAMPLE_HASH_BITS | i64::from(self.hash)) << WEIGHT_BITS | i64::from(self.weight)
    }

    pub fn from_key(key: i64) -> Sample {
        Sample {
            shard: (key >> (SAMPLE_HASH_BITS + WEIGHT_BITS)) as u16,
            hash: bits(key, WEIGHT_BITS, SAMPLE_HASH_BITS),
            weight: bits(key, 0, WEIGHT_BITS),
        }
    }
}

/// It picks a row's part, and names the row in the records.
pub fn row_hash(time: Time, id: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(id.as_bytes(), time.millis() as u64)
}

/// A part's markers of deletions lie beside each shard, where the column `shard` is negative.
pub fn marker_shard(shard: u16) -> u16 {
    !shard
}

/// One of an index value's partitions in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Buckets,
    Sizes,
    Extents { bucket: Time },
    Samples { place: Time },
    Deletions { bucket: Time, shard: u16 },
}

impl List {
    /// The value of the column `name`.
    pub fn name(self, table: &str) -> String {
        match self {
            List::Buckets => table.to_owned(),
            List::Sizes => format!("{table} sizes"),
            List::Extents { bucket } => format!("{table} parts {}", bucket.millis()),
            List::Samples { place } => format!("{table} samples {}", place.millis()),
            List::Deletions { bucket, shard } => format!("{table} deleted {} {shard}", bucket.millis()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn stored_records_keep_their_meaning() {
        let extent = Extent { generation: Generation { first: 5, width: 4 }, from: 3, until: 0x3ffff };
        assert_eq!((extent.key(), Extent::from_key(0x520_000f_ffff)), (0x520_000f_ffff, extent));
        let sample = Sample::new(255, 0xabcd_ef12_3456_789a, 8);
        assert_eq!((sample.key(), Sample::from_key(0xff_abcd_ef18)), (0xff_abcd_ef18, sample));
        let hour = BucketSpan { start: Time::from_millis(-3_600_000), length: Span::from_seconds(3600) };
        assert_eq!(hour.deletion_key(Time::from_millis(-3_599_986), u64::MAX), (1 << 42) - 1);
        assert_eq!(row_hash(Time::from_millis(0), "a"), 0xe6c6_32b6_1e96_4e1f);
        assert_eq!([0, 255].map(|shard| marker_shard(shard) as i16), [-1, -256]);
    }

    #[test]
    fn no_two_parts_share_a_place_however_short_their_buckets_are() {
        let mut places = BTreeSet::new();
        for start in [Time::MIN, Time::from_millis(0), Time::from_millis(2), Time::MAX] {
            let bucket = BucketSpan { start, length: Span::from_millis(2) };
            assert!((0..bucket.max_parts()).all(|part| places.insert(bucket.place_of(part))));
            assert!(bucket.place_of(1) == start.next() && bucket.place_of(2) > Time::MAX);
        }
    }
}
