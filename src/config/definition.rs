//! A store remembers the definition under which it was filled. This compares that with the file's.

use serde_json::Value;

use crate::{Error, Result};

/// Refuses to go on where the series, window or analyzer was stored under another definition than `wanted`.
pub fn ensure_unchanged(kind: &str, name: &str, stored: &str, wanted: &Value) -> Result<()> {
    let stored: Value = serde_json::from_str(stored).unwrap_or_default();
    let changes: Vec<String> = (wanted.as_object().into_iter().flatten())
        .filter(|(key, value)| stored[key] != **value)
        .map(|(key, value)| format!("`{key}` was {} and is now {value}", stored[key]))
        .collect();
    if changes.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "the {kind} `{name}` holds data under another definition: {}; restore that, give the changed one a new name, \
         or delete its data with `tidemark drop {kind} {name}`",
        changes.join(", ")
    )))
}
