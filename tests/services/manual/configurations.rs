//! Runs each example of a configuration on events that have its fields, and asks each of its tables for a result.

use jiff::Timestamp;
use serde_json::{Value, json};
use toml::Table;

use super::{Block, blocks_in};
use crate::harness::*;

/// An example that names one of these hosts cannot run here. `tests/docs.rs` checks that it is valid.
const OTHER_HOSTS: [&str; 2] = ["kafka-1:9093", "login.example.com"];
/// A replay takes far less time than a worker, and contacts no Alertmanager.
const REPLAYED_TABLES: [&str; 3] = ["window", "alert", "alertmanager"];
const WORKER_TABLES: [&str; 5] = ["window", "alert", "series", "analyzer", "worker"];
const WORKERS_AT_ONCE: usize = 3;

struct Example {
    block: Block,
    /// This is the rest of `[stream.s]`, and the tables after it.
    text: String,
    /// These are the tables other than the stream.
    tables: Table,
}

impl Example {
    /// The test gives the deployment, the stream and its topic their names.
    fn of(block: Block) -> Example {
        let is_stream_header = |line: &str| line.starts_with("[stream.") && line.matches('.').count() == 1;
        let is_naming =
            |line: &str| is_stream_header(line) || line.starts_with("name =") || line.starts_with("topics =");
        let time = if block.text.contains("\ntime =") { "" } else { "time = 'ts'\n" };
        let text =
            time.to_owned() + &String::from_iter(block.text.split_inclusive('\n').filter(|line| !is_naming(line)));
        Example { block, tables: tables_of(&text), text }
    }

    fn has_only(&self, kinds: &[&str]) -> bool {
        self.tables.keys().all(|kind| kinds.contains(&kind.as_str()))
    }

    fn needs_worker(&self) -> bool {
        !self.has_only(&REPLAYED_TABLES) || self.tables.is_empty() || self.text.contains("backfill")
    }

    fn names(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.tables.get(kind).into_iter().flat_map(|tables| tables.as_table().unwrap().keys().map(String::as_str))
    }

    fn replay(&self) {
        let folder = tempfile::tempdir().unwrap();
        let config = format!("name = 'n'\n[stream.s]\ntopics = 't'\n{}", self.text);
        std::fs::write(folder.path().join("tidemark.toml"), config).unwrap();
        std::fs::write(folder.path().join("events"), String::from_iter(events().map(|event| format!("{event}\n"))))
            .unwrap();
        let mut replay = std::process::Command::new(env!("CARGO_BIN_EXE_tidemark"));
        let output =
            replay.args(["replay", "events", "--config", "tidemark.toml"]).current_dir(&folder).output().unwrap();
        let (records, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success() && !log.contains("no event has had") && !log.contains("unusable"), "{log}");
        for kind in ["window", "alert"] {
            for name in self.names(kind) {
                assert!(records.contains(&format!(r#""{kind}":"{name}""#)), "{name} gave nothing: {log}");
            }
        }
    }

    fn run_worker(mut self) {
        assert!(self.has_only(&WORKER_TABLES), "the example names a service that the tests may not have");
        let mut deployment = Deployment::new(1, &self.text);
        if let Some(scratch) = self.tables.get("worker").and_then(|worker| worker.get("scratch")?.as_str()) {
            deployment.tables = self.text.replace(scratch, deployment.folder.path().join("scratch").to_str().unwrap());
        }
        // Settings need a table to act on.
        if self.has_only(&["worker"]) {
            deployment.tables +=
                if self.tables.is_empty() { "[analyzer.all]" } else { "[window.all]\ntumbling = '1m'" };
            self.tables = tables_of(&deployment.tables);
        }
        deployment.send_all(events());
        deployment.catch_up();
        assert_eq!(deployment.status("problem"), [Value::Null; 0]);
        for name in self.names("window") {
            assert!(!deployment.lines(&["query", "window", name]).is_empty(), "{name} has no result");
        }
        for name in self.names("series") {
            let index = self.tables["series"][name].get("index").map(|field| event(0)[field.as_str().unwrap()].clone());
            let mut query = vec!["query", "series", name];
            query.extend(index.iter().flat_map(|value| ["--index", value.as_str().unwrap()]));
            assert!(!deployment.lines(&query).is_empty(), "{name} has no item");
        }
        for name in self.names("analyzer") {
            let value = deployment.latest(name, &[]).unwrap();
            assert!(![json!(0), json!([]), json!(null)].contains(&value), "{name} gives {value}");
        }
    }
}

fn tables_of(text: &str) -> Table {
    let mut tables: Table = format!("[stream.s]\n{text}").parse().unwrap();
    tables.remove("stream");
    tables
}

/// The event has every field that an example names, and passes every filter.
fn event(number: i64) -> Value {
    let time = Timestamp::from_second((now() / 3_600_000 - 3) * 3600 + number).unwrap();
    let in_berlin = time.in_tz("Europe/Berlin").unwrap().strftime("%d.%m.%Y %H:%M:%S").to_string();
    json!({
        "ts": time.as_millisecond(), "date": in_berlin, "order_id": number,
        "page": "/home", "endpoint": "/v1/pay", "service": "checkout", "sensor": "boiler", "referrer": "search",
        "user": "u7", "user.plan": "team", "country": "DE", "method": "GET", "status": "503",
        "bytes": 700, "latency_ms": 48, "price": 60, "quantity": 2, "total": 120,
    })
}

fn events() -> impl Iterator<Item = Value> {
    (0..30).map(event)
}

/// Returns the examples that need a worker, or those that do not.
fn examples(needs_worker: bool) -> Vec<Example> {
    let local = blocks_in("toml").into_iter().filter(|block| !OTHER_HOSTS.iter().any(|host| block.text.contains(host)));
    let examples = Vec::from_iter(local.map(Example::of).filter(|example| example.needs_worker() == needs_worker));
    assert!(!examples.is_empty());
    examples
}

/// Runs each example in a thread that is named for its page, so that a failure says where it is.
fn run_all(examples: Vec<Example>, at_once: usize, run: fn(Example)) {
    let mut running = std::collections::VecDeque::new();
    for example in examples {
        let thread = std::thread::Builder::new().name(format!("{}:\n{}", example.block.page, example.block.text));
        running.push_back(thread.spawn(move || run(example)).unwrap());
        if running.len() == at_once {
            running.pop_front().unwrap().join().unwrap();
        }
    }
    running.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn the_examples_of_windows_and_alerts_give_results_in_a_replay() {
    run_all(examples(false), 1, |example| example.replay());
}

#[test]
fn the_other_examples_give_results_in_a_worker() {
    run_all(examples(true), WORKERS_AT_ONCE, Example::run_worker);
}
