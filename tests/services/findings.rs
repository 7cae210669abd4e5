//! What is left out shows in the log, the metrics, `status` and the closing summary.

use serde_json::{Value, json};

use crate::harness::*;

const LOGS: &str = "time = 'ts'\ntime_zone = 'UTC'
    [window.w]\ntumbling = '1m'\nallowed_lateness = '0s'\nkey = 'campaing'\nvalues = { n = 'count', slowest.max = 'upstream' }
    [analyzer.mistyped]\nweight = 'campaign'";
/// 2019-09-30T10:00:00Z.
const START: i64 = 1_569_837_600;

fn line(second: i64, upstream: &str) -> Value {
    json!({ "ts": START + second, "campaign": "spring", "upstream": upstream })
}

fn problems(deployment: &Deployment) -> Value {
    let lines = deployment.status("problem").into_iter();
    lines.map(|one| (format!("{} {}", one["problem"], one["subject"]).replace('"', ""), one["count"].clone())).collect()
}

#[test]
fn each_kind_is_logged_once_counted_exactly_and_kept_for_status() {
    let deployment = Deployment::new(1, LOGS);
    let mut worker = deployment.start();
    for round in 1..=5 {
        deployment.send_all([line(0, "0.5"), line(1, "-"), json!({ "time": 1 })]);
        deployment.await_read(3 * round);
    }
    deployment.send_all([line(1800, "0.5"), line(2, "0.5"), line(3, "0.5")]);
    worker.await_log("a leap in time made 2 events too late: offset 15 of");
    worker.await_log("no event has had the field `campaing`; the nearest that events do have is `campaign`");
    for text in ["the field `upstream` is \"-\"", "(missing_time)", "came too late for the window `w`"] {
        assert_eq!(worker.log().matches(text).count(), 1, "{text}");
    }
    let examples: Value = serde_json::from_str(&get(&format!("{}/v1/unusable/s", worker.url()), &[]).1).unwrap();
    let newest = examples["unusable"].as_array().unwrap().iter().find(|one| one["subject"] == "upstream").unwrap();
    assert_eq!(newest["source"], format!("{}:0:13", deployment.topic));
    assert!(newest["message"].as_str().unwrap().contains(r#"the field `upstream` is "-""#), "{newest}");
    for (metric, value) in [
        ("dead_letters_total{stream=\"s\",reason=\"missing_time\"}", 5.0),
        ("unusable_values_total{stream=\"s\",field=\"upstream\"}", 5.0),
        ("unusable_values_total{stream=\"s\",field=\"campaign\"}", 13.0),
        ("field_seen{stream=\"s\",field=\"upstream\"}", 1.0),
        ("field_seen{stream=\"s\",field=\"campaing\"}", 0.0),
    ] {
        assert_eq!(worker.metric(&format!("tidemark_{metric}")), value, "{metric}");
    }
    assert_eq!(deployment.await_record("results", "final")["values"], json!({ "n": 10, "slowest": 0.5 }));

    worker.signal("KILL");
    worker.wait();
    let mut expected = json!({
        "unusable upstream": 5, "unusable campaign": 13, "dead missing_time": 5,
        "too_late w": 2, "leap ": 2, "missing_field campaing": 0,
    });
    assert_eq!(problems(&deployment), expected);

    deployment.send_all([line(1801, "-"), json!("no event")]);
    let summary = deployment.catch_up();
    for part in ["read 2 records: 1 accepted, 1 dead", "1 dead letter (not_json), such as offset 19", "`campaing`"] {
        assert!(summary.contains(part), "no {part:?} in {summary}");
    }
    for (problem, count) in [("unusable upstream", 6), ("unusable campaign", 14), ("dead not_json", 1)] {
        expected[problem] = json!(count);
    }
    assert_eq!(problems(&deployment), expected);
}
