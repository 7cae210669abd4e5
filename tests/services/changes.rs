//! Changing a running deployment, and the ground changing under it.

use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use crate::harness::*;
use crate::story::{VIEWS, view};

fn at(deployment: &Deployment, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(&deployment.topic, 0, Offset::Offset(offset)).unwrap();
    list
}

fn totals(deployment: &Deployment, window: &str) -> Vec<u64> {
    deployment
        .lines(&["query", "window", window])
        .iter()
        .map(|record| record["values"]["views"].as_u64().unwrap())
        .collect()
}

#[test]
fn partitions_that_are_added_are_read_from_their_start() {
    let deployment = Deployment::new(1, &format!("start = 'latest'\n{VIEWS}"));
    deployment.catch_up();
    let _worker = deployment.start();
    deployment.send_all([view(0, "10:00:00"), view(1, "10:01:00")]);
    deployment.await_read(2);
    block_on(admin().create_partitions([&NewPartitions::new(&deployment.topic, 3)], &AdminOptions::new())).unwrap();
    let producer: rdkafka::producer::BaseProducer = eventually("the partitions are known", || {
        let producer: rdkafka::producer::BaseProducer = kafka().create().unwrap();
        rdkafka::producer::Producer::client(&producer)
            .fetch_watermarks(&deployment.topic, 2, PATIENCE)
            .is_ok()
            .then_some(producer)
    });
    for id in 2..6 {
        let event = view(id, "10:02:00").to_string();
        producer
            .send(
                rdkafka::producer::BaseRecord::<(), _>::to(&deployment.topic)
                    .partition(id as i32 % 2 + 1)
                    .payload(&event),
            )
            .unwrap();
    }
    rdkafka::producer::Producer::flush(&producer, PATIENCE).unwrap();
    deployment.await_read(6);
    until("the window has them all", || totals(&deployment, "views") == [6]);
    assert_eq!(deployment.latest("views", &[]), Some(json!(6)));
}

#[test]
fn records_deleted_before_they_were_read_stop_the_worker_until_the_loss_is_accepted() {
    let deployment = Deployment::new(1, VIEWS);
    deployment.send_all([view(0, "10:00:00")]);
    deployment.catch_up();
    deployment.send_all((1..6).map(|id| view(id, "10:01:00")));
    block_on(admin().delete_records(&at(&deployment, 4), &AdminOptions::new())).unwrap();
    let refusal = deployment.refusal_to_run();
    assert!(
        refusal.contains(&format!("offsets 1 to 3 of {}:0 were deleted", deployment.topic))
            && refusal.contains("--accept-loss")
    );

    assert!(deployment.start_with(&["--accept-loss", "--until-caught-up"]).wait().success());
    deployment.catch_up();
    assert_eq!(
        (totals(&deployment, "views"), &deployment.status("partition")[0]["ledger"]["lost"]),
        (vec![3], &json!(3))
    );
    assert!(deployment.refusal(&["query", "analyzer", "views", "--at", "latest"]).contains("Kafka no longer held"));
}

#[test]
fn a_rebuild_from_a_log_that_is_too_short_says_from_when_it_is_complete() {
    let deployment = Deployment::new(1, VIEWS);
    deployment.send_all([view(0, "10:00:00"), view(1, "10:01:00")]);
    deployment.catch_up();
    block_on(admin().delete_records(&at(&deployment, 1), &AdminOptions::new())).unwrap();
    deployment.lines(&["drop", "analyzer", "views", "--yes"]);
    deployment.catch_up();
    assert!(
        deployment
            .refusal(&["query", "analyzer", "views", "--at", "latest"])
            .contains("incomplete before 2019-09-30T10:00:00.001Z")
    );
    deployment.send_all([view(2, "10:10:00")]);
    deployment.catch_up();
    assert_eq!(deployment.latest("views", &[]), Some(json!(1)));
}

#[test]
fn a_recreated_topic_is_noticed_below_and_above_the_old_offset_and_while_running() {
    let deployment = Deployment::new(1, VIEWS);
    let recreate = |events: usize| {
        block_on(admin().delete_topics(&[&deployment.topic], &AdminOptions::new())).unwrap();
        deployment.create_topic(&deployment.topic, 1, &[]);
        let file = deployment.folder.path().join("events.jsonl");
        std::fs::write(&file, (0..events).map(|id| format!("{}\n", view(id, "10:00:00"))).collect::<String>()).unwrap();
        deployment.lines(&["feed", file.to_str().unwrap()]);
    };
    recreate(5);
    let mut worker = deployment.start();
    deployment.await_read(5);
    recreate(9);
    assert_eq!(worker.wait().code(), Some(1));
    assert!(worker.log().contains("has been deleted"), "{}", worker.log());
    for events in [2, 9] {
        recreate(events);
        assert!(deployment.refusal_to_run().contains("has been deleted"));
    }
    deployment.lines(&["drop", "deployment", "--yes"]);
    deployment.catch_up();
    assert_eq!((totals(&deployment, "views"), deployment.latest("views", &[])), (vec![9], Some(json!(9))));
}

#[test]
fn offsets_that_are_reset_or_deleted_behind_its_back_are_refused() {
    let deployment = Deployment::new(1, "");
    deployment.send_all([json!({})]);
    deployment.catch_up();
    let group = format!("{}.ingest.s", deployment.name);
    let tool: BaseConsumer = kafka().set("group.id", &group).create().unwrap();
    tool.commit(&at(&deployment, 0), CommitMode::Sync).unwrap();
    assert!(deployment.refusal_to_run().contains("another program set the offset"));
    block_on(admin().delete_groups(&[&group], &AdminOptions::new())).unwrap()[0].as_ref().unwrap();
    assert!(deployment.refusal_to_run().contains("has lost its offset"));
}

#[test]
fn a_changed_definition_is_refused_until_its_name_starts_afresh() {
    let mut deployment = Deployment::new(1, VIEWS);
    deployment.send_all([view(0, "10:00:00"), view(1, "10:01:00")]);
    deployment.catch_up();
    for (kind, name, old, new, cause) in [
        ("window", "views", "tumbling = '5m'", "tumbling = '10m'", "`kind` was"),
        ("series", "by_page", "bucket = '1h'", "bucket = '1d'", "`bucket` was \"1h\" and is now \"1d\""),
        (
            "analyzer",
            "views",
            "window = '5m'",
            "window = '1h'\nbucket = '30s'",
            "`bucket` was \"1m\" and is now \"30s\"",
        ),
    ] {
        deployment.tables = deployment.tables.replace(old, new);
        let way_out = format!("`tidemark drop {kind} {name}`");
        for refusal in [deployment.refusal_to_run(), deployment.refusal(&["query", kind, name])] {
            assert!(refusal.contains(cause) && refusal.contains(&way_out), "{refusal}");
        }
        assert!(deployment.refusal(&["drop", kind, name]).contains("--yes"));
        deployment.lines(&["drop", kind, name, "--yes"]);
    }
    deployment.send_all([view(2, "10:09:00"), view(3, "10:11:00")]);
    deployment.catch_up();
    assert_eq!(totals(&deployment, "views"), [1], "the window that began before is left out");
    assert_eq!(deployment.lines(&["query", "series", "by_page", "--index", "/home"]).len(), 2);
    assert_eq!(deployment.latest("views", &[]), Some(json!(4)));
    let leftovers: Vec<String> =
        redis::Commands::keys(&mut redis(deployment.redis_port), format!("{}:*T10:00", deployment.name)).unwrap();
    assert_eq!(leftovers, [""; 0]);
}

#[test]
fn a_rolling_restart_adds_and_removes_a_window_a_series_and_an_analyzer() {
    let tables = |name: &str| {
        format!(
            "{VIEWS}[window.{name}]\ntumbling = '5m'\nvalues.views = 'count'\n[series.{name}]\nbucket = '1h'\n[analyzer.{name}]\nwindow = '2h'"
        )
    };
    let mut deployment = Deployment::new(2, &tables("old"));
    let mut workers = vec![deployment.start(), deployment.start()];
    deployment.tables = tables("new");
    for (round, minute) in ["00", "05", "10", "15"].into_iter().enumerate() {
        deployment.send((0..4).map(|n| (n % 2, view(4 * round + n, &format!("10:{minute}:00")))));
        deployment.await_read(4 * round + 4);
        if round < 2 {
            workers.remove(0).stop();
            workers.push(deployment.start());
            workers[1].await_log("ingest.s was given 1 partitions");
        }
    }
    deployment.catch_up();
    until("the other workers' partitions are idle too", || {
        totals(&deployment, "views").len() >= 4 && totals(&deployment, "new").len() >= 2
    });
    assert_eq!(totals(&deployment, "views"), [4, 4, 4, 4]);
    assert_eq!(totals(&deployment, "new"), [4, 4], "only windows that every partition saw whole");
    assert_eq!(deployment.latest("new", &[]), Some(json!(16)));
    assert_eq!(deployment.lines(&["query", "series", "new", "--from", "2019-09-30T10:10:00Z"]).len(), 8);
    assert!(deployment.refusal(&["drop", "window", "new", "--yes"]).contains("running workers"));
}
