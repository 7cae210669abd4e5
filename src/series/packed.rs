//! `layout = "packed"`: a row is one batch's items of one slice of the bucket, sorted and compressed.
//!
//! A replay may cut its batches elsewhere, so a slice's rows can repeat an item. The reader keeps its last write.

use std::ops::Range;

use super::item::{Item, Version};
use crate::effect::{Layout, Row};
use crate::format::{PackedEntry, encode_block};
use crate::time::{Span, Time};

/// A reader holds one slice of each shard at a time.
const SLICES_IN_A_BUCKET: i64 = 16;

/// Returns the slice that holds `time`.
pub fn slice(layout: Layout, time: Time) -> Range<Time> {
    let (bucket, length) = (time.floor(layout.bucket), (layout.bucket.millis() / SLICES_IN_A_BUCKET).max(1));
    let start = bucket + Span::from_millis((time - bucket).millis() / length * length);
    start..(start + Span::from_millis(length)).min(bucket + layout.bucket)
}

/// Returns the block's id and the block.
pub fn pack<'a>(rows: impl Iterator<Item = Row<'a>>) -> (String, Vec<u8>) {
    let entry = |Row { address, item, written_micros, .. }| PackedEntry {
        time: address.time,
        id: address.id,
        written_micros,
        item,
    };
    encode_block(rows.map(entry))
}

/// Leaves each item's last write, oldest item first.
pub fn settle(entries: &mut Vec<PackedEntry<String>>) {
    // The stable sort is the one that makes use of the sorted runs. The item settles a tie, so that all readers agree.
    entries.sort_by(|a, b| (a.time, &a.id, b.written_micros, &a.item).cmp(&(b.time, &b.id, a.written_micros, &b.item)));
    entries.dedup_by(|a, b| (a.time, &a.id) == (b.time, &b.id));
}

/// The last writes of a whole slice, oldest item first. Deletions stay, because another part may have the item.
pub fn merge(mut entries: Vec<PackedEntry<String>>) -> Vec<Version> {
    settle(&mut entries);
    let version = |PackedEntry::<String> { time, id, item, written_micros }| Version {
        item: Item { time, id, json: item.unwrap_or_default() },
        written_micros,
    };
    entries.into_iter().map(version).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_blocks_does_not_settle_a_tie() {
        let kept = |items: [&str; 2]| {
            let entry = |item: &str| PackedEntry {
                time: Time::MIN,
                id: "a".into(),
                written_micros: 1,
                item: Some(item.into()),
            };
            merge(items.map(entry).into()).into_iter().map(|kept| kept.item.json).collect::<Vec<_>>()
        };
        assert_eq!([kept(["1", "2"]), kept(["2", "1"])], [["1"], ["1"]]);
    }
}
