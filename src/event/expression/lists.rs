//! The functions that look into a list.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Evaluator;
use super::value::Value;
use crate::event::{Event, Json};

#[derive(Deserialize)]
struct Attribute<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

pub fn elements(json: Json<'_>) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json.0).ok()
}

fn list<'a, T: Deserialize<'a>>(operand: &'a Evaluator, event: &Event<'a>, cause: &str) -> Option<Vec<T>> {
    match operand.value(event)? {
        Value::Written(json) if let Ok(elements) = serde_json::from_str(json.0) => Some(elements),
        other => operand.refuse(event, &other, cause),
    }
}

/// An element of another type is simply not the one that is looked for.
pub fn contains(operand: &Evaluator, wanted: &Evaluator, event: &Event<'_>) -> Option<bool> {
    let elements = list::<&RawValue>(operand, event, "which is not a list; search text with LIKE")?;
    let (value, earlier_issues) = (wanted.value(event)?, event.issues().len());
    // Reading a long value again for each element would take the square of the event's size.
    let number = value.number().ok();
    let is_found =
        elements.iter().filter_map(|element| Value::of(Json(element.get()))).any(|element| match (&element, &value) {
            (Value::Text(own), Value::Text(theirs)) => own == theirs,
            (_, Value::Boolean(_) | Value::Time(_)) => {
                operand.order(event, &element, wanted, &value).is_some_and(|order| order.is_eq())
            }
            (Value::Boolean(flag), _) => value.boolean() == Ok(*flag),
            _ => element.number().ok().zip(number).is_some_and(|(own, theirs)| own.compare(theirs).is_eq()),
        });
    event.keep_issues(earlier_issues);
    Some(is_found)
}

pub fn attribute<'a>(operand: &'a Evaluator, name: &str, event: &Event<'a>) -> Option<Value<'a>> {
    let attributes = list::<Attribute<'a>>(operand, event, "which is not a list of {key, value}")?;
    let value = attributes.into_iter().find(|attribute| attribute.key == name)?.value?.get();
    // OTLP wraps each value in an object that names its type, and writes integers as strings.
    let wrapper: BTreeMap<&str, &RawValue> = serde_json::from_str(value).unwrap_or_default();
    match wrapper.first_key_value().filter(|_| wrapper.len() == 1) {
        Some((&("intValue" | "int_value"), inner)) => {
            let inner = Value::of(Json(inner.get()))?;
            Some(inner.number().map_or(inner, Value::Number))
        }
        Some((kind, inner)) if kind.ends_with("Value") || kind.ends_with("_value") => Value::of(Json(inner.get())),
        _ => Value::of(Json(value)),
    }
}
