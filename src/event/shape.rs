//! Finds the events in a record: one object or a list of them, perhaps encoded twice or behind a schema registry's id.

use std::borrow::Cow;
use std::ops::Range;

use jiter::{Jiter, JiterResult};

use super::decoder::no_registry;
use super::{DeadLetterReason, Json, MAX_EVENT_BYTES, Rejection, mend};
use crate::schema::Framed;
use crate::schema::lanes::as_text;

/// Each element can become a dead letter, and all of a record's must fit one batch.
pub(super) const MAX_ELEMENTS: usize = 50_000;

/// What a record holds. Whether each event is valid is for the extractor to say.
pub enum Contents<'a> {
    One(Cow<'a, str>),
    List(Cow<'a, str>, Vec<Range<usize>>),
}

pub fn contents(record: &[u8]) -> Result<Contents<'_>, Rejection> {
    bare_object(record).map_or_else(|| unwrapped(record), |text| Ok(Contents::One(text.into())))
}

/// Returns the text of a record that is one object with nothing before it, as nearly all are.
#[inline(always)]
pub fn bare_object(record: &[u8]) -> Option<&str> {
    if record.starts_with(b"{") { as_text(record.trim_ascii_end()) } else { None }
}

impl Contents<'_> {
    /// Each event's text, with its index if the record is a list.
    pub fn events(&self) -> impl Iterator<Item = (Option<u32>, Cow<'_, str>)> {
        let (one, text, elements) = match self {
            Contents::One(text) => (Some(Cow::Borrowed(&**text)), &**text, &[][..]),
            Contents::List(text, elements) => (None, &**text, &elements[..]),
        };
        let elements = (0..).zip(elements).map(|(index, range)| (Some(index), decoded(text[range.clone()].into())));
        one.map(|text| (None, text)).into_iter().chain(elements)
    }
}

fn unwrapped(record: &[u8]) -> Result<Contents<'_>, Rejection> {
    if record.len() > MAX_EVENT_BYTES {
        return Err(too_large());
    }
    let after_id = Framed::by_prefix(record).map(|framed| framed.body);
    let text = simdutf8::basic::from_utf8(after_id.unwrap_or(record)).ok();
    let text = text.map(|text| text.trim_start_matches('\u{feff}').trim_ascii());
    let Some(text) = text.filter(|text| after_id.is_none() || text.starts_with(['{', '[', '"'])) else {
        return Err(if after_id.is_some() { no_registry() } else { not_text(record) });
    };
    if text.as_bytes().first().is_some_and(u8::is_ascii_control) {
        return Err(not_text(record));
    }
    let text = decoded(text.into());
    if !text.starts_with('[') {
        return Ok(Contents::One(text));
    }
    let elements = elements(&mend::lone_surrogates(&text)).map_err(|error| Rejection::of_syntax(&error, &text))?;
    if elements.len() > MAX_ELEMENTS {
        return Err(DeadLetterReason::TooLarge
            .because(format!("the record is a list of more than the limit of {MAX_ELEMENTS} events; split it")));
    }
    let is_empty = elements.is_empty();
    let list = Contents::List(text, elements);
    if is_empty || list.events().any(|(_, event)| event.starts_with('{')) {
        return Ok(list);
    }
    let (Contents::List(text, _) | Contents::One(text)) = &list;
    Err(not_an_object(text))
}

fn not_text(record: &[u8]) -> Rejection {
    DeadLetterReason::NotJson.because(match record {
        [0x1f, 0x8b, ..] => "the event is compressed with gzip; send it as it is, or end the file's name in .gz",
        [3, 0 | 5, ..] if record.len() > 18 => {
            "the record starts like one for AWS Glue's registry, which cannot be read; use Confluent's framing, or a `schema` file"
        }
        _ => "the event is not UTF-8 text; send JSON as UTF-8, or for Avro or Protobuf with no id, set the stream's `schema`",
    })
}

pub(super) fn too_large() -> Rejection {
    DeadLetterReason::TooLarge
        .because(format!("the event is larger than the limit of {} MiB; split it", MAX_EVENT_BYTES >> 20))
}

pub(super) fn not_an_object(text: &str) -> Rejection {
    let found = Json(text).excerpt();
    DeadLetterReason::NotJson
        .because(format!("the event is {found}, not a JSON object; send an object, or a list of them"))
}

/// The object or list inside a string, however often it was encoded. Anything else stays as it is.
pub(super) fn decoded(text: Cow<'_, str>) -> Cow<'_, str> {
    let inside = |text: &str| text.starts_with('"').then(|| mend::unquoted(text))?;
    let mut layers = std::iter::successors(inside(&text), |layer| inside(layer.trim_ascii()));
    let found = layers.find(|layer| layer.trim_ascii_start().starts_with(['{', '[']));
    found.map_or(text, |layer| layer.trim_ascii().to_owned().into())
}

/// Returns where each element is, and stops just past the limit.
pub(super) fn elements(list: &str) -> JiterResult<Vec<Range<usize>>> {
    let (mut json, mut elements) = (Jiter::new(list.as_bytes()).with_allow_inf_nan(), Vec::new());
    let mut next = json.next_array()?;
    while let Some(first) = next {
        let start = json.current_index();
        json.known_skip(first)?;
        elements.push(start..json.current_index());
        if elements.len() > MAX_ELEMENTS {
            return Ok(elements);
        }
        next = json.array_step()?;
    }
    json.finish().map(|()| elements)
}
