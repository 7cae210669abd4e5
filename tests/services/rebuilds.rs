//! After Redis is emptied, an analyzer has every event that was counted, or says from when it has.

use std::ops::Range;

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::harness::*;

const HITS: &str = "[analyzer.hits]\nstream = 's'\nwindow = '1h'";
/// 2019-09-30T10:00:00Z.
const START: i64 = 1_569_837_600;

fn hits(seconds: Range<i64>) -> impl Iterator<Item = Value> {
    seconds.map(|second| json!({ "ts": START + second }))
}

fn with_own_redis(tables: &str) -> (Deployment, OwnRedis) {
    let (mut deployment, redis) = (Deployment::new(1, &format!("time = 'ts'\n{tables}\n{HITS}")), OwnRedis::start());
    deployment.redis_port = redis.port;
    (deployment, redis)
}

/// Returns the log of the rebuild.
#[track_caller]
fn count_and_rebuild(deployment: &Deployment, redis: &OwnRedis, counted: u64) -> String {
    deployment.catch_up();
    assert_eq!(deployment.latest("hits", &[]), Some(json!(counted)));
    redis.run::<()>(&["FLUSHALL"]);
    deployment.catch_up()
}

#[track_caller]
fn assert_incomplete(deployment: &Deployment, log: &str) {
    let refusal = deployment.refusal(&["query", "analyzer", "hits", "--at", "latest"]);
    for said in [&refusal, log, deployment.status("analyzer")[0]["problem"].as_str().unwrap()] {
        assert!(said.contains("is incomplete before 2019-09-30T"), "{said}");
    }
}

fn count_from(deployment: &Deployment, time: &str) -> Value {
    deployment.lines(&["query", "analyzer", "hits", "--from", time])[0]["value"].take()
}

#[test]
fn records_with_no_timestamp_are_all_found_again() {
    let (deployment, redis) = with_own_redis("");
    for event in hits(0..1000) {
        deployment.produce(BaseRecord::to(&deployment.topic).timestamp(-1).payload(event.to_string().as_bytes()));
    }
    deployment.flush();
    count_and_rebuild(&deployment, &redis, 1000);
    assert_eq!(deployment.latest("hits", &[]), Some(json!(1000)));
}

#[test]
fn the_dead_letters_of_another_stream_on_the_topic_are_not_left_out() {
    let (mut deployment, redis) = with_own_redis("");
    deployment.tables += &format!("\n[stream.other]\ntopics = '{}'\ntime = 'at'", deployment.topic);
    deployment.send_all(hits(0..1000).chain([json!({ "at": START })]));
    count_and_rebuild(&deployment, &redis, 1000);
    assert_eq!(deployment.latest("hits", &[]), Some(json!(1000)));
}

#[test]
fn a_compacted_topic_gives_only_what_it_still_has_whole() {
    let (mut deployment, redis) = with_own_redis("");
    deployment.topic = format!("{}.compacted", deployment.name);
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    deployment.create_topic(&deployment.topic, 1, &[&eager[..], &[("min.compaction.lag.ms", "3000")]].concat());
    let (worker, mut sent) = (deployment.start(), 0);
    let mut send = |key: &[u8], second| {
        let event = json!({ "ts": START + second }).to_string();
        deployment.produce(BaseRecord::to(&deployment.topic).key(key).payload(event.as_bytes()));
        deployment.flush();
        sent += 1;
        sent
    };
    worker.await_log("ingest.s has resumed");
    until("the broker has compacted what was counted", || {
        let sent = send(b"same", 0);
        deployment.messages("compacted").len() < sent
    });
    for key in 0..5_u8 {
        send(&[key], 600 + 60 * i64::from(key));
    }
    worker.stop();
    deployment.catch_up();
    let log = count_and_rebuild(&deployment, &redis, deployment.read() as u64);
    assert_incomplete(&deployment, &log);
    assert_eq!(count_from(&deployment, "2019-09-30T10:11:00Z"), 4);
}

#[test]
fn times_that_are_now_read_otherwise_or_not_at_all_are_not_passed_off_as_whole() {
    for (before, spelling, after) in [
        ("time_format = '%d.%m.%Y %T %z'", "30.09.2019 10:00:00 Z", ""),
        ("time_zone = 'UTC'", "2019-09-30 10:00:00", "time_zone = 'Asia/Tokyo'"),
        ("time_zone = 'UTC'", "2019-09-30 10:00:00", "time_zone = 'America/Lima'"),
    ] {
        let (mut deployment, redis) = with_own_redis(before);
        deployment.send_all(vec![json!({ "ts": spelling }); 1000]);
        deployment.catch_up();
        deployment.tables = deployment.tables.replace(before, after);
        assert_incomplete(&deployment, &count_and_rebuild(&deployment, &redis, 1000));

        deployment.send_all(hits(8 * 3600..8 * 3600 + 7));
        deployment.catch_up();
        assert_eq!(deployment.latest("hits", &[]), Some(json!(7)));
    }
}

#[test]
fn a_topic_that_was_taken_out_of_the_stream_is_missed_until_its_newest_event() {
    let (mut deployment, redis) = with_own_redis("");
    let (first, second) = (deployment.topic.clone(), format!("{}-second", deployment.name));
    deployment.create_topic(&second, 1, &[]);
    deployment.send_all(hits(0..900));
    deployment.catch_up();
    deployment.topic = second;
    deployment.send_all(hits(900..1000));
    count_and_rebuild(&deployment, &redis, 1000);
    let refusal = deployment.refusal(&["query", "analyzer", "hits", "--at", "latest"]);
    assert!(refusal.contains("incomplete before 2019-09-30T10:14:59.001Z"), "{refusal}");
    assert_eq!(count_from(&deployment, "2019-09-30T10:15:00Z"), 100);

    deployment.topic = format!("{first}', '{}", deployment.topic);
    redis.run::<()>(&["FLUSHALL"]);
    deployment.catch_up();
    assert_eq!(deployment.latest("hits", &[]), Some(json!(1000)));
}

#[test]
fn raising_keep_rebuilds_the_older_range_and_lowering_it_rebuilds_nothing() {
    let (mut deployment, _redis) = with_own_redis("");
    deployment.send_all((0..600).map(|minute| json!({ "ts": START + 60 * minute })));
    deployment.catch_up();
    assert!(deployment.refusal(&["query", "analyzer", "hits", "--from", "2019-09-30T10:00:00Z"]).contains("`keep`"));
    deployment.tables += "\nkeep = '12h'";
    deployment.catch_up();
    assert_eq!(count_from(&deployment, "2019-09-30T10:00:00Z"), 600);
    deployment.tables = deployment.tables.replace("12h", "3h");
    assert!(!deployment.catch_up().contains("rebuilding"));
    assert_eq!(count_from(&deployment, "2019-09-30T18:00:00Z"), 120);
}

#[test]
fn a_rebuild_gives_what_the_streams_where_let_in_or_says_that_it_has_changed() {
    let (mut deployment, redis) = with_own_redis("where = 'ts % 2 = 0'");
    deployment.send_all(hits(0..1000));
    count_and_rebuild(&deployment, &redis, 500);
    assert_eq!(deployment.latest("hits", &[]), Some(json!(500)));
    deployment.tables = deployment.tables.replace("% 2 = 0", "% 2 = 1");
    assert_incomplete(&deployment, &count_and_rebuild(&deployment, &redis, 500));
}
