//! A few mebibytes of entries in order of key, and what finds one of them with a single read.

use std::ops::Range;
use std::sync::OnceLock;

use fastbloom::BloomFilter;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Bytes, Scratch};

const BLOCK_BYTES: usize = if cfg!(test) { 40 } else { 4 << 10 };
/// About one search in a hundred then reads a piece in vain.
const FILTER_BITS_A_KEY: usize = 10;

pub type PieceId = u64;

/// A snapshot has only its name. It must be filled again before it is used.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    pub id: PieceId,
    /// One that is only read in order needs no filter.
    is_searched: bool,
    #[serde(skip)]
    body: OnceLock<Body>,
}

pub(super) struct Body {
    scratch: Scratch,
    at: u64,
    blocks: Vec<Block>,
    pub last_key: Bytes,
    pub entries: usize,
    filter: Option<BloomFilter>,
}

struct Block {
    first_key: Bytes,
    end: u32,
    checksum: u32,
}

/// Where one entry lies in some bytes. The next one starts where its value ends.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

impl Entry {
    pub fn write(key: &[u8], value: &[u8], to: &mut Vec<u8>) {
        for part in [key, value] {
            postcard::to_io(&part.len(), &mut *to).expect("a vector takes any bytes");
            to.extend_from_slice(part);
        }
    }

    #[inline]
    pub fn at(start: usize, bytes: &[u8]) -> Option<Entry> {
        let part = |start: usize| {
            let (length, rest) = postcard::take_from_bytes::<usize>(bytes.get(start..)?).ok()?;
            let start = bytes.len() - rest.len();
            (length <= rest.len()).then(|| start..start + length)
        };
        let key = part(start)?;
        Some(Entry { value: part(key.end)?, key })
    }
}

pub(super) fn hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

fn checksum(block: &[u8]) -> u32 {
    xxh3_64(block) as u32
}

impl Piece {
    pub(super) fn new(entries: Vec<u8>, is_searched: bool, scratch: &Scratch) -> Piece {
        let piece = Piece { id: scratch.new_id(), is_searched, body: OnceLock::new() };
        piece.fill(entries, scratch);
        piece
    }

    /// Takes what [`Piece::contents`] gave.
    pub fn fill(&self, bytes: Vec<u8>, scratch: &Scratch) {
        let (mut blocks, mut hashes, mut entries, mut last_key) = (Vec::new(), Vec::new(), 0, 0..0);
        let (mut start, mut first_key) = (0, None);
        for entry in std::iter::successors(Entry::at(0, &bytes), |last| Entry::at(last.value.end, &bytes)) {
            let (key, end) = (&bytes[entry.key.clone()], entry.value.end);
            hashes.extend(self.is_searched.then(|| hash(key)));
            (entries, last_key) = (entries + 1, entry.key);
            let first = *first_key.get_or_insert(key);
            if end - start >= BLOCK_BYTES || end == bytes.len() {
                blocks.push(Block { first_key: first.into(), end: end as u32, checksum: checksum(&bytes[start..end]) });
                (start, first_key) = (end, None);
            }
        }
        blocks.shrink_to_fit();
        let filter = self.is_searched.then(|| {
            let mut filter = BloomFilter::with_num_bits(FILTER_BITS_A_KEY * entries.max(1)).seed(&0).hashes(4);
            hashes.into_iter().for_each(|hash| _ = filter.insert_hash(hash));
            filter
        });
        let last_key = bytes[last_key].into();
        self.body
            .set(Body { at: scratch.put(bytes), scratch: scratch.clone(), blocks, last_key, entries, filter })
            .ok();
    }

    /// Returns `None` if the scratch has a fault.
    pub fn contents(&self) -> Option<Vec<u8>> {
        let (body, mut bytes) = (self.body(), Vec::new());
        let is_intact = |all: &[u8]| (0..body.block_count()).all(|block| body.has(block, &all[body.span(block)]));
        body.scratch.read(body.at, 0..body.bytes(), &mut bytes, is_intact).then_some(bytes)
    }

    #[inline]
    pub(super) fn body(&self) -> &Body {
        self.body.get().expect("a partition waits until its pieces are filled")
    }
}

impl Body {
    pub fn bytes(&self) -> usize {
        self.blocks.last().map_or(0, |last| last.end as usize)
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.contains_hash(hash))
    }

    pub fn block_of(&self, key: &[u8]) -> usize {
        self.blocks.partition_point(|block| *block.first_key <= *key).saturating_sub(1)
    }

    fn span(&self, block: usize) -> Range<usize> {
        block.checked_sub(1).map_or(0, |before| self.blocks[before].end as usize)..self.blocks[block].end as usize
    }

    fn has(&self, block: usize, bytes: &[u8]) -> bool {
        checksum(bytes) == self.blocks[block].checksum
    }

    pub fn read(&self, block: usize, to: &mut Vec<u8>) -> bool {
        self.scratch.read(self.at, self.span(block), to, |bytes| self.has(block, bytes))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.scratch.free(self.at);
    }
}
