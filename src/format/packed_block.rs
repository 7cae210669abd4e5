//! One row of a packed series: a version, and then its entries compressed with Zstandard.

use serde::{Deserialize, Serialize};

use crate::time::Time;

const VERSION: u8 = crate::format::PACKED_BLOCK_VERSION;
/// A writer starts another block once one holds this much.
pub const FULL_BLOCK_BYTES: usize = 256 << 10;
const COMPRESSION_LEVEL: i32 = 1;
/// A full block, and the largest item on top.
const MAX_BLOCK_BYTES: usize = 2 * crate::event::MAX_EVENT_BYTES;
const DAMAGED: &str = "a packed row is damaged; `--from` and `--to` can read the times around it";

#[derive(Clone, Serialize, Deserialize)]
pub struct PackedEntry<Text> {
    pub time: Time,
    pub id: Text,
    pub written_micros: i64,
    /// `None` deletes the item.
    pub item: Option<Text>,
}

/// Returns the block and its id. That is a hash of its content, so only an identical block overwrites it.
pub fn encode_block<'a>(entries: impl Iterator<Item = PackedEntry<&'a str>>) -> (String, Vec<u8>) {
    let mut plain = Vec::with_capacity(FULL_BLOCK_BYTES);
    for entry in entries {
        postcard::to_io(&entry, &mut plain).expect("a vector takes any bytes");
    }
    let mut block = zstd::bulk::compress(&plain, COMPRESSION_LEVEL).expect("any bytes can be compressed");
    block.insert(0, VERSION);
    (format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&block)), block)
}

pub fn decode_block(block: &[u8]) -> Result<Vec<PackedEntry<String>>, String> {
    let Some((&VERSION, compressed)) = block.split_first() else {
        return Err("a packed row has a format that this build does not read; upgrade Tidemark".into());
    };
    let length =
        zstd::zstd_safe::get_frame_content_size(compressed).ok().flatten().unwrap_or(0).min(MAX_BLOCK_BYTES as u64);
    let plain = zstd::bulk::decompress(compressed, length as usize).map_err(|_| DAMAGED)?;
    let (mut rest, mut entries) = (&plain[..], Vec::new());
    while !rest.is_empty() {
        let entry;
        (entry, rest) = postcard::take_from_bytes(rest).map_err(|_| DAMAGED)?;
        entries.push(entry);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_of_version_1_is_read() {
        let (written, deleted) = (b"\x0a\x01a\x0e\x01\x02{}", b"\x0c\x01b\x0e\x00");
        let block = [vec![1], zstd::bulk::compress(&[&written[..], deleted].concat(), 1).unwrap()].concat();
        let entries = decode_block(&block).unwrap();
        let read = entries.iter().map(|one| (one.time.millis(), &*one.id, one.written_micros, one.item.as_deref()));
        assert_eq!(read.collect::<Vec<_>>(), [(5, "a", 7, Some("{}")), (6, "b", 7, None)]);
    }
}
