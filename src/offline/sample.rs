//! What each field of the sample events holds.

use std::collections::HashSet;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::config::TimeSettings;
use crate::event::{FieldExtractor, Json, MAX_KEY_BYTES, contents, each_field};
use crate::time::{Span, Time};

const MAX_FIELDS: usize = 500;

#[derive(Default)]
pub struct EventSample {
    pub events: usize,
    /// The fields are by path, in the order in which they came.
    pub fields: IndexMap<String, Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub distinct: HashSet<String>,
    pub numbers: Vec<f64>,
    pub texts: usize,
    /// Read in UTC where they have no offset.
    pub times: Vec<Time>,
    pub needs_zone: bool,
}

impl EventSample {
    pub fn of(records: &[Vec<u8>], now: Time) -> EventSample {
        let (mut sample, mut extractor) = (EventSample::default(), FieldExtractor::default());
        for contents in records.iter().filter_map(|record| contents(record).ok()) {
            for (_, event) in contents.events() {
                let Ok(event) = extractor.pick(&event, None) else { continue };
                sample.events += 1;
                each_field(event.text(), |path, value| sample.take(path, value, now));
            }
        }
        sample
    }

    fn take(&mut self, path: &str, value: &Value, now: Time) {
        // One element does not stand for its list, and the other names could not be written back as they are.
        let is_usable =
            !(path.is_empty() || path.contains("[0]") || path.contains("${") || path.contains(char::is_control));
        if is_usable && (self.fields.len() < MAX_FIELDS || self.fields.contains_key(path)) {
            self.fields.entry(path.to_owned()).or_default().take(value, now);
        }
    }

    /// Whether nine events in ten are among these.
    pub fn mostly(&self, count: usize) -> bool {
        count * 10 >= self.events * 9
    }
}

impl Seen {
    fn take(&mut self, value: &Value, now: Time) {
        let json = value.to_string();
        if json.len() > MAX_KEY_BYTES || value.is_null() {
            return;
        }
        let read = |zone| Json(&json).time(&TimeSettings { zone, ..TimeSettings::default() }, Some(now)).ok();
        if let Some(reading) = read(Some(TimeZone::UTC)).filter(|reading| reading.time < now + Span::DAY) {
            self.times.push(reading.time);
            self.needs_zone |= read(None).is_none();
        }
        match (Json(&json).number(), value.as_str()) {
            (Ok(number), _) => self.numbers.push(number.float()),
            (_, Some(text)) if !text.starts_with(['{', '[']) => self.texts += 1,
            _ => {}
        }
        self.distinct.insert(json);
    }
}
