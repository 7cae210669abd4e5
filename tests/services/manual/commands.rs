//! Runs the shell commands and the statements of the reference pages, on a deployment that has the names they use.

use std::process::Command;

use scylla::value::Row;
use serde_json::{Value, json};

use super::{Block, RECIPES, TUTORIAL, blocks_in};
use crate::confluent::{avro_record, produce_values, registry_url};
use crate::harness::*;
use crate::postgres::postgres;

/// A command or statement that holds one of these is not run.
const EXEMPT: [&str; 6] = [
    // These install programs.
    "cargo install ",
    "micromamba create ",
    // This one runs these tests, and `page.rs` runs the next.
    "ops/test",
    "ops/demo ",
    // A benchmark takes many minutes.
    "ops/bench/",
    // Only ScyllaDB has tablets.
    "AND tablets",
];
/// Every other command must give an answer.
const SILENT: [&str; 4] = ["mkdir ", "tidemark drop ", "tidemark feed ", "tidemark run"];
const POSTGRES_PAGE: &str = "docs/events.md";

/// Left alone, `curl` and `redis-cli` exit with 0 after an error, and a worker never exits.
const PRELUDE: &str = r#"set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
redis-cli() { command redis-cli -e -p "$REDIS_PORT" "$@"; }
tidemark() { if [ "$1" = run ]; then "$PROGRAM" "$@" --until-caught-up; else "$PROGRAM" "$@"; fi; }
"#;

const TABLES: &str = "time = 'ts'
    [window]
    views_5m = { tumbling = '5m', key = 'page' }
    [series]
    by_page = { index = 'page', bucket = '1h' }
    [analyzer]
    views = { key = 'page' }
    hits = { kind = 'pv', key = 'page' }
    visitors = { kind = 'uv', key = 'page', of = 'user' }
    pages = { kind = 'topk', of = 'page' }
    latency = { kind = 'quantile', of = 'latency_ms' }";
/// The pages' examples begin at 2026-09-30T10:00:00Z.
const START: i64 = 1_790_762_400_000;

fn view(ts: i64) -> Value {
    json!({ "ts": ts, "page": "/home", "user": "u7", "latency_ms": 1200 })
}

fn is_due(command: &&str) -> bool {
    !command.trim().is_empty() && !EXEMPT.iter().any(|text| command.contains(text))
}

fn statements(is_on_page: impl Fn(&str) -> bool) -> Vec<String> {
    let blocks = blocks_in("sql").into_iter().filter(|block| is_on_page(&block.page));
    blocks.flat_map(|block| Vec::from_iter(block.text.split(';').filter(is_due).map(String::from))).collect()
}

fn is_empty_answer(answer: &str) -> bool {
    // `redis-cli` prints an empty line for a key that is missing, and counts it as 0.
    answer.lines().next().is_none_or(str::is_empty) || answer == "0\n" || answer.contains(r#""items":[]"#)
}

/// Runs each line in a folder of the block's own. `addresses` has what stands in for the page's names and ports.
fn run(block: &Block, shop: &Deployment, addresses: &[(&str, String)]) {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("tidemark.toml");
    std::fs::copy(shop.config_file(), &config).unwrap();
    std::fs::write(folder.path().join("events.jsonl"), format!("{}\n{}\n", view(START + 9000), view(START))).unwrap();
    let shell = |command: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{PRELUDE}{command}")]).current_dir(&folder).env_remove("TIDEMARK_CONFIG");
        output_of(bash.env("PROGRAM", &shop.program).env("HOME", folder.path()))
    };
    for line in block.text.lines().filter(is_due) {
        let command = addresses.iter().fold(line.to_owned(), |line, (shown, own)| line.replace(shown, own));
        let mut answer = shell(&command);
        if let Some((_, file)) = line.split_once(" > ") {
            answer = shell(&format!("cat {file}"));
        }
        let is_silent = SILENT.iter().any(|start| line.starts_with(start));
        assert!(is_silent || !is_empty_answer(&answer), "`{line}` in {} gave {answer:?}", block.page);
        if line.starts_with("tidemark init ") {
            // The proposal's name and port would be shared with other tests.
            let renamed = answer.replace(r#"name = "analytics""#, &format!("name = '{}'", shop.name));
            std::fs::write(&config, format!("{renamed}\n[http]\n{}", shop.http_settings)).unwrap();
        }
    }
}

#[test]
fn the_commands_of_the_reference_pages_give_answers() {
    let mut shop = Deployment::new(1, TABLES);
    let worker = shop.start();
    shop.send_all((0..7).map(|minute| view(START + minute * 60_000)).chain([json!({ "page": "/undated" })]));
    shop.await_read(8);
    shop.await_record("results", "on_time");
    let orders = format!("{}-orders", shop.name);
    let addresses = [
        (" shop:", format!(" {}:", shop.name)),
        ("localhost:9464", worker.url().trim_end_matches('/').into()),
        ("--topic orders", format!("--topic {orders}")),
        ("http://127.0.0.1:8081", registry_url(port("REGISTRY"))),
    ];
    let mut blocks = blocks_in("sh");
    blocks.retain(|block| ![TUTORIAL, RECIPES].contains(&block.page.as_str()));
    let mut run_those_with = |text: &str, shop: &Deployment| {
        blocks.extract_if(.., |block| block.text.contains(text)).for_each(|block| run(&block, shop, &addresses));
    };

    let queries = statements(|page| page != POSTGRES_PAGE);
    assert!(!queries.is_empty());
    for query in queries {
        assert!(!shop.cql::<Row>(&query.replace(" shop.", " KEYSPACE.")).is_empty(), "{query} finds nothing");
    }
    run_those_with("redis-cli ", &shop);

    // This comes second, because an event of today makes the analyzers forget the older ones.
    shop.send_all([view(now())]);
    shop.await_read(9);
    run_those_with("curl ", &shop);
    worker.stop();

    let views = std::mem::replace(&mut shop.topic, orders);
    shop.create_topic(&shop.topic, 1, &[]);
    let schema = avro_record("Order", json!({ "ts": "long", "shop": "string" }));
    let order = |second: i64| json!({ "ts": START + second * 1000, "shop": "north" });
    produce_values(&shop, json!({ "avro": schema }), (0..9).map(order));
    shop.topic = views;
    blocks.sort_by_key(|block| block.text.contains("tidemark drop "));
    assert!(!blocks.is_empty());
    blocks.iter().for_each(|block| run(block, &shop, &addresses));
}

#[test]
fn the_statement_for_postgresql_makes_it_send_whole_rows() {
    let folder = tempfile::tempdir().unwrap();
    let (statements, answer) = (statements(|page| page == POSTGRES_PAGE).join(";"), folder.path().join("answer"));
    let identity = "SELECT relreplident FROM pg_class WHERE relname = 'orders'";
    let script =
        format!("CREATE TABLE orders (id int); {statements}; COPY ({identity}) TO '{}';\n\n", answer.display());
    postgres(folder.path(), &script);
    assert_eq!(std::fs::read_to_string(answer).unwrap(), "f\n");
}
