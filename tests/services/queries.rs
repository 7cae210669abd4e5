//! What people type into a query, on the command line and over HTTP.

use std::process::Command;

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
fn the_library_reads_the_results_that_the_command_prints() {
    use futures::TryStreamExt;
    use tidemark::results::{ResultKind, Results, WindowResult};
    use tidemark::series::Range;

    let deployment = Deployment::new(1, "time = 'ts'\n[window.w]\ntumbling = '1h'\nkey = 'page'");
    let views = [("10", "/a"), ("10", "/b"), ("10", "/b"), ("13", "/b"), ("13", "/b"), ("13", "/b")];
    deployment.send_all(views.map(|(hour, page)| json!({ "ts": format!("2019-09-30T{hour}:00:00Z"), "page": page })));
    deployment.catch_up();
    let results = block_on(Results::open(&deployment.config(), "w")).unwrap();
    let read = |key, range| -> Vec<WindowResult> {
        block_on(results.read(key, range).unwrap().parsed().try_collect()).unwrap()
    };
    let printed: Vec<WindowResult> =
        serde_json::from_value(deployment.lines(&["query", "window", "w"]).into()).unwrap();
    assert_eq!(read(None, Range::all()), printed);
    assert_eq!(read(None, Range::all().reversed().limit(1)), printed[2..]);
    let of_one_key = read(Some("/b"), Range::all()).into_iter().map(|one| (one.kind, one.values["count"].clone()));
    assert_eq!(of_one_key.collect::<Vec<_>>(), [(ResultKind::Final, json!(2)), (ResultKind::OnTime, json!(3))]);
    assert!(results.read(Some("/b"), Range::all().reversed()).is_err());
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

#[test]
fn a_number_in_a_compound_key_is_found_however_it_is_spelt() {
    let deployment = Deployment::new(1, "time = 'ts'\n[window.w]\ntumbling = '1m'\nkey = ['a', 'b']");
    let event = |b| json!({ "ts": 1_569_801_600, "a": "x", "b": b });
    let values = [json!(10), json!(10.0), json!("10.0")];
    deployment.send_all(values.map(event).into_iter().chain([json!({ "ts": 1_569_901_600 })]));
    deployment.catch_up();
    for (key, count) in [(r#"["x",10]"#, 2), (r#"["x", 10.00]"#, 2), (r#"["\u0078",1e1]"#, 2), (r#"["x","10.0"]"#, 1)] {
        assert_eq!(deployment.lines(&["query", "window", "w", "--key", key])[0]["values"]["count"], count, "{key}");
    }
    assert!(deployment.refusal(&["query", "window", "w", "--key", r#"["x",[10]]"#]).contains("JSON list"));
}

#[test]
fn a_table_keeps_its_cells_whole_on_a_terminal_with_no_width() {
    let deployment = Deployment::new(1, "time = 'ts'\nid = 'id'\n[series.s]\nbucket = '1d'");
    deployment.send_all([json!({ "ts": 1_569_801_600, "id": "first" })]);
    deployment.catch_up();
    let (program, file) = (env!("CARGO_BIN_EXE_tidemark"), deployment.config_file());
    let query = format!("stty cols 0 rows 0 && '{program}' query series s --config '{}'", file.display());
    let shown = Command::new("script").args(["-qec", &query, "/dev/null"]).output().unwrap().stdout;
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("│ 2019-09-30T00:00:00Z ┆ first ┆"), "{shown}");
}
