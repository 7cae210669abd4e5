//! How the clients of the three services fail, and what they say.

use std::net::TcpListener;

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::harness::*;
use crate::proxy::{Mode, Proxy};
use crate::story::VIEWS;

#[test]
fn a_service_that_is_not_there_is_reported_in_plain_words() {
    let mut deployment = Deployment::new(1, VIEWS);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    (deployment.kafka_port, deployment.cassandra_port, deployment.redis_port) = (closed, closed, closed);
    let printed = String::from_utf8(deployment.call(&["check"]).stdout).unwrap();
    let findings = printed.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap()["detail"].clone());
    let absent = |service| format!("{service} at 127.0.0.1:{closed} is not available: nothing listens there");
    let kafka = absent("Kafka") + ", or it cuts the connection, as it does if security.protocol is wrong";
    assert_eq!(findings.collect::<Vec<_>>(), [kafka, absent("Cassandra"), absent("Redis")]);
}

fn dead_letters(deployment: &Deployment) -> Vec<Value> {
    deployment.lines(&["watch", "dead", "--from-start", "--until-end"])
}

#[test]
fn any_message_max_bytes_works_and_a_larger_dead_letter_is_cut_short() {
    for (limit, is_cut) in [(1_000_000, true), (16_000_000, false)] {
        let mut deployment = Deployment::new(1, "[window.w]\ntumbling = '1h'");
        deployment.kafka_settings = format!("properties = {{ 'message.max.bytes' = {limit} }}");
        deployment.produce(BaseRecord::to(&deployment.topic).payload(&vec![b'x'; 1_020_000][..]));
        deployment.flush();
        deployment.lines(&["check"]);
        deployment.catch_up();
        assert_eq!(dead_letters(&deployment)[0]["truncated"] == true, is_cut);
    }
}

#[test]
fn small_records_go_in_batches_that_fit_a_small_topic() {
    let deployment = Deployment::new(1, "");
    deployment.create_topic(&format!("{}.dead", deployment.name), 1, &[("max.message.bytes", "20000")]);
    for _ in 0..300 {
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(b'a'..=b'z')).take(1000).collect();
        deployment.produce(BaseRecord::to(&deployment.topic).payload(&noise[..]));
    }
    deployment.flush();
    deployment.catch_up();
    assert_eq!(dead_letters(&deployment).len(), 300);
}

#[test]
fn a_refusal_that_cannot_pass_ends_the_worker_without_a_retry() {
    let deployment = Deployment::new(1, "");
    deployment.create_topic(&format!("{}.dead", deployment.name), 1, &[("cleanup.policy", "compact")]);
    deployment.send_all([json!("no object, and no key")]);
    let log = deployment.refusal_to_run();
    // Before it runs, it may wait for the topics that it has just made.
    let (_, running) = log.split_once("running `").expect(&log);
    assert!(
        log.lines().last().unwrap().contains("check its cleanup.policy") && !running.contains("waiting for it"),
        "{log}"
    );
}

#[test]
fn check_refuses_the_properties_that_only_a_workers_clients_would() {
    let mut deployment = Deployment::new(1, "");
    for (name, value) in [("retries", 0), ("max.in.flight", 10), ("message.timeout.ms", 90_000)] {
        deployment.kafka_settings = format!("properties = {{ '{name}' = {value} }}");
        let output = deployment.call(&["check"]);
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(!output.status.success() && printed.contains(&format!("cannot work with \\\"{name}")), "{printed}");
    }
}

#[test]
fn the_internal_topic_may_have_a_size_limit_only_if_it_is_far_above_the_state() {
    for (bytes, is_enough) in [("1000000000", false), ("4294967296", true)] {
        let deployment = Deployment::new(1, "");
        let settings = [("retention.ms", "-1"), ("retention.bytes", bytes)];
        deployment.create_topic(&format!("{}.partials", deployment.name), 8, &settings);
        let outcome = deployment.try_lines(&["run", "--until-caught-up"]);
        assert!(
            outcome.as_ref().map_or_else(|log| !is_enough && log.contains("at least 4294967296"), |_| is_enough),
            "{outcome:?}"
        );
    }
}

#[test]
fn only_a_start_that_creates_a_table_asks_whether_the_nodes_agree_on_the_schema() {
    let (mut deployment, cassandra) = (Deployment::new(1, "[series.a]\nbucket = '1h'"), Proxy::to(port("CASSANDRA")));
    deployment.catch_up();
    deployment.cassandra_port = cassandra.port;
    cassandra.set(Mode::SwallowReplyTo("schema_version"));
    deployment.send_all([json!({})]);
    deployment.catch_up();
    assert_eq!(cassandra.swallowed(), 0);
    deployment.tables += "\n[series.b]\nbucket = '1h'";
    let _worker = deployment.start();
    until("it asks", || cassandra.swallowed() == 1);
}
