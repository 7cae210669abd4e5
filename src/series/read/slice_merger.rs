//! Collects the blocks of one packed slice after another. Of a slice that is too large to hold, it keeps what the read
//! needs first.

use std::ops::Range;

use crate::format::{Cursor, PackedEntry};
use crate::series::item::Version;
use crate::series::packed::{merge, settle};
use crate::time::Time;

impl PackedEntry<String> {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.id.len() + self.item.as_ref().map_or(0, String::len)
    }

    fn is_in(&self, Range { start, end }: &Range<Cursor>) -> bool {
        ((start.time, &start.id)..(end.time, &end.id)).contains(&(self.time, &self.id))
    }
}

pub struct SliceMerger {
    wanted: Range<Cursor>,
    /// This range is less than `wanted` once a slice has been too large.
    kept: Range<Cursor>,
    is_reversed: bool,
    pub keep_bytes: usize,
    start: Option<Time>,
    entries: Vec<PackedEntry<String>>,
    bytes: usize,
}

impl SliceMerger {
    pub fn new(wanted: Range<Cursor>, is_reversed: bool, keep_bytes: usize) -> SliceMerger {
        SliceMerger {
            kept: wanted.clone(),
            wanted,
            is_reversed,
            keep_bytes,
            start: None,
            entries: Vec::new(),
            bytes: 0,
        }
    }

    /// The start of the slice that it holds blocks of.
    pub fn start(&self) -> Option<Time> {
        self.start
    }

    /// Takes the entries of one block.
    pub fn add(&mut self, start: Time, mut entries: Vec<PackedEntry<String>>) {
        entries.retain(|entry| entry.is_in(&self.kept));
        self.start = Some(start);
        self.bytes += entries.iter().map(PackedEntry::bytes).sum::<usize>();
        self.entries.append(&mut entries);
        // Trimming sorts, so it waits until there is as much to drop as to keep.
        if self.bytes / 2 > self.keep_bytes {
            self.trim();
        }
    }

    fn trim(&mut self) {
        settle(&mut self.entries);
        if self.is_reversed {
            self.entries.reverse();
        }
        let mut count = 0;
        self.bytes = 0;
        while count < self.entries.len() && self.bytes <= self.keep_bytes {
            self.bytes += self.entries[count].bytes();
            count += 1;
        }
        if count < self.entries.len() {
            self.entries.truncate(count);
            let last = Cursor { time: self.entries[count - 1].time, id: self.entries[count - 1].id.clone() };
            if self.is_reversed { self.kept.start = last } else { self.kept.end = last.successor() }
        }
    }

    /// Ends the slice, and returns its items in the order of the read.
    pub fn finish(&mut self) -> Vec<Version> {
        (self.start, self.bytes) = (None, 0);
        let mut items = merge(std::mem::take(&mut self.entries));
        if self.is_reversed {
            items.reverse();
        }
        items
    }

    /// What has to be read anew, because a slice was too large.
    pub fn left_out(&self) -> Option<Range<Cursor>> {
        let (wanted, kept) = (&self.wanted, &self.kept);
        let (start, end) = if self.is_reversed { (&wanted.start, &kept.start) } else { (&kept.end, &wanted.end) };
        (start < end).then(|| start.clone()..end.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_with_little_room_give_what_one_merge_gives() {
        for seed in 0..200 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let entry = |written_micros| PackedEntry {
                time: Time::from_millis(random.i64(0..5)),
                id: random.u8(..20).to_string(),
                written_micros,
                item: (random.u8(..5) > 0).then(|| written_micros.to_string()),
            };
            let mut entries: Vec<_> = (0..300).map(entry).collect();
            random.shuffle(&mut entries);

            let (is_reversed, mut items, mut passes) = (random.bool(), Vec::new(), 0);
            let mut rest = Some(Cursor::at(Time::MIN)..Cursor::at(Time::MAX));
            while let Some(wanted) = rest {
                let mut slice = SliceMerger::new(wanted, is_reversed, random.usize(..1000));
                entries.chunks(7).for_each(|block| slice.add(Time::MIN, block.to_vec()));
                items.extend(slice.finish());
                (rest, passes) = (slice.left_out(), passes + 1);
            }
            if is_reversed {
                items.reverse();
            }
            assert!(passes > 1 && items == merge(entries), "seed {seed}");
        }
    }
}
