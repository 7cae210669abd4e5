//! Entries in order of key, with no key twice. They can be taken from the front, and added at the back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::piece::{Entry, Piece};
use super::reader::{Reader, piece_of};
use super::{Bytes, Scratch};

const PIECE_BYTES: usize = if cfg!(test) { 200 } else { 4 << 20 };

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Run {
    pub pieces: Vec<Arc<Piece>>,
    /// The keys before this have been taken.
    from: Vec<u8>,
    #[serde(skip)]
    front: Option<Reader>,
    #[serde(skip)]
    probe: Reader,
}

impl Run {
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.body().bytes()).sum()
    }

    #[inline]
    pub fn may_have(&self, key: &[u8], hash: u64) -> bool {
        self.pieces.get(piece_of(&self.pieces, key)).is_some_and(|piece| piece.body().may_have(hash))
            && (self.from.is_empty() || *self.from <= *key)
    }

    #[inline]
    pub fn get(&mut self, key: &[u8], hash: u64) -> Option<&[u8]> {
        self.may_have(key, hash).then(|| self.probe.seek(&self.pieces, key))?;
        self.probe.value_of(key)
    }

    #[inline]
    pub fn front(&mut self) -> &Reader {
        self.front.get_or_insert_with(|| {
            let mut reader = Reader::default();
            reader.seek(&self.pieces, &self.from);
            reader
        })
    }

    /// Takes the first entry away, if it has this key. A piece is freed with its last entry.
    #[inline]
    pub fn pop(&mut self, key: &[u8]) {
        let is_first = self.front().key() == Some(key);
        let Some(front) = self.front.as_mut().filter(|_| is_first) else { return };
        self.from.clear();
        self.from.extend_from_slice(key);
        self.from.push(0);
        front.advance(&self.pieces);
        let passed = front.place.as_mut().map_or(self.pieces.len(), |(piece, _)| std::mem::take(piece));
        if passed > 0 {
            self.pieces.drain(..passed);
            self.probe = Reader::default();
        }
    }

    pub fn append(&mut self, writer: RunWriter<'_>) {
        self.pieces.extend(writer.finish());
        self.front = None;
    }

    pub fn scan<'a>(&'a self, from: &[u8]) -> impl Iterator<Item = (Bytes, Bytes)> + use<'a> {
        let mut reader = Reader::default();
        reader.seek(&self.pieces, from.max(&self.from));
        std::iter::from_fn(move || {
            let key = reader.key()?;
            let entry = (key.into(), reader.value_of(key)?.into());
            reader.advance(&self.pieces);
            Some(entry)
        })
    }
}

/// Takes entries in rising order of key.
pub struct RunWriter<'a> {
    scratch: &'a Scratch,
    is_searched: bool,
    pieces: Vec<Arc<Piece>>,
    entries: Vec<u8>,
}

impl<'a> RunWriter<'a> {
    pub(super) fn new(scratch: &'a Scratch, is_searched: bool) -> RunWriter<'a> {
        RunWriter { scratch, is_searched, pieces: Vec::new(), entries: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        Entry::write(key, value, &mut self.entries);
        if self.entries.len() >= PIECE_BYTES {
            self.end_piece();
        }
    }

    pub(super) fn has_ended_a_piece(&self) -> bool {
        !self.pieces.is_empty()
    }

    fn end_piece(&mut self) {
        self.pieces.push(Piece::new(std::mem::take(&mut self.entries), self.is_searched, self.scratch).into());
    }

    fn finish(mut self) -> Vec<Arc<Piece>> {
        if !self.entries.is_empty() {
            self.end_piece();
        }
        self.pieces
    }
}
