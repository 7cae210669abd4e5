//! What expressions do beyond PostgreSQL's: with untyped fields, records, definitions and a stream's `where`.

use fastrand::Rng;

use super::*;
use crate::event::{FieldExtractor, RecordParts};
use crate::format::Ledger;

fn parse(expression: &str) -> crate::Result<Config> {
    Config::parse(&format!("name = 'n'\n[stream.s]\ntopics = 't'\nfields.x = {}", json!(expression)))
}

/// Returns the value as JSON, and the event's issues.
fn evaluate(expression: &str, event: &str) -> (String, Vec<String>) {
    let config = parse(expression).unwrap();
    let mut extractor = FieldExtractor::of_stream(&config.streams[0]);
    let slot = extractor.want(&config.streams[0].fields.0[0].0);
    let headers: Vec<crate::position::Header> = {
        [("h", &b"first"[..]), ("h", b"last"), ("raw", b"\xff")]
            .map(|(name, value)| (name.into(), Some(value.into())))
            .into()
    };
    let record = RecordParts { topic: "t", key: Some(b"k1"), headers: &headers };
    let event = extractor.pick_from(event, Some(NOW), &record).unwrap();
    let issues = event.issues().iter().map(|issue| event.describe(issue)).collect();
    (event.get(slot).map_or("null", |value| value.0).into(), issues)
}

const EVENT: &str = r#"{"user":{"plan":"pro"},"items":[{"sku":"a"}],"user-agent":"Bot","Mixed":1,"end":9,"key":4,"x":"own",
    "quoted":"19.99","dash":"-","big":18446744073709551615,"tags":["a",5,null],"ts":"2026-03-01T00:30:00+02:00",
    "url":"https://me@Shop.Example:8443/a/b?q=red+shoe%21&q=2#top","body":"{\"level\":3}","epoch":1767225600,
    "attrs":[{"key":"name","value":{"stringValue":"api"}},{"key":"code","value":{"intValue":"503"}},{"key":"n","value":2}]}"#;

#[test]
fn each_expression_gives_its_value_with_no_issue() {
    for (expression, expected) in [
        ("user.plan || items[0].sku || \"user-agent\" || x", r#""proaBotown""#),
        ("Mixed + end - key + body.level -- a comment", "9"),
        ("mixed", "null"),
        ("quoted * 3", "59.97"),
        ("quoted > 5 AND 0.1 + 0.2 = 0.3", "true"),
        ("big - 1", "18446744073709551614"),
        ("7 / 2", "3.5"),
        ("coalesce(1 / 0, 1 % 0)", "null"),
        ("1e-20 * 1e-20 > 0 AND 1e20 * 1e20 > 9e39", "true"),
        ("CAST(quoted AS DOUBLE) * 2", "39.98"),
        ("CAST('2.5' AS INTEGER)", "3"),
        ("nullif(dash, '-') * 2", "null"),
        ("nullif(end, '-') * 2", "18"),
        ("end <> 'test' AND (end > 0) <> 'yes'", "true"),
        ("greatest(0, '9', '10') + least('9', '10', 50)", "19"),
        ("'9' BETWEEN 5 AND '10'", "true"),
        ("dash > 5 AND false", "false"),
        ("dash IN (5, '-')", "true"),
        ("decimal_from_base64('B88=', 2) + decimal_from_base64('/w==', 2)", "19.98"),
        ("regexp_extract(url, '//(\\w+)@', 1)", r#""me""#),
        ("regexp_extract(url, 'z(z)', 1)", "null"),
        ("concat(url_host(url), url_path(url), url_query(url, 'q'))", r#""shop.example/a/bred shoe!""#),
        ("concat(url_host('/p?to=http://x/y'), url_path('//p?to=http://x/y'), url_path('http://h'))", r#""//p/""#),
        ("ts < '2026-03-01T00:00:00Z' AND epoch BETWEEN '2026-01-01' AND '2026-01-02'", "true"),
        ("epoch_ms(ts) - epoch_ms(epoch)", "5092200000"),
        ("format_time(ts, '%F %H') || format_time(ts, ' %H', 'Asia/Tokyo')", r#""2026-02-28 22 07""#),
        ("epoch_ms(parse_time('01.01.2026 01:00', '%d.%m.%Y %H:%M', 'Europe/Berlin'))", "1767225600000"),
        ("length(tags) = 3 AND contains(tags, '5') AND contains(tags, 'a') AND NOT contains(tags, 6)", "true"),
        ("attribute(attrs, 'name')", r#""api""#),
        ("coalesce(attribute(attrs, 'none'), attribute(attrs, 'code'))", "503"),
        ("attribute(attrs, 'n')", "2"),
        (
            "concat(topic(), record_key(), header('h'), header('none'), epoch_ms(record_time()))",
            r#""tk1last1800000000000""#,
        ),
    ] {
        assert_eq!(evaluate(expression, EVENT), (expected.into(), vec![]), "{expression}");
    }
}

#[test]
fn an_operand_of_the_wrong_type_gives_null_and_names_its_field() {
    for (expression, issue) in [
        ("dash * 2", r#"the field `dash` is "-", which is not a number"#),
        ("NOT dash > 5", "the field `dash`"),
        ("upper(user.plan) + 1", r#"`user.plan` is "pro", and leads in an expression to "PRO", which is not a number"#),
        ("lower(user)", "which is an object"),
        ("items.sku", "meets a list at `items`"),
        ("contains(url, 'a')", "search text with LIKE"),
        ("epoch_ms(dash)", "the field `dash`"),
        ("parse_time('2026-01-01', '%F')", "has no offset"),
        ("CAST(big AS INTEGER)", "does not fit 64 bits"),
        ("end * 1e200 * 1e200", "too large"),
        ("decimal_from_base64(dash, 2)", "base64"),
        ("header('raw')", "`header('raw')` is not UTF-8"),
    ] {
        let (value, issues) = evaluate(expression, EVENT);
        assert!(value == "null" && issues.len() == 1 && issues[0].contains(issue), "{expression}: {value} {issues:?}");
    }
}

#[test]
fn no_event_makes_text_grow_past_the_limit() {
    let event = json!({ "a": "a".repeat(1 << 20) }).to_string();
    for expression in [
        "replace(a, 'a', a)",
        "concat(a, a, a, a, a)",
        "regexp_replace(a, 'a', a, 'g')",
        "regexp_replace(a, 'a', '', 'g')",
    ] {
        let (value, issues) = evaluate(expression, &event);
        assert!(value == "null" && issues[0].contains("too long"), "{expression}");
    }
}

#[test]
fn a_mistake_is_named_with_its_place() {
    for (expression, cause) in [
        (
            "a || lowr(b)",
            "character 6 of the expression, \"lowr(b)\": there is no function `lowr`; did you mean `lower`?",
        ),
        ("a +", "at the end of the expression: expected a field"),
        ("a == 1", "character 3 of the expression, \"== 1\": write = in place of =="),
        ("a = 'b", "never closed"),
        ("a = NULL", "IS NULL"),
        ("1 < a < 3", "cannot be chained"),
        ("a + 'b'", "join text with ||"),
        ("a + 1 AND b", "needs a condition"),
        ("substr(a)", "substr(text, from [, count])"),
        ("topic(a)", "topic()"),
        ("regexp_like(a, '(')", "unclosed group"),
        ("regexp_like(a, b)", "single quotes"),
        ("regexp_extract(a, '(b)', 2)", "to 1"),
        ("format_time(a, 'YYYY-MM')", "not a time format"),
        ("parse_time(a, '%F', 'Berlin')", "IANA"),
        ("CAST(a AS DATE)", "TEXT, INTEGER or DOUBLE"),
        (&"(".repeat(10_000), "nests more than"),
        (&"a + ".repeat(10_000), "nests more than"),
    ] {
        let error = parse(expression).unwrap_err().to_string();
        assert!(error.contains("line 4, column 12") && error.contains(cause), "{error}");
    }
}

#[test]
fn the_deepest_expression_fits_a_threads_stack() {
    assert_eq!(evaluate(&format!("{}end{}", "abs(".repeat(63), ")".repeat(63)), EVENT).0, "9");
}

#[test]
fn no_run_of_tokens_panics() {
    const PIECES: &str = "( ) ( ) , , + - * / % || :: = < . [ ] ' \" é 0 1 -1 2.5 1e300 1e-300 9223372036854775807 'a' '%F' '' \
        dash big tags attrs ts url user NULL true AND OR NOT IS IN BETWEEN LIKE CASE WHEN THEN ELSE END CAST( AS INTEGER DOUBLE TEXT";
    const FUNCTIONS: &str = "round floor substr split_part replace least nullif length contains attribute url_host url_query \
        format_time parse_time epoch_ms regexp_extract regexp_replace decimal_from_base64 header concat";
    let (pieces, functions) = (Vec::from_iter(PIECES.split(' ')), Vec::from_iter(FUNCTIONS.split(' ')));
    let (mut random, mut valid) = (Rng::with_seed(1), 0);
    for round in 0..20_000 {
        let run = |random: &mut Rng, most| {
            (0..random.usize(1..=most)).map(|_| random.choice(&pieces).unwrap().to_string()).collect::<Vec<_>>()
        };
        let expression = match round % 2 {
            0 => run(&mut random, 5).join(" "),
            _ => format!("{}({})", random.choice(&functions).unwrap(), run(&mut random, 3).join(", ")),
        };
        if crate::config::Expression::try_from(expression.clone()).is_ok() {
            let (value, _) = evaluate(&expression, EVENT);
            assert!(serde_json::from_str::<Value>(&value).is_ok(), "{expression} gives {value}");
            valid += 1;
        }
    }
    assert!(valid > 500, "{valid}");
}

#[test]
fn a_field_uses_those_above_it_and_hides_the_events_own() {
    let fields =
        "[stream.s.fields]\nz = 'a + 1'\na = 'z * 10'\nm = 'a + z'\nside = 'coalesce(after, before)'\nid = 'side.id'";
    let config = config("", fields);
    let shown = crate::offline::EventViewer::new(&config.streams[0]).events_of(br#"{"a":1,"before":{"id":1.50}}"#, NOW);
    assert_eq!(shown.ok().unwrap(), [r#"{"a":20,"before":{"id":1.50},"z":2,"m":22,"side":{"id":1.50},"id":1.50}"#]);
}

#[test]
fn a_definition_holds_the_expressions_that_it_rests_on_and_no_others() {
    let tables =
        "[window.w]\ntumbling = '1m'\nkey = 'b'\n[analyzer.a]\nwhere = 'b > 1'\n[series.s]\nbucket = '1h'\nindex = 'b'";
    let definitions = |stream: &str| {
        let config = config(stream, tables);
        let stream = &config.streams[0];
        [
            config.windows[0].definition(stream),
            config.analyzers[0].definition(stream),
            config.series[0].definition(stream),
        ]
    };
    let first = definitions("fields = { a = 'n + 1', b = 'abs(a)' }");
    assert_eq!(first[0]["fields"], json!({ "a": "add(`n`, 1)", "b": "abs(`a`) after a" }));
    assert_eq!(definitions("where = 'n > 0'\nfields = { other = '1', a = '(n+1)', b = 'ABS( a )' }"), first);
    for changed in ["fields = { a = 'n + 2', b = 'abs(a)' }", "fields = { b = 'abs(a)', a = 'n + 1' }", ""] {
        assert!(definitions(changed).iter().zip(&first).all(|(new, old)| new != old), "{changed}");
    }
}

#[test]
fn a_filtered_event_is_counted_and_has_no_other_effect() {
    let stream = "where = 'n > 0'\nfields.ts = 'at * 1000'";
    let mut pipeline = Pipeline::new(config(stream, "[window.w]\ntumbling = '1m'"), 1);
    let late = json!({ "n": 0, "at": 1_790_000_000 });
    for event in [
        json!({ "n": 1, "at": 1_700_000_000 }),
        late.clone(),
        json!([late, {}]),
        json!({ "n": "-" }),
        json!({ "n": 0, "at": "?" }),
    ] {
        pipeline.send(0, &event);
    }
    let dead = pipeline.offer(0, Some(br#"{"n":1,"at":"soon"}"#)).unwrap_err();
    assert!(dead.contains(r#"the field `at` is "soon", which is not a number"#), "{dead}");
    pipeline.flush(0);
    let checkpoint = &pipeline.committed[0].1;
    assert_eq!(
        checkpoint.ledger,
        Ledger { read: 6, accepted: 1, filtered: 4, dead: 1, unusable: 1, ..Ledger::default() }
    );
    assert_eq!(checkpoint.newest, Some(Time::from_millis(1_700_000_000_000)));

    let mut strict = Pipeline::new(config(&format!("strict = true\n{stream}"), ""), 1);
    assert!(strict.offer(0, Some(br#"{"n":"-"}"#)).is_err() && strict.offer(0, Some(b"{}")).is_ok());
}
