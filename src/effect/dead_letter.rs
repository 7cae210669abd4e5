//! Dead letters: writing one, and finding the record that one was made from.

use super::outbox::{Outbox, ProducerRecord, Topic};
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
    #[inline]
    pub fn has(&self, offset: Offset, element: Option<u32>) -> bool {
        self.places.binary_search(&(offset, element)).is_ok()
    }
}

/// An event that is to be a dead letter.
pub struct RejectedEvent {
    pub rejection: Rejection,
    /// An event that is one element of a list comes with its index and its text.
    pub element: Option<(u32, String)>,
}

/// Sends `record` on unchanged, with headers that say where it came from and why, cut short only if it would not fit.
/// Of a list, it sends the one element.
#[cold]
pub fn send_dead_letter(
    record: &ProducerRecord<'_>,
    stream: &str,
    from: (&Partition, Offset),
    RejectedEvent { rejection, element }: &RejectedEvent,
    max_bytes: usize,
    outbox: &mut Outbox,
) {
    let header = |name: &str, value: &dyn ToString| (format!("tidemark.{name}"), Some(value.to_string().into_bytes()));
    let mut ours = vec![
        header("reason", rejection),
        header("topic", &from.0.topic),
        header("partition", &from.0.number),
        header("offset", &from.1),
        header("stream", &stream),
        header("code", &rejection.reason.name()),
    ];
    ours.extend(element.as_ref().map(|(index, _)| header("element", index)));
    let weigh = |key: Option<&[u8]>, headers: &[Header]| {
        let each = headers.iter().map(|(name, value)| 10 + name.len() + value.as_ref().map_or(0, Vec::len));
        key.map_or(0, <[u8]>::len) + each.sum::<usize>()
    };
    let record = match element {
        Some((_, text)) if weigh(record.key, record.headers) > MAX_REPEATED_BYTES => {
            ProducerRecord { key: None, value: text.as_bytes(), headers: &[], ..*record }
        }
        Some((_, text)) => ProducerRecord { value: text.as_bytes(), ..*record },
        None => ProducerRecord { ..*record },
    };
    // A letter that was sent again and failed again gets fresh headers.
    let theirs = record.headers.iter().filter(|(name, _)| !name.starts_with("tidemark."));
    // An element is JSON, whatever its record was.
    let theirs = theirs.filter(|(name, _)| element.is_none() || name != VALUE_HEADER);
    let mut headers: Vec<Header> = theirs.cloned().chain(ours.clone()).collect();
    let (mut key, mut value) = (record.key, record.value);
    if weigh(key, &headers) + value.len() + FRAMING_BYTES > max_bytes {
        headers = ours.into_iter().chain([header("truncated", &value.len())]).collect();
        key = key.map(|key| &key[..key.len().min(SHORTENED_BYTES)]);
        value = &value[..value.len().min(SHORTENED_BYTES)];
    }
    outbox.push_with_headers(Topic::Dead, key, value, headers);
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
