//! Windows whose state or output is far larger than a batch.

use serde_json::json;

use crate::harness::*;

const MORNING: usize = 1_569_837_600_000;
const DAY: usize = 86_400_000;

const WIDE_WINDOW: &str =
    "[window.w]\nhopping = { size = '1d', every = '1m' }\nkey = 'page'\nallowed_lateness = '0s'\nstore = false\n";

/// Every key is in 1,440 windows, and the last two events make all of them final.
fn send_keys_and_jump(deployment: &Deployment, keys: usize) {
    deployment.send_all((0..keys).map(|page| json!({ "ts": MORNING, "page": page })));
    deployment.send_all(vec![json!({ "ts": MORNING + DAY, "page": "next" }); 2]);
}

fn finals(worker: &Worker) -> f64 {
    worker.metric("tidemark_results_total{window=\"w\",kind=\"final\"}")
}

#[test]
fn a_firing_of_millions_of_windows_is_committed_in_steps_and_ends_when_its_window_is_dropped() {
    let stream = "time = 'ts'\nwatermark_delay = '0s'\nidle_after = '1h'\n[window.small]\ntumbling = '1h'\n";
    let mut deployment = Deployment::new(1, &format!("{stream}{WIDE_WINDOW}"));
    send_keys_and_jump(&deployment, 50_000);
    for _ in 0..2 {
        let worker = deployment.start();
        until("it has committed many batches", || finals(&worker) > 100_000.0);
        assert!(worker.mebibytes("VmHWM") < 400, "{} MiB", worker.mebibytes("VmHWM"));
    }
    let wide = deployment.messages("results");
    let keys: std::collections::BTreeSet<_> = wide.iter().map(rdkafka::Message::key).collect();
    assert!(wide.len() > 200_000 && keys.len() == wide.len(), "{} of {} are distinct", keys.len(), wide.len());

    deployment.tables = stream.into();
    until("the killed worker has left", || deployment.try_lines(&["drop", "window", "w", "--yes"]).is_ok());
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "small"])[0]["values"]["count"], 50_000);
}

/// Each event opens a window that weighs about 5 kB.
fn heavy(id: usize) -> serde_json::Value {
    json!({ "ts": MORNING + id * 1000, "page": format!("{id:05000}") })
}

const HEAVY_WINDOW: &str = "[window.w]\ntumbling = '1s'\nkey = 'page'\nstore = false\n";

#[test]
fn past_a_quarter_of_the_budget_a_quiet_partition_does_not_pause_the_live_one() {
    let worker = "[worker]\nconsumers = 1\nstate_budget = '16MiB'";
    let deployment = Deployment::new(2, &format!("time = 'ts'\nidle_after = '1s'\n{HEAVY_WINDOW}{worker}"));
    let worker = deployment.start();
    deployment.send((0..1000).map(|id| (0, heavy(id))));
    worker.await_log("partitions that lead now wait");
    for sent in 1000..1003 {
        until("the stream is idle", || deployment.status("stream")[0]["publishing_held_by"].is_null());
        deployment.send_all([heavy(sent)]);
        deployment.await_read(sent + 1);
    }
    assert_eq!(deployment.status("publisher")[0]["is_crowded"], true);
}

#[test]
fn past_the_budget_removing_and_dropping_the_large_window_lets_the_others_go_on() {
    let rest = "time = 'ts'\n[worker]\nconsumers = 1\nstate_budget = 'BUDGET'\n[window.small]\ntumbling = '1d'\n";
    let mut deployment = Deployment::new(1, &format!("{}{HEAVY_WINDOW}", rest.replace("BUDGET", "1GiB")));
    // One key, so that its partition reads enough for a snapshot.
    deployment.tables += "values.pages.distinct = 'other'";
    let event = |id: usize| json!({ "ts": MORNING, "other": format!("{id:05000}") });
    deployment.send_all((0..1200).map(event));
    deployment.catch_up();
    assert!(!deployment.cql::<(i64,)>("SELECT next_offset FROM KEYSPACE.snapshots").is_empty());

    deployment.tables = deployment.tables.replace("1GiB", "4MiB");
    deployment.send_all((1200..2400).map(event));
    assert!(deployment.refusal_to_run().contains("`w` is the largest"));
    deployment.tables = rest.replace("BUDGET", "4MiB");
    assert!(deployment.refusal_to_run().contains("tidemark drop window w"));
    until("the worker has left", || deployment.try_lines(&["drop", "window", "w", "--yes"]).is_ok());
    deployment.catch_up();
    assert_eq!(deployment.lines(&["query", "window", "small"])[0]["values"]["count"], 2400);
}
