//! Dead letters: writing one, and finding the record that one was made from.

use compact_str::ToCompactString;

use super::outbox::{HeaderRef, Outbox, Topic};
use super::records::{FRAMING_BYTES, SHORTENED_BYTES};
use crate::event::Rejection;
use crate::position::{Header, Offset, Partition};
use crate::schema::VALUE_HEADER;

/// The most of a record's key and headers that the dead letter of each of its elements repeats.
const MAX_REPEATED_BYTES: usize = 1024;

/// The dead letters among the records that an analyzer is rebuilt from. The configuration may have changed since they
/// were judged, and they may have been mended and sent again.
#[derive(Clone, Default)]
pub struct DeadLetters {
    /// The places are in order. Each is a record's offset, with an index if only one element of its list is dead.
    pub places: Vec<(Offset, Option<u32>)>,
    /// If some may have expired, the other records are judged again.
    pub are_all: bool,
}

impl DeadLetters {
    #[inline(always)]
    pub fn has(&self, offset: Offset, element: Option<u32>) -> bool {
        !self.places.is_empty() && self.places.binary_search(&(offset, element)).is_ok()
    }
}

/// An event that is to be a dead letter.
pub struct RejectedEvent {
    pub rejection: Rejection,
    /// An event that is one element of a list comes with its index and its text.
    pub element: Option<(u32, String)>,
}

/// The record that an event came in.
#[derive(Clone, Copy)]
pub struct RejectedRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub headers: &'a [Header],
}

/// Sends `record` on unchanged, with headers that say where it came from and why, cut short only if it would not fit.
/// Of a list, it sends the one element.
pub fn send_dead_letter(
    record: RejectedRecord<'_>,
    stream: &str,
    from: (&Partition, Offset),
    RejectedEvent { rejection, element }: &RejectedEvent,
    max_bytes: usize,
    outbox: &mut Outbox,
) {
    let [mut partition, mut offset] = [itoa::Buffer::new(); 2];
    let index = element.as_ref().map(|(index, _)| index.to_compact_string());
    let length;
    let ours = [
        ("tidemark.reason", rejection.message.as_str()),
        ("tidemark.topic", &from.0.topic),
        ("tidemark.partition", partition.format(from.0.number)),
        ("tidemark.offset", offset.format(from.1.0)),
        ("tidemark.stream", stream),
        ("tidemark.code", rejection.reason.name()),
    ];
    let ours = ours.into_iter().chain(index.as_deref().map(|index| ("tidemark.element", index)));
    let ours = ours.map(|(name, value)| (name, Some(value.as_bytes())));
    let record = match element {
        Some((_, text)) if weigh(record.key, borrowed(record.headers)) > MAX_REPEATED_BYTES => {
            RejectedRecord { key: None, value: text.as_bytes(), headers: &[] }
        }
        Some((_, text)) => RejectedRecord { value: text.as_bytes(), ..record },
        None => record,
    };
    // A letter that was sent again and failed again gets fresh headers.
    let theirs = borrowed(record.headers).filter(|(name, _)| !name.starts_with("tidemark."));
    // An element is JSON, whatever its record was.
    let headers = theirs.filter(|(name, _)| element.is_none() || *name != VALUE_HEADER).chain(ours.clone());
    let RejectedRecord { key, value, .. } = record;
    if weigh(key, headers.clone()) + value.len() + FRAMING_BYTES <= max_bytes {
        return outbox.push_with_headers(Topic::Dead, key, value, headers);
    }
    length = value.len().to_compact_string();
    let headers = ours.chain([("tidemark.truncated", Some(length.as_bytes()))]);
    outbox.push_with_headers(Topic::Dead, key.map(shortened), shortened(value), headers);
}

fn borrowed(headers: &[Header]) -> impl Iterator<Item = HeaderRef<'_>> + Clone {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()))
}

fn weigh<'a>(key: Option<&[u8]>, headers: impl Iterator<Item = HeaderRef<'a>>) -> usize {
    let each = headers.map(|(name, value)| 10 + name.len() + value.map_or(0, <[u8]>::len));
    key.map_or(0, <[u8]>::len) + each.sum::<usize>()
}

fn shortened(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(SHORTENED_BYTES)]
}

/// The record that a dead letter with these headers was made from, and which of its elements. It is `None` for a letter of
/// another stream, which may read the same topic.
pub fn origin_of_dead_letter(headers: &[Header], stream: &str) -> Option<(Partition, Offset, Option<u32>)> {
    let header = |wanted| str::from_utf8(headers.iter().find(|(name, _)| name == wanted)?.1.as_ref()?).ok();
    if header("tidemark.stream").is_some_and(|named| named != stream) {
        return None;
    }
    let partition = Partition::new(header("tidemark.topic")?, header("tidemark.partition")?.parse().ok()?);
    let element = header("tidemark.element").and_then(|index| index.parse().ok());
    Some((partition, Offset(header("tidemark.offset")?.parse().ok()?), element))
}
