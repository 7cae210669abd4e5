//! The fields that an event has, for proposing and for correcting a configuration.

use serde_json::Value;

const MAX_DEPTH: usize = 6;
const MAX_PATH: usize = 200;

/// Hands over each path with its value, also those inside strings and in each list's first element.
pub fn each_field(event: &str, mut take: impl FnMut(&str, &Value)) {
    if let Ok(event) = serde_json::from_str(event) {
        descend("", &event, 0, &mut take);
    }
}

fn descend(path: &str, value: &Value, depth: usize, take: &mut impl FnMut(&str, &Value)) {
    let mut enter = |path: String, value| {
        if depth < MAX_DEPTH && path.len() <= MAX_PATH {
            take(&path, value);
            descend(&path, value, depth + 1, take);
        }
    };
    match value {
        Value::Object(members) => {
            for (name, member) in members {
                enter(if depth == 0 { name.clone() } else { format!("{path}.{name}") }, member);
            }
        }
        Value::Array(elements) if let Some(first) = elements.first() => enter(format!("{path}[0]"), first),
        Value::String(text)
            if text.starts_with('{')
                && let Ok(inner) = serde_json::from_str(text) =>
        {
            descend(path, &inner, depth, take)
        }
        _ => {}
    }
}

/// Returns a score from 0 to 1. The same name at another depth comes close.
pub fn likeness(wanted: &str, found: &str) -> f64 {
    let [wanted, found] = [wanted, found].map(str::to_lowercase);
    let [wanted_name, found_name] = [&wanted, &found].map(|path| path.rsplit('.').next().unwrap_or_default());
    let alike = |a, b| strsim::jaro_winkler(a, b).midpoint(strsim::normalized_damerau_levenshtein(a, b));
    0.7 * alike(wanted_name, found_name) + 0.3 * alike(&wanted, &found)
}
