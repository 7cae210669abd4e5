//! The worked examples in `config/`.

use serde_json::{Value, json};

use crate::harness::*;

/// Runs the events through a file's stream and tables.
fn run(file: &str, events: impl IntoIterator<Item = Value>) -> Deployment {
    let tables = file.split_once("\ntopics = ").unwrap().1.split_once('\n').unwrap().1;
    let deployment = Deployment::new(1, tables);
    deployment.send_all(events);
    deployment.catch_up();
    deployment
}

#[test]
fn api_errors() {
    let request = |(status, latency_ms)| json!({ "time": "2019-09-30T10:04:00Z", "endpoint": "/v1/pay", "status": status, "latency_ms": latency_ms });
    let api = run(include_str!("../../config/api-errors.toml"), [(200, 100), (503, 100), (500, 900)].map(request));
    assert_eq!(api.latest("errors", &["--key", "/v1/pay"]), Some(json!(2)));
    assert_eq!(api.latest("worst", &[]), Some(json!([{ "item": "/v1/pay", "score": 2, "rank": 1 }])));
    assert_eq!(
        api.lines(&["query", "series", "failures", "--index", "/v1/pay", "--reverse", "--limit", "20"]).len(),
        2
    );
    let health = api.lines(&["query", "window", "health", "--key", "/v1/pay"]);
    assert!(
        health.len() == 5
            && health.iter().all(|hop| hop["values"]["requests"] == 3
                && (hop["values"]["p99_ms"].as_f64().unwrap() - 100.0).abs() <= 1.0)
    );
}

#[test]
fn site_analytics() {
    let view = |(minute, page): (i64, &str)| json!({ "ts": 1_569_837_600_000 + minute * 60_000, "user": { "id": "u7" }, "page": page, "referrer": "search" });
    let site = run(
        include_str!("../../config/site-analytics.toml"),
        [(0, "/home"), (29, "/pricing"), (59, "/home")].map(view),
    );
    let visits: Value = site
        .lines(&["query", "window", "visits", "--key", "u7"])
        .into_iter()
        .map(|visit| visit["values"].clone())
        .collect();
    assert_eq!(visits, json!([{ "views": 2, "pages": 2 }, { "views": 1, "pages": 1 }]));
    let day = site.lines(&["query", "window", "daily"]).remove(0);
    assert_eq!(
        json!([day["start"], day["values"]]),
        json!(["2019-09-29T22:00:00Z", { "views": 3, "visitors": 1, "referrers": [{ "item": "search", "count": 3 }] }])
    );
    assert_eq!(site.latest("online", &["--key", "/home"]), Some(json!(1)));
}

#[test]
fn change_feed() {
    let order = |due: &str| json!({ "id": 17, "customer": "c4", "due": due });
    let (first, later) = (order("2020-10-02T12:00:00Z"), order("2099-10-02T12:00:00Z"));
    let orders = run(
        include_str!("../../config/change-feed.toml"),
        [json!({ "before": null, "after": first }), json!({ "before": first, "after": later })],
    );
    for bound in ["0", "now"] {
        assert_eq!(
            orders
                .lines(&["query", "series", "due", "--index", "c4", "--from", bound])
                .into_iter()
                .map(|line| line["item"].clone())
                .collect::<Value>(),
            json!([later])
        );
    }
}
