//! Computes a stream's fields for each event. Their values are JSON, so all else reads them as it reads any field.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::expression::Evaluator;
use super::{Event, FieldExtractor, Json, RecordParts, Slot};
use crate::config::{ComputedFields, Field, Stream, TimeSettings};
use crate::time::Time;

pub struct ComputedField {
    slot: Slot,
    evaluator: Evaluator,
}

impl FieldExtractor {
    pub fn of_stream(stream: &Stream) -> FieldExtractor {
        FieldExtractor::computing(&stream.fields, &stream.time_settings())
    }

    pub fn computing(fields: &ComputedFields, times: &TimeSettings) -> FieldExtractor {
        let mut extractor = FieldExtractor::default();
        for (name, expression) in &fields.0 {
            // The expression is bound first, so that its own name means the event's field in it.
            let evaluator = Evaluator::new(expression, times, &mut extractor);
            let slot = extractor.unlinked(name.path());
            extractor.computed.push(ComputedField { slot, evaluator });
        }
        extractor
    }

    /// Returns the node of the last computed field that hides this one, or 0.
    pub(super) fn computed_root(&self, field: &Field) -> usize {
        self.computed.iter().rfind(|one| field.is_within(self.path(one.slot))).map_or(0, |one| one.slot.0)
    }

    #[inline]
    pub(super) fn compute(&mut self, text: &str, stamp: Option<Time>, record: &RecordParts<'_>) {
        let mut json = std::mem::take(&mut self.scratch);
        for place in 0..self.computed.len() {
            let ComputedField { slot: Slot(node), ref evaluator } = self.computed[place];
            json.clear();
            evaluator.write_json(&Event { text, stamp, record, extractor: self }, &mut json);
            if json.is_empty() {
                continue;
            }
            let start = text.len() + self.embedded.len();
            self.embedded.push_str(&json);
            self.found[node] = start..start + json.len();
            if !self.nodes[node].children.is_empty() && self.read(node, &json, start).is_ok() {
                self.read_embedded(node, text);
            }
        }
        self.scratch = json;
    }
}

impl<'a> Event<'a> {
    /// Returns the value of the computed field with this index.
    #[inline]
    pub fn computed(&self, place: usize) -> Option<Json<'a>> {
        self.get(self.extractor.computed[place].slot)
    }

    /// Returns the event with each computed field as a member.
    pub fn with_computed_fields(&self) -> String {
        let mut members: IndexMap<String, &RawValue> = serde_json::from_str(self.text()).expect("it is a valid object");
        for &ComputedField { slot, .. } in &self.extractor.computed {
            let json = self.get(slot).map_or("null", |value| value.0);
            members.insert(self.path(slot).into(), serde_json::from_str(json).expect("it was written as JSON"));
        }
        serde_json::to_string(&members).expect("plain data has a JSON form")
    }
}
