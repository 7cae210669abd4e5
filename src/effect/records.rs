//! The records that users read: results, alerts and too-late events.

use std::fmt::Write;

use super::outbox::{Outbox, Topic};
use crate::event::write_json_string;
use crate::position::Origin;
use crate::time::{Span, Time};
use crate::window::{AlertChange, RecordKind, ResultRecord};

const INFALLIBLE: &str = "a string takes any text";
/// Kafka's own framing of a record and its batch takes less than this.
pub(super) const FRAMING_BYTES: usize = 1024;
/// How much of an event is shown when the whole does not fit.
pub(super) const SHORTENED_BYTES: usize = 4096;

/// Prints as [`Time`] does. Records come nearly in order of time, so only the seconds differ from the last one's.
#[derive(Default)]
struct Printed {
    minute: Option<Time>,
    minute_bytes: usize,
    text: String,
}

impl Printed {
    fn of(&mut self, time: Time) -> &str {
        let time = time.clamp(Time::MIN, Time::MAX);
        let minute = time.floor(Span::from_seconds(60));
        if self.minute.replace(minute) != Some(minute) {
            self.text.clear();
            write!(self.text, "{minute}").expect(INFALLIBLE);
            self.minute_bytes = self.text.len() - "00Z".len();
        }
        self.text.truncate(self.minute_bytes);
        let millis = (time - minute).millis() as u32;
        let digit = |unit: u32| char::from(b'0' + (millis / unit % 10) as u8);
        match millis % 1000 {
            0 => self.text.extend([digit(10_000), digit(1000), 'Z']),
            _ => self.text.extend([digit(10_000), digit(1000), '.', digit(100), digit(10), digit(1), 'Z']),
        }
        &self.text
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
            &self.start.text,
            "\",\"",
            &self.end.text,
            "\"]",
        ]);
        let topics: &[Topic] = match output.kind {
            RecordKind::Early | RecordKind::OnTime | RecordKind::Final => &[Topic::Results],
            RecordKind::Correction | RecordKind::Retraction => &[Topic::Results, Topic::Late],
            RecordKind::TooLatePartial => &[Topic::Late],
        };
        topics.iter().for_each(|topic| outbox.push(*topic, Some(self.key.as_bytes()), self.value.as_bytes()));
        for change in output.alerts {
            let key = format!(r#"["{}",{},"{}","{}"]"#, change.alert, output.key, self.start.text, self.end.text);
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

impl RecordWriter {
    pub fn send_too_late(&mut self, late: &TooLate<'_>, event: &str, max_bytes: usize, outbox: &mut Outbox) {
        let TooLate { window, key, time, watermark, origin: Origin { partition, offset, element } } = *late;
        let (value, mut number) = (&mut self.value, itoa::Buffer::new());
        self.key.clear();
        self.key.extend(["[\"", window, "\",", key, "]"]);
        value.clear();
        value.extend([r#"{"kind":"too_late","window":""#, window, r#"","key":"#, key]);
        value.extend([r#","time":""#, self.start.of(time), r#"","watermark":""#, self.end.of(watermark)]);
        value.extend([
            r#"","source":{"topic":""#,
            &partition.topic,
            r#"","partition":"#,
            number.format(partition.number),
        ]);
        value.extend([r#","offset":"#, number.format(offset.0)]);
        if let Some(index) = element {
            value.extend([r#","element":"#, number.format(index)]);
        }
        value.push_str(r#"},"event":"#);
        if self.key.len() + value.len() + event.len() + FRAMING_BYTES <= max_bytes {
            value.extend([event, "}"]);
        } else {
            write_json_string(&event[..event.floor_char_boundary(SHORTENED_BYTES)], value);
            value.push_str(r#","truncated":true}"#);
        }
        outbox.push(Topic::Late, Some(self.key.as_bytes()), value.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_printed_as_anywhere_else() {
        let (random, mut printed) = (&mut fastrand::Rng::with_seed(1), Printed::default());
        for around in [Time::MIN, Time::from_millis(0), Time::from_millis(1_800_000_000_000), Time::MAX] {
            for step in [1, 250, 1000].repeat(200) {
                let time = (around + Span::from_millis(step * random.i64(-200..200))).clamp(Time::MIN, Time::MAX);
                assert_eq!(printed.of(time), time.to_string());
            }
        }
    }
}
