//! Each query through the library, HTTP and the CLI, beside the bare store, at two sizes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use futures::TryStreamExt;
use tidemark::Time;
use tidemark::analyzer::{Analyzer, Question};
use tidemark::series::{Range, Series};

use crate::harness::*;
use crate::{median_ms, view};

const TABLES: &str = "time = 'ts'\nid = 'id'
    [series.items]\nbucket = '1m'
    [window.totals]\ntumbling = '1m'\nkey = 'page'
    [analyzer.counter]\nkey = 'page'\nkeep = '1h'
    [analyzer.pv]\nkind = 'pv'\nkey = 'page'\nkeep = '1h'
    [analyzer.uv]\nkind = 'uv'\nkey = 'page'\nof = 'user'\nkeep = '1h'
    [analyzer.topk]\nkind = 'topk'\nof = 'page'\nkeep = '1h'
    [analyzer.quantile]\nkind = 'quantile'\nof = 'latency_ms'\nkeep = '1h'
    [analyzer.sketch]\nkind = 'quantile'\nof = 'latency_ms'\nsketch = 0.01\nkeep = '1h'";

pub fn run() {
    for events in [100_000, 1_000_000] {
        let (mut deployment, redis) = (Deployment::new(4, TABLES), OwnRedis::start());
        deployment.redis_port = redis.port;
        let (start, random) = (now() - 600_000, &mut fastrand::Rng::with_seed(1));
        deployment
            .send((0..events).map(|n| (n as usize % 4, view(random, start + n * 600_000 / events).parse().unwrap())));
        let mut loader = deployment.start_with(&["--until-caught-up"]);
        while loader.is_running() {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        let slowest = redis
            .run::<Vec<Vec<redis::Value>>>(&["SLOWLOG", "GET", "128"])
            .iter()
            .map(|entry| redis::from_redis_value_ref::<u64>(&entry[2]).unwrap())
            .max();
        println!("\n{events} events; the longest Redis script while loading took {} ms", slowest.unwrap_or(0) / 1000);
        let worker = deployment.start();
        let (url, agent): (_, ureq::Agent) = (worker.url(), ureq::Agent::config_builder().proxy(None).build().into());
        let http =
            |path: &str| agent.get(format!("{url}/v1/{path}")).call().unwrap().body_mut().read_to_string().unwrap();
        let cli = |line: &str| {
            assert!(
                deployment
                    .command(&line.split(' ').collect::<Vec<_>>())
                    .stdout(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            )
        };
        println!("{:<28}{:>10}{:>10}{:>10}{:>10}   (median ms)", "", "bare", "library", "HTTP", "CLI");
        let show = |name: &str, figures: [f64; 4]| {
            println!("{name:<28}{}", figures.map(|ms| format!("{ms:>10.2}")).concat().replace("NaN", "  -"))
        };

        let series = block_on(Series::open(&deployment.config(), "items")).unwrap();
        let read =
            |range: Range| block_on(series.read(range).unwrap().try_fold(0, async |count, _| Ok(count + 1))).unwrap();
        let all_pages = || {
            let next = |page: String| {
                page.rsplit_once("\"next\":\"").map(|(_, rest)| rest.trim_end_matches(['"', '}']).to_owned())
            };
            std::iter::successors(next(http("series/items?limit=10000")), |after| {
                next(http(&format!("series/items?limit=10000&after={after}")))
            })
            .count()
        };
        assert_eq!(read(Range::all()), events);
        let bare = median_ms(3, || deployment.cql::<(String, String)>("SELECT id, item FROM KEYSPACE.series_items"));
        show(
            "series, all",
            [
                bare,
                median_ms(3, || read(Range::all())),
                median_ms(3, all_pages),
                median_ms(3, || cli("query series items")),
            ],
        );
        let first = [median_ms(99, || read(Range::all().limit(100))), median_ms(99, || http("series/items?limit=100"))];
        show(
            "series, first 100",
            [f64::NAN, first[0], first[1], median_ms(9, || cli("query series items --limit 100"))],
        );
        show(
            "window, one key",
            [
                f64::NAN,
                f64::NAN,
                median_ms(99, || http("window/totals?key=/products/0")),
                median_ms(9, || cli("query window totals --key /products/0")),
            ],
        );
        show(
            "window, first 10,000",
            [
                f64::NAN,
                f64::NAN,
                median_ms(5, || http("window/totals?limit=10000")),
                median_ms(5, || cli("query window totals --limit 10000")),
            ],
        );
        show("status", [f64::NAN, f64::NAN, median_ms(9, || http("status")), median_ms(9, || cli("status"))]);

        let at = Time::from_millis(start + 600_000);
        for (name, key) in [
            ("counter", "/products/0"),
            ("pv", "/products/0"),
            ("uv", "/products/0"),
            ("topk", "all"),
            ("quantile", "all"),
            ("sketch", "all"),
        ] {
            let analyzer = Analyzer::open(&deployment.config(), name).unwrap();
            let ask = |question: &Question| block_on(analyzer.query(question)).unwrap();
            let (question, mut connection) = (Question::at(at).key(key), crate::harness::redis(redis.port));
            let commands = data_commands(redis.port, || drop(ask(&question)));
            let bare = median_ms(199, || commands.query::<redis::Value>(&mut connection).unwrap());
            let over_http = median_ms(199, || http(&format!("analyzer/{name}?key={key}&at={at}")));
            show(
                &format!("{name}, one key"),
                [
                    bare,
                    median_ms(199, || ask(&question)),
                    over_http,
                    median_ms(9, || cli(&format!("query analyzer {name} --key {key} --at {at}"))),
                ],
            );
            if key != "all" {
                let all = [
                    median_ms(3, || ask(&Question::at(at))),
                    median_ms(3, || http(&format!("analyzer/{name}?at={at}"))),
                ];
                show(
                    &format!("{name}, all keys"),
                    [f64::NAN, all[0], all[1], median_ms(3, || cli(&format!("query analyzer {name} --at {at}")))],
                );
            }
        }
    }
}

/// The commands by which `ask` reads data, as one pipeline. What it asks of the fence is left out.
fn data_commands(port: u16, ask: impl Fn()) -> redis::Pipeline {
    ask();
    let mut monitor = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    monitor.write_all(b"MONITOR\r\n").unwrap();
    let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
    lines.next();
    ask();
    redis::cmd("ECHO").arg("the end").exec(&mut redis(port)).unwrap();
    let mut commands = redis::pipe();
    for line in lines
        .take_while(|line| !line.contains("the end"))
        .filter(|line| !["lua]", "EVALSHA", "CLIENT"].iter().any(|sign| line.contains(sign)))
    {
        let words: Vec<&str> = line.split('"').skip(1).step_by(2).collect();
        commands.cmd(words[0]).arg(&words[1..]);
    }
    commands
}
