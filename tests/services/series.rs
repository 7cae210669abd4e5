//! The time series, through the library and the daemon.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidemark::Time;
use tidemark::series::{Range, Series};

use crate::harness::*;
use crate::proxy::{Mode, Proxy};

const START: i64 = 1_387_072_974_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Thing {
    ts: i64,
    id: String,
    owner: String,
}

fn thing(ts: i64, id: &str, owner: &str) -> Thing {
    Thing { ts, id: id.into(), owner: owner.into() }
}

const THINGS: &str = "time = 'ts'\nid = 'id'\ntime_unit = 'ms'\n";

fn open(deployment: &Deployment, name: &str) -> Series {
    block_on(Series::open(&deployment.config(), name)).unwrap()
}

fn read(series: &Series, range: Range) -> Vec<Thing> {
    block_on(series.read(range).unwrap().parsed().try_collect()).unwrap()
}

fn in_pages_of_ten(series: &Series, range: &Range) -> Vec<Thing> {
    let (mut all, mut range) = (Vec::new(), range.clone().limit(10));
    loop {
        let mut items = series.read(range.clone()).unwrap();
        let page: Vec<_> = block_on((&mut items).try_collect()).unwrap();
        if page.is_empty() {
            return all;
        }
        all.extend(page.iter().map(|item: &tidemark::series::Item| item.parse::<Thing>().unwrap()));
        range = range.after(items.cursor().unwrap().to_string().parse().unwrap());
    }
}

fn ten_thousand_items_read_whole_at_every_bucket_width_and_spacing(layout: &str) {
    let widths = ["10s", "13m", "30d"];
    let tables =
        widths.map(|width| format!("[series.w{width}]\nlayout = '{layout}'\nbucket = '{width}'\nindex = 'owner'\n"));
    let deployment = Deployment::new(1, &format!("{THINGS}{}", tables.concat()));
    for width in widths {
        let series = open(&deployment, &format!("w{width}"));
        for spacing in [0, 1000, 3_600_000] {
            let owner = spacing.to_string();
            let mut things: Vec<_> = (0..10_000).map(|n| thing(START + n * spacing, &n.to_string(), &owner)).collect();
            block_on(series.put_all(&things)).unwrap();
            things.sort();
            let all = Range::all().index(&owner);
            assert!(read(&series, all.clone()) == things, "{width}, {spacing}");
            // Each page of a packed series unpacks a whole slice, so a thousand pages of one slice would be slow.
            let start = if layout == "rows" { 0 } else { 9800 };
            let rest = block_on(
                series
                    .read(all.clone().limit(start))
                    .unwrap()
                    .try_fold(all.clone(), async |range, item| Ok(range.after(item.cursor()))),
            );
            assert!(in_pages_of_ten(&series, &rest.unwrap()) == things[start as usize..], "{width}, {spacing}");

            let (from, to) = (START + 100 * spacing, START + 433 * spacing + i64::from(spacing == 0));
            let part: Vec<_> = things.iter().filter(|thing| (from..to).contains(&thing.ts)).cloned().collect();
            let range = all.clone().from(Time::from_millis(from)).to(Time::from_millis(to));
            assert!(read(&series, range.clone()) == part, "{width}, {spacing}");
            assert!(in_pages_of_ten(&series, &range.reversed()).iter().rev().eq(&part), "{width}, {spacing}");
            assert!(read(&series, all.reversed()).iter().rev().eq(&things), "{width}, {spacing}");
        }
    }
}

fn times_sort_to_the_millisecond_in_any_year_and_every_move_leaves_exactly_the_new_row(layout: &str) {
    let deployment = Deployment::new(
        1,
        &format!(
            "{THINGS}[series.plain]\nlayout = '{layout}'\nbucket = '1d'\nshards = 3\n[series.owned]\nlayout = '{layout}'\nbucket = '1d'\nindex = 'owner'"
        ),
    );
    let plain = open(&deployment, "plain");
    let things = [-30_000_000_000_000, -1, 0, 999, 999_999_999_999, 1_000_000_000_000, 100_000_000_000_000]
        .map(|ts| thing(ts, "x", ""));
    block_on(plain.put_all(&things)).unwrap();
    assert_eq!(read(&plain, Range::all()), things);
    things.iter().for_each(|thing| block_on(plain.delete(thing)).unwrap());

    let mut current = thing(START, "x", "a");
    block_on(plain.put(&current)).unwrap();
    for next in [
        thing(START + 1, "x", "a"),
        thing(START + 1, "x", "b"),
        thing(START + 1, "y", "b"),
        thing(START - 86_400_000, "y", "b"),
        thing(START, "x", "a"),
    ] {
        block_on(plain.move_item(&current, &next)).unwrap();
        current = next;
        assert_eq!(read(&plain, Range::all()), [current.clone()]);
    }

    let owned = open(&deployment, "owned");
    let owners = ["", "a:b", "{x}", "two words", "страница", "pages", "'; DROP TABLE x; --"];
    for pair in owners.windows(2) {
        block_on(owned.move_item(&thing(START, "", pair[0]), &thing(START, "", pair[1]))).unwrap();
        assert_eq!([pair[0], pair[1]].map(|owner| read(&owned, Range::all().index(owner)).len()), [0, 1]);
    }
    block_on(owned.put(&thing(START, "", ""))).unwrap();
    let place = owned.locate(&thing(START, "", "")).unwrap();
    let query = format!(
        "SELECT id FROM KEYSPACE.{} WHERE idx = '' AND bucket = '{}' AND shard = {}",
        place.table, place.bucket, place.shard
    );
    assert!(!deployment.cql::<(String,)>(&query).is_empty() && read(&owned, Range::all().index("")).len() == 1);
    assert!(block_on(owned.put(&json!({ "ts": START }))).unwrap_err().to_string().contains("is missing"));
}

fn a_cursor_outlives_its_item_and_stays_in_range_and_a_rewind_reads_afresh(layout: &str) {
    let deployment = Deployment::new(1, &format!("{THINGS}[series.s]\nlayout = '{layout}'\nbucket = '7ms'"));
    let series = open(&deployment, "s");
    let things: Vec<_> = (0..20).map(|ts| thing(ts, "x", "")).collect();
    block_on(series.put_all(&things)).unwrap();
    let mut items = series.read(Range::all().limit(4)).unwrap();
    while block_on(items.try_next()).unwrap().is_some() {}
    let cursor = items.cursor().unwrap().clone();
    block_on(series.delete(&things[3])).unwrap();

    let after = || Range::all().after(cursor.clone());
    assert_eq!(read(&series, after()), things[4..]);
    assert!(read(&series, after().reversed()).iter().rev().eq(&things[..3]));
    assert_eq!(read(&series, after().from(Time::from_millis(10))), things[10..]);
    assert!(read(&series, after().to(Time::from_millis(2)).reversed()).iter().rev().eq(&things[..2]));
    assert_eq!(read(&series, after().to(Time::from_millis(2))), []);
    items.rewind();
    assert_eq!(
        block_on(items.parsed::<Thing>().try_collect::<Vec<_>>()).unwrap(),
        [0, 1, 2, 4].map(|n| things[n].clone())
    );
}

#[test]
fn small_buckets_share_requests_and_a_full_or_heavy_one_among_them_is_read_whole() {
    const OWNER: &str = "in each request";
    let mut deployment = Deployment::new(1, &format!("{THINGS}[series.s]\nbucket = '1s'\nshards = 4\nindex = 'owner'"));
    let proxy = Proxy::to(deployment.cassandra_port);
    deployment.cassandra_port = proxy.port;
    let (series, random) = (open(&deployment, "s"), &mut fastrand::Rng::with_seed(1));
    let mut things = Vec::new();
    for bucket in 0..1000 {
        let count = [(300, 60), (500, 128), (700, 2000)].iter().find(|full| full.0 == bucket).map_or(3, |full| full.1);
        things.extend((0..count).map(|n| thing(START + bucket * 1000 + random.i64(0..3), &n.to_string(), OWNER)));
    }
    let heavy = json!({ "ts": START + 900_000, "id": "heavy", "owner": OWNER, "text": "x".repeat(50_000) });
    block_on(series.put(&heavy)).unwrap();
    block_on(series.put_all(&things)).unwrap();
    things.push(thing(START + 900_000, "heavy", OWNER));
    things.sort();

    proxy.set(Mode::Count(OWNER));
    let all = Range::all().index(OWNER);
    assert!(read(&series, all.clone()) == things);
    let requests = proxy.take_count();
    assert!((200..1000).contains(&requests), "{requests} requests for 4,000 partitions");
    assert!(read(&series, all.clone().reversed()).iter().rev().eq(&things));
    let (from, to) = (START + 290_001, START + 510_002);
    let range = all.from(Time::from_millis(from)).to(Time::from_millis(to));
    let part: Vec<_> = things.iter().filter(|thing| (from..to).contains(&thing.ts)).cloned().collect();
    assert!(read(&series, range.clone()) == part);
    assert!(in_pages_of_ten(&series, &range.reversed()).iter().rev().eq(&part));
}

#[test]
fn a_failed_read_of_the_index_is_an_error_not_an_empty_answer() {
    let deployment = Deployment::new(1, &format!("{THINGS}[series.s]\nbucket = '1h'"));
    let series = open(&deployment, "s");
    block_on(series.put(&thing(START, "x", ""))).unwrap();
    deployment.execute("DROP TABLE KEYSPACE.buckets_series_s");
    assert!(block_on(series.read(Range::all()).unwrap().try_next()).is_err());
}

fn large_events_all_land_and_a_huge_id_is_a_dead_letter(layout: &str) {
    let deployment = Deployment::new(1, &format!("{THINGS}[series.s]\nlayout = '{layout}'\nbucket = '1h'"));
    deployment.send_all((0..500).map(|id| json!({ "ts": START, "id": id, "padding": "x".repeat(20_000) })));
    deployment.send_all([json!({ "ts": START, "id": "x".repeat(100_000) }), json!({ "ts": START + 1 })]);
    deployment.catch_up();
    let items = deployment.lines(&["query", "series", "s"]);
    assert_eq!((items.len(), &items[500]["id"]), (501, &json!(format!("{}:0:501", deployment.topic))));
    assert!(
        deployment.lines(&["watch", "dead", "--from-start", "--until-end"])[0]["reason"]
            .as_str()
            .unwrap()
            .contains("8192 bytes")
    );
}

fn one_busy_bucket_spreads_over_its_shards_and_reads_in_order(layout: &str) {
    let mut deployment =
        Deployment::new(2, &format!("{THINGS}[series.s]\nlayout = '{layout}'\nbucket = '1d'\nshards = 4"));
    let mut things: Vec<_> = (0..200_000).map(|n| thing(START + n % 977, &n.to_string(), "")).collect();
    deployment.send(things.iter().enumerate().map(|(n, thing)| (n % 2, json!(thing))));
    deployment.catch_up();
    things.sort();
    assert!(read(&open(&deployment, "s"), Range::all()) == things);
    let shards = deployment.cql::<(i16,)>("SELECT shard FROM KEYSPACE.series_s");
    assert!((0..4).all(|shard| shards.iter().filter(|found| found.0 == shard).count() > shards.len() / 5));

    deployment.tables = deployment.tables.replace("shards = 4", "shards = 8");
    assert!(deployment.refusal_to_run().contains("`shards` was 4 and is now 8"));
}

#[test]
fn a_bucket_splits_by_itself_before_a_partition_has_100_mib() {
    let deployment = Deployment::new(1, &format!("{THINGS}[series.s]"));
    deployment.send_all((0..220).map(|id| json!({ "ts": START, "id": id, "padding": "x".repeat(500_000) })));
    deployment.catch_up();
    let partitions = deployment.cql_in_pages::<(i64,)>("SELECT token(idx, bucket, shard) FROM KEYSPACE.series_s", 20);
    let rows: Vec<_> = partitions.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    assert!(partitions.len() == 220 && rows.iter().all(|rows| rows * 500_000 < 60 << 20), "{rows:?}");
}

#[test]
fn a_read_passes_over_expired_buckets_and_writes_leave_no_tombstones() {
    let deployment = Deployment::new(
        1,
        &format!("{THINGS}[series.own]\nbucket = '1s'\nttl.field = 'ttl'\n[series.fixed]\nbucket = '1h'\nttl = '1d'"),
    );
    let ttls = [json!(2), json!(null), json!("2"), json!(0), json!(3600), json!(-1), json!(2_000_000_000)];
    deployment.send_all(ttls.iter().zip(0..).map(|(ttl, n)| json!({ "ts": START + n * 1000, "id": n, "ttl": ttl })));
    deployment.catch_up();
    let ids = || {
        deployment.lines(&["query", "series", "own"]).iter().map(|item| item["item"]["id"].clone()).collect::<Vec<_>>()
    };
    until("two items have expired", || ids() == [1, 3, 4, 5, 6]);
    let problem = deployment.status("problem").remove(0);
    assert_eq!(json!([problem["problem"], problem["subject"], problem["count"]]), json!(["unusable", "ttl", 2]));

    let ttls = deployment.cql::<(i32,)>("SELECT TTL(item) FROM KEYSPACE.series_fixed");
    assert!(ttls.len() == 7 && ttls.iter().all(|(ttl,)| (86_000..=86_400).contains(ttl)));
    let mut scan = scylla::statement::Statement::new(format!("SELECT * FROM {}.series_fixed", deployment.name));
    scan.set_tracing(true);
    let trace = block_on(CASSANDRA.query_unpaged(scan, ())).unwrap().tracing_id().unwrap();
    let steps = block_on(CASSANDRA.get_tracing_info(&trace)).unwrap().events;
    assert!(
        steps.iter().any(|step| step.activity.as_deref() == Some("Read 7 live rows and 0 tombstone cells")),
        "{steps:?}"
    );
}

#[test]
fn a_change_feed_moves_and_deletes_and_an_old_write_cannot_undo_a_newer_one() {
    let feed =
        "[series.orders]\nbucket = '1h'\nitem = 'after'\nprevious = 'before'\ntime = 'due'\nid = 'id'\nindex = 'state'";
    let deployment = Deployment::new(1, feed);
    let order = |id: u32, state: &str, total: u32| json!({ "id": id, "due": "2019-09-30T10:00:00Z", "state": state, "total": total });
    let changes = [
        (json!(null), order(1, "open", 99)),
        (json!(null), order(2, "open", 5)),
        (json!(null), order(3, "open", 7)),
        (order(1, "open", 99), order(1, "open", 100)),
        (order(2, "open", 5), order(2, "paid", 5)),
        (order(3, "open", 7), json!(null)),
    ];
    // All within one millisecond, and each in a batch of its own.
    let (stamp, worker) = (now(), deployment.start());
    for (count, (before, after)) in changes.iter().enumerate() {
        let change = json!({ "before": before, "after": after }).to_string();
        deployment
            .produce(rdkafka::producer::BaseRecord::to(&deployment.topic).timestamp(stamp).payload(change.as_bytes()));
        deployment.flush();
        deployment.await_read(count + 1);
    }
    worker.stop();
    let orders = |state| {
        deployment
            .lines(&["query", "series", "orders", "--index", state])
            .into_iter()
            .map(|line| line["item"].clone())
            .collect::<Vec<_>>()
    };
    let expected = (vec![order(1, "open", 100)], vec![order(2, "paid", 5)]);
    assert_eq!((orders("open"), orders("paid")), expected);

    // The first three writes again, as a stalled old owner would send them.
    for (place, (_, item)) in changes[..3].iter().enumerate() {
        let (name, written, id) = (&deployment.name, stamp * 1000 + place as i64, &item["id"]);
        let update = format!(
            "UPDATE {name}.series_orders USING TIMESTAMP {written} SET item = '{item}' \
             WHERE idx = 'open' AND bucket = '2019-09-30T10:00:00Z' AND shard = 0 AND time = '2019-09-30T10:00:00Z' AND id = '{id}'"
        );
        deployment.execute(&update);
    }
    assert_eq!((orders("open"), orders("paid")), expected);
    assert_eq!(
        deployment
            .cql::<(i64,)>("SELECT WRITETIME(item) FROM KEYSPACE.series_orders WHERE idx = 'open' ALLOW FILTERING"),
        [(stamp * 1000 + 3,)]
    );
}

fn thousands_of_small_index_values_all_land_and_cassandra_warns_of_nothing(layout: &str) {
    let deployment =
        Deployment::new(1, &format!("{THINGS}[series.s]\nlayout = '{layout}'\nbucket = '1h'\nindex = 'owner'"));
    let series = open(&deployment, "s");
    // From far below to just above what Cassandra takes in silence for several partitions.
    let things_of = |owner: usize| -> Vec<Thing> {
        let id = "x".repeat(owner % 7 * owner % 300 + 1);
        (0..1 + owner % 11).map(|n| thing(START + n as i64, &id, &owner.to_string())).collect()
    };
    block_on(series.put_all(&(0..2000).flat_map(things_of).collect::<Vec<_>>())).unwrap();
    for owner in 0..2000 {
        assert_eq!(read(&series, Range::all().index(owner.to_string())), things_of(owner));
    }
    let log = std::fs::read_to_string(format!("{}/cassandra/log", std::env::var("STACK_DIR").unwrap())).unwrap();
    assert_eq!(log.lines().find(|line| line.contains(&deployment.name) && line.contains("atch")), None);
}

macro_rules! in_both_layouts {
    ($($test:ident),* $(,)?) => {
        mod rows { $(#[test] fn $test() { super::$test("rows") })* }
        mod packed { $(#[test] fn $test() { super::$test("packed") })* }
    };
}

in_both_layouts!(
    ten_thousand_items_read_whole_at_every_bucket_width_and_spacing,
    times_sort_to_the_millisecond_in_any_year_and_every_move_leaves_exactly_the_new_row,
    a_cursor_outlives_its_item_and_stays_in_range_and_a_rewind_reads_afresh,
    large_events_all_land_and_a_huge_id_is_a_dead_letter,
    one_busy_bucket_spreads_over_its_shards_and_reads_in_order,
    thousands_of_small_index_values_all_land_and_cassandra_warns_of_nothing,
);
