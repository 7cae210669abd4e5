use super::*;
use crate::config::{Config, Field, TimeSettings, TimeUnit};

fn picked(json: &str, path: &str) -> Result<Option<String>, Flaw> {
    let mut picker = Picker::default();
    let slot = picker.want(&Field::try_from(path.to_owned()).unwrap());
    picker.pick(json.as_bytes())?.read(slot, |value| value.key().map(Into::into))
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
    assert_eq!(picked(r#"{"a":null}"#, "a"), Ok(None));
    assert_eq!(picked(r#"{"a":5}"#, "a.b"), Ok(None));
    assert_eq!(picked(r#"{"a":true }"#, "a"), Ok(Some("true".into())));
}

#[test]
fn earlier_events_never_change_what_is_picked() {
    let (random, mut picker) = (&mut fastrand::Rng::with_seed(1), Picker::default());
    let paths = ["a", "ab", "o.a", "a_name_of_more_than_sixteen_bytes"];
    let slots = paths.map(|path| picker.want(&Field::try_from(path.to_owned()).unwrap()));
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
        let found = picker.pick(json.as_bytes()).ok().map(|event| slots.map(|slot| parse(event.get(slot)?.0)));
        assert_eq!(found, expected, "{json}");
        valid += usize::from(found.is_some());
    }
    assert!((10_000..18_000).contains(&valid), "{valid}");
}

#[test]
fn what_is_not_an_event_says_why() {
    let deep = format!("{{\"b\":{}}}", "[".repeat(100_000));
    let long = format!("{{\"a\":\"{}\"}}", "x".repeat(MOST_KEY_BYTES));
    let huge = format!("{{\"b\":\"{}\"}}", "x".repeat(MOST_EVENT_BYTES));
    for (json, cause) in [
        (r#"{"a":1"#, "not valid JSON"),
        (r#"{"a":1}{"a":2}"#, "not valid JSON"),
        (r#"{"b":NaN}"#, "not valid JSON"),
        ("null", "not a JSON object"),
        (r#"[{"a":1}]"#, "not a JSON object"),
        (r#"{"a":{}}"#, "name a field inside it"),
        (&deep, "200 levels"),
        (&long, "8192 bytes"),
        (&huge, "4 MiB"),
    ] {
        assert!(picked(json, "a").unwrap_err().0.contains(cause), "{cause}");
    }
    assert!(Picker::default().pick(b"{\"a\":\"\xff\"}").err().unwrap().0.contains("UTF-8"));
}

#[test]
fn one_instant_in_every_spelling() {
    for text in [
        "1790762640.123",
        "1.790762640123e9",
        "1790762640123",
        " 1790762640123.9 ",
        "1790762640123456",
        "1790762640123456789",
        "2026-09-30T10:04:00.123Z",
        "2026-09-30t10:04:00.123999z",
        "2026-09-30 12:04:00.123+02:00",
        "2026-09-30T15:34:00.123+0530",
        "2026-09-30 10:04:00.123 UTC",
        "2026-09-30 03:04:00.123 -0700",
    ] {
        assert_eq!(
            read_time(text, &TimeSettings::default()).unwrap().to_string(),
            "2026-09-30T10:04:00.123Z",
            "{text}"
        );
    }
}

#[test]
fn an_ambiguous_time_names_the_setting_that_settles_it() {
    let zone = || jiff::tz::TimeZone::get("Europe/Berlin").ok();
    let unit = |unit| TimeSettings { unit: Some(unit), ..Default::default() };
    let format = |format: &str| TimeSettings { format: Some(format.into()), zone: zone(), unit: None };
    for (text, setting, settled, instant) in [
        ("0", "`time_unit`", unit(TimeUnit::S), "1970-01-01T00:00:00Z"),
        ("-1", "`time_unit`", unit(TimeUnit::Us), "1969-12-31T23:59:59.999Z"),
        ("-0.5", "`time_unit`", unit(TimeUnit::S), "1969-12-31T23:59:59.500Z"),
        ("9223372036854775807", "`time_unit`", unit(TimeUnit::Ns), "2262-04-11T23:47:16.854Z"),
        (
            "2026-09-30 12:04:00",
            "`time_zone`",
            TimeSettings { zone: zone(), ..Default::default() },
            "2026-09-30T10:04:00Z",
        ),
        ("202609301204", "`time_format`", format("%Y%m%d%H%M"), "2026-09-30T10:04:00Z"),
        ("01/02/2026", "`time_format`", format("%d/%m/%Y"), "2026-01-31T23:00:00Z"),
        ("30/Sep/2026:10:04:00 +0000", "`time_format`", format("%d/%b/%Y:%T %z"), "2026-09-30T10:04:00Z"),
    ] {
        assert!(read_time(text, &TimeSettings::default()).unwrap_err().contains(setting), "{text}");
        assert_eq!(read_time(text, &settled).unwrap().to_string(), instant);
    }
    let local = TimeSettings { zone: zone(), ..Default::default() };
    assert!(read_time("2026-10-25 02:30:00", &local).unwrap_err().contains("repeats"));
    assert!(read_time("9223372036854775807", &unit(TimeUnit::S)).unwrap_err().contains("years"));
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
        let mut picker = Picker::default();
        let predicate = Predicate::new(&config.analyzers[0].filter, &mut picker);
        predicate.passes(&picker.pick(json.as_bytes()).unwrap()).ok()
    };
    for (filter, json, verdict) in [
        ("a={gte=500,lt=600}", r#"{"a":"503"}"#, Some(true)),
        ("a={gt=500}", r#"{"a":500}"#, Some(false)),
        ("a={lte=0.5}", "{}", Some(false)),
        ("a={gt=1}", r#"{"a":"many"}"#, None),
        ("a={gt=1},b='x'", r#"{"a":"many"}"#, Some(false)),
        ("a='200'", r#"{"a":200}"#, Some(true)),
        ("a=true", r#"{"a":true}"#, Some(true)),
        ("a={in=[1,'x']}", r#"{"a":"x"}"#, Some(true)),
        ("a={ne=1}", "{}", Some(true)),
        ("a={exists=true}", r#"{"a":null}"#, Some(false)),
    ] {
        assert_eq!(passes(filter, json), verdict, "{filter} on {json}");
    }
}
