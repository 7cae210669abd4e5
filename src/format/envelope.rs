//! The frame of the binary formats: a version, a checksum, and then positional fields.

use std::borrow::Cow;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{from_version_1, too_new};

pub const PARTIALS: Envelope = Envelope { migrations: &[from_version_1::message] };
pub const SNAPSHOT: Envelope = Envelope { migrations: &[from_version_1::snapshot] };
pub const PIECE: Envelope = Envelope { migrations: &[] };
pub const PIECE_LIST: Envelope = Envelope { migrations: &[] };
pub const CLAIMS: Envelope = Envelope { migrations: &[] };
pub const VERDICTS: Envelope = Envelope { migrations: &[] };

const FRAME_BYTES: usize = 9;

/// Rewrites a body as the next version has it.
type Migration = fn(&[u8]) -> postcard::Result<Vec<u8>>;

pub struct Envelope {
    /// The first reads version 1, and the last writes the current one.
    migrations: &'static [Migration],
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged, or Tidemark did not write it")]
    Damaged,
    #[error("it {}", too_new(.found, .known))]
    TooNew { found: u8, known: u8 },
    #[error("{0}")]
    Unfit(String),
}

impl From<postcard::Error> for Unreadable {
    fn from(_: postcard::Error) -> Unreadable {
        Unreadable::Damaged
    }
}

/// The checksum leaves the version out, so that an earlier build can tell a later format from damage.
fn checksum(body: &[u8]) -> [u8; 8] {
    xxh3_64(body).to_le_bytes()
}

impl Envelope {
    fn version(&self) -> u8 {
        self.migrations.len() as u8 + 1
    }

    /// Frames `head` and then `tail`.
    pub fn seal(&self, head: &impl Serialize, tail: &[u8]) -> Vec<u8> {
        let mut bytes = vec![self.version(); FRAME_BYTES];
        postcard::to_io(head, &mut bytes).expect("a vector takes any bytes");
        Envelope::finish(bytes, tail)
    }

    /// Does the same for a head that is encoded already.
    pub fn seal_parts(&self, head: &[u8], tail: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(FRAME_BYTES + head.len() + tail.len());
        bytes.resize(FRAME_BYTES, self.version());
        bytes.extend_from_slice(head);
        Envelope::finish(bytes, tail)
    }

    fn finish(mut bytes: Vec<u8>, tail: &[u8]) -> Vec<u8> {
        bytes.extend_from_slice(tail);
        let checksum = checksum(&bytes[FRAME_BYTES..]);
        bytes[1..FRAME_BYTES].copy_from_slice(&checksum);
        bytes
    }

    /// Returns the body as the current version has it. Damaged bytes never reach a decoder that would trust their lengths.
    pub fn open<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, Unreadable> {
        let (&[found, ref stored @ ..], body) = bytes.split_first_chunk::<FRAME_BYTES>().ok_or(Unreadable::Damaged)?;
        if found == 0 || *stored != checksum(body) {
            return Err(Unreadable::Damaged);
        }
        let due = self.migrations.get(usize::from(found) - 1..);
        let due = due.ok_or(Unreadable::TooNew { found, known: self.version() })?;
        due.iter().try_fold(body.into(), |body: Cow<'_, [u8]>, migrate| Ok(migrate(&body)?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_build_wrote_is_told_from_damage() {
        const LATER: Envelope = Envelope { migrations: &[from_version_1::snapshot, |body| Ok(body.into())] };
        let mut bytes = LATER.seal(&7, b"");
        assert_eq!(SNAPSHOT.open(&bytes), Err(Unreadable::TooNew { found: 3, known: 2 }));
        bytes[FRAME_BYTES] = 8;
        assert_eq!(SNAPSHOT.open(&bytes), Err(Unreadable::Damaged));
    }
}
