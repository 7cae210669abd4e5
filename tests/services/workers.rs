//! Several workers, large state, and memory.

use serde_json::json;

use crate::harness::*;
use crate::judge::Job;
use crate::proxy::{Mode, Proxy};

#[test]
fn workers_join_leave_and_die_under_load() {
    let job = Job::new(9000, 4, 4);
    let deployment = Deployment::new(4, &job.tables());
    let (mut workers, mut sent) = (vec![deployment.start()], 0);
    for (round, events) in job.events.chunks(1600).enumerate() {
        let (first, rest) = events.split_at(events.len() / 2);
        deployment.send_events(first);
        match round {
            2 => workers.remove(0).stop(),
            4 => drop(workers.remove(0)),
            _ => workers.push(deployment.start()),
        }
        rest.chunks(20).for_each(|events| deployment.send_events(events));
        sent += events.len();
        deployment.await_read(sent);
    }
    workers.into_iter().for_each(Worker::stop);
    deployment.catch_up();
    job.judge(&deployment);
}

#[test]
fn a_worker_that_is_frozen_replaced_and_thawed_changes_nothing() {
    let job = Job::new(4000, 2, 5);
    let mut deployment = Deployment::new(2, &job.tables());
    let (cassandra, redis) = (Proxy::to(port("CASSANDRA")), Proxy::to(port("REDIS")));
    (deployment.cassandra_port, deployment.redis_port) = (cassandra.port, redis.port);
    let zombie = deployment.start();
    deployment.send_events(&job.events[..1000]);
    deployment.await_read(1000);

    // Its writes of the next batch stay on the wire until its successor has gone far past them.
    [&cassandra, &redis].iter().for_each(|store| store.set(Mode::Stall));
    deployment.send_events(&job.events[1000..2000]);
    zombie.await_log("Redis at");
    zombie.signal("STOP");
    (deployment.cassandra_port, deployment.redis_port) = (port("CASSANDRA"), port("REDIS"));
    let successor = deployment.start();
    deployment.send_events(&job.events[2000..3000]);
    deployment.await_read(3000);

    [&cassandra, &redis].iter().for_each(|store| store.set(Mode::Pass));
    zombie.signal("CONT");
    until("the zombie has joined again", || {
        assert_eq!(deployment.read(), 3000);
        zombie.log().contains("ingest.s was given 1 partitions")
    });
    deployment.send_events(&job.events[3000..]);
    deployment.await_read(job.events.len());
    [zombie, successor].into_iter().for_each(Worker::stop);
    deployment.catch_up();
    job.judge(&deployment);
}

#[test]
fn a_store_down_past_the_poll_interval_evicts_nobody_and_memory_stays_bounded() {
    let (mut deployment, cassandra) =
        (Deployment::new(2, "[series.items]\nbucket = '1h'"), Proxy::to(port("CASSANDRA")));
    deployment.cassandra_port = cassandra.port;
    deployment.kafka_settings = "properties = { 'max.poll.interval.ms' = 6000 }".into();
    deployment.catch_up();
    let first = deployment.start();
    first.await_log("was given 2 partitions");
    cassandra.set(Mode::Down);
    let event = json!({ "padding": "x".repeat(100_000) });
    deployment.send((0..3000).map(|id| (id % 2, event.clone())));
    throughout(8, || assert_eq!(deployment.read(), 0));
    assert_eq!(first.log().matches("was given").count(), 1, "it lost its place in the group");
    assert!(first.mebibytes("VmHWM") < 200, "{} MiB for a backlog of 300", first.mebibytes("VmHWM"));

    // The group asks for the partitions back while the last batch cannot be written.
    deployment.cassandra_port = port("CASSANDRA");
    let second = deployment.start();
    [&first, &second].iter().for_each(|worker| worker.await_log("was given 1 partitions"));
    cassandra.set(Mode::Pass);
    deployment.await_read(3000);
    for log in [first.log(), second.log()] {
        assert!(!log.contains("MAXPOLL") && !log.contains("lost its place"), "{log}");
    }
    // Cassandra loads each row of a page whole, whichever columns are asked for.
    assert_eq!(deployment.cql_in_pages::<(String,)>("SELECT id FROM KEYSPACE.series_items", 20).len(), 3000);
}

/// Each event opens a window that weighs about 10 kB.
fn heavy(id: usize, time: usize) -> serde_json::Value {
    json!({ "ts": 1_569_837_600_000 + time, "page": format!("{id:05000}") })
}

const HEAVY_WINDOWS: &str = "time = 'ts'\nwatermark_delay = '0s'\n[window.w]\ntumbling = '1s'\nkey = 'page'\nallowed_lateness = '0s'\nstore = false\n";

#[test]
fn a_restart_resumes_from_a_snapshot_and_the_internal_topic_is_trimmed() {
    let tables = "time = 'ts'\n[window.w]\ntumbling = '1h'\nvalues.pages.distinct = 'page'";
    let deployment = Deployment::new(1, tables);
    for round in 0..3 {
        // The same pages each time, so that the state stays as it is while the log grows.
        deployment.send_all((0..2000).map(|id| heavy(id % 1000 + round, 0)));
        deployment.catch_up();
    }
    let consumer: rdkafka::consumer::BaseConsumer = kafka().create().unwrap();
    let starts = (0..8).map(|number| {
        rdkafka::consumer::Consumer::fetch_watermarks(
            &consumer,
            &format!("{}.partials", deployment.name),
            number,
            PATIENCE,
        )
    });
    assert!(starts.map(|marks| marks.unwrap().0).any(|start| start > 0), "nothing was trimmed");
    assert_eq!(
        deployment
            .cql::<(i64,)>("SELECT next_offset FROM KEYSPACE.snapshots WHERE part = 'manifest' ALLOW FILTERING")
            .len(),
        2
    );

    deployment.send_all([heavy(0, 0), heavy(5000, 0)]);
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "w"])[0]["values"]["pages"], 1003);
    deployment.execute("TRUNCATE KEYSPACE.snapshots");
    deployment.send_all([heavy(0, 0)]);
    assert!(deployment.refusal_to_run().contains("no usable snapshot"));
}

#[test]
fn near_its_budget_a_partition_that_leads_waits_for_the_one_behind() {
    let tables = HEAVY_WINDOWS.replace("time = 'ts'", "time = 'ts'\nidle_after = '1h'");
    let deployment = Deployment::new(2, &format!("{tables}[worker]\nconsumers = 1\nstate_budget = '16MiB'"));
    let worker = deployment.start();
    deployment.send((0..1000).map(|id| (0, heavy(id, id * 1000))));
    worker.await_log("partitions that lead now wait");
    worker.await_log("holding back 1 partitions");

    deployment.send((1000..1900).map(|id| (0, heavy(id, id * 1000))));
    throughout(2, || assert_eq!(deployment.read(), 1000));
    deployment.send((0..2).map(|id| (1, heavy(id, 3_000_000))));
    deployment.await_read(1902);
    let finals = || deployment.records("results").iter().filter(|record| record["kind"] == "final").count();
    until("all but the last window are final", || finals() == 1899);
    assert_eq!(deployment.records("late").len(), 0);
}
