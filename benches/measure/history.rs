//! One key's results among 10,000 keys, through the library, HTTP and the CLI.

use std::process::Stdio;

use futures::TryStreamExt;
use rdkafka::producer::BaseRecord;
use tidemark::Time;
use tidemark::results::Results;
use tidemark::series::{Items, Range};

use crate::harness::*;
use crate::median_ms;

const MINUTE: i64 = 60_000;
const DAY_MINUTES: i64 = 1440;
const KEYS: usize = 10_000;

/// A month of every key's minutes would be 432 million rows. So only the keys that share Cassandra partitions with the
/// first have every minute, which makes those partitions as large as they would be. The others come once a day.
fn load(deployment: &Deployment, end: i64) {
    let shard = |key: usize| xxhash_rust::xxh3::xxh3_64(format!("\"k{key}\"").as_bytes()) % 256;
    let (all, neighbours): (Vec<_>, Vec<_>) =
        ((0..KEYS).collect(), (0..KEYS).filter(|key| shard(*key) == shard(0)).collect());
    for age in (1..=30 * DAY_MINUTES).rev() {
        for key in if age % DAY_MINUTES == 1 { &all } else { &neighbours } {
            let event = format!(r#"{{"ts":{},"k":"k{key}","bytes":{}}}"#, end - age * MINUTE, fastrand::u16(..));
            deployment.produce(BaseRecord::to(&deployment.topic).payload(event.as_bytes()));
        }
    }
    deployment.flush();
    let mut loader = deployment.start_with(&["--until-caught-up"]);
    while loader.is_running() {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}

pub fn run() {
    let tables = "time = 'ts'\nwatermark_delay = '0s'
        [window.w]\ntumbling = '1m'\nkey = 'k'\nallowed_lateness = '0s'\nvalues = { views = 'count', bytes.sum = 'bytes' }";
    let (deployment, end) = (Deployment::new(1, tables), now() / MINUTE * MINUTE);
    load(&deployment, end);
    let (worker, results) = (deployment.start(), block_on(Results::open(&deployment.config(), "w")).unwrap());
    let (url, agent): (_, ureq::Agent) = (worker.url(), ureq::Agent::config_builder().proxy(None).build().into());
    println!("{:<32}{:>8}{:>10}{:>10}{:>10}   (median ms)", "", "records", "library", "HTTP", "CLI");
    let show =
        |name: &str, runs: usize, minutes: i64, options: &str, read: &dyn Fn(Range) -> tidemark::Result<Items>| {
            let from = end - minutes * MINUTE;
            let options = format!("from={from}&{options}");
            let library = || {
                let items = read(Range::all().from(Time::from_millis(from))).unwrap();
                block_on(items.try_fold(0, async |count, _| Ok(count + 1))).unwrap()
            };
            let page = |after: String| {
                let mut reply = agent.get(format!("{url}/v1/window/w?{options}&limit=10000{after}")).call().unwrap();
                let body = reply.body_mut().with_config().read_to_string().unwrap();
                Some(format!("&after={}", body.rsplit_once("\"next\":\"")?.1.split_once('"')?.0))
            };
            let http = || std::iter::successors(page(String::new()), |after| page(after.clone())).count();
            let cli = || {
                let mut command = deployment.command(&["query", "window", "w"]);
                command.args(options.split('&').map(|option| format!("--{option}"))).stdout(Stdio::null());
                assert!(command.status().unwrap().success());
            };
            let times = [median_ms(runs, library), median_ms(runs, http), median_ms(runs, cli)];
            println!("{name:<32}{:>8}{}", library(), times.map(|ms| format!("{ms:>10.1}")).concat());
        };
    let (month, one_key) = (30 * DAY_MINUTES, |range| results.read(Some("k0"), range));
    show("one key, a month", 7, month, "key=k0", &one_key);
    show("one key, a day", 21, DAY_MINUTES, "key=k0", &one_key);
    show("one key, latest", 21, month, "key=k0&latest", &|range| results.latest(Some("k0"), range));
    show("each key's latest, in a day", 1, DAY_MINUTES, "latest", &|range| results.latest(None, range));
    show("the top 10 of the last minute", 5, 1, "top=10&by=bytes", &|range| results.top(10, "bytes", range));
}
