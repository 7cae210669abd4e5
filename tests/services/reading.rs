//! Input logs that are hard to read: very tightly compressed, or truncated.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::harness::*;

/// Sends with a new producer, which knows nothing of the log's past.
fn send_copies(deployment: &Deployment, partition: i32, count: usize, event: &str) {
    let producer: BaseProducer = kafka().set("compression.type", "zstd").set("linger.ms", "100").create().unwrap();
    for _ in 0..count {
        let record = BaseRecord::<(), str>::to(&deployment.topic).partition(partition).payload(event);
        producer.send(record).map_err(|(error, _)| error).unwrap();
        until("the producer has room", || producer.in_flight_count() < 500 || producer.flush(PATIENCE).is_ok());
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
fn a_backlog_that_compresses_a_thousandfold_is_unpacked_a_little_at_a_time() {
    let deployment = Deployment::new(1, "");
    send_copies(&deployment, 0, 6000, &json!({ "padding": "x".repeat(100_000) }).to_string());
    let worker = deployment.start();
    deployment.await_read(6000);
    assert!(worker.mebibytes("VmHWM") < 350, "{} MiB for a backlog of 600", worker.mebibytes("VmHWM"));
}

#[test]
fn a_log_that_was_truncated_and_has_grown_again_is_refused() {
    let deployment = Deployment::alone(2, "");
    let folder = format!("{}/kafka/data/{}-1", std::env::var("STACK_DIR").unwrap(), deployment.topic);
    let segment = std::fs::File::options().write(true).open(format!("{folder}/{:020}.log", 0)).unwrap();
    (0..2).for_each(|partition| send_copies(&deployment, partition, 10, "{}"));
    let replicated = segment.metadata().unwrap().len();
    send_copies(&deployment, 1, 10, "{}");
    deployment.catch_up();

    // The broker comes back like a replica that is elected without the last records: shorter, and in a new epoch.
    stack(&["kill", "kafka"], &[]);
    segment.set_len(replicated).unwrap();
    stack(&["up", "kafka"], &[]);
    (0..2).for_each(|partition| send_copies(&deployment, partition, 15, "{}"));
    let refusal = deployment.refusal_to_run();
    assert!(refusal.contains(&format!("{}:1 was truncated below offset 20", deployment.topic)), "{refusal}");
    assert_eq!(deployment.read(), 30);

    let mut worker = deployment.start_with(&["--until-caught-up", "--accept-loss"]);
    assert!(worker.wait().success(), "{}", worker.log());
    assert_eq!(worker.log().matches("was truncated").count(), 1, "the other partition has only had a new epoch");
    deployment.catch_up();
    assert_eq!(deployment.read(), 50);
}
