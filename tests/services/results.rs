//! The newest, the greatest and the absent of a window's results, an analyzer's steps and keys, CSV, and `ttl`.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use serde_json::{Value, json};
use tidemark::analyzer::{Analyzer, Question};
use tidemark::results::Results;
use tidemark::series::{Items, Range};
use tidemark::{Span, Time};

use crate::harness::*;
use crate::naive;
use crate::proxy::{Mode, Proxy};

const START: i64 = 1_569_837_600_000;
const MINUTE: i64 = 60_000;

/// Asks the command line and HTTP, which must agree. HTTP gives seven items at a time.
fn ask(deployment: &Deployment, worker: &Worker, what: &str, options: &[&str]) -> Vec<Value> {
    let flags: Vec<_> = options.iter().map(|option| format!("--{option}")).collect();
    let words = ["query"].into_iter().chain(what.split('/')).chain(flags.iter().map(String::as_str));
    let lines = deployment.lines(&Vec::from_iter(words));
    let limit = if what.starts_with("window") { "&limit=7" } else { "" };
    let (mut items, mut after) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = after {
        let (status, body) = get(&format!("{}/v1/{what}?{}{limit}{cursor}", worker.url(), options.join("&")), &[]);
        let page: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(status, 200, "{body}");
        items.extend(page["items"].as_array().unwrap().iter().cloned());
        after = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    assert_eq!(items, lines, "{options:?}");
    lines
}

fn read(items: tidemark::Result<Items>) -> Vec<Value> {
    block_on(items.unwrap().parsed().try_collect()).unwrap()
}

#[test]
fn latest_top_and_fill_agree_with_the_events_through_every_interface() {
    let shop = Deployment::new(
        1,
        "time = 'ts'\n[window.w]\ntumbling = '1m'\nkey = 'k'\nvalues = { n = 'count', total.sum = 'v' }",
    );
    let (random, mut totals, mut events) = (&mut fastrand::Rng::with_seed(1), BTreeMap::new(), Vec::new());
    // The key `k0` has more windows than a page, in several buckets. The others stop at different times.
    for minute in 0..1500 {
        for key in (0..30).filter(|key| *key == 0 || (minute % 97 < 3 && minute < key * 50)) {
            let value = random.i64(-3..3);
            totals.insert((START + minute * MINUTE, format!("k{key}")), value);
            events.push(json!({ "ts": START + minute * MINUTE, "k": format!("k{key}"), "v": value }));
        }
    }
    shop.send_all(events);
    shop.catch_up();
    let (worker, results) = (shop.start(), block_on(Results::open(&shop.config(), "w")).unwrap());
    let brief = |records: &[Value]| {
        let one = |record: &Value| {
            (naive::bounds(record).1, record["key"].as_str().unwrap().to_owned(), record["values"]["total"].as_i64())
        };
        records.iter().map(one).collect::<Vec<_>>()
    };
    let within = |from: i64, to: i64| {
        let own =
            totals.iter().filter(move |((start, _), _)| (START + from * MINUTE..START + to * MINUTE).contains(start));
        own.map(|((start, key), total)| (*start, key.clone(), Some(*total)))
    };
    let [from, to] = ["from", "to"].map(|name| move |minute: i64| format!("{name}={}", START + minute * MINUTE));
    let range = |from: i64, to: i64| {
        Range::all().from(Time::from_millis(START + from * MINUTE)).to(Time::from_millis(START + to * MINUTE))
    };

    assert_eq!(
        brief(&read(results.read(Some("k0"), Range::all()))),
        Vec::from_iter(within(0, 1500).filter(|one| one.1 == "k0"))
    );
    for (first, end) in [(0, 1500), (100, 777), (96, 99)] {
        let newest: BTreeMap<_, _> = within(first, end).map(|one| (one.1.clone(), one)).collect();
        let found = ask(&shop, &worker, "window/w", &["latest", &from(first), &to(end)]);
        assert_eq!(brief(&found), Vec::from_iter(newest.values().cloned()));
        assert_eq!(read(results.latest(None, range(first, end))), found);
        assert_eq!(brief(&read(results.latest(Some("k20"), range(first, end)))), [newest["k20"].clone()]);
    }
    assert!(ask(&shop, &worker, "window/w", &["latest", "key=nobody"]).is_empty());

    let mut ranked = Vec::from_iter(within(95, 102));
    ranked.sort_by_key(|(start, _, total)| (*start, std::cmp::Reverse(*total)));
    let best: Vec<_> = ranked.chunk_by(|a, b| a.0 == b.0).flat_map(|window| window.iter().take(4).cloned()).collect();
    let found = ask(&shop, &worker, "window/w", &["top=4", "by=total", &from(95), &to(102)]);
    assert_eq!((brief(&found), read(results.top(4, "total", range(95, 102)))), (best, found));
    let mut newest = brief(&read(results.latest(None, Range::all())));
    newest.sort_by_key(|(.., total)| std::cmp::Reverse(*total));
    assert_eq!(brief(&ask(&shop, &worker, "window/w", &["latest", "top=9", "by=total"])), newest[..9]);

    let filled = ask(&shop, &worker, "window/w", &["fill", "key=k3", &from(90), &to(110)]);
    let expected = (90..110).map(|minute| (START + minute * MINUTE, "k3".to_owned()));
    assert_eq!(brief(&filled), Vec::from_iter(expected.map(|at| (at.0, at.1.clone(), totals.get(&at).copied()))));
    assert_eq!(json!([filled[0]["kind"], filled[0]["values"]]), json!(["empty", { "n": 0, "total": null }]));
    assert_eq!(read(results.filled(Some("k3"), range(90, 110))), filled);
    // Nothing is known of the future, or of what no worker has reached.
    let output = shop.call(&["query", "window", "w", "--fill", "--key", "k3", "--from", "-3m", "--to", "+1h"]);
    assert!((1..=3).contains(&output.stdout.iter().filter(|byte| **byte == b'\n').count()));
    assert!(str::from_utf8(&output.stderr).unwrap().contains("may be waiting for a worker"));

    for (options, cause) in
        [("--top 3", "with `by`"), ("--top 3 --by x", "one of `n`, `total`"), ("--fill", "give `key`")]
    {
        let words = ["query", "window", "w"].into_iter().chain(options.split(' '));
        assert!(shop.refusal(&Vec::from_iter(words)).contains(cause), "{options}");
    }
}

#[test]
fn the_newest_of_many_rare_keys_are_found_without_a_request_for_each() {
    const DAY: i64 = 1440 * MINUTE;
    let mut shop = Deployment::new(1, "time = 'ts'\n[window.w]\ntumbling = '1d'\nkey = 'k'");
    let event = |day: i64, key: i64| json!({ "ts": START + day * DAY, "k": format!("rare key {key:04}") });
    shop.send_all((0..5).flat_map(|day| (0..8000).map(move |key| event(day, key))).chain([event(30, 0)]));
    shop.catch_up();
    let proxy = Proxy::to(shop.cassandra_port);
    shop.cassandra_port = proxy.port;
    let results = block_on(Results::open(&shop.config(), "w")).unwrap();

    proxy.set(Mode::Count("rare key"));
    let (newest, requests) = (read(results.latest(None, Range::all())), proxy.take_count());
    let days = newest.iter().map(|record| (naive::bounds(record).1 - START).div_euclid(DAY) + 1);
    assert!(days.eq([30].into_iter().chain([4; 7999])));
    assert!((1..2000).contains(&requests), "{requests} requests named a key");
}

#[test]
fn steps_and_keys_add_up_and_csv_keeps_text_as_text() {
    let tables = "time = 'ts'\n[window.w]\ntumbling = '1h'\nkey = 'k'\nvalues = { total.sum = 'v', state.last = 'k' }
        [analyzer.sum]\nkey = 'k'\nweight = 'v'\nkeep = '1h'\n[analyzer.hits]\nkind = 'pv'\nkey = 'k'\nkeep = '1h'
        [analyzer.top]\nkind = 'topk'\nof = 'k'\nbucket = '1m'\nkeep = '1h'";
    let shop = Deployment::new(1, tables);
    let events = [(0, "=1+1", -1), (1, "a,b", 2), (59, "a,b", 4), (60, "=1+1", -8), (200, "a,b", 16)];
    shop.send_all(events.map(|(second, key, value)| json!({ "ts": START + second * 1000, "k": key, "v": value })));
    shop.catch_up();
    let (worker, from) = (shop.start(), format!("from={START}"));
    let answers = |name: &str, options: &[&str]| {
        let brief = |one: Value| json!([one["key"], (naive::millis(&one["from"]) - START) / 1000, one["value"]]);
        ask(&shop, &worker, &format!("analyzer/{name}"), options).into_iter().map(brief).collect::<Value>()
    };
    assert_eq!(
        answers("sum", &[&from, "step=1m"]),
        json!([[null, 0, 5], [null, 60, -8], [null, 120, 0], [null, 180, 16]])
    );
    assert_eq!(answers("sum", &[&from, "by-key"]), json!([["=1+1", 0, -9], ["a,b", 0, 22]]));
    assert_eq!(
        answers("hits", &[&from, "by-key", "step=2m"]),
        json!([["=1+1", 0, 2], ["a,b", 0, 2], ["=1+1", 120, 0], ["a,b", 120, 1]])
    );
    assert_eq!(answers("hits", &[&from, &format!("to={}", START + 500), "by-key"]), json!([["=1+1", 0, 1]]));
    assert!(shop.refusal(&["query", "analyzer", "sum", "--step", "90s"]).contains("steps of 1m"));

    let csv = |what: &str, options: &str| {
        let words = ["query"].into_iter().chain(what.split('/')).map(String::from);
        let words: Vec<_> = words.chain(options.split('&').map(|option| format!("--{option}"))).collect();
        let text = String::from_utf8(shop.call(&Vec::from_iter(words.iter().map(String::as_str))).stdout).unwrap();
        assert_eq!(get(&format!("{}/v1/{what}?{options}", worker.url()), &[]), (200, text.clone()));
        text
    };
    let hour = "2019-09-30T10:00:00Z,2019-09-30T11:00:00Z";
    let windows = format!(
        "start,end,key,kind,revision,total,state\n{hour},'=1+1,on_time,0,-9,'=1+1\n{hour},\"a,b\",on_time,0,22,\"a,b\"\n"
    );
    assert_eq!(csv("window/w", "format=csv"), windows);
    let results = block_on(Results::open(&shop.config(), "w")).unwrap();
    assert_eq!(
        block_on(results.read(None, Range::all()).unwrap().into_csv().try_collect::<String>()).unwrap(),
        windows
    );
    let (top, question) =
        (Analyzer::open(&shop.config(), "top").unwrap(), Question::between(Some(Time::from_millis(START)), None));
    let ranking = top.to_csv(&block_on(top.query_each(&question.step(Span::from_seconds(120)))).unwrap());
    assert_eq!(csv("analyzer/top", &format!("format=csv&step=2m&{from}")), ranking);
    assert!(
        ranking.starts_with("key,from,to,rank,item,score\n,2019-09-30T10:00:00Z,2019-09-30T10:02:00Z,1,'=1+1,2\n"),
        "{ranking}"
    );
}

#[test]
fn results_expire_in_both_tables_and_the_topic_follows_the_longest_ttl() {
    let tables = "time = 'ts'\n[window.a]\ntumbling = '1m'\nttl = '1h'\n[window.b]\ntumbling = '1h'\n";
    let mut shop = Deployment::new(1, tables);
    let settings = |shop: &Deployment| {
        let topic = format!("{}.results", shop.name);
        let found = block_on(admin().describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new()));
        let found = found.unwrap().remove(0).unwrap();
        ["cleanup.policy", "retention.ms", "max.message.bytes"]
            .map(|name| found.get(name).unwrap().value.clone().unwrap())
    };
    shop.send_all([json!({ "ts": START })]);
    shop.catch_up();
    for table in ["window_a", "by_key_window_a"] {
        let left = shop.cql::<(i32,)>(&format!("SELECT TTL(item) FROM KEYSPACE.{table}"));
        assert!(matches!(left[..], [(3000..=3600,)]), "{left:?}");
    }
    let drop_b = |shop: &Deployment| String::from_utf8(shop.call(&["drop", "window", "b", "--yes"]).stderr).unwrap();
    assert!(drop_b(&shop).contains(".results still holds its results, for ever"));
    let before = settings(&shop);

    shop.tables += "ttl = '2d'";
    shop.catch_up();
    until("the topic deletes", || settings(&shop) == ["compact,delete", "172800000", &before[2]]);
    let said = drop_b(&shop);
    let (until_text, _) =
        said.split_once("still holds its results, until about ").expect(&said).1.split_once('\n').unwrap();
    assert!((naive::millis(&json!(until_text)) - now() - 172_800_000).abs() < 600_000, "{said}");

    shop.tables = tables.replace("ttl = '1h'", "");
    shop.catch_up();
    // What was written under the old `ttl` may be gone, so no gap passes for a window with no events.
    let output = shop.call(&["query", "window", "a", "--fill", "--from", "-3h", "--to", "-2h"]);
    assert!(output.stdout.is_empty() && str::from_utf8(&output.stderr).unwrap().contains("may have expired"));
    until("the topic keeps results again", || settings(&shop)[0] == "compact");
}
