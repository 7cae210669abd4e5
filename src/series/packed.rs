//! `layout = "packed"`: a row is one batch's items of one slice of the bucket, sorted and compressed.
//!
//! A replay may cut its batches elsewhere, so a slice's rows can repeat an item. The reader keeps its last write.

use serde::{Deserialize, Serialize};

use super::Item;
use crate::stage::{Layout, Row};
use crate::time::{Span, Time};

const VERSION: u8 = crate::format::PACKED_BLOCK_VERSION;
/// A reader holds one slice of each shard at a time.
const SLICES_IN_A_BUCKET: i64 = 16;
const COMPRESSION_LEVEL: i32 = 1;
/// A full block, and the largest item on top.
const LARGEST_BLOCK_BYTES: usize = 2 * crate::event::MOST_EVENT_BYTES;
const DAMAGED: &str = "a packed row is damaged; `--from` and `--to` can read the times around it";

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry<Text> {
    pub time: Time,
    pub id: Text,
    pub written_micros: i64,
    /// `None` deletes the item.
    pub item: Option<Text>,
}

/// The start of the slice that holds `time`.
pub fn slice(layout: Layout, time: Time) -> Time {
    let (bucket, length) = (time.floor(layout.bucket), (layout.bucket.millis() / SLICES_IN_A_BUCKET).max(1));
    bucket + Span::from_millis((time - bucket).millis() / length * length)
}

/// Returns the block and its id. That is a hash of its content, so only an identical block overwrites it.
pub fn pack<'a>(rows: impl Iterator<Item = Row<'a>>) -> (String, Vec<u8>) {
    let mut plain = Vec::with_capacity(super::plan::MOST_BLOCK_BYTES);
    for Row { address, item, written_micros, .. } in rows {
        postcard::to_io(&Entry { time: address.time, id: address.id, written_micros, item }, &mut plain)
            .expect("a vector takes any bytes");
    }
    let mut block = zstd::bulk::compress(&plain, COMPRESSION_LEVEL).expect("any bytes can be compressed");
    block.insert(0, VERSION);
    (format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&block)), block)
}

pub fn unpack(block: &[u8]) -> Result<Vec<Entry<String>>, String> {
    let Some((&VERSION, compressed)) = block.split_first() else {
        return Err("a packed row has a format that this build does not read; upgrade Tidemark".into());
    };
    let length =
        zstd::zstd_safe::get_frame_content_size(compressed).ok().flatten().unwrap_or(0).min(LARGEST_BLOCK_BYTES as u64);
    let plain = zstd::bulk::decompress(compressed, length as usize).map_err(|_| DAMAGED)?;
    let (mut rest, mut entries) = (&plain[..], Vec::new());
    while !rest.is_empty() {
        let entry;
        (entry, rest) = postcard::take_from_bytes(rest).map_err(|_| DAMAGED)?;
        entries.push(entry);
    }
    Ok(entries)
}

/// Leaves each item's last write, oldest item first.
pub fn settle(entries: &mut Vec<Entry<String>>) {
    // The stable sort is the one that makes use of the sorted runs. The item settles a tie, so that all readers agree.
    entries.sort_by(|a, b| (a.time, &a.id, b.written_micros, &a.item).cmp(&(b.time, &b.id, a.written_micros, &b.item)));
    entries.dedup_by(|a, b| (a.time, &a.id) == (b.time, &b.id));
}

/// The items of a whole slice, oldest first.
pub fn merge(mut entries: Vec<Entry<String>>) -> Vec<Item> {
    settle(&mut entries);
    entries.into_iter().filter_map(|Entry { time, id, item, .. }| Some(Item { time, id, json: item? })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_of_version_1_is_read() {
        let (written, deleted) = (b"\x0a\x01a\x0e\x01\x02{}", b"\x0c\x01b\x0e\x00");
        let block = [vec![1], zstd::bulk::compress(&[&written[..], deleted].concat(), 1).unwrap()].concat();
        let entries = unpack(&block).unwrap();
        let read = entries.iter().map(|one| (one.time.millis(), &*one.id, one.written_micros, one.item.as_deref()));
        assert_eq!(read.collect::<Vec<_>>(), [(5, "a", 7, Some("{}")), (6, "b", 7, None)]);
    }

    #[test]
    fn the_order_of_blocks_does_not_settle_a_tie() {
        let kept = |items: [&str; 2]| {
            let entry =
                |item: &str| Entry { time: Time::MIN, id: "a".into(), written_micros: 1, item: Some(item.into()) };
            merge(items.map(entry).into()).into_iter().map(|item| item.json).collect::<Vec<_>>()
        };
        assert_eq!([kept(["1", "2"]), kept(["2", "1"])], [["1"], ["1"]]);
    }
}
