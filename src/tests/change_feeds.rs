//! A series follows a change only if the change says where its row was.

use super::*;

use crate::ingest::Record;
use crate::position::NO_HEADERS;

const DUE: &str = "2026-07-01T10:00:00Z";

/// The index value of each row that the change writes, with `-` before a deleted one. Its key is the table's.
fn writes(index: &str, key: Value, operation: &str, before: Value, after: Value) -> Result<Vec<String>, String> {
    let series =
        format!("[series.s]\nbucket = '1h'\nitem = 'after'\nprevious = 'before'\ntime = 'due'\nid = 'id'\n{index}");
    let mut ingest = Pipeline::new(config("", &series), 1).ingests.remove(0);
    let (key, value) = (key.to_string(), json!({ "ts": DUE, "op": operation, "before": before, "after": after }));
    let value = value.to_string();
    let record = Record {
        offset: Offset(0),
        timestamp: Some(NOW),
        key: Some(key.as_bytes()),
        value: Some(value.as_bytes()),
        headers: NO_HEADERS,
    };
    let rejected = ingest.accept(0, &record, NOW).pop();
    let rows = ingest.take_rows().remove(0);
    assert!(rejected.is_none() || rows.is_empty());
    let written = rows.iter().map(|row| format!("{}{}", if row.item.is_some() { "" } else { "-" }, row.address.index));
    rejected.map_or_else(|| Ok(written.collect()), |dead| Err(dead.rejection.message))
}

fn order(state: &str) -> Value {
    json!({ "id": 7, "due": DUE, "state": state, "total": 5 })
}

#[test]
fn whole_images_move_and_delete_rows() {
    let change = |operation, before, after| writes("index = 'state'", json!({ "id": 7 }), operation, before, after);
    assert_eq!(change("c", json!(null), order("open")).unwrap(), ["open"]);
    assert_eq!(change("r", json!(null), order("open")).unwrap(), ["open"]);
    assert_eq!(change("u", order("open"), order("paid")).unwrap(), ["-open", "paid"]);
    assert_eq!(change("u", order(""), order("paid")).unwrap(), ["-", "paid"]);
    assert_eq!(change("d", order("paid"), json!(null)).unwrap(), ["-paid"]);
    assert_eq!(change("d", order("paid").to_string().into(), json!(null)).unwrap(), ["-paid"]);
}

#[test]
fn a_change_that_would_leave_an_old_row_behind_is_refused() {
    for (operation, before, after) in [
        ("u", json!(null), order("paid")),
        ("UPDATE", json!(null), order("paid")),
        ("d", json!(null), json!(null)),
        ("d", json!({ "id": 7 }), json!(null)),
        ("d", json!({ "id": 7, "due": null, "state": null, "total": null }), json!(null)),
        ("d", json!({ "id": 7, "due": 0, "state": "", "total": 0 }), json!(null)),
        ("d", json!({ "id": 7, "due": "1970-01-01T00:00:00Z", "state": "", "total": 0 }), json!(null)),
    ] {
        let refusal = writes("index = 'state'", json!({ "id": 7 }), operation, before.clone(), after).unwrap_err();
        assert!(refusal.contains("REPLICA IDENTITY FULL"), "{before}: {refusal}");
    }
    assert!(writes("", json!(null), "t", json!(null), json!(null)).unwrap_err().contains("truncates"));
}

#[test]
fn the_primary_key_is_enough_where_it_names_the_row() {
    let (key, image) = (json!({ "id": 7, "due": DUE }), json!({ "id": 7, "due": DUE, "state": null, "total": 0 }));
    assert_eq!(writes("", key.clone(), "u", json!(null), order("paid")).unwrap(), [""]);
    assert_eq!(writes("", key.clone(), "d", image.clone(), json!(null)).unwrap(), ["-"]);
    for (operation, before, after) in [("u", json!(null), order("paid")), ("d", image, json!(null))] {
        let refusal = writes("index = 'state'", key.clone(), operation, before, after).unwrap_err();
        assert!(refusal.contains("REPLICA IDENTITY FULL"), "{refusal}");
    }
}
