//! Windows whose state or output is far larger than a batch.

use std::os::unix::fs::PermissionsExt;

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
fn past_the_budget_state_waits_for_a_disk_and_comes_back_from_cassandra_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let (blocked, scratch) = (folder.path().join("disk"), folder.path().join("disk/scratch"));
    std::fs::write(&blocked, "").unwrap();
    let tables = format!(
        "time = 'ts'\n[worker]\nconsumers = 1\nstate_budget = '2MiB'\nscratch = {scratch:?}
         [window.keys]\ntumbling = '1d'\nkey = 'page'\nstore = false
         [window.all]\ntumbling = '1d'\nvalues.pages.distinct = 'page'"
    );
    let deployment = Deployment::new(1, &tables);
    let event = |id: usize| json!({ "ts": MORNING, "page": format!("{id:05000}") });
    deployment.send_all((0..1500).map(event));
    let worker = deployment.start();
    worker.await_log(&format!("Scratch at {} is not available: Not a directory", scratch.display()));
    assert!(worker.log().contains("this worker will wait if its state passes"));
    assert_eq!(get(&format!("{}/readyz", worker.url()), &[]).0, 503);

    std::fs::remove_file(blocked).unwrap();
    let logs = || deployment.cql::<(String, String)>("SELECT DISTINCT log, part FROM KEYSPACE.snapshots");
    until("pieces are saved", || {
        logs().iter().filter(|(log, part)| log.contains('/') && part == "manifest").count() > 1
    });
    until("all is read", || deployment.status("publisher")[0]["lag"] == 0);
    assert!(deployment.status("publisher")[0]["scratch_bytes"].as_u64() > Some(4 << 20));
    drop(worker);
    let files = || std::fs::read_dir(&scratch).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let modes: Vec<_> =
        files().iter().chain([&scratch]).map(|path| path.metadata().unwrap().permissions().mode()).collect();
    assert!(modes.len() > 1 && modes.iter().all(|mode| mode & 0o77 == 0), "{modes:?}");

    deployment.send_all((1000..2000).map(event));
    deployment.send_all(vec![json!({ "ts": MORNING + 3 * DAY, "page": "next" }); 2]);
    deployment.catch_up();
    assert_eq!(files().len(), 0);
    let mut finals = deployment.records("results");
    finals.retain(|record| record["kind"] == "final");
    let with = |name: &str, value: usize| finals.iter().filter(|record| record["values"][name] == value).count();
    assert_eq!([finals.len(), with("count", 1), with("count", 2), with("pages", 2000)], [2001, 1500, 500, 1]);
}
