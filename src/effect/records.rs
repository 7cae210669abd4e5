//! The records that users read: results, alerts and too-late events.

use std::fmt::Write;

use super::outbox::{Outbox, Topic};
use crate::event::write_json_string;
use crate::position::{Origin, Partition};
use crate::time::Time;
use crate::window::{AlertChange, RecordKind, ResultRecord};

const INFALLIBLE: &str = "a string takes any text";
/// Kafka's own framing of a record and its batch takes less than this.
pub(super) const FRAMING_BYTES: usize = 1024;
/// How much of an event is shown when the whole does not fit.
pub(super) const SHORTENED_BYTES: usize = 4096;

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
    pub fn value(&mut self, output: &ResultRecord<'_>) -> &str {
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
        if output.kind != RecordKind::TooLatePartial {
            value.extend([r#","revision":"#, itoa::Buffer::new().format(output.revision)]);
        }
        value.extend([r#","values":"#, output.values]);
        if output.kind == RecordKind::Correction {
            value.extend([r#","previous":"#, output.previous.unwrap_or("null")]);
        }
        value.push('}');
        value
    }

    /// Puts the record on the topics where it belongs, and returns it.
    pub fn send(&mut self, output: &ResultRecord<'_>, outbox: &mut Outbox) -> &str {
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
            RecordKind::Early | RecordKind::OnTime | RecordKind::Final => &[Topic::Results],
            RecordKind::Correction | RecordKind::Retraction => &[Topic::Results, Topic::Late],
            RecordKind::TooLatePartial => &[Topic::Late],
        };
        topics.iter().for_each(|topic| outbox.push(*topic, Some(self.key.as_bytes()), self.value.as_bytes()));
        for change in output.alerts {
            let key = format!(r#"["{}",{},"{}","{}"]"#, change.alert, output.key, self.start.1, self.end.1);
            outbox.push(Topic::Alerts, Some(key.as_bytes()), alert_record(output, change).as_bytes());
        }
        &self.value
    }
}

pub fn alert_record(output: &ResultRecord<'_>, AlertChange { alert, is_raised }: &AlertChange) -> String {
    let ResultRecord { rules, key, start, end, values, .. } = output;
    let (kind, window) = (if *is_raised { "raised" } else { "withdrawn" }, &rules.name);
    format!(
        r#"{{"kind":"{kind}","alert":"{alert}","window":"{window}","key":{key},"start":"{start}","end":"{end}","values":{values}}}"#
    )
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
    pub fn write(&self, event: &str, max_bytes: usize, outbox: &mut Outbox) {
        let TooLate { window, key, time, watermark, origin: Origin { partition, offset, element } } = self;
        let Partition { topic, number } = partition;
        let element = element.map(|index| format!(r#","element":{index}"#)).unwrap_or_default();
        let record_key = format!("[\"{window}\",{key}]");
        let mut value = format!(
            r#"{{"kind":"too_late","window":"{window}","key":{key},"time":"{time}","watermark":"{watermark}","source":{{"topic":"{topic}","partition":{number},"offset":{offset}{element}}},"event":"#
        );
        if record_key.len() + value.len() + event.len() + FRAMING_BYTES <= max_bytes {
            value.extend([event, "}"]);
        } else {
            write_json_string(&event[..event.floor_char_boundary(SHORTENED_BYTES)], &mut value);
            value.push_str(r#","truncated":true}"#);
        }
        outbox.push(Topic::Late, Some(record_key.as_bytes()), value.as_bytes());
    }
}
