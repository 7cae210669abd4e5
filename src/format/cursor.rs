//! A place between two items.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::time::Time;
use crate::{Error, Result};

const VERSION: &str = crate::format::CURSOR_VERSION;

/// A cursor names an item, so that a read can go on strictly after it, also once it is deleted. It prints as a URL-safe word.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(crate) time: Time,
    pub(crate) id: String,
}

impl Cursor {
    /// The place before every item of this time.
    pub(crate) fn at(time: Time) -> Cursor {
        Cursor { time, id: String::new() }
    }

    /// No id lies between one and the same with a zero byte appended.
    pub(crate) fn successor(self) -> Cursor {
        Cursor { time: self.time, id: self.id + "\0" }
    }

    pub(crate) fn write(time: Time, id: &str, to: &mut String) {
        // Nine bytes encode to whole characters, so the id can be encoded apart.
        let mut head = [0; 9];
        head[1..].copy_from_slice(&time.millis().to_be_bytes());
        to.push_str(VERSION);
        URL_SAFE_NO_PAD.encode_string(head, to);
        URL_SAFE_NO_PAD.encode_string(id, to);
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        Cursor::write(self.time, &self.id, &mut text);
        f.write_str(&text)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cursor> {
        let parse = || {
            let bytes = URL_SAFE_NO_PAD.decode(text.strip_prefix(VERSION)?).ok()?;
            let (millis, id) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
            let cursor = Cursor {
                time: Time::from_millis(i64::from_be_bytes(*millis)),
                id: str::from_utf8(id).ok()?.to_owned(),
            };
            (crate::event::is_possible(cursor.time) && id.len() <= crate::event::MAX_KEY_BYTES).then_some(cursor)
        };
        parse().ok_or_else(|| Error::Invalid("that is not a cursor; pass the `cursor` of an item, unchanged".into()))
    }
}
