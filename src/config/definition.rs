//! A store remembers the definition under which it was filled. This compares that with the file's.

use indexmap::IndexSet;
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Leaves out every setting that is not set, so that adding one to Tidemark changes no stored definition. Those in
/// `always` were stored as null from the first release on, and stay.
pub(super) fn canonical(mut definition: Value, always: &[&str]) -> Value {
    fn prune(value: &mut Value, always: &[&str]) {
        match value {
            Value::Object(members) => members.retain(|key, member| {
                prune(member, always);
                !member.is_null() || always.contains(&key.as_str())
            }),
            Value::Array(elements) => elements.iter_mut().for_each(|element| prune(element, always)),
            _ => {}
        }
    }
    prune(&mut definition, always);
    definition
}

/// Refuses to go on where the series, window or analyzer was stored under another definition than `wanted`.
pub fn ensure_unchanged(kind: &str, name: &str, stored: &str, wanted: &Value) -> Result<()> {
    let stored: Value = serde_json::from_str(stored).unwrap_or_default();
    let keys: IndexSet<&String> =
        [wanted, &stored].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let changes: Vec<String> = (keys.into_iter())
        .filter(|key| stored[key] != wanted[key])
        .map(|key| format!("`{key}` was {} and is now {}", stored[key], wanted[key]))
        .collect();
    if changes.is_empty() {
        return Ok(());
    }
    let past = if kind == "analyzer" { "" } else { " and backfill = \"all\", which gives it the past that Kafka has" };
    Err(Error::Refused(format!(
        "the {kind} `{name}` holds data under another definition: {}; restore that, give the changed one a new name{past}, \
         or delete its data with `tidemark drop {kind} {name}`",
        changes.join(", ")
    )))
}
