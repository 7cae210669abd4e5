//! Reads the bucket index: which buckets of a range hold data, how large their rows can be, and which parts they have.

use std::ops::RangeInclusive;

use super::index_pager::IndexPager;
use super::request::ReadRequest;
use crate::Result;
use crate::format::parts::BucketSpan;
use crate::series::parts::Catalog;
use crate::series::sizes::{SizeEntry, unlisted_row_bytes};
use crate::time::Time;

const ENTRIES_A_PAGE: usize = 256;

#[derive(Clone, Copy)]
pub struct Bucket {
    pub start: Time,
    /// No row is larger, as far as the index knows.
    pub row_bytes: usize,
    pub is_split: bool,
    /// Whether its later parts have markers of deletions.
    pub has_markers: bool,
}

/// A part of a split bucket, other than part 0.
pub struct LaterPart {
    /// The value of the column `bucket`.
    pub place: Time,
    pub times: RangeInclusive<Time>,
}

impl Bucket {
    /// Returns those that may hold rows of the read's range.
    pub async fn later_parts(self, query: &ReadRequest) -> Result<Vec<LaterPart>> {
        if !self.is_split {
            return Ok(Vec::new());
        }
        let span = BucketSpan { start: self.start, length: query.table.layout.bucket };
        let catalog = Catalog::read(&*query.table, &query.index, span).await?;
        let (first, last) = (query.range.start.time, query.range.end.time);
        let wanted = catalog.parts().filter(|(_, times)| *times.start() <= last && first <= *times.end());
        Ok(wanted.map(|(part, times)| LaterPart { place: span.place_of(part), times }).collect())
    }
}

pub struct Buckets {
    starts: IndexPager,
    sizes: IndexPager,
    /// A page of the index may end among one bucket's parts.
    last_start: Option<Time>,
}

impl Buckets {
    pub fn new(query: &ReadRequest) -> Buckets {
        let listing = |name: &String, range| IndexPager::new(name.clone(), range, query.is_reversed, ENTRIES_A_PAGE);
        // Bounds beyond the calendar hold nothing more, and would overflow the keys of sizes.
        let [from, to] = [query.range.start.time, query.range.end.time].map(|time| time.clamp(Time::MIN, Time::MAX));
        let (name, range) = (&query.table.name, [from.floor(query.table.layout.bucket), to.next()]);
        Buckets {
            starts: listing(&name.rows, range),
            sizes: listing(&name.sizes, range.map(|bucket| SizeEntry { bucket, class: 0 }.key())),
            last_start: None,
        }
    }

    pub async fn next(&mut self, query: &ReadRequest) -> Result<Option<Bucket>> {
        let (table, index, length) = (&*query.table, &query.index, query.table.layout.bucket);
        // Side by side, the sizes cost a short read no round trip.
        tokio::try_join!(self.starts.peek(table, index), self.sizes.peek(table, index))?;
        let start = loop {
            let Some(place) = self.starts.next(table, index).await? else { return Ok(None) };
            let start = place.floor(length);
            self.starts.skip(start..start + length);
            if self.last_start.replace(start) != Some(start) {
                break start;
            }
        };
        let mut bucket =
            Bucket { start, row_bytes: unlisted_row_bytes(table.layout), is_split: false, has_markers: false };
        while let Some(size) = self.sizes.peek(table, index).await?.map(SizeEntry::from_key) {
            if size.bucket == start {
                bucket.row_bytes = bucket.row_bytes.max(size.row_bytes());
                bucket.is_split |= size == SizeEntry::of_split(start);
                bucket.has_markers |= size == SizeEntry::of_markers(start);
            } else if (size.bucket > start) != query.is_reversed {
                break;
            }
            self.sizes.next(table, index).await?;
        }
        Ok(Some(bucket))
    }
}
