//! Buckets that outgrow a partition. A small `partition_size` makes them split after a few hundred rows.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark::Time;
use tidemark::results::Results;
use tidemark::series::{Item, Items, Range, Series};

use crate::harness::*;
use crate::upgrade::as_first_release;

const START: i64 = 1_569_837_600_000;
const LIMIT: usize = 64 << 10;
const THINGS: &str = "time = 'ts'\nid = 'id'\ntime_unit = 'ms'\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Thing {
    ts: i64,
    id: String,
    owner: String,
    noise: String,
}

fn thing(ts: i64, id: usize, random: &mut fastrand::Rng) -> Thing {
    Thing { ts, id: id.to_string(), owner: "hot".into(), noise: (0..150).map(|_| random.alphanumeric()).collect() }
}

fn splitting(partitions: i32, tables: &str) -> Deployment {
    let mut deployment = Deployment::new(partitions, tables);
    deployment.partition_size = Some(LIMIT);
    deployment
}

/// Each call gives a writer that knows nothing of the others.
fn open(deployment: &Deployment) -> Series {
    block_on(Series::open(&deployment.config(), "s")).unwrap()
}

fn all(items: tidemark::Result<Items>) -> Vec<Item> {
    block_on(items.unwrap().try_collect()).unwrap()
}

fn read(series: &Series, range: Range) -> Vec<Thing> {
    all(series.read(range)).iter().map(|item| item.parse().unwrap()).collect()
}

fn in_pages(series: &Series, range: Range) -> Vec<Thing> {
    let (mut things, mut range) = (Vec::new(), range.limit(230));
    loop {
        let page = all(series.read(range.clone()));
        let Some(last) = page.last() else { return things };
        range = range.after(last.cursor());
        things.extend(page.iter().map(|item| item.parse::<Thing>().unwrap()));
    }
}

/// Returns the bytes of ids and items in each partition.
fn partition_sizes(deployment: &Deployment, table: &str, item: &str) -> Vec<usize> {
    let query = format!("SELECT token(idx, bucket, shard), id, {item} FROM KEYSPACE.{table}");
    let rows = deployment.cql::<(i64, String, Vec<u8>)>(&query);
    let size = |rows: &[(i64, String, Vec<u8>)]| rows.iter().map(|(_, id, item)| id.len() + item.len()).sum();
    rows.chunk_by(|a, b| a.0 == b.0).map(size).collect()
}

/// Reads as the manual does: the buckets first, and then each one's rows.
fn by_cql(deployment: &Deployment, index: &str, shards: &str) -> Vec<Thing> {
    let buckets = format!(
        "SELECT toUnixTimestamp(bucket) FROM KEYSPACE.buckets_series_s WHERE name = 'series_s' AND idx = '{index}'"
    );
    let mut rows = Vec::new();
    for (bucket,) in deployment.cql::<(i64,)>(&buckets) {
        rows.extend(deployment.cql::<(i64, String)>(&format!(
            "SELECT WRITETIME(item), item FROM KEYSPACE.series_s WHERE idx = '{index}' AND bucket = {bucket} AND shard IN ({shards})"
        )));
    }
    rows.sort();
    let things = rows.iter().map(|(_, item)| serde_json::from_str::<Thing>(item).unwrap());
    BTreeMap::from_iter(things.map(|thing| ((thing.ts, thing.id.clone()), thing))).into_values().collect()
}

/// These keys share a shard in both tables of a window.
fn crowded_users() -> Vec<String> {
    let is_crowded = |key: &String| xxhash_rust::xxh3::xxh3_64(json!(key).to_string().as_bytes()).is_multiple_of(256);
    let mut users: Vec<_> = (0..).map(|user| format!("u{user}")).filter(is_crowded).take(300).collect();
    users.sort();
    users
}

fn counts(results: tidemark::Result<Items>) -> Vec<Value> {
    let records = all(results).into_iter().map(|item| item.parse::<Value>().unwrap());
    Vec::from_iter(records.map(|record| json!([record["key"], record["values"]["n"]])))
}

fn edits_by_several_writers_read_as_a_map_does(layout: &str, bucket: &str, millis_apart: i64) {
    let tables = format!("{THINGS}[series.s]\nlayout = '{layout}'\n{bucket}\nindex = 'owner'\nshards = 2");
    let (deployment, random) = (splitting(1, &tables), &mut fastrand::Rng::with_seed(1));
    let (writers, mut expected) = ([open(&deployment), open(&deployment)], BTreeMap::new());
    let key = |thing: &Thing| (thing.ts, thing.id.clone());
    for round in 0..10 {
        let fresh = (300 * round..300 * (round + 1)).map(|id| (START + id as i64 / 3 * millis_apart, id));
        let again = random.choose_multiple(expected.values(), 20);
        let again = again.into_iter().map(|old: &Thing| (old.ts, old.id.parse().unwrap()));
        let things: Vec<_> = fresh.chain(again).map(|(ts, id)| thing(ts, id, random)).collect();
        block_on(writers[round % 2].put_all(&things)).unwrap();
        expected.extend(things.into_iter().map(|thing| (key(&thing), thing)));
        for (number, old) in random.choose_multiple(expected.values().cloned(), 6).into_iter().enumerate() {
            let (writer, new) = (&writers[random.usize(..2)], Thing { ts: START + random.i64(0..2), ..old.clone() });
            expected.remove(&key(&old));
            if number % 2 == 0 {
                block_on(writer.delete(&old)).unwrap();
            } else {
                block_on(writer.move_item(&old, &new)).unwrap();
                expected.insert(key(&new), new);
            }
        }
    }

    let (series, hot, expected) =
        (open(&deployment), Range::all().index("hot"), Vec::from_iter(expected.into_values()));
    assert!(read(&series, hot.clone()) == expected);
    assert!(in_pages(&series, hot.clone()) == expected);
    assert!(in_pages(&series, hot.clone().reversed()).iter().rev().eq(&expected));
    let (from, to) = (START + 400 * millis_apart, START + 700 * millis_apart + 1);
    let (some, range) =
        (expected.iter().filter(|thing| (from..to).contains(&thing.ts)), hot.from(Time::from_millis(from)));
    assert!(read(&series, range.to(Time::from_millis(to)).reversed()).iter().rev().eq(some));

    let sizes = partition_sizes(&deployment, "series_s", if layout == "rows" { "textAsBlob(item)" } else { "item" });
    assert!(sizes.len() > 8 && sizes.iter().all(|bytes| *bytes < LIMIT * 2), "{sizes:?}");
    if layout == "rows" {
        assert!(sizes.iter().all(|bytes| *bytes < LIMIT), "{sizes:?}");
        assert!(by_cql(&deployment, "hot", "0, 1") == expected);
    }
}

#[test]
fn rows_over_two_default_buckets_read_as_a_map_does() {
    edits_by_several_writers_read_as_a_map_does("rows", "", 5000);
}

#[test]
fn rows_of_one_millisecond_in_a_bucket_of_two_read_as_a_map_does() {
    edits_by_several_writers_read_as_a_map_does("rows", "bucket = '2ms'", 0);
}

#[test]
fn packed_items_read_as_a_map_does() {
    edits_by_several_writers_read_as_a_map_does("packed", "", 5000);
}

#[test]
fn an_older_change_that_comes_after_a_split_undoes_nothing_and_the_first_release_refuses_the_series() {
    let feed =
        "time_unit = 'ms'\n[series.s]\nbucket = '1h'\nitem = 'after'\nprevious = 'before'\ntime = 'ts'\nid = 'id'";
    let (mut deployment, random) = (splitting(2, feed), &mut fastrand::Rng::with_seed(1));
    let mut version = || Vec::from_iter((0..1500).map(|id| thing(START + id as i64, id, random)));
    let (old, new, stamp) = (version(), version(), now() - 60_000);
    let put = |partition| move |thing| (partition, json!({ "before": null, "after": thing }));
    let delete = |thing| (0, json!({ "before": thing, "after": null }));
    deployment.send_stamped(stamp, new[..50].iter().map(put(0)));
    as_first_release(&mut deployment, Deployment::catch_up);
    deployment.send_stamped(stamp, new[..25].iter().map(delete));
    deployment.catch_up();
    assert_eq!(as_first_release(&mut deployment, |old| old.lines(&["query", "series", "s"])).len(), 25);

    deployment.send_stamped(stamp, new[50..1000].iter().map(put(0)).chain(new[500..600].iter().map(delete)));
    deployment.catch_up();
    deployment.send_stamped(stamp - 60_000, old.iter().map(put(1)));
    deployment.catch_up();
    let expected = [&new[25..500], &new[600..1000], &old[1000..]].concat();
    assert!(read(&open(&deployment), Range::all()) == expected && by_cql(&deployment, "", "0") == expected);
    assert!(partition_sizes(&deployment, "series_s", "textAsBlob(item)").iter().all(|bytes| *bytes < LIMIT));
    let refusal = as_first_release(&mut deployment, |old| old.refusal(&["query", "series", "s"]));
    assert!(refusal.contains("series_s has format version 2"), "{refusal}");
}

#[test]
fn deletions_fill_no_partition_and_outrank_what_an_old_owner_writes_later() {
    let feed = "time_unit = 'ms'\n[series.s]\nitem = 'after'\nprevious = 'before'\ntime = 'ts'\nid = 'id'";
    let (deployment, random) = (splitting(1, feed), &mut fastrand::Rng::with_seed(1));
    let things = Vec::from_iter((0..4000).map(|id| thing(START + id as i64, id, random)));
    let (gone, kept) = things.split_at(3990);
    deployment.send_all(things.iter().map(|thing| json!({ "before": null, "after": thing })));
    deployment.catch_up();
    deployment.send_all(gone.iter().map(|thing| json!({ "before": thing, "after": null })));
    deployment.catch_up();
    assert!(by_cql(&deployment, "", "0") == kept);
    assert!(partition_sizes(&deployment, "series_s", "textAsBlob(item)").iter().all(|bytes| *bytes < LIMIT));

    let late = &gone[3000];
    deployment.execute(&format!(
        "UPDATE KEYSPACE.series_s USING TIMESTAMP 1 SET item = '{}' \
         WHERE idx = '' AND bucket = {START} AND shard = 0 AND time = {} AND id = '{}'",
        json!(late),
        late.ts,
        late.id,
    ));
    assert!(by_cql(&deployment, "", "0").contains(late), "the first part has no tombstone for a row that it never had");
    let series = open(&deployment);
    assert!(read(&series, Range::all()) == kept && read(&series, Range::all().limit(1)) == kept[..1]);
    assert!(in_pages(&series, Range::all().reversed()).iter().rev().eq(kept));
}

#[test]
fn a_retracted_session_is_not_the_latest_although_an_old_owner_writes_it_again() {
    let window = "time = 'ts'\n[window.w]\nsession = '3m'\nkey = 'user'\nallowed_lateness = '1h'\nvalues.n = 'count'";
    let mut deployment = splitting(1, window);
    deployment.partition_size = Some(LIMIT / 4);
    let users = crowded_users();
    let view = |minute: i64| move |user| json!({ "ts": START + minute * 60_000, "user": user });
    deployment.send_all([0, 4].into_iter().flat_map(|minute| users.iter().map(view(minute))));
    deployment.send_all([view(30)(&users[0])]);
    deployment.catch_up();
    deployment.send_all(users.iter().map(view(2)));
    deployment.catch_up();

    let (bucket, second) = (START - START % (12 * 3_600_000), START + 240_000);
    for user in users.iter().step_by(10) {
        deployment.execute(&format!(
            "UPDATE KEYSPACE.by_key_window_w USING TIMESTAMP 1 SET item = '{{}}' \
             WHERE idx = '' AND bucket = {bucket} AND shard = 0 AND time = {second} AND id = '{}'",
            json!(user),
        ));
    }
    let results = block_on(Results::open(&deployment.config(), "w")).unwrap();
    let range = || Range::all().from(Time::from_millis(START - 86_400_000)).to(Time::from_millis(START + 600_000));
    let merged = Vec::from_iter(users.iter().map(|user| json!([user, 3])));
    assert_eq!(counts(results.latest(None, range())), merged);
    assert_eq!(counts(results.read(Some(&users[150]), range())), merged[150..=150]);
}

#[test]
fn an_item_that_expires_takes_its_older_versions_with_it() {
    let deployment = splitting(1, &format!("{THINGS}[series.s]\nttl.field = 'ttl'"));
    let (series, item) = (open(&deployment), |id: i64, ttl: i64| json!({ "ts": START + id, "id": id, "ttl": ttl }));
    block_on(series.put_all(&Vec::from_iter((0..2000).map(|id| item(id, 0))))).unwrap();
    // The first lie close enough together to be looked up as a range, and the rest are looked up by name.
    let is_brief = [|id: &i64| (1000..1100).contains(id), |id: &i64| id % 10 == 0];
    for is_brief in is_brief {
        block_on(series.put_all(&Vec::from_iter((0..2000).filter(is_brief).map(|id| item(id, 1))))).unwrap();
    }
    let lasting = Vec::from_iter((0..2000).filter(|id| !is_brief.iter().any(|is_brief| is_brief(id))));
    let ids = || all(series.read(Range::all())).into_iter().map(|item| item.id.parse::<i64>().unwrap());
    until("only the lasting items are left", || ids().eq(lasting.iter().copied()));
}

#[test]
fn results_that_share_a_start_split_in_both_tables_and_keep_their_corrections() {
    let window = "time = 'ts'\n[window.w]\ntumbling = '1m'\nkey = 'user'\nallowed_lateness = '1h'\nvalues.n = 'count'";
    let mut deployment = splitting(1, window);
    deployment.partition_size = Some(LIMIT / 4);
    let users = crowded_users();
    let view = |minute: i64| move |user| json!({ "ts": START + minute * 60_000, "user": user });
    deployment.send_all(users.iter().map(view(0)).chain(users.iter().map(view(1))).chain([view(30)(&users[0])]));
    deployment.catch_up();
    deployment.send_all(users.iter().step_by(2).map(view(1)));
    deployment.catch_up();

    let results = block_on(Results::open(&deployment.config(), "w")).unwrap();
    let range = || Range::all().from(Time::from_millis(START - 3_600_000)).to(Time::from_millis(START + 120_000));
    let first = Vec::from_iter(users.iter().map(|user| json!([user, 1])));
    let second = Vec::from_iter(users.iter().enumerate().map(|(at, user)| json!([user, 2 - at % 2])));
    assert_eq!(counts(results.read(None, range())), [&first[..], &second].concat());
    assert_eq!(counts(results.latest(None, range())), second);
    for at in (0..300).step_by(37) {
        assert_eq!(counts(results.read(Some(&users[at]), range())), [first[at].clone(), second[at].clone()]);
        assert_eq!(counts(results.latest(Some(&users[at]), range())), [second[at].clone()]);
    }
    for table in ["window_w", "by_key_window_w"] {
        let sizes = partition_sizes(&deployment, table, "textAsBlob(item)");
        assert!(sizes.len() > 8 && sizes.iter().all(|bytes| *bytes < LIMIT / 4), "{table}: {sizes:?}");
    }
}
