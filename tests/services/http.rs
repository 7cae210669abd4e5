//! `/healthz` and `/v1`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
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
        ("v1/window/views?form=-1h", 400, "no parameter `form`; did you mean `from`?"),
        ("v1/series/by_page?--Index=a", 400, "did you mean `index`?"),
        ("v1/analyzer/views?zzz", 400, "takes only `key`, `at`,"),
        ("v1/window/views?to=now&to=now", 400, "`to` is given twice"),
        ("v1/series/by_page?index=a&limit=-1", 400, r#"`limit` is "-1"; write a whole number"#),
        ("v1/series/by_page?index=a&reverse=yes", 400, r#"`reverse` is "yes"; write true or false"#),
        ("v1/analyzer/views?q=", 400, "write a number, such as 0.95"),
        ("v1/series/%ff", 400, "the name in the path is not UTF-8"),
        ("v1/window/views?from=yesterday", 400, "not a time"),
        ("v1/analyzer/views?at=2019-09-29", 410, "no longer keeps"),
        ("v2", 404, "no such path; try /v1/status"),
        ("v1/series", 404, "no such path"),
    ] {
        let (found, body) = get_json(&format!("{url}/{path}"));
        assert!(found == status && body["error"].as_str().unwrap().contains(cause), "{path}: {found} {body}");
    }
    for path in ["v1/status", "healthz"] {
        let request = format!("POST /{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        let answer = std::io::read_to_string(&crowd(&url, 1, &request)[0]).unwrap();
        assert!(answer.starts_with("HTTP/1.1 405") && answer.ends_with(r#"takes no POST; use GET"}"#), "{answer}");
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

/// Opens so many connections, each of which sends `request` and reads nothing.
fn crowd(url: &str, count: usize, request: &str) -> Vec<TcpStream> {
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
    let connect = |_| {
        let mut client = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(request.as_bytes()).unwrap();
        client
    };
    (0..count).map(connect).collect()
}

#[track_caller]
fn assert_probes_answer(url: &str) {
    assert_eq!(["healthz", "readyz", "metrics"].map(|path| get(&format!("{url}/{path}"), &[]).0), [200; 3]);
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn half_sent_requests_hold_up_neither_the_probes_nor_ingest_and_are_closed() {
    let (mut deployment, address) = (Deployment::new(1, VIEWS), format!("127.0.0.1:{}", free_port()));
    deployment.http_settings = format!("listen = '{address}'");
    let (run, url) = (deployment.command(&["run"]), format!("http://{address}"));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 1024 && exec "$@""#, "sh"]).arg(run.get_program()).args(run.get_args());
    let worker = KilledOnDrop(limited.stderr(Stdio::null()).spawn().unwrap());
    until("the worker is ready", || {
        TcpStream::connect(&address).is_ok() && get(&format!("{url}/readyz"), &[]).0 == 200
    });

    let clients = crowd(&url, 1050, "GET /healthz HTTP/1.1\r\nHost: loc");
    assert_probes_answer(&url);
    assert!(std::fs::read_dir(format!("/proc/{}/fd", worker.0.id())).unwrap().count() < 512);
    deployment.send_all([view(1, "10:00:00")]);
    deployment.await_read(1);
    for mut client in clients {
        let end = client.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
}

#[test]
fn clients_that_do_not_read_take_little_memory_and_others_still_get_whole_answers() {
    let deployment = Deployment::new(1, "time = 'ts'\nid = 'id'\n[series.s]\nbucket = '1d'");
    deployment.send_all((0..900).map(|id| json!({ "ts": 1569801600, "id": id, "padding": "x".repeat(10_000) })));
    let worker = deployment.start();
    deployment.await_read(900);
    let (url, before) = (worker.url(), worker.mebibytes("VmHWM"));
    until("the worker is ready", || get(&format!("{url}/readyz"), &[]).0 == 200);

    let clients = crowd(&url, 400, "GET /v1/series/s HTTP/1.1\r\nHost: localhost\r\n\r\n");
    for some in clients.chunks(20) {
        assert_probes_answer(&url);
        // It returns once the answer has begun, or the connection is closed.
        some.iter().for_each(|client| drop(client.peek(&mut [0])));
    }
    let (mut count, mut after) = (0, Some(String::new()));
    while let Some(more) = after {
        let (status, page) = get_json(&format!("{url}/v1/series/s?limit=500{more}"));
        assert_eq!(status, 200, "{page}");
        count += page["items"].as_array().unwrap().len();
        after = page["next"].as_str().map(|cursor| format!("&after={cursor}"));
    }
    let growth = worker.mebibytes("VmHWM").saturating_sub(before);
    assert!(count == 900 && growth < 400, "{count} items, {growth} MiB");

    drop(clients);
    until("pages are full again", || {
        get_json(&format!("{url}/v1/series/s?limit=500")).1["items"].as_array().unwrap().len() == 500
    });
}
