//! Deployments that an earlier release began, carried on by this build.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::harness::*;
use crate::judge::Job;

/// The release that wrote version 1 of every format.
static FIRST_RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let built =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ops/build-release")).arg("abd1de9").output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    str::from_utf8(&built.stdout).unwrap().trim_end().into()
});

pub fn as_first_release<T>(deployment: &mut Deployment, act: impl FnOnce(&Deployment) -> T) -> T {
    let own = std::mem::replace(&mut deployment.program, FIRST_RELEASE.clone());
    // The first release has no such setting.
    let partition_size = deployment.partition_size.take();
    let outcome = act(deployment);
    (deployment.program, deployment.partition_size) = (own, partition_size);
    outcome
}

fn every_answer(deployment: &Deployment, job: &Job) -> Vec<Vec<Value>> {
    let windows = job.windows.iter().map(|window| vec!["query", "window", &window.name]);
    let series = ["items", "packed"].map(|name| vec!["query", "series", name]);
    let analyzers = ["counter", "revenue", "pv", "uv", "topk", "quantile"]
        .map(|name| vec!["query", "analyzer", name, "--at", "latest", "--key", "/p:1"]);
    windows.chain(series).chain(analyzers).map(|query| deployment.lines(&query)).collect()
}

#[test]
fn open_windows_of_every_kind_end_exact_through_a_rolling_upgrade() {
    let (mut job, mut deployment) = (Job::new(4000, 3, 1), Deployment::new(3, ""));
    job.windows.iter_mut().for_each(|window| (window.is_plain, window.fill) = (true, 0));
    // The first release makes a dead letter of a dash, and adds exactly only what a float can hold.
    for event in &mut job.events[..3000] {
        (event.amount, event.has_dash) = (event.amount.map(|cents| cents / 25 * 25), false);
    }
    // Only several mebibytes of partials make a publisher save a snapshot.
    job.events[..1000].iter_mut().for_each(|event| event.user += &".".repeat(8000));
    deployment.tables = job.tables();
    deployment.send_events(&job.events[..1000]);
    let (answers, cursor) = as_first_release(&mut deployment, |old| {
        let worker = old.start();
        old.await_read(1000);
        until("it has saved a snapshot", || {
            !old.cql::<(i64,)>("SELECT next_offset FROM KEYSPACE.snapshots").is_empty()
        });
        worker.stop();
        old.catch_up();
        let mut page = old.lines(&["query", "series", "packed", "--limit", "400"]);
        (every_answer(old, &job), page.pop().unwrap()["cursor"].take())
    });
    assert_eq!(every_answer(&deployment, &job), answers);
    assert_eq!(
        deployment.lines(&["query", "series", "packed", "--after", cursor.as_str().unwrap()]),
        answers[5][400..]
    );
    assert_eq!(deployment.read(), 1000);
    assert!(answers[..4].iter().all(|results| results.iter().any(|result| result["kind"] != "final")));

    let mut old = as_first_release(&mut deployment, Deployment::start);
    deployment.send_events(&job.events[1000..2000]);
    deployment.await_read(2000);
    let new = deployment.start();
    let mut sent = 2000;
    until("the old worker meets what the new one wrote", || {
        let more = &job.events[sent..3000.min(sent + 2)];
        deployment.send_events(more);
        sent += more.len();
        !old.is_running()
    });
    assert!(old.wait().code() == Some(1) && old.log().contains("version"), "{}", old.log());

    deployment.send_events(&job.events[sent..]);
    deployment.await_read(job.events.len());
    new.stop();
    deployment.catch_up();
    assert!(as_first_release(&mut deployment, Deployment::refusal_to_run).contains("version"));
    job.judge(&deployment);

    // Version 1 kept only a count by which to check this rebuild.
    let answers = every_answer(&deployment, &job);
    deployment.lines(&["drop", "analyzer", "counter", "--yes"]);
    deployment.catch_up();
    assert_eq!(every_answer(&deployment, &job), answers);
}

#[test]
fn sums_that_began_as_floats_end_as_decimals() {
    let tables = "time = 'ts'\n[window.w]\ntumbling = '1m'\nvalues.total.sum = 'price'
        [analyzer.sum]\nweight = 'price'\n[analyzer.top]\nkind = 'topk'\nof = 'item'\nweight = 'price'";
    let mut deployment = Deployment::new(1, tables);
    let sale = |price: f64| json!({ "ts": "2019-09-30T10:00:00Z", "item": "tea", "price": price });
    let total = |deployment: &Deployment| deployment.lines(&["query", "window", "w"])[0]["values"]["total"].clone();
    deployment.send_all([sale(0.1), sale(0.2)]);
    as_first_release(&mut deployment, Deployment::catch_up);
    assert_eq!(total(&deployment), 0.1 + 0.2);

    deployment.send_all([sale(0.3)]);
    deployment.catch_up();
    let [sum, top] = ["sum", "top"].map(|name| deployment.latest(name, &[]).unwrap());
    assert_eq!(json!([total(&deployment), sum, top[0]["score"]]), json!([0.6, 0.6, 0.6]));
}
