//! Confluent's own serializers, and the stack's registry.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

pub fn registry_url(port: u16) -> String {
    format!("http://127.0.0.1:{port}/apis/ccompat/v6")
}

/// Returns the table that names the stack's registry.
pub fn registry_table() -> String {
    format!("\n[registry]\nurl = '{}'\n", registry_url(port("REGISTRY")))
}

/// `produce.py` says what a job has.
pub fn produce(deployment: &Deployment, mut job: Value) {
    job["brokers"] = json!(format!("127.0.0.1:{}", port("KAFKA")));
    (job["registry"], job["topic"]) = (json!(registry_url(port("REGISTRY"))), json!(deployment.topic));
    let mut python = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/confluent/bin/python"));
    let python = python.args(["-c", include_str!("produce.py")]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = python.spawn().expect("Confluent's client is missing; run these tests with ops/test");
    child.stdin.take().unwrap().write_all(job.to_string().as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

pub fn produce_values(deployment: &Deployment, schema: Value, values: impl IntoIterator<Item = Value>) {
    let records: Value = values.into_iter().map(|value| json!({ "value": value })).collect();
    produce(deployment, json!({ "value": schema, "records": records }));
}

pub fn avro_record(name: &str, fields: Value) -> Value {
    let field = |(name, of_type): (&String, &Value)| json!({ "name": name, "type": of_type });
    json!({ "type": "record", "name": name, "fields": fields.as_object().unwrap().iter().map(field).collect::<Value>() })
}
