use super::*;
use crate::config::{Config, Field};

/// The field of each of the record's events as a key, or what is wrong with the record, the event or the field.
fn picked_from_each(record: &[u8], path: &str) -> Result<Vec<Option<String>>, String> {
    let mut extractor = FieldExtractor::default();
    let slot = extractor.want(&Field::try_from(path.to_owned()).unwrap());
    let mut pick = |text: &str| {
        let event = extractor.pick(text, None)?;
        serde_json::from_str::<serde_json::Value>(event.text()).expect("what is stored is valid JSON");
        event.vital(slot, DeadLetterReason::Strict, |value| value.key().map(Into::into))
    };
    let all = contents(record).and_then(|record| record.events().map(|(_, text)| pick(&text)).collect());
    all.map_err(|rejection| rejection.message)
}

fn picked(json: &str, path: &str) -> Result<Option<String>, String> {
    picked_from_each(json.as_bytes(), path).map(|mut all| all.remove(0))
}

#[test]
fn paths_reach_into_objects_arrays_and_keys_that_hold_dots() {
    for json in [
        r#"{"a":{"b":[0,{"c":"é"}]}}"#,
        r#"{"a.b":[0,{"c":"\u00e9"}],"z":{"c":1}}"#,
        r#"{ "a" : { "b.1.c" : "é" } }"#,
        "\u{feff}{\"\\u0061.b.1.c\":\"é\"}\r\n",
    ] {
        assert_eq!(picked(json, "a.b.1.c"), Ok(Some("é".into())), "{json}");
    }
    for path in ["a[1].c", "a.1.c"] {
        assert_eq!(picked(r#"{"a":[0,{"c":1}]}"#, path), Ok(Some("1".into())));
    }
    let through_a_list = picked(r#"{"items":[{"price":1}]}"#, "items.price").unwrap_err();
    assert!(through_a_list.contains("as in `items[0].price`"), "{through_a_list}");
    assert_eq!(picked(r#"{"a":null}"#, "a"), Ok(None));
    assert_eq!(picked(r#"{"a":5}"#, "a.b"), Ok(None));
    assert_eq!(picked(r#"{"a":true }"#, "a"), Ok(Some("true".into())));
}

#[test]
fn earlier_events_never_change_what_is_picked() {
    let (random, mut extractor) = (&mut fastrand::Rng::with_seed(1), FieldExtractor::default());
    let paths = ["a", "ab", "o.a", "a_name_of_more_than_sixteen_bytes"];
    let slots = paths.map(|path| extractor.want(&Field::try_from(path.to_owned()).unwrap()));
    let mut members = vec![
        r#""a":1"#,
        r#""ab" : "x\"""#,
        r#""o":{"b":[],"a":true}"#,
        r#""o":{"b":2}"#,
        r#""a_name_of_more_than_sixteen_bytes":[2]"#,
        r#""a_name_of_more_than_sixteen_bites":{"a":3}"#,
    ];
    let mut valid = 0;
    for _ in 0..20_000 {
        if random.u8(..4) == 0 {
            random.shuffle(&mut members);
        }
        let mut json = format!("{{{}}}", members[..random.usize(..=members.len())].join(","));
        let at = random.usize(..json.len());
        match random.u8(..4) {
            0 => json.insert(at, random.choice([' ', ',', ':', '"', '}', '{', '1']).unwrap()),
            1 => drop(json.remove(at)),
            _ => {}
        }
        let parse = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok();
        let expected =
            parse(&json).map(|tree| paths.map(|path| tree.pointer(&format!("/{}", path.replace('.', "/"))).cloned()));
        let found =
            extractor.pick(json.trim_ascii(), None).ok().map(|event| slots.map(|slot| parse(event.get(slot)?.0)));
        assert_eq!(found, expected, "{json}");
        valid += usize::from(found.is_some());
    }
    assert!((10_000..18_000).contains(&valid), "{valid}");
}

#[test]
fn what_is_not_an_event_says_why() {
    let deep = format!("{{\"b\":{}}}", "[".repeat(100_000));
    let long = format!("{{\"a\":\"{}\"}}", "x".repeat(MAX_KEY_BYTES));
    let huge = format!("{{\"b\":\"{}\"}}", "x".repeat(MAX_EVENT_BYTES));
    let crowd = format!("[{}{{}}]", "{},".repeat(50_000));
    for (json, cause) in [
        (r#"{"a":1"#, "not valid JSON"),
        (r#"{"a":1}{"a":2}"#, "not valid JSON"),
        (r#"{"a":NaN}"#, "NaN or infinite"),
        (r#"{"b":Nan}"#, "not valid JSON"),
        ("null", "not a JSON object"),
        ("[1,2]", "not a JSON object"),
        (r#""a line of a log""#, "not a JSON object"),
        ("\0\0\0\0\x07\x02a", "[registry]"),
        (&crowd, "50000 events"),
        (r#"{"a":{}}"#, "name a field inside it"),
        (&deep, "200 levels"),
        (&long, "8192 bytes"),
        (&huge, "4 MiB"),
    ] {
        assert!(picked(json, "a").unwrap_err().contains(cause), "{cause}");
    }
    assert!(picked_from_each(b"{\"a\":\"\xff\"}", "a").unwrap_err().contains("UTF-8"));
}

#[test]
fn an_event_is_found_however_it_is_wrapped() {
    let quoted = |text: &str| serde_json::json!(text).to_string();
    let (plain, inner) = (r#"{"a":{"b":"x"}}"#, format!(r#"{{"a":{}}}"#, quoted(r#" {"b":"x","c":NaN}"#)));
    let python = r#"{"r":NaN,"s":"NaN \ud83d","t":[-Infinity,Infinity],"\udc00":1,"a":{"b":"x"}}"#;
    for event in [plain, &inner, python] {
        for (record, count) in [
            (event.to_owned(), 1),
            (quoted(event), 1),
            (quoted(&quoted(event)), 1),
            (format!("\0\0\0\0\x07{event}"), 1),
            (format!("\x01{}{event}", "\x07".repeat(16)), 1),
            (format!(" [{event}, {}]\n", quoted(event)), 2),
            (format!("\0\0\0\0\x07{}", quoted(&format!("[{event}]"))), 1),
        ] {
            assert_eq!(picked_from_each(record.as_bytes(), "a.b"), Ok(vec![Some("x".into()); count]), "{record}");
        }
    }
    // An id whose bytes are no UTF-8.
    assert_eq!(picked_from_each(b"\0\0\x01\x86\xa1{\"a\":1}", "a"), Ok(vec![Some("1".into())]));
    assert_eq!(picked(r#"{"a":"cut \ud83d"}"#, "a"), Ok(Some("cut \u{fffd}".into())));
    assert!(picked(r#"{"a":"{\"b\":"}"#, "a.b").unwrap_err().contains("the string `a`"));
    assert_eq!(picked(r#"{"a":"[INFO] up"}"#, "a.b"), Ok(None));
}

#[test]
fn a_number_is_one_key_in_any_spelling_and_a_string_is_never_respelt() {
    for (spellings, key) in [
        (&["1", "1.0", "1e0", "10E-1", "0.01e+2"][..], "1"),
        (&["0", "-0", "-0.0", "0e9"], "0"),
        (&["-2.50", "-25e-1"], "-2.5"),
        (&["1e21"], "1000000000000000000000"),
        (&["12345678901234567890123.0"], "12345678901234567890123"),
        (&["1e-7"], "0.0000001"),
        (&["\"1.0\""], "1.0"),
    ] {
        for json in spellings {
            assert_eq!(Json(json).key().as_deref(), Ok(key), "{json}");
        }
    }
    assert_eq!(Json("1.10").name().as_deref(), Ok("1.10"));
}

#[test]
fn a_decimal_is_rounded_once_and_a_tie_goes_to_the_even_digit() {
    for (json, rounded) in [
        ("0.1234564999", "0.123456"),
        ("0.1234565", "0.123456"),
        ("0.12345650001", "0.123457"),
        ("-0.1234575", "-0.123458"),
        ("0.9999995", "1"),
        ("\" 1.5e-3\"", "0.0015"),
        ("true", "1"),
    ] {
        assert_eq!(Json(json).decimal(6).unwrap().unwrap().to_string(), rounded);
    }
}

#[test]
fn integers_keep_every_digit_or_are_refused() {
    for text in ["9007199254740993", "-9223372036854775807", "9223372036854775807", "18446744073709551615"] {
        assert_eq!(Number::parse(text).unwrap().integer().unwrap().to_string(), text);
    }
    assert!(Number::parse("9007199254740993").unwrap() > Number::parse("9007199254740992").unwrap());
    assert_eq!(Number::parse("5.0"), Number::parse("5"));
    for text in ["18446744073709551617", "1e400", "NaN", "inf", "", "1,5", "true"] {
        assert!(Number::parse(text).is_err(), "{text}");
    }
}

#[test]
fn filters_compare_by_the_type_of_their_literal() {
    let passes = |filter: &str, json: &str| {
        let config = Config::parse(&format!("name='n'\nstream.s.topics='t'\nanalyzer.a.where={{{filter}}}")).unwrap();
        let mut extractor = FieldExtractor::default();
        let predicate = Predicate::new(&config.analyzers[0].filter, &config.streams[0].time_settings(), &mut extractor);
        let event = extractor.pick(json, None).unwrap();
        let passes = predicate.passes(&event);
        assert!(!passes || event.issues().is_empty());
        event.issues().is_empty().then_some(passes)
    };
    // `None` is a value that is reported as unusable, and so does not pass.
    for (filter, json, verdict) in [
        ("a={gte=500,lt=600}", r#"{"a":"503"}"#, Some(true)),
        ("a={gt=500}", r#"{"a":500}"#, Some(false)),
        ("a={lte=0.5}", "{}", Some(false)),
        ("a={gt=1}", r#"{"a":"many"}"#, None),
        ("a={ne=1}", r#"{"a":"-"}"#, None),
        ("a={ne=1}", r#"{"a":NaN}"#, None),
        ("a='sale'", r#"{"a":["sale"]}"#, None),
        ("a={ne='sale'}", r#"{"a":{}}"#, None),
        ("a={gt=1},b='x'", r#"{"a":"many"}"#, Some(false)),
        ("a='200'", r#"{"a":200}"#, Some(true)),
        ("a='1'", r#"{"a":1.0}"#, Some(true)),
        ("a='1.1'", r#"{"a":"1.10"}"#, Some(false)),
        ("a=true", r#"{"a":true}"#, Some(true)),
        ("a={in=[1,'x']}", r#"{"a":"x"}"#, Some(true)),
        ("a={ne=1}", "{}", Some(true)),
        ("a={exists=true}", r#"{"a":null}"#, Some(false)),
        ("a={gte='500'}", r#"{"a":60}"#, Some(false)),
        ("a={gte='500'}", r#"{"a":"1200"}"#, Some(true)),
        ("a={lt='m'}", r#"{"a":"apple"}"#, Some(true)),
        ("a={gte='2026-07-01T10:00:00Z'}", r#"{"a":"2026-07-01T11:00:00+02:00"}"#, Some(false)),
        ("a={gte='2026-07-01T10:00:00Z'}", r#"{"a":"2026-07-01T06:00:00-04:00"}"#, Some(true)),
        ("a={gte='2026-07-01T10:00:00Z'}", r#"{"a":1782900000}"#, Some(true)),
        ("a={gte='2026-07-01T10:00:00Z'}", r#"{"a":"soon"}"#, None),
        ("a={lt='2026-07-01'}", r#"{"a":"2026-06-30"}"#, Some(true)),
    ] {
        assert_eq!(passes(filter, json), verdict, "{filter} on {json}");
    }
}
