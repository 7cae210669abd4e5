//! Puts serde's complaints about a file into plain words, which name the key and what it takes.
//!
//! serde gives them only as text. No value is quoted from it, because a value may be a password.

use std::ops::Range;

use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{UncheckedConfig, names};

pub fn explain(error: &toml::de::Error, root: &Spanned<DeTable<'_>>) -> String {
    let (message, span, mut copy) = (error.message(), error.span().unwrap_or_default(), root.clone());
    let Some((key, value)) = entry_at(copy.get_mut(), &span) else { return about_name(message) };
    let (key, found) = (key.escape_debug().to_string(), kind_of(value));
    if let DeValue::Datetime(_) = value {
        return format!("`{key}` takes no bare date or time; put it in quotes");
    }
    if is_out_of_range(value) {
        return format!("the number in `{key}` is too large");
    }
    if let Some(wanted) = message.strip_prefix("expected ") {
        return format!("`{key}` takes {wanted}");
    }
    let is_mismatch =
        ["invalid type", "invalid value", "invalid length"].iter().any(|start| message.starts_with(start));
    if let Some((_, wanted)) = message.rsplit_once(", expected ").filter(|_| is_mismatch) {
        let instead = if message.starts_with("invalid value") { String::new() } else { format!(", not {found}") };
        return format!("`{key}` takes {}{instead}", plain(wanted));
    }
    if message.starts_with("wanted ") {
        // The key takes one of a few words, and only the complaint about a wrong word lists them.
        *value = DeValue::String("".into());
        let complaint = UncheckedConfig::deserialize(copy.into_deserializer()).err();
        let words = complaint.iter().flat_map(|complaint| quoted(complaint.message()).skip(1));
        return format!("`{key}` takes one of {}, in quotes, not {found}", names::list(words));
    }
    about_name(message)
}

/// The innermost value that stands at `span`, with its key. The items of a list go by the list's key.
fn entry_at<'a, 'b>(table: &'a mut DeTable<'b>, span: &Range<usize>) -> Option<(String, &'a mut DeValue<'b>)> {
    table.iter_mut().find_map(|(key, value)| value_at(key.get_ref(), value, span))
}

fn value_at<'a, 'b>(
    key: &str,
    value: &'a mut Spanned<DeValue<'b>>,
    span: &Range<usize>,
) -> Option<(String, &'a mut DeValue<'b>)> {
    if value.span() == *span {
        return Some((key.to_owned(), value.get_mut()));
    }
    match value.get_mut() {
        DeValue::Table(table) => entry_at(table, span),
        DeValue::Array(items) => items.iter_mut().find_map(|item| value_at(key, item, span)),
        _ => None,
    }
}

fn is_out_of_range(value: &DeValue<'_>) -> bool {
    match value {
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).is_err(),
        DeValue::Float(number) => {
            !number.as_str().contains("inf") && number.as_str().parse().is_ok_and(f64::is_infinite)
        }
        _ => false,
    }
}

fn kind_of(value: &DeValue<'_>) -> &'static str {
    match value {
        DeValue::String(_) => "a string",
        DeValue::Integer(_) => "a number",
        DeValue::Float(_) => "a number with a fraction",
        DeValue::Boolean(_) => "true or false",
        DeValue::Datetime(_) => "a date",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    }
}

/// What serde calls a type. Tidemark's own types describe themselves.
fn plain(wanted: &str) -> &str {
    match wanted {
        "a string" => "a string in quotes",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "a map" => "a table",
        "u8" => "a whole number from 0 to 255",
        "a nonzero u8" => "a whole number from 1 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number that is neither negative nor huge",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        _ if wanted.starts_with("a nonzero") => "a whole number from 1 up",
        _ if wanted.starts_with("struct ") || wanted.ends_with(" in sequence") => "a table",
        own => own,
    }
}

fn quoted(message: &str) -> impl Iterator<Item = &str> {
    message.split('`').skip(1).step_by(2)
}

/// Rewrites "unknown field `x`, expected one of `a`, `b`" around the nearest right name.
fn about_name(message: &str) -> String {
    let what = match message {
        _ if message.starts_with("unknown field") => "key",
        _ if message.starts_with("unknown variant") => "value",
        _ => return message.replace("missing field", "missing key"),
    };
    let wrong = quoted(message).next().unwrap_or_default();
    let known: Vec<&str> = quoted(message).skip(1).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), name);
    let wrong = wrong.escape_debug();
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("unknown {what} `{wrong}`; did you mean `{nearest}`?"),
        _ => format!("unknown {what} `{wrong}`; here it can be {}", names::list(known)),
    }
}
