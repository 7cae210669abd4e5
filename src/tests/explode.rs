//! One record that gives many events.

use fastrand::Rng;

use super::*;
use crate::event::{Exploder, FieldExtractor, contents, whole_events};
use crate::format::Ledger;
use crate::position::NO_HEADERS;

/// Unnests by copying the whole record for each element. It is `None` if the path meets a plain value.
fn naive_events(value: &Value, path: &[&str]) -> Option<Vec<Value>> {
    match (value, path) {
        (Value::Array(elements), _) => {
            Some(elements.iter().map(|element| naive_events(element, path)).collect::<Option<Vec<_>>>()?.concat())
        }
        (_, []) => Some(vec![value.clone()]),
        (Value::Object(_), [name, rest @ ..]) if !value[name].is_null() => {
            let with = |inner| {
                let mut event = value.clone();
                event[name] = inner;
                event
            };
            Some(naive_events(&value[name], rest)?.into_iter().map(with).collect())
        }
        _ => (value.is_object() || value.is_null()).then(Vec::new),
    }
}

fn random_value(random: &mut Rng, depth: u32) -> Value {
    match random.u8(if depth == 0 { 0..2 } else { 0..8 }) {
        0 => json!(random.u8(..)),
        1 => random.choice([json!(null), json!("[x\","), json!("text")]).unwrap(),
        2..5 => (0..random.usize(0..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => random_object(random, depth - 1),
    }
}

fn random_object(random: &mut Rng, depth: u32) -> Value {
    let mut names = ["a", "b", "c\"", "d"];
    random.shuffle(&mut names);
    names[..3].iter().map(|name| (*name, random_value(random, depth))).collect()
}

#[test]
fn whole_and_slim_events_have_the_fields_of_a_naive_unnesting() {
    let (mut random, mut extractor, mut count) = (Rng::with_seed(1), FieldExtractor::default(), 0);
    let field = |path: &str| crate::config::Field::try_from(path.to_owned()).unwrap();
    let slots = ["a.b", "a.d", "b.a.d", "c\"", "d[0]"].map(|path| extractor.want(&field(path)));
    let slim = Exploder::slim(&field("a.b"), &extractor);
    for round in 0..4000 {
        let record = random_object(&mut random, 4);
        let (text, expected) = (
            if round % 2 == 0 { format!("{record:#}") } else { record.to_string() },
            naive_events(&record, &["a", "b"]),
        );
        let whole = whole_events(text.as_bytes(), Some(&field("a.b"))).ok();
        let parsed = whole.as_ref().map(|whole| whole.iter().map(|event| event.parse().unwrap()).collect());
        assert_eq!(parsed, expected, "{record}");
        let Some(whole) = whole else { continue };
        let exploded = slim.explode(&contents(text.as_bytes()).ok().unwrap()).ok().unwrap();
        let mut fields = |text: &str| {
            let event = extractor.pick(text, None).ok().unwrap();
            slots.map(|slot| event.get(slot).map(|value| value.0.to_owned()))
        };
        for ((_, slim), whole) in exploded.events().zip(&whole) {
            assert_eq!(fields(&slim), fields(whole), "{record}");
            count += 1;
        }
    }
    assert!(count > 1000, "{count}");
}

const LINES: &str =
    "[window.w]\ntumbling = '1m'\nallowed_lateness = '0s'\nkey = 'shop.name'\nvalues.total.sum = 'revenue'";

fn orders(more: &str) -> Pipeline {
    let stream = "explode = 'lines'\nwatermark_delay = '0s'\nfields.revenue = 'lines.price * lines.n'\nstrict = true";
    Pipeline::new(config(stream, &format!("{LINES}\n{more}")), 1)
}

fn order(seconds: i64, lines: Value) -> Value {
    json!({ "ts": 1_700_000_040 + seconds, "shop": { "name": "s", "note": "kept" }, "lines": lines })
}

#[test]
fn a_bad_element_is_a_dead_letter_that_holds_its_whole_event_and_its_siblings_count() {
    let (mut pipeline, good, bad) = (orders(""), json!({ "price": 0.1, "n": 3 }), json!({ "price": "?", "n": 1 }));
    let value = order(0, json!([good, bad, good])).to_string();
    let record = Record {
        offset: Offset(0),
        timestamp: Some(NOW),
        key: None,
        value: Some(value.as_bytes()),
        headers: NO_HEADERS,
    };
    let rejected = pipeline.ingests[0].accept(0, &record, NOW);
    assert_eq!(rejected.into_iter().map(|one| one.element).collect::<Vec<_>>(), [Some((1, order(0, bad).to_string()))]);

    // These are the mended letter, two orders with no lines, lines in a string, a later order and a late one.
    let in_string = json!(json!([good]).to_string());
    for (seconds, lines) in [
        (0, good.clone()),
        (0, json!([])),
        (0, json!(null)),
        (0, in_string),
        (90, json!([good])),
        (0, json!([good, good])),
    ] {
        pipeline.send(0, &order(seconds, lines));
    }
    pipeline.flush(0);
    assert_eq!(pipeline.results[0]["values"]["total"], json!(1.2));
    assert_eq!(json!([pipeline.late[1]["event"], pipeline.late[1]["source"]["element"]]), json!([order(0, good), 1]));
    let ledger = Ledger { read: 7, accepted: 5, skipped: 2, dead_elements: 1, too_late: 2, ..Ledger::default() };
    assert_eq!(pipeline.committed[0].1.ledger, ledger);
}

#[test]
fn a_large_envelope_is_not_repeated_unless_a_series_stores_it() {
    let mut record = order(0, json!(vec![json!({ "price": 1, "n": 1 }); 50_000]));
    record["shop"]["note"] = json!("x".repeat(1 << 20));
    let mut pipeline = orders("");
    [&record, &order(90, json!([{}]))].into_iter().for_each(|record| pipeline.send(0, record));
    pipeline.flush(0);
    assert_eq!(pipeline.results[0]["values"]["total"], 50_000);

    let dead =
        |mut pipeline: Pipeline, record: Value| pipeline.offer(0, Some(record.to_string().as_bytes())).unwrap_err();
    assert!(dead(orders("[series.s]\nbucket = '1h'"), record).contains("64 MiB"));
    assert!(dead(orders(""), order(0, json!(vec![0; 50_001]))).contains("50000 events"));
}

#[test]
fn a_misspelt_path_is_named() {
    let mut pipeline = orders("");
    pipeline.send(0, &json!({ "ts": 1_700_000_000, "line": [{}] }));
    pipeline.flush(0);
    let notices = pipeline.notices();
    assert!(notices.iter().any(|notice| notice.contains("`lines`") && notice.contains("`line")), "{notices:?}");
}

#[test]
fn a_name_with_a_dot_is_found_and_lists_inside_strings_nest_no_deeper_than_others() {
    let events = |record: &str, path: &str| whole_events(record.as_bytes(), Some(&path.to_owned().try_into().unwrap()));
    assert_eq!(events(r#"{"a.b":[1,2],"a":{"q":2}}"#, "a.b").ok().unwrap().len(), 2);
    let wrap = |inner: String, _| format!("{}{}{}", "[".repeat(150), json!(inner), "]".repeat(150));
    let deep = format!(r#"{{"a":{}}}"#, (0..3).fold("[1]".to_owned(), wrap));
    assert!(events(&deep, "a").unwrap_err().message.contains("nest deeper"));
}
