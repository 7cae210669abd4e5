//! Alerts on their way to a real Alertmanager.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

struct Alertmanager {
    process: Child,
    port: u16,
    _folder: tempfile::TempDir,
}

impl Alertmanager {
    fn start(port: u16) -> Alertmanager {
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::write(
            folder.path().join("config.yml"),
            "{ route: { receiver: nobody }, receivers: [{ name: nobody }] }",
        )
        .unwrap();
        let mut command = Command::new("prometheus-alertmanager");
        command.args(["--config.file=config.yml", "--storage.path=.", "--cluster.listen-address="]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(&folder).stderr(Stdio::null());
        let alertmanager = Alertmanager { process: command.spawn().unwrap(), port, _folder: folder };
        until("Alertmanager listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        alertmanager
    }

    fn firing(&self) -> Vec<Value> {
        serde_json::from_str(&get(&format!("http://127.0.0.1:{}/api/v2/alerts", self.port), &[]).1).unwrap()
    }

    /// Returns how many alerts it has been sent, as `firing` or as `resolved`.
    fn received(&self, status: &str) -> u64 {
        let (_, metrics) = get(&format!("http://127.0.0.1:{}/metrics", self.port), &[]);
        let name = format!("alertmanager_alerts_received_total{{status=\"{status}\",version=\"v2\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
    }
}

impl Drop for Alertmanager {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn deployment(window: &str, port: u16) -> Deployment {
    let tables = format!(
        "time = 'ts'\nwatermark_delay = '0s'\nidle_after = '30s'
         [window.traffic]\n{window}\nkey = 'service'
         values = {{ views = 'count', errors = {{ count = '*', where = 'status >= 500' }}, rate.formula = 'errors / views' }}
         [alert.failing]\nwhen = 'rate > 0.9'
         [alertmanager]\nurl = 'http://127.0.0.1:{port}'"
    );
    Deployment::new(1, &tables)
}

fn request(time: i64, service: &str, status: u16) -> Value {
    json!({ "ts": time, "service": service, "status": status })
}

#[test]
fn window_after_window_is_one_incident_and_old_windows_page_nobody() {
    let alertmanager = Alertmanager::start(free_port());
    let shop = deployment("tumbling = '1s'", alertmanager.port);
    shop.send_all((100..4000).rev().step_by(10).map(|age| request(now() - age * 1000, "old", 500)));
    shop.send_all([request(now(), "old", 200)]);
    let _worker = shop.start();
    let send = |status| shop.send_all([request(now(), "check\"out", status), request(now(), "search", 200)]);
    let incident = eventually("it pages", || {
        send(500);
        alertmanager.firing().pop()
    });
    let labels = json!({ "alertname": "failing", "deployment": shop.name, "window": "traffic", "key": "check\"out" });
    assert_eq!(incident["labels"], labels);
    let began = now();
    let (resolved, firing) = eventually("five more windows have passed", || {
        send(500);
        let (resolved, firing) = (alertmanager.received("resolved"), alertmanager.firing());
        (!firing.is_empty() && now() > began + 5000).then_some((resolved, firing))
    });
    assert_eq!(shop.records("alerts").iter().filter(|alert| alert["key"] == "old").count(), 390);
    assert_eq!(Vec::from_iter(firing.iter().map(|alert| &alert["labels"])), [&labels]);
    // A starved test may have left a window with no request, which ends an incident.
    let starts: Vec<_> = shop.records("alerts")[390..].iter().map(|alert| crate::naive::bounds(alert).1).collect();
    let gaps = starts.array_windows().filter(|[one, next]| next - one > 1000).count() as u64;
    assert!(resolved <= gaps && (gaps > 0 || firing[0]["startsAt"] == incident["startsAt"]), "{firing:?}");

    until("it resolves", || {
        send(200);
        alertmanager.received("resolved") > resolved && alertmanager.firing().is_empty()
    });
}

#[test]
fn an_alertmanager_that_was_down_gets_what_still_stands_and_a_correction_resolves_it() {
    let (port, end) = (free_port(), now() / 1000 * 1000 - 1000);
    let shop = deployment(&format!("tumbling = '1h'\noffset = '{}ms'", end % 3_600_000), port);
    shop.send_all([request(end - 2, "a", 500), request(end - 1, "b", 500), request(end, "a", 200)]);
    let worker = shop.start();
    worker.await_log(&format!("Alertmanager at http://127.0.0.1:{port} is not available"));
    assert!(shop.refusal(&["check"]).contains("alertmanager"));
    shop.send_all([request(end - 1, "b", 200)]);
    assert_eq!(shop.await_record("alerts", "withdrawn")["values"], json!({ "views": 2, "errors": 1, "rate": 0.5 }));
    until("the worker is ready all the same", || get(&format!("{}/readyz", worker.url()), &[]).0 == 200);
    worker.stop();

    let (_worker, alertmanager) = (shop.start(), Alertmanager::start(port));
    let keys = |alertmanager: &Alertmanager| {
        alertmanager.firing().iter().map(|alert| alert["labels"]["key"].clone()).collect::<Value>()
    };
    until("it gets the one that stands", || keys(&alertmanager) == json!(["a"]));
    shop.lines(&["check"]);
    drop(alertmanager);
    let alertmanager = Alertmanager::start(port);
    until("it gets it again after a restart", || keys(&alertmanager) == json!(["a"]));
    shop.send_all([request(end - 1, "a", 200)]);
    until("it resolves", || alertmanager.received("resolved") == 1 && alertmanager.firing().is_empty());
}
