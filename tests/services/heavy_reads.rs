//! Reads of data that is hard on the stores: tombstones, large rows and tied samples.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};

use futures::{StreamExt, TryStreamExt};
use scylla::statement::batch::{Batch, BatchType};
use scylla::value::CqlTimestamp;
use serde_json::{Value, json};
use tidemark::Time;
use tidemark::analyzer::{Analyzer, Question};
use tidemark::series::{Range, Series};

use crate::harness::*;

/// The start of a day.
const START: i64 = 1_569_801_600_000;
const FIELDS: &str = "time = 'ts'\nid = 'id'\ntime_unit = 'ms'\n";
/// Cassandra fails a request that meets more than 100,000.
const TOO_MANY_TOMBSTONES: i64 = 101_000;
const MIB: usize = 1 << 20;

fn series(settings: &str) -> (Deployment, Series) {
    let deployment = Deployment::new(1, &format!("{FIELDS}[series.s]\n{settings}"));
    let series = block_on(Series::open(&deployment.config(), "s")).unwrap();
    (deployment, series)
}

fn ids(series: &Series, range: Range) -> Vec<String> {
    block_on(series.read(range).unwrap().map_ok(|item| item.id).try_collect()).unwrap()
}

#[track_caller]
fn assert_whole(series: &Series, range: Range, expected: &[String]) {
    assert_eq!(ids(series, range.clone()), expected);
    assert!(ids(series, range.reversed()).iter().rev().eq(expected));
}

/// Inserts a row for each time into one partition, and waits until all have expired.
fn bury(deployment: &Deployment, insert: &str, times: impl Iterator<Item = i64>) {
    let insert = format!("{} USING TTL 1", insert.replace("KEYSPACE", &deployment.name));
    let statement = block_on(CASSANDRA.prepare(insert)).unwrap();
    let values: Vec<_> = times.map(|millis| (CqlTimestamp(millis),)).collect();
    let batches = futures::stream::iter(values.chunks(500)).for_each_concurrent(4, async |values| {
        let batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); values.len()]);
        CASSANDRA.batch(&batch, values).await.unwrap();
    });
    block_on(batches);
    let last_expiry = now() / 1000 + 1;
    until("the rows have expired", || now() / 1000 >= last_expiry);
}

#[test]
fn live_items_among_150_000_expired_ones_are_all_read() {
    let (_deployment, series) = series("bucket = '1d'\nindex = 'times'\nttl.field = 'ttl'");
    // Within one millisecond, only the ids can cut the range.
    for (times, count, spacing) in [("spread", 150_000, 1), ("tied", TOO_MANY_TOMBSTONES + 1000, 0)] {
        // The first page is full, so the failure comes in the middle of the read.
        let is_live = |n: i64| n < 200 || n % 50_000 == 0 || n == count - 1;
        let item = |n| json!({ "ts": START + n * spacing, "id": format!("é{n:06}"), "times": times, "ttl": i32::from(!is_live(n)) });
        block_on(series.put_all(&(0..count).map(item).collect::<Vec<_>>())).unwrap();
        let last_expiry = now() / 1000 + 1;
        until("the items have expired", || now() / 1000 >= last_expiry);

        let live: Vec<_> = (0..count).filter(|n| is_live(*n)).map(|n| format!("é{n:06}")).collect();
        let all = Range::all().index(times);
        assert_whole(&series, all.clone(), &live);
        let first = block_on(series.read(all.clone().limit(200)).unwrap().try_collect::<Vec<_>>()).unwrap();
        assert_eq!(ids(&series, all.after(first[199].cursor()).limit(10)), live[200..]);
    }
}

#[test]
fn expired_blocks_and_expired_entries_of_the_index_hide_nothing() {
    let (deployment, series) = series("bucket = '1h'\nlayout = 'packed'");
    let far = START + (TOO_MANY_TOMBSTONES + 1) * 3_600_000;
    let items = [(START, "a"), (START + 3_599_999, "b"), (far, "c")].map(|(ts, id)| json!({ "ts": ts, "id": id }));
    block_on(series.put_all(&items)).unwrap();
    let block = format!(
        "INSERT INTO KEYSPACE.series_s (idx, bucket, shard, time, id, item) VALUES ('', {START}, 0, ?, 'x', 0x00)"
    );
    bury(&deployment, &block, (1..=TOO_MANY_TOMBSTONES).map(|n| START + n));
    // The writer gives an entry two minutes at least, which is too long to wait.
    let entry = "INSERT INTO KEYSPACE.buckets_series_s (name, idx, bucket) VALUES ('series_s', '', ?)";
    bury(&deployment, entry, (1..=TOO_MANY_TOMBSTONES).map(|n| START + n * 3_600_000));
    assert_whole(&series, Range::all(), &["a", "b", "c"].map(String::from));
}

#[test]
fn the_sessions_of_one_key_are_found_among_the_tombstones_of_others() {
    let deployment =
        Deployment::new(1, &format!("{FIELDS}[window.w]\nsession = '1s'\nkey = 'user'\nvalues.n = 'count'"));
    let events = [(0, "a"), (200_000, "a"), (3_600_000, "b"), (3_600_001, "b")];
    deployment.send_all(events.map(|(ts, user)| json!({ "ts": START + ts, "id": ts, "user": user })));
    deployment.catch_up();
    let sessions = || deployment.lines(&["query", "window", "w", "--key", "a"]);
    let (before, shard) = (sessions(), deployment.cql::<(i16,)>("SELECT shard FROM KEYSPACE.window_w")[0].0);
    let row = format!(
        "INSERT INTO KEYSPACE.window_w (idx, bucket, shard, time, id, item) VALUES ('', {START}, {shard}, ?, 'x', '')"
    );
    bury(&deployment, &row, (0..TOO_MANY_TOMBSTONES).map(|n| START + n));
    assert_eq!((before.len(), sessions()), (2, before));
}

/// Stands in front of Cassandra, and notes the size of each of its answers.
struct Scales {
    answers: Arc<Mutex<Vec<usize>>>,
    series: Series,
}

impl Scales {
    fn new(deployment: &mut Deployment) -> Scales {
        let (listener, answers) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        deployment.cassandra_port = listener.local_addr().unwrap().port();
        let noted = answers.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (mut server, noted) =
                    (TcpStream::connect(("127.0.0.1", port("CASSANDRA"))).unwrap(), noted.clone());
                [&client, &server].into_iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                std::thread::spawn(move || -> std::io::Result<()> {
                    loop {
                        // A frame's header ends with the length of its body.
                        let mut frame = vec![0; 9];
                        server.read_exact(&mut frame)?;
                        let length = u32::from_be_bytes(*frame.last_chunk().unwrap());
                        (&mut server).take(length.into()).read_to_end(&mut frame)?;
                        noted.lock().unwrap().push(frame.len());
                        client.write_all(&frame)?;
                    }
                });
            }
        });
        Scales { answers, series: block_on(Series::open(&deployment.config(), "s")).unwrap() }
    }

    /// The sizes of the answers that Cassandra gives while `read` runs, largest first.
    fn weigh(&self, read: impl FnOnce(&Series)) -> Vec<usize> {
        self.answers.lock().unwrap().clear();
        read(&self.series);
        let mut answers = self.answers.lock().unwrap().clone();
        answers.sort_by(|a, b| b.cmp(a));
        answers
    }
}

/// Stores small items and then 12 of 4 MB, each of which compresses badly. Returns the ids of all.
fn small_then_large(series: &Series, small: i64) -> Vec<String> {
    static NOISE: LazyLock<String> =
        LazyLock::new(|| std::iter::repeat_with(fastrand::alphanumeric).take(4_000_000).collect());
    let item = |n: i64, padding: &str| json!({ "ts": START + n, "id": n, "padding": padding });
    block_on(series.put_all(&(0..small).map(|n| item(n, "")).collect::<Vec<_>>())).unwrap();
    (small..small + 12).for_each(|n| block_on(series.put(&item(n, &NOISE))).unwrap());
    (0..small + 12).map(|n| n.to_string()).collect()
}

#[test]
fn no_page_is_large_where_large_rows_follow_small_ones() {
    for (settings, max_mebibytes) in [("", 32), ("layout = 'packed'", 32), ("shards = 4", 8)] {
        let (mut deployment, series) = series(&format!("bucket = '1d'\n{settings}"));
        let (all, scales) = (small_then_large(&series, 1000), Scales::new(&mut deployment));
        // With a limit, a packed slice of this size is gathered in more than one pass.
        let answers = scales.weigh(|series| assert_whole(series, Range::all().limit(2000), &all));
        assert!((2 * MIB..=max_mebibytes * MIB).contains(&answers[0]), "{settings}: {answers:?}");
    }
}

#[test]
fn a_table_that_lists_no_sizes_is_read_with_care() {
    let mut deployment = Deployment::new(1, &format!("{FIELDS}[series.s]\nbucket = '1d'"));
    // The release that listed no sizes split no bucket either.
    deployment.partition_size = Some(1 << 30);
    let all = small_then_large(&block_on(Series::open(&deployment.config(), "s")).unwrap(), 0);
    deployment.execute("ALTER TABLE KEYSPACE.buckets_series_s WITH comment = 'The buckets that hold data'");
    deployment.execute("DELETE FROM KEYSPACE.buckets_series_s WHERE name = 'series_s sizes' AND idx = ''");
    let answers = Scales::new(&mut deployment).weigh(|series| assert_whole(series, Range::all(), &all));
    assert!((2 * MIB..=8 * MIB).contains(&answers[0]), "{answers:?}");
}

#[test]
fn a_hundred_small_items_come_in_one_page_although_another_bucket_has_a_large_one() {
    let (mut deployment, series) = series("bucket = '1h'");
    let item = |n: i64, bytes: usize| json!({ "ts": START + n, "id": n, "padding": "x".repeat(bytes) });
    block_on(series.put_all(&(0..100).map(|n| item(n, 1000)).chain([item(-1, 4_000_000)]).collect::<Vec<_>>()))
        .unwrap();
    let scales = Scales::new(&mut deployment);
    for range in [Range::all().reversed(), Range::all().from(Time::from_millis(START))] {
        let answers = scales.weigh(|series| assert_eq!(ids(series, range.limit(100)).len(), 100));
        assert!((100_000..MIB).contains(&answers[0]), "{answers:?}");
    }
}

#[test]
fn an_exact_quantile_makes_redis_step_over_no_ties() {
    let redis = OwnRedis::with("slowlog-log-slower-than 0\nslowlog-max-len 10000");
    let mut deployment =
        Deployment::new(1, &format!("{FIELDS}[analyzer.a]\nkind = 'quantile'\nof = 'v'\nwindow = '1h'\nbucket = '1m'"));
    deployment.redis_port = redis.port;
    // The first three values share a bin, and all samples share a time.
    let values = [(1000, 9000), (1001, 1), (1002, 6000), (2000, 5000)];
    let samples = values.into_iter().flat_map(|(value, count)| std::iter::repeat_n(value, count));
    deployment.send_all(samples.zip(0..).map(|(value, id)| json!({ "ts": START, "id": id, "v": value })));
    deployment.catch_up();

    redis.run::<()>(&["SLOWLOG", "RESET"]);
    for (q, value) in [("0.44995", 1000), ("0.45", 1001), ("0.45005", 1002), ("0.75", 1002), ("0.75005", 2000)] {
        assert_eq!(deployment.latest("a", &["--q", q]), Some(Value::from(value)), "{q}");
    }
    let log: Vec<(u64, u64, u64, Vec<String>, String, String)> = redis.run(&["SLOWLOG", "GET", "-1"]);
    let words = log.iter().flat_map(|entry| entry.3.array_windows());
    let offsets: Vec<_> = words.filter(|[word, _]| word == "LIMIT").map(|[_, offset]| offset).collect();
    assert!(!offsets.is_empty() && offsets.iter().all(|offset| *offset == "0"), "{offsets:?}");

    // Samples that come and go below the bin shift every rank, by more than a page.
    let set: Vec<String> = redis.run(&["KEYS", "*:v"]);
    let lower: Vec<_> = (0..2500).map(|n| (1, format!("0:1:{n}"))).collect();
    let analyzer = Analyzer::open(&deployment.config(), "a").unwrap();
    let mut connection = crate::harness::redis(redis.port);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            for _ in 0..10 {
                let answer = block_on(analyzer.query(&Question::latest().q(0.45))).unwrap();
                assert_eq!(answer.value.number(), Some(1001.0));
            }
        });
        while !reader.is_finished() {
            redis::Cmd::zadd_multiple(&set[0], &lower).exec(&mut connection).unwrap();
            redis::Cmd::zrembyscore(&set[0], 1, 1).exec(&mut connection).unwrap();
        }
    });
}
