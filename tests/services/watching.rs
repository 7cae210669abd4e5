//! `/readyz`, `/metrics` and logs.

use rdkafka::consumer::{BaseConsumer, Consumer};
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

/// Waits until the probe and the log give this reason.
fn await_stuck(worker: &Worker, reason: &str) {
    until(&format!("/readyz says {reason:?}"), || {
        let (status, text) = get(&format!("{}/readyz", worker.url()), &[]);
        status == 503 && text.contains(reason)
    });
    worker.await_log(reason);
}

fn await_lag(worker: &Worker, consumer: &str, lag: f64) {
    let name = format!("tidemark_lag_records{{stream=\"s\",consumer=\"{consumer}\"}}");
    until(&format!("{name} is {lag}"), || worker.metric(&name) == lag);
}

#[test]
fn a_worker_that_its_group_turns_away_is_not_ready_and_reports_the_lag() {
    let mut deployment = Deployment::new(1, "");
    deployment.kafka_settings = "properties = { 'session.timeout.ms' = 3000 }".into();
    deployment.send_all(vec![json!({}); 1000]);
    let worker = deployment.start();
    await_stuck(&worker, "group.min.session.timeout.ms");
    await_lag(&worker, "0", 1000.0);
    assert_eq!(worker.metric(&format!("tidemark_stuck{{group=\"{}.ingest.s\"}}", deployment.name)), 1.0);
}

#[test]
fn a_worker_is_not_ready_while_another_program_is_in_its_group() {
    // With the first strategy the group turns the worker away. With the second it shares the partitions out.
    for (strategy, reason, consumer) in
        [("range", "another program is in", "0"), ("roundrobin", "the client \"billing\" at 127.0.0.1", "foreign")]
    {
        let deployment = Deployment::new(1, "");
        deployment.send_all(vec![json!({}); 1000]);
        let mut settings = kafka();
        settings.set("group.id", format!("{}.ingest.s", deployment.name)).set("client.id", "billing");
        settings.set("partition.assignment.strategy", strategy).set("heartbeat.interval.ms", "100");
        let foreign: BaseConsumer = settings.set("enable.auto.commit", "false").create().unwrap();
        foreign.subscribe(&[&deployment.topic]).unwrap();
        let has_partition = || {
            foreign.poll(std::time::Duration::ZERO);
            foreign.assignment().unwrap().count() == 1
        };
        until("the other program has the partition", has_partition);
        let worker = deployment.start();
        until("the worker notices", || has_partition() && worker.log().contains(reason));
        await_stuck(&worker, reason);
        await_lag(&worker, consumer, 1000.0);

        drop(foreign);
        deployment.await_read(1000);
        until("it is ready", || get(&format!("{}/readyz", worker.url()), &[]).0 == 200);
        await_lag(&worker, consumer, 0.0);
    }
}

#[test]
fn status_says_when_no_worker_runs_and_for_how_long_the_input_has_been_silent() {
    let deployment = Deployment::new(2, "");
    let stream = || deployment.status("stream").remove(0);
    let silence = || stream()["silent_seconds"].as_i64();
    assert_eq!((&stream()["is_running"], silence()), (&json!(false), None));

    let worker = deployment.start();
    until("it has been silent for a while", || silence() >= Some(5));
    assert_eq!(stream()["is_running"], true);
    deployment.send_all([json!({})]);
    deployment.await_read(1);
    let partitions = deployment.status("partition");
    assert!(partitions[0]["silent_seconds"].as_i64() < partitions[1]["silent_seconds"].as_i64(), "{partitions:?}");

    worker.stop();
    assert_eq!(stream()["is_running"], false);
    deployment.send_all([json!({})]);
    assert_eq!(silence(), None, "a record waits");
}

#[test]
fn status_names_a_partition_whose_slow_clock_no_longer_holds_back_publishing() {
    let tables = "time = 'ts'\nidle_after = '1h'\n[window.w]\ntumbling = '1m'\n[worker]\nconsumers = 2";
    let deployment = Deployment::new(2, tables);
    let at = |partition: usize, time: &str| vec![(partition, json!({ "ts": format!("2019-09-30T{time}:00Z") })); 2];
    deployment.send([at(0, "10:00"), at(0, "10:30"), at(1, "10:00")].concat());
    let _worker = deployment.start();
    assert_eq!(deployment.await_record("results", "on_time")["values"]["count"], 4);
    let slow = json!([{ "topic": deployment.topic, "partition": 1, "behind_seconds": 1800 }]);
    assert_eq!(deployment.status("stream")[0]["slow"], slow);
    deployment.send(at(1, "10:00"));
    until("its events correct the window", || {
        deployment.records("results").iter().any(|one| one["kind"] == "correction" && one["values"]["count"] == 6)
    });
}

#[test]
fn logs_are_json_on_request() {
    let deployment = Deployment::new(1, "");
    let output = deployment.call(&["run", "--until-caught-up", "--log-format", "json"]);
    let lines: Vec<serde_json::Value> =
        str::from_utf8(&output.stderr).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    // A busy broker can cause a warning.
    assert!(lines.iter().all(|line| line["level"] == "INFO" || line["level"] == "WARN"), "{lines:?}");
    assert!(lines.iter().any(|line| line["message"].as_str().unwrap().starts_with("running")), "{lines:?}");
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
