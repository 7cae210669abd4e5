//! Events as people write them, from a record's bytes to a window's values.

use super::*;
use crate::event::DeadLetterReason;
use crate::format::Ledger;
use crate::ingest::Record;
use crate::position::NO_HEADERS;

/// The key and the values of each final window. Each event is given its fields but the time.
fn finals(window: &str, fields: &[&str]) -> Value {
    let mut pipeline = Pipeline::new(config("time_unit = 'ms'", &format!("[window.w]\ntumbling = '1s'\n{window}")), 1);
    for fields in fields {
        pipeline.offer(0, Some(format!("{{\"ts\":1,{fields}}}").as_bytes())).unwrap();
    }
    pipeline.flush(0);
    pipeline.ingests[0].settle(NOW);
    pipeline.flush(0);
    pipeline.results.iter().map(|record| json!([record["key"], record["values"]])).collect()
}

#[test]
fn an_unusable_value_is_left_out_of_the_one_place_that_wanted_it() {
    let values = "values = { n = 'count', has.count = 'ms', max.max = 'ms', mean.mean = 'ms', kinds.distinct = 'ms' }";
    assert_eq!(
        finals(values, &[r#""ms":"0.25""#, r#""ms":"-""#, r#""ms":0.5"#, r#""ms":[1]"#]),
        json!([[null, { "n": 4, "has": 4, "max": 0.5, "mean": 0.375, "kinds": 3 }]])
    );
    assert_eq!(finals("key = 'k'", &[r#""k":{"a":1}"#, r#""other":1"#]), json!([[null, { "count": 2 }]]));
}

#[test]
fn decimals_and_booleans_add_up_and_a_number_is_one_key() {
    let values = "key = 'k'\nvalues = { total.sum = 'price', ok.sum = 'ok', sizes.distinct = 'k' }";
    assert_eq!(
        finals(values, &[r#""k":1,"price":0.10,"ok":true"#, r#""k":1.0,"price":"0.2","ok":false"#]),
        json!([["1", { "total": 0.3, "ok": 1, "sizes": 1 }]])
    );
}

#[test]
fn a_series_keeps_the_spelling_of_its_ids_and_index_values() {
    let mut pipeline = Pipeline::new(config("time_unit = 'ms'\nid = 'v'", "[series.s]\nbucket = '1h'\nindex = 'v'"), 1);
    for event in [r#"{"ts":1,"v":1.10}"#, r#"{"ts":1,"v":1.1}"#, r#"[{"ts":1},{"ts":1,"v":[],"r":NaN}]"#] {
        pipeline.offer(0, Some(event.as_bytes())).unwrap();
    }
    let rows = pipeline.ingests[0].take_rows().remove(0);
    assert_eq!(
        rows.iter().map(|row| (row.address.index, row.address.id, row.item.unwrap())).collect::<Vec<_>>(),
        [
            ("1.10", "1.10", r#"{"ts":1,"v":1.10}"#),
            ("1.1", "1.1", r#"{"ts":1,"v":1.1}"#),
            ("null", "t:0:2:0", r#"{"ts":1}"#),
            ("null", "t:0:2:1", r#"{"ts":1,"v":[],"r":null}"#),
        ]
    );
}

fn rejections(stream: &str, rest: &str, record: &str) -> Vec<(Option<u32>, DeadLetterReason)> {
    let mut pipeline = Pipeline::new(config(stream, rest), 1);
    let record = Record {
        offset: Offset(0),
        timestamp: Some(NOW),
        key: None,
        value: Some(record.as_bytes()),
        headers: NO_HEADERS,
    };
    let rejected = pipeline.ingests[0].accept(0, &record, NOW).into_iter();
    rejected.map(|dead| (dead.element.map(|(index, _)| index), dead.rejection.reason)).collect()
}

#[test]
fn strict_makes_a_dead_letter_of_each_event_that_would_lose_a_value() {
    let dash = r#"{"ts":1799999000000,"n":"-"}"#;
    for (rest, event) in [
        ("[window.w]\ntumbling = '1m'\nvalues.n.sum = 'n'", dash),
        ("[window.w]\ntumbling = '1m'\nwhere.n.ne = 1", dash),
        ("[analyzer.a]\nweight = 'n'", dash),
        ("[analyzer.a]\nkind = 'quantile'\nof = 'n'", dash),
        ("[series.s]\nbucket = '1h'\nttl.field = 'n'", dash),
        ("[analyzer.a]\nkey = 'n.m'", r#"{"ts":1799999000000,"n":[{"m":1}]}"#),
        ("[analyzer.a]", r#"{"ts":"Jul  1 12:00:00"}"#),
    ] {
        assert_eq!(rejections("time_zone = 'UTC'", rest, event), [], "{rest}");
        assert_eq!(
            rejections("time_zone = 'UTC'\nstrict = true", rest, event),
            [(None, DeadLetterReason::Strict)],
            "{rest}"
        );
    }
}

#[test]
fn a_dead_element_costs_its_list_nothing_else() {
    let list = r#"[{"ts":1799999000000},{},5,{"ts":2026070110},{"ts":1900000000000},{"ts":1799999000001}]"#;
    let reasons = [
        DeadLetterReason::MissingTime,
        DeadLetterReason::NotJson,
        DeadLetterReason::UnreadableTime,
        DeadLetterReason::FutureTime,
    ];
    assert_eq!(rejections("", "", list), (1..).map(Some).zip(reasons).collect::<Vec<_>>());

    let mut pipeline = Pipeline::new(config("", "[window.w]\ntumbling = '1m'"), 1);
    assert!(pipeline.offer(0, Some(br#"{"ts":2026070110}"#)).unwrap_err().contains("`time_format`"));
    pipeline.offer(0, Some(list.as_bytes())).unwrap_err();
    pipeline.offer(0, Some(b"[]")).unwrap();
    pipeline.ingests[0].settle(NOW);
    pipeline.flush(0);
    assert_eq!(pipeline.results[0]["values"]["count"], 2);
    let ledger = Ledger { read: 3, accepted: 1, dead: 1, skipped: 1, dead_elements: 4, ..Ledger::default() };
    assert_eq!(pipeline.committed[0].1.ledger, ledger);
}

#[test]
fn hours_in_a_zone_begin_on_its_own_hour() {
    let config = config("", "[window.w]\ntumbling = '1h'\ntime_zone = 'Asia/Kolkata'");
    let events = ["15:00:00", "15:59:59", "16:00:00"].map(|time| json!({ "ts": format!("2026-07-01T{time}+05:30") }));
    let windows = replay(&config, &events).into_iter().map(|(_, one)| json!([one["start"], one["values"]["count"]]));
    assert_eq!(windows.collect::<Value>(), json!([["2026-07-01T09:30:00Z", 2], ["2026-07-01T10:30:00Z", 1]]));
}
