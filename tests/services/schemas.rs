//! Avro, Protobuf and JSON Schema, written by Confluent's serializers through a real registry, or read by a schema file.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::confluent::*;
use crate::harness::*;
use crate::naive::{Event, Traffic, Window};
use crate::proxy::{Mode, Proxy};

const TS: i64 = 1_569_837_600_000;
const PAGES: &str = "time = 'ts'\n[window.w]\ntumbling = '1m'\nkey = 'page'\nallowed_lateness = '0s'\n";

fn view_schema() -> Value {
    let ts = json!({ "type": "long", "logicalType": "timestamp-millis" });
    json!({ "avro": avro_record("View", json!({ "ts": ts, "page": "string", "unread": "int" })) })
}

fn view(ts: i64, page: &str) -> Value {
    json!({ "ts": ts, "page": page, "unread": 7 })
}

fn feed(deployment: &Deployment, lines: &str, flags: &[&str]) -> Result<Vec<Value>, String> {
    let file = deployment.folder.path().join("lines.jsonl");
    std::fs::write(&file, lines).unwrap();
    deployment.try_lines(&[&["feed", file.to_str().unwrap()], flags].concat())
}

#[test]
fn one_topic_of_every_format_equals_the_recomputation_and_is_rebuilt() {
    let redis = OwnRedis::start();
    let window = Window::all_kinds(1000).swap_remove(0);
    let tables = "time = 'ts'\nwatermark_delay = '1s'\n[analyzer.all]\nwindow = '1d'\n";
    let mut deployment = Deployment::new(2, &(tables.to_owned() + &window.toml() + &registry_table()));
    deployment.redis_port = redis.port;
    let traffic = Traffic { count: 900, partitions: 2, pages: 5, start: TS, spacing: 50, disorder: 20_000 };
    let mut events = traffic.events(&mut fastrand::Rng::with_seed(3));
    events.iter_mut().for_each(|event| event.has_dash = false);

    let fields = json!({
        "id": "long", "ts": { "type": "long", "logicalType": "timestamp-millis" }, "page": ["null", "string"],
        "user": "string", "amount": ["null", "long"], "price": ["null", "double"], "parts": { "type": "array", "items": "int" },
    });
    let evolved: Value = fields.as_object().unwrap().clone().into_iter().rev().collect();
    let proto = json!({
        "common.proto": r#"syntax = "proto3"; package t; message Unused { int32 n = 1; }"#,
        "event.proto": r#"syntax = "proto3"; package t; import "common.proto"; import "google/protobuf/wrappers.proto";
            message First { Unused unused = 1; }
            message Outer { map<string, string> tags = 1; message Event {
              int64 id = 1; int64 ts = 2; optional string page = 3; string user = 4; google.protobuf.Int64Value amount = 5;
              oneof cost { double price = 6; string note = 7; } repeated int32 parts = 8; } }"#,
    });
    let schemas = [
        json!({ "avro": avro_record("Event", fields) }),
        json!({ "avro": avro_record("Event", evolved), "header": true }),
        json!({ "proto": proto, "message": "t.Outer.Event", "subject": "proto" }),
        json!({ "proto": proto, "message": "t.Outer.Event", "subject": "proto", "header": true }),
        json!({ "json": { "$schema": "http://json-schema.org/draft-07/schema#", "title": "Event", "type": "object" }, "subject": "json" }),
    ];
    let mut runs = events.chunks(160);
    for (schema, run) in schemas.into_iter().zip(&mut runs) {
        let record = |event: &Event| json!({ "partition": event.partition, "value": event.json() });
        produce(&deployment, json!({ "value": schema, "records": run.iter().map(record).collect::<Value>() }));
    }
    deployment.send_events(runs.next().unwrap());
    deployment.catch_up();
    window.judge(&events, 1000, &deployment.records("results"), &deployment.records("late")).unwrap();
    assert_eq!(deployment.messages("dead").len(), 0);

    redis.run::<()>(&["FLUSHALL"]);
    deployment.catch_up();
    assert_eq!(deployment.latest("all", &[]), Some(json!(events.len())));
}

#[test]
fn a_live_avro_topic_with_references_gives_a_first_result_after_init_and_run() {
    let mut deployment = Deployment::new(1, "");
    let references = [
        json!({ "type": "enum", "name": "geo.Region", "symbols": ["EU", "US"] }),
        avro_record("geo.Place", json!({ "region": "geo.Region" })),
    ];
    let ts = json!({ "type": "long", "logicalType": "timestamp-millis" });
    let schema = avro_record("Reading", json!({ "ts": ts, "device": "string", "bytes": "int", "place": "geo.Place" }));
    let reading =
        |n: i64| json!({ "ts": TS + n, "device": format!("d{}", n % 2), "bytes": 10, "place": { "region": "US" } });
    produce_values(&deployment, json!({ "avro": schema, "references": references }), (0..60).map(reading));

    let (brokers, url) = (format!("127.0.0.1:{}", port("KAFKA")), registry_url(port("REGISTRY")));
    let init = ["init", "--topic", &deployment.topic, "--brokers", &brokers];
    assert!(deployment.refusal(&init).contains("add a [registry] table with its `url`, as --registry URL does"));
    let with_login = deployment.call(&[&init[..], &["--registry", &url.replace("//", "//u:sesame@")]].concat());
    let proposed = String::from_utf8(with_login.stdout).unwrap();
    assert!(proposed.contains(&format!("[registry]\nurl = \"{url}\"")) && !proposed.contains("sesame"), "{proposed}");

    let (_, tables) = proposed.split_once(&format!("topics = [\"{}\"]\n", deployment.topic)).unwrap();
    deployment.tables = tables.to_owned() + &registry_table();
    deployment.catch_up();
    let window = deployment.lines(&["query", "window", "per_minute", "--key", "d1"]);
    assert_eq!(window[0]["values"], json!({ "count": 30, "total": 300 }));
    let last = json!({ "ts": "2019-09-30T10:00:00.059Z", "device": "d1", "bytes": 10, "place": { "region": "US" } });
    assert_eq!(deployment.lines(&["query", "series", "items", "--reverse", "--limit", "1"])[0]["item"], last);
    assert_eq!(deployment.lines(&["sample", "--limit", "1"]), [last]);
}

#[test]
fn dead_letters_say_which_fault_and_can_be_mended_and_late_records_are_whole() {
    let mut deployment =
        Deployment::new(1, &format!("fields.key = 'record_key()'\n{}", PAGES.replace("'page'", "'key.page'")));
    let record = |ts| json!({ "key": { "page": "/a" }, "value": view(ts, "/a") });
    let (key, far) = (json!({ "avro": avro_record("Key", json!({ "page": "string" })) }), now() + 86_400_000);
    let records = [TS + 100_000, TS + 100_001, TS, far].map(record);
    produce(&deployment, json!({ "key": key, "value": view_schema(), "records": records }));
    assert!(String::from_utf8(deployment.call(&["sample"]).stderr).unwrap().contains("add a [registry] table"));

    deployment.tables += &registry_table();
    let id = get(&format!("{}/subjects/{}-value/versions/1", registry_url(port("REGISTRY")), deployment.topic), &[]).1;
    let id = (serde_json::from_str::<Value>(&id).unwrap()["id"].as_i64().unwrap() as i32).to_be_bytes();
    for value in [
        &[0, 0x7f, 0, 0, 0, 2][..],
        &[1; 20],
        &[&[0][..], &id, &[2, 40, b'/']].concat(),
        &[&[3, 0][..], &[0xee; 30]].concat(),
    ] {
        deployment.produce(BaseRecord::to(&deployment.topic).payload(value));
    }
    deployment.flush();
    deployment.catch_up();
    let late = deployment.await_record("late", "too_late");
    assert_eq!(
        json!([late["key"], late["event"]]),
        json!(["/a", { "ts": "2019-09-30T10:00:00Z", "page": "/a", "unread": 7 }])
    );

    let mut dead = deployment.lines(&["watch", "dead", "--from-start", "--until-end"]);
    dead.sort_by_key(|letter| letter["source"]["offset"].as_i64());
    let causes = [
        "after its record's timestamp",
        "no schema with the id 2130706432",
        "id 01010101-",
        "the field `page` is cut short",
        "AWS Glue",
    ];
    assert_eq!(dead.len(), causes.len());
    dead.iter()
        .zip(causes)
        .for_each(|(letter, cause)| assert!(letter["reason"].as_str().unwrap().contains(cause), "{letter}"));
    assert_eq!(dead[0]["key"], r#"{"page":"/a"}"#);

    let mut mended: Value = serde_json::from_str(dead[0]["value"].as_str().unwrap()).unwrap();
    mended["ts"] = json!("2019-09-30T10:01:41Z");
    let refusal = feed(&deployment, &format!("{mended}\n{{\"ts\": 1}}"), &["--key", "page"]).unwrap_err();
    assert!(refusal.contains("line 2 does not fit") && refusal.contains("the field `page` is missing"), "{refusal}");
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "w", "--key", "/a"])[0]["values"]["count"], 3);
}

#[test]
fn schema_files_read_and_feed_bare_records_beside_json() {
    let proto = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; import "shared/page.proto";
        message Other {} message View { google.protobuf.Timestamp ts = 1; Page page = 2; int32 unread = 3; }"#;
    let files =
        [("view.avsc", "", view_schema()["avro"].to_string()), ("shared/view.proto", "message = 'View'", proto.into())];
    for (name, message, text) in files {
        let deployment = Deployment::new(1, &format!("schema = '{name}'\n{message}\n{PAGES}"));
        let folder = deployment.folder.path();
        std::fs::create_dir(folder.join("shared")).unwrap();
        std::fs::write(folder.join("shared/page.proto"), r#"syntax = "proto3"; enum Page { home = 0; }"#).unwrap();
        std::fs::write(folder.join(name), format!("\u{feff}{text}\r\n")).unwrap();
        let event = json!({ "ts": "2019-09-30T10:00:00Z", "page": "home", "unread": 0 });
        feed(&deployment, &format!("{event}\n{event}"), &[]).unwrap();
        deployment.send_all([event.clone()]);
        deployment.produce(BaseRecord::to(&deployment.topic).payload(b"\x0a\x7f"));
        deployment.flush();
        deployment.catch_up();
        assert_eq!(deployment.lines(&["sample"]), vec![event; 3]);
        assert_eq!(deployment.lines(&["query", "window", "w", "--key", "home"])[0]["values"]["count"], 3);
        assert_eq!(
            deployment.messages("dead").iter().map(|letter| letter.payload().unwrap()).collect::<Vec<_>>(),
            [b"\x0a\x7f"]
        );
    }
}

#[test]
fn a_registry_that_is_down_holds_one_partition_and_says_so() {
    let proxy = Proxy::to(port("REGISTRY"));
    let deployment =
        Deployment::new(2, &format!("{PAGES}[analyzer.all]\n[registry]\nurl = '{}'", registry_url(proxy.port)));
    proxy.set(Mode::Down);
    deployment.send_all([view(TS, "/a")]);
    produce_values(&deployment, view_schema(), (0..3).map(|n| view(TS + n, "/a")));
    deployment.send([(0, view(TS, "/a")), (1, view(TS, "/a"))]);
    let worker = deployment.start();
    worker.await_log("Registry at http://127.0.0.1");
    deployment.await_read(2);
    deployment.send([(1, view(TS, "/a"))]);
    deployment.await_read(3);
    assert_eq!(get(&format!("{}/readyz", worker.url()), &[]).0, 503);
    assert!(deployment.refusal(&["check"]).contains("registry"));

    proxy.set(Mode::Pass);
    deployment.await_read(7);
    assert_eq!(deployment.latest("all", &[]), Some(json!(7)));
    assert_eq!((deployment.messages("dead").len(), get(&format!("{}/readyz", worker.url()), &[]).0), (0, 200));
}

/// The stack's registry has no logins and no GUIDs, so a stand-in has them.
#[test]
fn a_refusal_or_a_wrong_path_makes_no_dead_letter_and_a_guid_is_looked_up() {
    let (listener, status) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(401)));
    let (address, answer) = (listener.local_addr().unwrap(), status.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let is_right =
                request.starts_with("GET /schemas/guids/07070707-") && request.contains("Basic dTpzZXNhbWU=");
            let status = if is_right { *answer.lock().unwrap() } else { 404 };
            let body = json!({ "schema": view_schema()["avro"].to_string() });
            write!(client, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}").ok();
        }
    });
    let deployment = Deployment::new(1, &format!("{PAGES}[registry]\nurl = 'http://u:sesame@{address}/'"));
    deployment.produce(BaseRecord::to(&deployment.topic).payload(&[&[1][..], &[7; 16], &[0, 2, b'a', 0]].concat()[..]));
    deployment.flush();
    for (code, complaint) in
        [(401, "refuses the login"), (404, "does not answer as a schema registry"), (500, "answers 500")]
    {
        *status.lock().unwrap() = code;
        let worker = deployment.start();
        worker.await_log(complaint);
        assert!(!worker.log().contains("sesame"));
        worker.stop();
        assert_eq!(deployment.read(), 0);
    }
    *status.lock().unwrap() = 200;
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "w"])[0]["key"], "a");
}
