//! What a snapshot has beside the state in memory: the pieces of the state on disk, and the list of those.

use serde::{Deserialize, Serialize};

use super::envelope::{PIECE, PIECE_LIST, Unreadable};
use crate::spill::PieceId;

const COMPRESSION_LEVEL: i32 = 1;

/// The pieces that one snapshot needs.
#[derive(Serialize, Deserialize)]
pub struct PieceList {
    /// Two owners may save different snapshots at one offset, and their checksums tell them apart.
    pub snapshot_checksum: i64,
    pub pieces: Vec<PieceId>,
}

impl PieceList {
    pub fn encode(&self) -> Vec<u8> {
        PIECE_LIST.seal(self, &[])
    }

    pub fn decode(bytes: &[u8]) -> Result<PieceList, Unreadable> {
        Ok(postcard::from_bytes(&PIECE_LIST.open(bytes)?)?)
    }
}

pub fn encode_piece(contents: &[u8]) -> Vec<u8> {
    let compressed = zstd::bulk::compress(contents, COMPRESSION_LEVEL).expect("any bytes can be compressed");
    PIECE.seal(&contents.len(), &compressed)
}

pub fn decode_piece(bytes: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let body = PIECE.open(bytes)?;
    let (length, compressed) = postcard::take_from_bytes(&body)?;
    zstd::bulk::decompress(compressed, length).map_err(|_| Unreadable::Damaged)
}
