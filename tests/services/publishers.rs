//! Raising `publishers` in a running deployment.

use std::collections::BTreeSet;

use rdkafka::Message;
use serde_json::json;

use crate::harness::*;
use crate::naive::{Traffic, Window};

const DELAY: i64 = 500;

fn tables(publishers: u32, windows: &str) -> String {
    format!(
        "time = 'ts'\nwatermark_delay = '{DELAY}ms'\nidle_after = '1s'\ndormant_after = '1d'
         [worker]\nconsumers = 1\npublishers = {publishers}\n{windows}"
    )
}

fn row_name(window: &Window) -> String {
    format!("window_{} publishers", window.name)
}

fn stored_count(deployment: &Deployment, window: &Window) -> Option<u32> {
    let query = format!("SELECT definition FROM KEYSPACE.definitions WHERE name = '{}'", row_name(window));
    deployment.cql::<(String,)>(&query).pop().map(|(count,)| count.parse().unwrap())
}

fn partitions_in_use(deployment: &Deployment) -> usize {
    deployment.messages("partials").iter().map(Message::partition).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_raise_loses_nothing_and_only_new_windows_spread_wider() {
    let traffic =
        Traffic { count: 1500, partitions: 3, pages: 40, start: now() - 3_600_000, spacing: 20, disorder: 8000 };
    let (events, windows) = (traffic.events(&mut fastrand::Rng::with_seed(1)), Window::all_kinds(500));
    let (old, added) = (&windows[0], &windows[1]);
    let mut deployment = Deployment::new(3, &tables(8, &old.toml()));
    let old_worker = deployment.start();
    deployment.send_events(&events[..500]);
    deployment.await_read(500);

    // Version 0.1.0 stored no count.
    let forget = format!("DELETE FROM {}.definitions WHERE name = '{}' IF EXISTS", deployment.name, row_name(old));
    deployment.execute(&forget);
    deployment.tables = tables(20, &old.toml());
    assert!(json!(deployment.lines(&["check"])).to_string().contains("raise the publishers from 8 to 20"));
    deployment.catch_up();
    assert_eq!((stored_count(&deployment, old), partitions_in_use(&deployment)), (Some(8), 8));

    deployment.tables += &format!("{}backfill = 'all'", added.toml());
    let new_worker = deployment.start();
    new_worker.await_log("ingest.s has resumed");
    deployment.send_events(&events[500..1000]);
    deployment.await_read(1000);
    old_worker.stop();
    deployment.send_events(&events[1000..]);
    deployment.await_read(events.len());
    new_worker.stop();

    // A worker that has the lower setting follows the topic and the stored counts.
    deployment.tables = deployment.tables.replace("publishers = 20", "publishers = 8");
    deployment.catch_up();
    assert_eq!((stored_count(&deployment, added), partitions_in_use(&deployment)), (Some(20), 20));
    let (results, late) = (deployment.records("results"), deployment.records("late"));
    for window in [old, added] {
        window.judge(&events, DELAY, &results, &late).unwrap();
    }
    deployment.lines(&["drop", "window", &added.name, "--yes"]);
    assert_eq!(stored_count(&deployment, added), None);
}
