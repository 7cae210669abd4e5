//! How the clients of the three services fail, and what they say.

use std::net::TcpListener;

use serde_json::Value;

use crate::harness::*;
use crate::story::VIEWS;

#[test]
fn a_service_that_is_not_there_is_reported_in_plain_words() {
    let mut deployment = Deployment::new(1, VIEWS);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    (deployment.cassandra_port, deployment.redis_port) = (closed, closed);
    let file = deployment.config_file();
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, text.replace(&format!(":{}'", port("KAFKA")), &format!(":{closed}'"))).unwrap();

    let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_tidemark"));
    let printed = String::from_utf8(check.arg("check").arg("--config").arg(file).output().unwrap().stdout).unwrap();
    let findings = printed.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap()["detail"].clone());
    let absent = |service| format!("{service} at 127.0.0.1:{closed} is not available: nothing listens there");
    let kafka = absent("Kafka") + ", or it cuts the connection, as it does if security.protocol is wrong";
    assert_eq!(findings.collect::<Vec<_>>(), [kafka, absent("Cassandra"), absent("Redis")]);
}
