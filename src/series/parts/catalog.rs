//! Which parts a bucket has, which times each may hold, and which parts come next.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::PartStore;
use crate::Result;
use crate::format::parts::{BucketSpan, Extent, Generation, List, Part, RECORD_KEYS};
use crate::time::{Span, Time};

/// A read holds a page of each part of a generation.
const MAX_WIDTH: u32 = 256;
/// Generations widen as they grow in number, so that a huge bucket's catalog stays quick to read.
const GENERATIONS_A_WIDTH: u32 = 64;

pub struct Catalog {
    bucket: BucketSpan,
    /// Each generation but the unsplit one has one extent here, which covers all that were listed for it. They are in order.
    extents: Vec<Extent>,
}

impl Extent {
    pub fn covers(self, other: Extent) -> bool {
        self.generation == other.generation && self.from <= other.from && other.until <= self.until
    }

    fn has(self, tick: u32) -> bool {
        (self.from..=self.until).contains(&tick)
    }

    fn joined(self, other: Extent) -> Extent {
        Extent { from: self.from.min(other.from), until: self.until.max(other.until), ..self }
    }

    /// Returns an extent that covers this one and the one that is `listed`. It has room to spare and round bounds, so that
    /// all writers together list only a few for each generation.
    pub fn with_room(self, listed: Option<Extent>, bucket: BucketSpan) -> Extent {
        let listed = listed.filter(|listed| listed.generation == self.generation);
        let mut wide = listed.map_or(self, |listed| listed.joined(self));
        let least = bucket.tick(bucket.start + Span::from_seconds(1)).min(bucket.last_tick() / 64);
        let room = (wide.until - wide.from).max(least);
        let grain = (room / 4).next_power_of_two();
        if listed.is_none_or(|listed| self.until > listed.until) {
            wide.until = ((wide.until + room) | (grain - 1)).min(bucket.last_tick());
        }
        if listed.is_none_or(|listed| self.from < listed.from) {
            wide.from &= !(grain - 1);
        }
        wide
    }
}

impl Catalog {
    pub async fn read(store: &impl PartStore, index: &str, bucket: BucketSpan) -> Result<Catalog> {
        let keys = store.keys(List::Extents { bucket: bucket.start }, index, RECORD_KEYS).await?;
        let listed: Vec<_> = keys.into_iter().map(Extent::from_key).collect();
        let generations = listed.chunk_by(|a, b| a.generation == b.generation);
        let extents = generations.filter_map(|extents| extents.iter().copied().reduce(Extent::joined)).collect();
        Ok(Catalog { bucket, extents })
    }

    pub fn newest(&self) -> Generation {
        self.extents.last().map_or(Generation::UNSPLIT, |extent| extent.generation)
    }

    /// Returns the generation to go on in once `full` is, for rows of about this time, unless the bucket has no parts left.
    ///
    /// Where times move on, one part follows another. Where they do not, a read has to merge all the parts anyway. Then
    /// generations widen until one has room for all rows, so that rows which are overwritten for ever come to rest.
    pub fn after(&self, full: Generation, time: Time) -> Option<Generation> {
        if self.newest() > full {
            return Some(self.newest());
        }
        let overlapping = self.extents.iter().filter(|extent| extent.has(self.bucket.tick(time)));
        let merged: u32 = overlapping.map(|extent| extent.generation.width).sum();
        let wanted = (merged / 2).max(self.extents.len() as u32 / GENERATIONS_A_WIDTH).clamp(1, MAX_WIDTH);
        let next = Generation { first: full.parts().end, width: 1 << wanted.ilog2() };
        (next.parts().end <= self.bucket.max_parts()).then_some(next)
    }

    /// Returns every part that may hold the row. Writers that have not learnt of the split put any row in part 0.
    pub fn homes(&self, time: Time, hash: u64) -> Vec<Part> {
        let tick = self.bucket.tick(time);
        let covering = self.extents.iter().filter(|extent| extent.has(tick));
        let mut parts: Vec<_> = covering.map(|extent| extent.generation.part_for(hash)).chain([0]).collect();
        parts.sort_unstable();
        parts.dedup();
        parts
    }

    /// Returns every part but part 0, with the times that it may hold.
    pub fn parts(&self) -> impl Iterator<Item = (Part, RangeInclusive<Time>)> {
        // Writers that race can open generations which share parts.
        let mut parts = BTreeMap::<Part, Extent>::new();
        for extent in &self.extents {
            for part in extent.generation.parts() {
                parts.entry(part).and_modify(|known| *known = known.joined(*extent)).or_insert(*extent);
            }
        }
        parts.into_iter().map(|(part, extent)| (part, self.bucket.times(extent.from, extent.until)))
    }
}
