//! A place in a run, with the block that it is in.

use std::sync::Arc;

use super::piece::{Entry, Piece};

#[derive(Default)]
pub struct Reader {
    /// The numbers of the piece and of its block that `bytes` has.
    pub place: Option<(usize, usize)>,
    bytes: Vec<u8>,
    /// There is none at the end of the run.
    entry: Option<Entry>,
}

/// Returns the number of the first piece that does not end before the key.
#[inline]
pub fn piece_of(pieces: &[Arc<Piece>], key: &[u8]) -> usize {
    pieces.partition_point(|piece| *piece.body().last_key < *key)
}

impl Reader {
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.entry.as_ref().map(|entry| &self.bytes[entry.key.clone()])
    }

    /// Returns the value here, if it has this key.
    #[inline]
    pub fn value_of(&self, key: &[u8]) -> Option<&[u8]> {
        self.entry.as_ref().filter(|_| self.key() == Some(key)).map(|entry| &self.bytes[entry.value.clone()])
    }

    /// Goes to the first entry that is not before the key. Keys that come in order share their reads.
    pub fn seek(&mut self, pieces: &[Arc<Piece>], key: &[u8]) {
        let piece = piece_of(pieces, key);
        let place = (piece, pieces.get(piece).map_or(0, |piece| piece.body().block_of(key)));
        if self.place != Some(place) {
            self.load(pieces, place);
        } else if self.key().is_none_or(|here| here > key) {
            self.entry = Entry::at(0, &self.bytes);
        }
        while self.key().is_some_and(|here| here < key) {
            self.advance(pieces);
        }
    }

    #[inline]
    pub fn advance(&mut self, pieces: &[Arc<Piece>]) {
        self.entry = self.entry.as_ref().and_then(|last| Entry::at(last.value.end, &self.bytes));
        if let Some((piece, block)) = self.place.filter(|_| self.entry.is_none()) {
            let is_last = block + 1 == pieces[piece].body().block_count();
            self.load(pieces, if is_last { (piece + 1, 0) } else { (piece, block + 1) });
        }
    }

    fn load(&mut self, pieces: &[Arc<Piece>], (piece, block): (usize, usize)) {
        let is_read = pieces.get(piece).is_some_and(|piece| piece.body().read(block, &mut self.bytes));
        self.place = is_read.then_some((piece, block));
        self.entry = self.place.and_then(|_| Entry::at(0, &self.bytes));
    }
}
