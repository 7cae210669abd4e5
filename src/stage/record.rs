//! The records that users read: results, too-late events and dead letters.

use std::fmt::Write;

use super::{Header, Outbox, Outgoing, Topic};
use crate::event::{Flaw, write_json_string};
use crate::position::{Offset, Origin, Partition};
use crate::time::Time;
use crate::window::{Kind, Output};

const INFALLIBLE: &str = "a string takes any text";
/// Room for Kafka's own framing of a record and its batch.
const FRAMING_BYTES: usize = 1024;
/// How much of an event is shown when the whole does not fit.
const SHORTENED_BYTES: usize = 4096;

/// The most of a record's key and headers that the dead letter of each of its elements repeats.
const MOST_REPEATED_BYTES: usize = 1024;

/// Windows fire in order of time, so the same few instants are printed again and again.
#[derive(Default)]
struct Printed(Option<Time>, String);

impl Printed {
    fn of(&mut self, time: Time) -> &str {
        if self.0.replace(time) != Some(time) {
            self.1.clear();
            write!(self.1, "{time}").expect(INFALLIBLE);
        }
        &self.1
    }
}

#[derive(Default)]
pub struct RecordWriter {
    key: String,
    value: String,
    start: Printed,
    end: Printed,
}

impl RecordWriter {
    pub fn value(&mut self, output: &Output<'_>) -> &str {
        let (start, end, value) = (self.start.of(output.start), self.end.of(output.end), &mut self.value);
        value.clear();
        value.extend([
            r#"{"kind":""#,
            output.kind.name(),
            r#"","window":""#,
            &output.rules.name,
            r#"","key":"#,
            output.key,
        ]);
        value.extend([r#","start":""#, start, r#"","end":""#, end, "\""]);
        if output.kind != Kind::TooLatePartial {
            value.extend([r#","revision":"#, itoa::Buffer::new().format(output.revision)]);
        }
        value.extend([r#","values":"#, output.values]);
        if output.kind == Kind::Correction {
            value.extend([r#","previous":"#, output.previous.unwrap_or("null")]);
        }
        value.push('}');
        value
    }

    /// Puts the record on the topics where it belongs, and returns it.
    pub fn send(&mut self, output: &Output<'_>, outbox: &mut Outbox) -> &str {
        self.value(output);
        self.key.clear();
        self.key.extend([
            "[\"",
            &output.rules.name,
            "\",",
            output.key,
            ",\"",
            &self.start.1,
            "\",\"",
            &self.end.1,
            "\"]",
        ]);
        let topics: &[Topic] = match output.kind {
            Kind::Early | Kind::OnTime | Kind::Final => &[Topic::Results],
            Kind::Correction | Kind::Retraction => &[Topic::Results, Topic::Late],
            Kind::TooLatePartial => &[Topic::Late],
        };
        topics.iter().for_each(|topic| outbox.push(*topic, Some(self.key.as_bytes()), self.value.as_bytes()));
        &self.value
    }
}

pub struct TooLate<'a> {
    pub window: &'a str,
    pub key: &'a str,
    pub time: Time,
    pub watermark: Time,
    pub origin: Origin<'a>,
}

impl TooLate<'_> {
    #[cold]
    pub fn write(&self, event: &str, most_bytes: usize, outbox: &mut Outbox) {
        let TooLate { window, key, time, watermark, origin: Origin { partition, offset, element } } = self;
        let Partition { topic, number } = partition;
        let element = element.map(|index| format!(r#","element":{index}"#)).unwrap_or_default();
        let record_key = format!("[\"{window}\",{key}]");
        let mut value = format!(
            r#"{{"kind":"too_late","window":"{window}","key":{key},"time":"{time}","watermark":"{watermark}","source":{{"topic":"{topic}","partition":{number},"offset":{offset}{element}}},"event":"#
        );
        if record_key.len() + value.len() + event.len() + FRAMING_BYTES <= most_bytes {
            value.extend([event, "}"]);
        } else {
            write_json_string(&event[..event.floor_char_boundary(SHORTENED_BYTES)], &mut value);
            value.push_str(r#","truncated":true}"#);
        }
        outbox.push(Topic::Late, Some(record_key.as_bytes()), value.as_bytes());
    }
}

/// An event that is to be a dead letter.
pub struct Rejected {
    pub flaw: Flaw,
    /// Its index and its text, if it is one element of a list.
    pub element: Option<(u32, String)>,
}

/// Sends `record` on unchanged, with headers that say where it came from and why, cut short only if it would not fit.
/// Of a list, it sends the one element.
#[cold]
pub fn dead_letter(
    record: &Outgoing<'_>,
    stream: &str,
    from: (&Partition, Offset),
    Rejected { flaw, element }: &Rejected,
    most_bytes: usize,
    outbox: &mut Outbox,
) {
    let header = |name: &str, value: &dyn ToString| (format!("tidemark.{name}"), Some(value.to_string().into_bytes()));
    let mut ours = vec![
        header("reason", flaw),
        header("topic", &from.0.topic),
        header("partition", &from.0.number),
        header("offset", &from.1),
        header("stream", &stream),
    ];
    ours.extend(element.as_ref().map(|(index, _)| header("element", index)));
    let weigh = |key: Option<&[u8]>, headers: &[Header]| {
        let each = headers.iter().map(|(name, value)| 10 + name.len() + value.as_ref().map_or(0, Vec::len));
        key.map_or(0, <[u8]>::len) + each.sum::<usize>()
    };
    let record = match element {
        Some((_, text)) if weigh(record.key, record.headers) > MOST_REPEATED_BYTES => {
            Outgoing { key: None, value: text.as_bytes(), headers: &[], ..*record }
        }
        Some((_, text)) => Outgoing { value: text.as_bytes(), ..*record },
        None => Outgoing { ..*record },
    };
    // A letter that was sent again and failed again gets fresh headers.
    let theirs = record.headers.iter().filter(|(name, _)| !name.starts_with("tidemark."));
    let mut headers: Vec<Header> = theirs.cloned().chain(ours.clone()).collect();
    let (mut key, mut value) = (record.key, record.value);
    if weigh(key, &headers) + value.len() + FRAMING_BYTES > most_bytes {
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
