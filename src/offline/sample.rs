//! What each field of the sample events holds.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::config::{Field, TimeSettings};
use crate::event::{FieldExtractor, Json, MAX_KEY_BYTES, each_field, whole_events};
use crate::time::{Span, Time};

const MAX_FIELDS: usize = 500;
const MAX_LISTS: usize = 8;
/// Exploded events repeat their surroundings, so they can take far more than their records.
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct EventSample {
    pub events: usize,
    /// The fields are by path, in the order in which they came.
    pub fields: IndexMap<String, Seen>,
    /// These are the paths of lists of objects.
    lists: IndexSet<String>,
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
    pub fn of(records: &[Vec<u8>], explode: Option<&Field>, now: Time) -> EventSample {
        let (mut sample, mut extractor, mut bytes) = (EventSample::default(), FieldExtractor::default(), 0);
        for event in records.iter().filter_map(|record| whole_events(record, explode).ok()).flatten() {
            bytes += event.len();
            if bytes > MAX_BYTES {
                break;
            }
            let Ok(event) = extractor.pick(&event, None) else { continue };
            sample.events += 1;
            each_field(event.text(), |path, value| sample.take(path, value, now));
        }
        sample
    }

    /// Takes the records for batches only if their events' time lies in the elements of a list. An order's lines have none.
    pub fn of_batches(&self, records: &[Vec<u8>], now: Time) -> Option<(Field, EventSample)> {
        self.lists.iter().find_map(|path| {
            let path = Field::try_from(path.clone()).ok()?;
            let sample = EventSample::of(records, Some(&path), now);
            (sample.events >= self.events && sample.time().is_ok_and(|time| path.holds(&time)))
                .then_some((path, sample))
        })
    }

    fn take(&mut self, path: &str, value: &Value, now: Time) {
        // Such a name could not be written back as it is.
        if path.is_empty() || path.contains("${") || path.contains(char::is_control) {
            return;
        }
        if value[0].is_object() && self.lists.len() < MAX_LISTS && !path.replace("[0]", "").contains('[') {
            self.lists.insert(path.replace("[0]", ""));
        }
        // One element does not stand for its list.
        if !path.contains("[0]") && (self.fields.len() < MAX_FIELDS || self.fields.contains_key(path)) {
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
