//! Events and records from the future, which must harm nothing but themselves.

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::harness::*;
use crate::proxy::{Mode, Proxy};
use crate::story::view;
use crate::upgrade::as_first_release;

const HOUR: i64 = 3_600_000;
const ANALYZER: &str = "time = 'ts'\n[analyzer.views]\nwindow = '5m'\nkeep = '3h'\n";
const WINDOW: &str = "[window.added]\ntumbling = '5m'";

/// By default a broker refuses a record that is stamped more than an hour ahead.
fn taking_any_timestamp(partitions: i32, tables: &str) -> Deployment {
    let mut deployment = Deployment::new(1, tables);
    deployment.topic += "-lenient";
    deployment.create_topic(
        &deployment.topic,
        partitions,
        &[("message.timestamp.after.max.ms", &i64::MAX.to_string())],
    );
    deployment
}

fn send_stamped(deployment: &Deployment, event: &Value, timestamp: i64) {
    deployment.produce(BaseRecord::to(&deployment.topic).timestamp(timestamp).payload(event.to_string().as_bytes()));
    deployment.flush();
}

fn counts(deployment: &Deployment) -> Vec<Value> {
    deployment.lines(&["query", "window", "added"]).iter().map(|record| record["values"]["count"].clone()).collect()
}

#[test]
fn one_event_from_the_future_holds_back_neither_a_later_window_nor_latest() {
    for (time, timestamp) in [(now() + 10 * 365 * 24 * HOUR, -1), (now() + 2 * HOUR, now() + 2 * HOUR)] {
        let mut deployment = taking_any_timestamp(1, ANALYZER);
        deployment.send_all([view(0, "10:00:00"), view(1, "10:01:00")]);
        send_stamped(&deployment, &json!({ "ts": time }), timestamp);
        deployment.catch_up();
        assert_eq!(deployment.status("partition")[0]["ledger"]["accepted"], 3);
        let latest = deployment.latest("views", &[]);

        deployment.tables += WINDOW;
        deployment.send_all([view(2, "10:02:00"), view(3, "10:11:00"), view(4, "10:12:00"), view(5, "10:13:00")]);
        deployment.catch_up();
        assert_eq!(json!([latest, deployment.latest("views", &[]), counts(&deployment)]), json!([2, 3, [3]]));
    }
}

#[test]
fn a_deployment_that_the_first_release_left_pinned_in_the_future_heals() {
    for (time, timestamp) in [(now() + 10 * 365 * 24 * HOUR, -1), (now() + 2 * HOUR, now() + 2 * HOUR)] {
        let mut deployment = taking_any_timestamp(2, ANALYZER);
        deployment.send((0..4).map(|n| (n % 2, view(n, "10:00:00"))));
        send_stamped(&deployment, &json!({ "ts": time }), timestamp);
        as_first_release(&mut deployment, Deployment::catch_up);
        deployment.tables += WINDOW;
        deployment.send((0..6).map(|n| (n % 2, view(n, "10:11:00"))));
        let pinned = as_first_release(&mut deployment, |old| {
            old.catch_up();
            json!([old.latest("views", &[]), counts(old)])
        });
        assert_eq!(pinned, json!([1, []]));

        deployment.catch_up();
        let latest = deployment.latest("views", &[]);
        deployment.send((0..8).map(|n| (n % 2, view(n, "10:21:00"))));
        deployment.catch_up();
        assert_eq!(json!([latest, deployment.latest("views", &[]), counts(&deployment)]), json!([6, 8, [8]]));
    }
}

/// The committed offset, and the write limit in milliseconds.
fn committed(deployment: &Deployment) -> (i64, i64) {
    let tool: BaseConsumer = kafka().set("group.id", format!("{}.ingest.s", deployment.name)).create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition(&deployment.topic, 0);
    let commits = tool.committed_offsets(partitions, PATIENCE).unwrap();
    let commit: Value = serde_json::from_str(commits.elements()[0].metadata()).unwrap();
    (commit["next"].as_i64().unwrap(), crate::naive::millis(&commit["state"]["write_limit"]))
}

#[test]
fn a_row_from_the_future_stays_below_the_committed_limit_and_the_next_owner_writes_above_it() {
    let mut deployment = taking_any_timestamp(1, "time = 'ts'\nid = 'id'\n[series.items]\nbucket = '1h'");
    let cassandra = Proxy::to(port("CASSANDRA"));
    deployment.cassandra_port = cassandra.port;
    let overwrite = || send_stamped(&deployment, &view(0, "10:00:00"), now() + 2 * HOUR);
    let written = || deployment.cql::<(i64,)>("SELECT WRITETIME(item) FROM KEYSPACE.series_items")[0].0 / 1000;
    let worker = deployment.start();
    overwrite();
    deployment.await_read(1);
    let (_, limit) = committed(&deployment);
    assert!(written() <= now());

    until("the limit has passed", || now() > limit);
    cassandra.set(Mode::Stall);
    overwrite();
    let (next, limit) = eventually("the limit is raised", || Some(committed(&deployment)).filter(|new| new.1 > limit));
    assert_eq!(next, 1, "the row is not stored yet");
    cassandra.set(Mode::Pass);
    deployment.await_read(2);
    assert!(written() <= limit);

    worker.stop();
    let (_, limit) = committed(&deployment);
    overwrite();
    deployment.catch_up();
    assert!((limit..now() + HOUR).contains(&written()));
}
