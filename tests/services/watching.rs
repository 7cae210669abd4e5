//! `/readyz`, `/metrics` and logs.

use serde_json::json;

use crate::harness::*;
use crate::proxy::{Mode, Proxy};
use crate::story::{VIEWS, view};

#[test]
fn every_metric_is_there_from_the_start_and_counts_what_is_committed() {
    let (mut deployment, redis) = (Deployment::new(1, VIEWS), Proxy::to(port("REDIS")));
    deployment.redis_port = redis.port;
    redis.set(Mode::Down);
    let worker = deployment.start();
    let ready = || get(&format!("{}/readyz", worker.url()), &[]);
    let names = || {
        get(&format!("{}/metrics", worker.url()), &[])
            .1
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap().0.to_owned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    until("it names what it waits for", || ready() == (503, "Redis is not available\n".into()));
    let (at_the_start, events) = (names(), |outcome: &str| {
        worker.metric(&format!("tidemark_events_total{{stream=\"s\",outcome=\"{outcome}\"}}"))
    });
    assert_eq!(events("accepted"), 0.0);

    redis.set(Mode::Pass);
    until("it is ready", || ready().0 == 200);
    deployment.send_all([view(0, "10:00:00"), view(1, "10:08:00"), json!("no event")]);
    deployment.await_record("results", "on_time");
    deployment.send_all([view(2, "10:01:00"), view(3, "08:00:00")]);
    until("the correction is counted", || {
        worker.metric("tidemark_results_total{window=\"views\",kind=\"correction\"}") == 1.0
    });
    until("the events are counted", || ["accepted", "dead", "skipped", "too_late"].map(events) == [4.0, 1.0, 0.0, 1.0]);
    assert!(
        worker.metric("tidemark_service_errors_total{service=\"redis\"}") > 0.0
            && worker.metric("tidemark_rebalances_total") == 2.0
    );
    assert_eq!(names(), at_the_start);
}

#[test]
fn logs_are_json_on_request() {
    let deployment = Deployment::new(1, "");
    let output = deployment.call(&["run", "--until-caught-up", "--log-format", "json"]);
    let lines: Vec<serde_json::Value> =
        str::from_utf8(&output.stderr).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().all(|line| line["level"] == "INFO")
            && lines.iter().any(|line| line["message"].as_str().unwrap().starts_with("running"))
    );
}

#[test]
fn every_query_of_the_dashboard_gets_an_answer_from_prometheus() {
    struct Server(std::process::Child);
    impl Drop for Server {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }

    let deployment = Deployment::new(1, VIEWS);
    let (worker, port, folder) = (deployment.start(), free_port(), deployment.folder.path());
    let target = json!({ "job_name": "tidemark", "scrape_interval": "1s", "static_configs": [{ "targets": [worker.url().strip_prefix("http://")] }] });
    std::fs::write(folder.join("prometheus.yml"), json!({ "scrape_configs": [target] }).to_string()).unwrap();
    let mut prometheus = std::process::Command::new("prometheus");
    prometheus
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"])
        .current_dir(folder);
    let _server = Server(prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}")).spawn().unwrap());
    until("Prometheus listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let dashboard: serde_json::Value =
        serde_json::from_str(include_str!("../../ops/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")).collect();
    assert!(queries.len() >= 8);
    for query in queries {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        until(&format!("{query} has an answer"), || {
            get(&format!("http://127.0.0.1:{port}/api/v1/query?query={encoded}"), &[]).1.contains("\"value\":")
        });
    }
}
