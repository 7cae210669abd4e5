//! What people type into a query, on the command line and over HTTP.

use serde_json::{Value, json};

use crate::harness::*;

fn get_json(worker: &Worker, path: &str) -> (u16, Value) {
    let (status, body) = get(&format!("{}/v1/{path}", worker.url()), &[]);
    (status, serde_json::from_str(&body).unwrap())
}

#[test]
fn a_date_is_the_day_of_the_windows_zone() {
    let window = |name, zone| format!("[window.{name}]\ntumbling = '1d'\ntime_zone = '{zone}'\n");
    let windows =
        [window("tokyo", "Asia/Tokyo"), window("denver", "America/Denver"), window("chile", "America/Santiago")];
    let deployment = Deployment::new(1, &format!("time = 'ts'\n{}", windows.concat()));
    deployment.send_all((6..=10).map(|day| json!({ "ts": format!("2019-09-{day:02}T12:00:00Z") })));
    deployment.catch_up();
    let worker = deployment.start();
    for (name, from, to, start) in [
        ("tokyo", "2019-09-08", "2019-09-09", "2019-09-07T15:00:00Z"),
        ("tokyo", "2019-09-08T00:00", "2019-09-08T00:01", "2019-09-07T15:00:00Z"),
        ("tokyo", "2019-09-08T00:00Z", "2019-09-09T00:00Z", "2019-09-08T15:00:00Z"),
        ("denver", "2019-09-08", "2019-09-09", "2019-09-08T06:00:00Z"),
        // The clocks skipped the midnight of September 8.
        ("chile", "2019-09-08", "2019-09-09", "2019-09-08T04:00:00Z"),
        ("chile", "2019-09-07", "2019-09-08", "2019-09-07T04:00:00Z"),
    ] {
        let days = deployment.lines(&["query", "window", name, "--from", from, "--to", to]);
        assert_eq!(days.iter().map(|day| &day["start"]).collect::<Vec<_>>(), [start], "{name} {from}");
        assert_eq!(get_json(&worker, &format!("window/{name}?from={from}&to={to}")).1["items"], json!(days));
    }
}

#[test]
fn a_percentage_for_a_quantile_is_refused_with_its_fraction() {
    let deployment = Deployment::new(1, "[analyzer.a]\nkind = 'quantile'\nof = 'v'");
    let worker = deployment.start();
    for (q, advice) in [("95", "write 0.95"), ("99.9", "write 0.999"), ("p50", "write 0.5"), ("-1", "from 0 to 1")] {
        let output = deployment.call(&["query", "analyzer", "a", "--q", q]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(advice), "{said}");
        let (status, body) = get_json(&worker, &format!("analyzer/a?q={q}"));
        assert!(status == 400 && body["error"].as_str().unwrap().contains(advice), "{body}");
    }
}

#[test]
fn a_range_shorter_than_the_windows_says_why_it_is_empty() {
    let deployment = Deployment::new(1, "time = 'ts'\n[window.w]\nhopping = { size = '1h', every = '1m' }");
    deployment.send_all([600_000, 0].map(|ago| json!({ "ts": now() - ago })));
    let worker = deployment.start();
    until("a window has ended", || deployment.try_lines(&["query", "window", "w"]).is_ok_and(|all| !all.is_empty()));

    let output = deployment.call(&["query", "window", "w", "--from", "-5m"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && output.stdout.is_empty() && said.contains("by their start"), "{said}");
    let (_, page) = get_json(&worker, "window/w?from=-5m");
    let (_, advised) = page["hint"].as_str().unwrap().split_once("try --from ").unwrap();
    let (_, page) = get_json(&worker, &format!("window/w?from={advised}"));
    assert!(page["items"][0]["values"]["count"] == 1 && page.get("hint").is_none(), "{page}");
}
