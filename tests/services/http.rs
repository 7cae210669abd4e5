//! `/healthz` and `/v1`.

use serde_json::{Value, json};

use crate::harness::*;
use crate::story::{VIEWS, view};

fn get_json(url: &str) -> (u16, Value) {
    let (status, body) = get(url, &[]);
    (status, serde_json::from_str(&body).unwrap())
}

#[test]
fn it_answers_as_the_commands_do_in_pages_with_errors_as_json() {
    let deployment = Deployment::new(1, VIEWS);
    deployment.send_all((0..25).map(|id| view(id, &format!("10:{:02}:00", 2 * id))));
    deployment.catch_up();
    let worker = deployment.start();
    let url = worker.url();
    assert_eq!(get(&format!("{url}/healthz"), &[]), (200, "ok\n".into()));

    for (path, command) in [
        (
            "series/by_page?index=%2Fhome&reverse=true&to=2019-09-30T10:40:00Z",
            "series by_page --index /home --reverse --to 2019-09-30T10:40:00Z",
        ),
        ("window/views?from=2019-09-30", "window views --from 2019-09-30"),
        ("window/views?key=/home&from=1569837900", "window views --key /home --from 1569837900"),
    ] {
        let (mut items, mut after) = (Vec::new(), Some(String::new()));
        while let Some(more) = after {
            let (_, page) = get_json(&format!("{url}/v1/{path}&limit=5{more}"));
            assert!((1..=5).contains(&page["items"].as_array().unwrap().len()), "{page}");
            items.extend(page["items"].as_array().unwrap().clone());
            after = page["next"].as_str().map(|cursor| format!("&after={cursor}"));
        }
        assert!(items.len() > 5);
        assert_eq!(items, deployment.lines(&["query"].into_iter().chain(command.split(' ')).collect::<Vec<_>>()));
    }
    assert_eq!(
        get_json(&format!("{url}/v1/analyzer/views?at=latest")).1,
        deployment.lines(&["query", "analyzer", "views", "--at", "latest"])[0]
    );
    assert_eq!(get_json(&format!("{url}/v1/status")).1["partitions"][0]["ledger"]["read"], json!(25));

    for (path, status, cause) in [
        ("v1/series/nothing", 404, "`by_page`"),
        ("v1/series/by_page", 400, "index"),
        ("v1/series/by_page?index=a&limit=10001", 400, "`limit`"),
        ("v1/series/by_page?index=a&after=x", 400, "cursor"),
        ("v1/window/views?form=-1h", 400, "form"),
        ("v1/window/views?from=yesterday", 400, "not a time"),
        ("v1/analyzer/views?at=2019-09-29", 410, "no longer keeps"),
        ("v2", 404, "/v1/status"),
    ] {
        let (found, body) = get_json(&format!("{url}/{path}"));
        assert!(found == status && body["error"].as_str().unwrap().contains(cause), "{path}: {found} {body}");
    }
    assert_eq!(get(&format!("{url}/v1/status"), &[("host", "elsewhere.example")]).0, 403);
}

#[test]
fn beyond_loopback_v1_needs_the_token() {
    let mut deployment = Deployment::new(1, "");
    for (token, statuses) in [("", [403, 403, 403]), ("token = 'sesame'", [401, 401, 200])] {
        deployment.http_settings = format!("listen = '0.0.0.0:0'\n{token}");
        let worker = deployment.start();
        let url = worker.url().replace("0.0.0.0", "127.0.0.1");
        let found = ["", "Bearer sesam", "Bearer sesame"]
            .map(|sent| get(&format!("{url}/v1/status"), &[("authorization", sent)]).0);
        assert_eq!((found, get(&format!("{url}/healthz"), &[]).0), (statuses, 200));
        assert!(!worker.log().contains("sesame"));
    }
}

#[test]
fn a_second_worker_on_the_default_port_runs_without_http() {
    let mut deployment = Deployment::new(1, "");
    deployment.http_settings.clear();
    let _taken = std::net::TcpListener::bind("127.0.0.1:9464");
    assert!(deployment.catch_up().contains("runs without HTTP"));
}
