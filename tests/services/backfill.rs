//! `backfill` and a `start` time on real services. The chaos run has them too.

use rdkafka::admin::AdminOptions;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::harness::*;
use crate::judge::Job;
use crate::naive::millis;

const STREAM: &str = "time = 'ts'\nmax_future = '1m'\n";
const HOUR: i64 = 3_600_000;

/// Sends an event every twenty minutes for six hours, each stamped with its time, and returns the first one's time.
fn send_hours(deployment: &Deployment) -> i64 {
    let first = (now() / HOUR - 24) * HOUR;
    for time in (0..18).map(|step| first + step * HOUR / 3) {
        deployment.send_stamped(time, [(0, json!({ "ts": time }))]);
    }
    first
}

/// Each stored window's hour after `first`, and its count.
fn hours(deployment: &Deployment, first: i64) -> Value {
    let records = deployment.lines(&["query", "window", "w"]);
    records.iter().map(|one| json!([(millis(&one["start"]) - first) / HOUR, one["values"]["count"]])).collect()
}

fn warning(deployment: &Deployment, from: i64) -> String {
    let output = deployment.call(&["query", "window", "w", "--from", &from.to_string()]);
    assert!(output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_kind_of_table_gets_its_past_and_nothing_else_counts_again() {
    let job = Job::new(4000, 3, 11);
    let mut deployment = Deployment::new(3, &job.first_tables());
    let (before, after) = job.events.split_at(2500);
    deployment.send_events(before);
    deployment.catch_up();
    deployment.tables = job.backfilled_tables();
    deployment.send_events(after);
    deployment.catch_up();
    job.judge(&deployment);
    for table in [deployment.status("window"), deployment.status("series")].concat() {
        assert_eq!(json!([table["complete_from"], table["is_filling"]]), json!([null, false]), "{table}");
    }
}

#[test]
fn it_goes_back_as_far_as_it_is_told() {
    let mut deployment = Deployment::new(1, STREAM);
    let first = send_hours(&deployment);
    deployment.catch_up();
    deployment.tables = format!("{STREAM}[window.w]\ntumbling = '1h'\nbackfill = '3h'");
    deployment.send_all([json!({ "ts": first + 6 * HOUR - 1 })]);
    deployment.catch_up();
    assert_eq!(hours(&deployment, first), json!([[2, 3], [3, 3], [4, 3], [5, 4]]));
    assert!(warning(&deployment, first).contains("complete"));
    assert_eq!(warning(&deployment, first + 2 * HOUR), "");
}

#[test]
fn a_window_that_retention_has_cut_into_is_left_out() {
    let mut deployment = Deployment::new(1, STREAM);
    let first = send_hours(&deployment);
    deployment.catch_up();
    let mut cut = TopicPartitionList::new();
    cut.add_partition_offset(&deployment.topic, 0, Offset::Offset(7)).unwrap();
    block_on(admin().delete_records(&cut, &AdminOptions::new())).unwrap();
    deployment.tables = format!("{STREAM}[window.w]\ntumbling = '1h'\nbackfill = 'all'");
    deployment.catch_up();
    assert_eq!(hours(&deployment, first), json!([[3, 3], [4, 3], [5, 3]]));
    let from = millis(&deployment.status("window")[0]["complete_from"]);
    assert!((first + 2 * HOUR + 1..=first + 3 * HOUR).contains(&from), "{}", from - first);
    assert!(warning(&deployment, first + 2 * HOUR).contains("complete"));
}

#[test]
fn a_changed_definition_is_offered_a_backfill() {
    let mut deployment = Deployment::new(1, &format!("{STREAM}[window.w]\ntumbling = '1h'"));
    deployment.catch_up();
    deployment.tables = deployment.tables.replace("1h", "2h");
    assert!(deployment.refusal_to_run().contains("backfill"));
}

#[test]
fn a_new_deployment_starts_at_a_time_and_leaves_out_the_window_around_it() {
    let mut deployment = Deployment::new(1, STREAM);
    let first = send_hours(&deployment);
    let start = jiff::Timestamp::from_millisecond(first + 7 * HOUR / 2).unwrap();
    deployment.tables = format!("{STREAM}start = '{start}'\n[window.w]\ntumbling = '1h'");
    deployment.catch_up();
    assert_eq!((deployment.read(), hours(&deployment, first)), (7, json!([[4, 3], [5, 3]])));
    assert!(warning(&deployment, first).contains("complete"));
}

#[test]
fn a_start_time_leaves_out_old_windows_whose_records_came_late() {
    let (mut deployment, time) = (Deployment::new(1, STREAM), (now() / HOUR - 24) * HOUR);
    for stamp in [now() - 3 * HOUR, now()] {
        deployment.send_stamped(stamp, [(0, json!({ "ts": time }))]);
    }
    deployment.send_all([json!({ "ts": time + 23 * HOUR })]);
    deployment.tables = format!("{STREAM}start = '2199-01-01'\n[window.w]\ntumbling = '1h'");
    assert!(deployment.refusal_to_run().contains("in the future"));
    deployment.tables = deployment.tables.replace("2199-01-01", "-2h");
    assert!(deployment.catch_up().contains("starts at offset 1,"));
    assert_eq!((deployment.read(), hours(&deployment, time)), (2, json!([[23, 1]])));
}

#[test]
fn a_backfill_that_is_asked_for_too_late_names_the_way_out() {
    let mut deployment = Deployment::new(1, STREAM);
    let first = send_hours(&deployment);
    deployment.catch_up();
    deployment.tables = format!("{STREAM}[window.w]\ntumbling = '1h'\n");
    deployment.catch_up();
    deployment.tables += "backfill = '1h'";
    assert!(deployment.catch_up().contains("tidemark drop window w"));
    deployment.lines(&["drop", "window", "w", "--yes"]);
    assert!(deployment.catch_up().contains("has read all"));
    assert_eq!(hours(&deployment, first), json!([[4, 3], [5, 3]]));
}
