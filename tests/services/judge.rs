//! A job with every kind of window and analyzer, and the check of all that it leaves in the topics and the stores.

use std::collections::{BTreeMap, BTreeSet};

use redis::Commands;
use serde_json::{Value, json};

use crate::harness::{Deployment, now, redis};
use crate::naive::{self, Event, Traffic, Window};

const DELAY: i64 = 500;
const SPAN: i64 = 1_800_000;
const PACKED: &str = "[series.packed]\nbucket = '1m'\nshards = 2\nlayout = 'packed'\n";

pub struct Job {
    pub windows: Vec<Window>,
    pub events: Vec<Event>,
    /// These are more keys for the stream.
    settings: String,
}

impl Job {
    pub fn new(count: usize, partitions: usize, seed: u64) -> Job {
        let spacing = (SPAN / count as i64).clamp(1, 20);
        let traffic = Traffic { count, partitions, pages: 20, start: now() - 2 * SPAN, spacing, disorder: 8000 };
        let events = traffic.events(&mut fastrand::Rng::with_seed(seed));
        Job { windows: Window::all_kinds(500), events, settings: String::new() }
    }

    /// Sends one event in twenty again, on any partition, and turns `dedupe` on.
    pub fn with_copies(self, partitions: usize, random: &mut fastrand::Rng) -> Job {
        let events = naive::with_copies(self.events, 20, partitions, random);
        Job { events, settings: self.settings + "dedupe = '2h'\n", ..self }
    }

    pub fn starting(self, start: &str) -> Job {
        Job { settings: format!("{}start = '{start}'\n", self.settings), ..self }
    }

    /// Has one series and every other window, so that the rest can be added later.
    pub fn first_tables(&self) -> String {
        self.tables_with(&self.windows.iter().step_by(2).map(Window::toml).collect::<String>())
    }

    pub fn tables(&self) -> String {
        self.tables_with(&format!("{PACKED}{}", self.windows.iter().map(Window::toml).collect::<String>()))
    }

    pub fn backfilled_tables(&self) -> String {
        let tables = self.windows.iter().map(Window::toml).chain([PACKED.into()]);
        self.tables_with(&tables.map(|table| table + "backfill = 'all'\n").collect::<String>())
    }

    /// Dormancy is put off, because it lets the wall clock decide what is too late.
    fn tables_with(&self, more: &str) -> String {
        let analyzers = [
            ("counter", "weight = 'amount'"),
            ("pv", ""),
            ("uv", "of = 'user'"),
            ("topk", "of = 'user'\nk = 5"),
            ("quantile", "of = 'amount'"),
        ];
        let analyzers = analyzers
            .map(|(kind, more)| format!("[analyzer.{kind}]\nkind = '{kind}'\nkey = 'page'\nwindow = '2h'\n{more}\n"));
        format!(
            "{}time = 'ts'\nid = 'id'\nwatermark_delay = '{DELAY}ms'\nidle_after = '2s'\ndormant_after = '1d'
             [series.items]\nbucket = '1m'\nshards = 2
             [analyzer.revenue]\nkey = 'page'\nweight = 'price'\nwindow = '2h'\n{}\n{more}",
            self.settings,
            analyzers.concat(),
        )
    }

    #[track_caller]
    pub fn judge(&self, deployment: &Deployment) {
        let query = "SELECT toUnixTimestamp(time), id, item FROM KEYSPACE.series_items";
        let mut rows = deployment.cql::<(i64, String, String)>(query);
        if deployment.partition_size.is_some() {
            // A replay can write a row again in a later part.
            rows.sort();
            rows.dedup();
        }
        let count = rows.len();
        let rows: BTreeMap<usize, _> = rows.into_iter().map(|(_, id, item)| (id.parse().unwrap(), item)).collect();
        assert_eq!(rows.len(), count);
        // Either copy may count, so the series says which did, and all else must agree.
        let user = |item: &str| serde_json::from_str::<Value>(item).unwrap()["user"].as_str().unwrap().to_owned();
        let mut all = self.events.clone();
        naive::mark_duplicates(&mut all, &rows.iter().map(|(id, item)| (*id, user(item))).collect()).unwrap();

        let (results, late) = (deployment.records("results"), deployment.records("late"));
        for window in &self.windows {
            window.judge(&all, DELAY, &results, &late).unwrap();
            if !window.is_plain {
                window.judge_alerts(&results, &deployment.records("alerts")).unwrap();
            }
            let own = results.iter().filter(|record| record["window"] == window.name.as_str());
            let latest =
                naive::fold(own, false).unwrap().into_iter().map(|(bounds, record)| (bounds, record.clone())).collect();
            let stored = deployment.lines(&["query", "window", &window.name]);
            let by_bounds = stored.iter().map(|record| (naive::bounds(record), record.clone()));
            naive::same("stored results", &by_bounds.collect(), &latest).unwrap();
            let history = deployment.lines(&["query", "window", &window.name, "--key", "/p:1"]);
            assert!(history.iter().eq(stored.iter().filter(|record| record["key"] == "/p:1")), "{}", window.name);
            let newest: BTreeMap<_, _> = stored.iter().map(|record| (record["key"].to_string(), record)).collect();
            let found = deployment.lines(&["query", "window", &window.name, "--latest"]);
            assert!(found.iter().eq(newest.into_values()), "{}", window.name);
        }

        let mut events: Vec<_> = all.iter().filter(|event| !event.is_duplicate).collect();
        let items = events.iter().map(|event| (event.id, serde_json::to_string(&event.json()).unwrap()));
        naive::same("items", &rows, &items.collect()).unwrap();

        events.sort_by_cached_key(|event| (event.time, event.id.to_string()));
        let packed = deployment.lines(&["query", "series", "packed"]);
        assert!(packed.into_iter().map(|mut line| line["item"].take()).eq(events.iter().map(|event| event.json())));

        let mut pages = BTreeMap::<&str, Vec<&Event>>::new();
        events.iter().for_each(|event| event.page.iter().for_each(|page| pages.entry(page).or_default().push(event)));
        pages.iter().for_each(|(page, events)| judge_analyzers(deployment, page, events));

        for partition in deployment.status("partition") {
            let own = || all.iter().filter(|event| partition["partition"] == event.partition);
            let (count, copies) = (own().count(), own().filter(|event| event.is_duplicate).count());
            let ledger = &partition["ledger"];
            assert_eq!(
                json!([ledger["read"], ledger["accepted"], ledger["duplicates"], ledger["dead"], partition["lag"]]),
                json!([count, count - copies, copies, 0, 0])
            );
        }
        let dashes = deployment.status("problem").into_iter().find(|problem| problem["subject"] == "amount");
        assert_eq!(
            dashes.map_or(json!(0), |mut one| one["count"].take()),
            events.iter().filter(|event| event.has_dash).count()
        );
        assert_eq!((deployment.read(), deployment.messages("dead").len()), (self.events.len(), 0));
    }
}

fn judge_analyzers(deployment: &Deployment, page: &str, events: &[&Event]) {
    let ask = |analyzer, more: &[&str]| deployment.latest(analyzer, &[&["--key", page], more].concat()).unwrap();
    let mut amounts: Vec<i64> = events.iter().filter_map(|event| event.amount).collect();
    amounts.sort_unstable();
    let users = naive::ranking(events.iter().map(|event| event.user.as_str()));
    let top: Value = users
        .iter()
        .take(5)
        .zip(1..)
        .map(|((item, score), rank)| json!({ "item": item, "score": score, "rank": rank }))
        .collect();
    assert_eq!(ask("pv", &[]), json!(events.len()), "{page}");
    assert_eq!(ask("topk", &[]), top, "{page}");
    assert_eq!(
        ask("quantile", &["--q", "0.75"]),
        json!(amounts.get(amounts.len().saturating_sub(1) * 3 / 4)),
        "{page}"
    );
    assert_eq!(ask("counter", &[]), json!(amounts.iter().sum::<i64>()), "{page}");
    assert_eq!(ask("revenue", &[]), naive::quotient(amounts.iter().sum(), 100), "{page}");

    // Redis's own HyperLogLog of the same users, and the counter's keys as they lie there.
    let (mut redis, scratch) = (redis(deployment.redis_port), format!("judge:{}:{page}", deployment.name));
    redis.pfadd::<_, _, ()>(&scratch, users.iter().map(|(user, _)| user).collect::<Vec<_>>()).unwrap();
    assert_eq!(ask("uv", &[]), json!(redis.pfcount::<_, u64>(&scratch).unwrap()), "{page}");
    let minutes: BTreeSet<i64> =
        events.iter().filter(|event| event.amount.is_some()).map(|event| event.time / 60_000).collect();
    for minute in minutes {
        let sum: i64 =
            events.iter().filter(|event| event.time / 60_000 == minute).filter_map(|event| event.amount).sum();
        let stamp = jiff::Timestamp::from_second(minute * 60).unwrap().strftime("%Y-%m-%dT%H:%M");
        assert_eq!(redis.get::<_, i64>(format!("{}:counter:{page}:{stamp}", deployment.name)).unwrap(), sum);
    }
}
