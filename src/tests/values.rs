//! Formulas, `first` and `last`, `fill` and alerts, where random traffic does not reach.

use super::*;

#[test]
fn first_and_last_keep_text_and_settle_a_tie_by_value() {
    let config = config("time_unit = 's'", "[window.w]\ntumbling = '1m'\nvalues = { a.first = 'v', z.last = 'v' }");
    let ends = |values: Value| {
        let events: Vec<_> = values.as_array().unwrap().iter().map(|value| json!({ "ts": 1, "v": value })).collect();
        replay(&config, &events).pop().unwrap().1["values"].take()
    };
    assert_eq!(ends(json!([10, "9.5", null, 11])), json!({ "a": 9.5, "z": 11 }));
    assert_eq!(ends(json!(["on", "007", "a\"b"])), json!({ "a": "007", "z": "on" }));
    assert_eq!(ends(json!([true, "false", [1]])), json!({ "a": false, "z": true }));
}

#[test]
fn a_formula_reads_the_values_above_it_in_the_file() {
    let values =
        "z = 'count'\ntop.top = 'v'\nm.formula = 'z * 2'\na.formula = 'm + top[0].count'\nb.formula = 'a / (z - 1)'";
    let window = format!("[window.w]\ntumbling = '1m'\n[window.w.values]\n{values}");
    let record = replay(&config("time_unit = 's'", &window), &[json!({ "ts": 1, "v": "x" })]).remove(0).1;
    assert_eq!(record["values"], json!({ "z": 1, "top": [{ "item": "x", "count": 1 }], "m": 2, "a": 3, "b": null }));
}

#[test]
fn a_mistake_names_its_cause() {
    for (tables, cause) in [
        ("values.a.formula = 'z'\nvalues.z = 'count'", "`z` is not among the values above it, which are none"),
        ("values.a = { formula = '1', where = 'x' }", "a formula reads no events"),
        ("values.a = { sum = 'x', weight = 'y' }", "`weight` goes with `top`"),
        ("fill = '59s'", "`fill` is shorter than 1m"),
        ("offset = '1m'", "`offset` must be less than 1m"),
        ("ttl = '0s'", "`ttl` must be at least"),
        ("[alert.a]\nwhen = 'views > 1'", "`views` is not among the values of the window `w`, which are `count`"),
        ("[alert.a]\nwhen = 'count + 1'", "this needs a condition"),
        ("[alert.a]\nwhen = 'count'", "compare it, as in count > 0"),
        ("[alert.a]\nwhen = 'count = 0'", "sent only with `fill`"),
        ("values.t.top = 'k'\n[alert.a]\nwhen = 'NOT t > 0'", "`t` is a list"),
        ("[alert.a]\nwindow = 'x'\nwhen = 'count > 1'", "set `window` to one of `w`"),
    ] {
        let text = format!("name = 'n'\nstream.s.topics = 't'\n[window.w]\ntumbling = '1m'\n{tables}");
        let error = Config::parse(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_stream_that_falls_silent_gives_zeros_and_alerts_until_fill_runs_out() {
    let tables = "[window.w]\ntumbling = '10s'\nkey = 'k'\nfill = '20s'\n[alert.quiet]\nwhen = 'count = 0'";
    let mut pipeline = Pipeline::new(config("watermark_delay = '0s'\nidle_after = '1s'", tables), 2);
    pipeline.send(0, &json!({ "ts": NOW.millis(), "k": "a" }));
    let mut counts_after = |seconds| {
        pipeline.stay_silent(seconds);
        (
            pipeline.results.iter().map(|record| record["values"]["count"].clone()).collect::<Value>(),
            pipeline.alerts.len(),
        )
    };
    assert_eq!(counts_after(15), (json!([1]), 0));
    assert_eq!(counts_after(10), (json!([1, 0]), 1));
    assert_eq!(counts_after(60), (json!([1, 0, 0]), 2));

    pipeline.send(0, &json!({ "ts": NOW.millis() + 15_000, "k": "a" }));
    pipeline.stay_silent(5);
    let kinds: Value = pipeline.alerts[2..].iter().map(|alert| alert["kind"].clone()).collect();
    assert_eq!(kinds, json!(["withdrawn", "raised"]));
}

#[test]
fn an_alert_that_is_changed_withdraws_only_what_was_raised() {
    let with = |when: &str| {
        config(
            "time_unit = 's'\nwatermark_delay = '0s'",
            &format!("[window.w]\ntumbling = '10s'\n[alert.a]\nwhen = '{when}'"),
        )
    };
    let mut pipeline = Pipeline::new(with("count > 5"), 1);
    for (when, time, expected) in
        [("count > 5", 1, 0), ("count > 5", 11, 0), ("count < 2", 2, 0), ("count = 3", 3, 1), ("count > 9", 4, 2)]
    {
        pipeline.config = with(when);
        pipeline.restart_ingest();
        pipeline.restart_publishers();
        pipeline.send(0, &json!({ "ts": time }));
        pipeline.flush(0);
        assert_eq!(pipeline.alerts.len(), expected, "{when}");
    }
}
