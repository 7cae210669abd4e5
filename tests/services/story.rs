//! The main job, as a user meets it.

use serde_json::json;

use crate::harness::*;
use crate::judge::Job;
use crate::proxy::{Mode, Proxy};

pub const VIEWS: &str = "time = 'ts'\nid = 'id'\nidle_after = '1s'
    [window.views]\ntumbling = '5m'\nkey = 'page'\nvalues.views = 'count'
    [series.by_page]\nbucket = '1h'\nindex = 'page'
    [analyzer.views]\nkey = 'page'\nwindow = '5m'\nkeep = '3h'\n";

pub fn view(id: usize, time: &str) -> serde_json::Value {
    json!({ "id": id, "ts": format!("2019-09-30T{time}Z"), "page": "/home" })
}

#[test]
fn ninety_views_are_published_a_straggler_makes_ninety_one_and_an_older_one_is_too_late() {
    let deployment = Deployment::new(1, VIEWS);
    let worker = deployment.start();
    let file = deployment.folder.path().join("views.jsonl");
    let views = (0..90).map(|n| view(n, &format!("10:{:02}:{:02}", n / 20, n * 3 % 60))).chain([view(90, "10:08:00")]);
    std::fs::write(&file, format!("\u{feff}{}", views.map(|view| format!("{view}\r\n\r\n")).collect::<String>()))
        .unwrap();
    deployment.lines(&["feed", file.to_str().unwrap(), "--key", "page"]);
    let published = json!({
        "kind": "on_time", "window": "views", "key": "/home", "start": "2019-09-30T10:00:00Z", "end": "2019-09-30T10:05:00Z",
        "revision": 0, "values": { "views": 90 },
    });
    // The next window may be published with it, on another partition.
    let is_first = |record: &serde_json::Value| record["start"] == published["start"];
    let first =
        eventually("the first window is published", || deployment.records("results").into_iter().find(is_first));
    assert_eq!(first, published);

    deployment.send_all([view(91, "10:04:00")]);
    let mut corrected = published;
    (corrected["kind"], corrected["revision"]) = (json!("correction"), json!(1));
    (corrected["values"], corrected["previous"]) = (json!({ "views": 91 }), json!({ "views": 90 }));
    assert_eq!(deployment.await_record("late", "correction"), corrected);

    deployment.send_all([view(92, "08:04:00")]);
    let too_late = json!({
        "kind": "too_late", "window": "views", "key": "/home", "time": "2019-09-30T08:04:00Z", "watermark": "2019-09-30T10:07:50Z",
        "source": { "topic": deployment.topic, "partition": 0, "offset": 92 }, "event": view(92, "08:04:00"),
    });
    assert_eq!(deployment.await_record("late", "too_late"), too_late);
    worker.stop();

    assert_eq!(deployment.lines(&["watch", "late", "--from-start", "--until-end"]).len(), 2);
    assert_eq!(
        deployment.lines(&["query", "window", "views", "--key", "/home", "--to", "2019-09-30T10:05:00Z"]),
        [corrected]
    );
    let items = deployment.lines(&["query", "series", "by_page", "--index", "/home"]);
    assert_eq!((items.len(), &items[0]["item"]), (93, &view(92, "08:04:00")));
    assert_eq!(
        deployment.lines(&["query", "series", "by_page", "--index", "/home", "--from", "2019-09-30T10:05:00Z"]).len(),
        1
    );
    assert_eq!(
        deployment.lines(&["query", "analyzer", "views", "--key", "/home", "--at", "2019-09-30T10:05:00Z"]),
        [json!({ "key": "/home", "from": "2019-09-30T10:00:00Z", "to": "2019-09-30T10:05:00Z", "value": 91 })]
    );
}

#[test]
fn four_partitions_of_disordered_events_equal_a_batch_computation() {
    let job = Job::new(8000, 4, 1);
    let deployment = Deployment::new(4, &format!("{}[worker]\nconsumers = 3", job.tables()));
    deployment.send_events(&job.events);
    deployment.catch_up();
    job.judge(&deployment);
}

#[test]
fn events_from_years_ago_fill_every_window_and_answer_at_latest() {
    let deployment = Deployment::new(2, VIEWS);
    deployment.send((0..12).map(|n| (n % 2, view(n, &format!("10:{:02}:00", n * 5)))));
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "views"]).len(), 12);
    assert_eq!(deployment.latest("views", &[]), Some(json!(1)));
    let present = deployment.lines(&["query", "analyzer", "views"]).remove(0);
    assert!(present["value"] == 0 && present["hint"].as_str().unwrap().contains("--at latest"), "{present}");
}

#[test]
fn three_events_then_silence_are_published_and_a_fourth_corrects_them() {
    let deployment = Deployment::new(2, VIEWS);
    let _worker = deployment.start();
    deployment.send_all((0..3).map(|n| view(n, "10:01:00")));
    assert_eq!(deployment.await_record("results", "on_time")["values"]["views"], 3);
    deployment.send([(1, view(3, "10:02:00"))]);
    assert_eq!(deployment.await_record("late", "correction")["values"]["views"], 4);
}

#[test]
fn status_names_what_holds_windows_back_until_it_turns_idle_and_dormant() {
    let mut deployment = Deployment::new(3, &VIEWS.replace("idle_after = '1s'", "idle_after = '1h'"));
    let worker = deployment.start();
    deployment.send([
        (0, view(0, "10:01:00")),
        (0, view(1, "12:00:00")),
        (0, view(2, "12:00:01")),
        (1, json!("no event")),
    ]);
    deployment.await_read(4);
    let holder = &deployment.status("stream")[0]["publishing_held_by"];
    assert_eq!((&holder["partition"], &holder["reason"]), (&json!(1), &json!("it has had only unusable records")));
    assert_eq!(deployment.records("results").len(), 0);
    worker.stop();

    deployment.tables = VIEWS.replace("idle_after = '1s'", "idle_after = '500ms'\ndormant_after = '1s'");
    let _workers = [deployment.start(), deployment.start()];
    assert_eq!(deployment.await_record("results", "final")["start"], "2019-09-30T10:00:00Z");
}

#[test]
fn several_streams_and_topics_share_a_worker() {
    let mut deployment = Deployment::new(1, "");
    let [a, b] = ["a", "b"].map(|suffix| format!("{}-{suffix}", deployment.name));
    deployment.create_topic(&a, 2, &[]);
    deployment.create_topic(&b, 3, &[]);
    deployment.tables = format!(
        "[stream.other]\ntopics = ['{a}', '{b}']\ntime = 'ts'
         [window.both]\nstream = 'other'\ntumbling = '1h'\nvalues.total.sum = 'id'
         [analyzer.by_record_time]\nstream = 's'"
    );
    for (id, topic, partition) in [(1, &a, 1), (2, &b, 0), (4, &b, 2), (8, &deployment.topic, 0)] {
        deployment.produce(
            rdkafka::producer::BaseRecord::to(topic)
                .partition(partition)
                .payload(view(id, "10:00:00").to_string().as_bytes()),
        );
    }
    deployment.flush();
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "both"])[0]["values"], json!({ "total": 7 }));
    assert_eq!(deployment.lines(&["query", "analyzer", "by_record_time"])[0]["value"], 1);
}

#[test]
fn start_latest_passes_over_what_was_there_also_in_a_rebuild() {
    let (mut deployment, redis) = (Deployment::new(1, "start = 'latest'\n[analyzer.all]"), OwnRedis::start());
    deployment.redis_port = redis.port;
    deployment.send_all([json!({}), json!({})]);
    deployment.catch_up();
    deployment.send_all([json!({})]);
    deployment.catch_up();
    redis.run::<()>(&["FLUSHALL"]);
    deployment.catch_up();
    assert_eq!(deployment.latest("all", &[]), Some(json!(1)));
}

#[test]
fn it_waits_for_a_service_and_says_which_and_check_reports_each_with_its_address() {
    let (mut deployment, proxy) = (Deployment::new(1, VIEWS), Proxy::to(port("CASSANDRA")));
    deployment.cassandra_port = proxy.port;
    proxy.set(Mode::Down);
    let output = deployment.call(&["check"]);
    let findings: Vec<serde_json::Value> =
        output.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
    let verdicts: Vec<_> =
        findings[1..].iter().map(|line| json!([line["service"], line["address"], line["ok"]])).collect();
    let expected = [("kafka", port("KAFKA"), true), ("cassandra", proxy.port, false), ("redis", port("REDIS"), true)];
    assert_eq!(verdicts, expected.map(|(service, port, ok)| json!([service, format!("127.0.0.1:{port}"), ok])));
    assert_eq!(output.status.code(), Some(1));

    let worker = deployment.start();
    worker.await_log(&format!("Cassandra at 127.0.0.1:{} is not available", proxy.port));
    deployment.send_all([view(0, "10:00:00")]);
    proxy.set(Mode::Pass);
    deployment.await_read(1);
    deployment.lines(&["check"]);
}

#[test]
fn a_signal_commits_and_leaves_the_group_and_a_second_ends_it_at_once() {
    let (mut deployment, proxy) = (Deployment::new(1, "[analyzer.all]"), Proxy::to(port("REDIS")));
    deployment.redis_port = proxy.port;
    for (round, name) in ["TERM", "INT"].into_iter().enumerate() {
        let mut worker = deployment.start();
        deployment.await_read(round);
        worker.await_log("was given 1 partitions");
        proxy.set(Mode::SwallowReplyTo(":all:all:"));
        deployment.send_all([json!({})]);
        until("a batch is in flight", || proxy.swallowed() > round);
        worker.signal(name);
        worker.await_log("stopping");
        proxy.cut();
        assert!(worker.wait().success());
        assert_eq!(deployment.read(), round + 1);
        // This is refused while the group has a member.
        deployment.lines(&["drop", "analyzer", "all", "--yes"]);
        deployment.catch_up();
    }
    let mut worker = deployment.start();
    worker.await_log("was given 1 partitions");
    proxy.set(Mode::SwallowReplyTo(":all:all:"));
    deployment.send_all([json!({})]);
    until("a batch is in flight", || proxy.swallowed() == 3);
    worker.signal("TERM");
    worker.await_log("stopping");
    worker.signal("TERM");
    assert_eq!((worker.wait().code(), deployment.read()), (Some(143), 2));
}
