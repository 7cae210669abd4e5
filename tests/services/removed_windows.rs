//! A window whose name is used again, after it was dropped or only removed from the file.

use serde_json::{Value, json};

use crate::harness::*;
use crate::story::view;

const STREAM: &str = "time = 'ts'\n";
const WINDOW: &str = "time = 'ts'\n[window.w]\ntumbling = '5m'";

fn counts(records: Vec<Value>) -> Value {
    records.iter().map(|record| json!([record["kind"], record["values"]["count"]])).collect()
}

/// It has published two events from 10:00, and one from 10:05.
fn with_published_windows() -> Deployment {
    let deployment = Deployment::new(1, WINDOW);
    deployment.send_all([view(0, "10:00:00"), view(1, "10:01:00"), view(2, "10:06:00")]);
    deployment.catch_up();
    assert_eq!(counts(deployment.records("results")), json!([["on_time", 2], ["on_time", 1]]));
    deployment
}

#[test]
fn dropped_counts_do_not_come_back() {
    let deployment = with_published_windows();
    deployment.lines(&["drop", "window", "w", "--yes"]);
    deployment.send_all([view(3, "10:02:00"), view(4, "10:11:00"), view(5, "12:00:00"), view(6, "12:00:00")]);
    for _ in 0..2 {
        deployment.catch_up();
        assert_eq!(counts(deployment.lines(&["query", "window", "w"])), json!([["final", 1], ["on_time", 2]]));
    }
}

#[test]
fn a_window_that_is_put_back_sends_events_for_what_it_had_published_to_the_late_topic() {
    let mut deployment = with_published_windows();
    deployment.tables = STREAM.into();
    deployment.send_all([view(3, "10:02:00")]);
    deployment.catch_up();
    deployment.tables = WINDOW.into();
    deployment.send_all([view(4, "10:03:00"), view(5, "10:11:00")]);
    deployment.catch_up();
    assert_eq!(counts(deployment.records("late")), json!([["too_late_partial", 1]]));
    let stored = counts(deployment.lines(&["query", "window", "w"]));
    assert_eq!(stored, json!([["on_time", 2], ["on_time", 1], ["on_time", 1]]));
}
