//! What many input partitions, publishers and windows cost together, under load and when idle.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::harness::*;
use crate::live::{cpu_seconds, partitions, under_load_on};

/// Each measurement takes this long, so every window fires once under load.
const WINDOW_SECONDS: u64 = 30;
/// The stream is idle, and its last windows are published, within this long.
const SETTLING: Duration = Duration::from_secs(WINDOW_SECONDS + 15);

/// `sizes` may have the counts of input partitions, publishers and windows.
pub fn run(rate: u64, mut sizes: impl Iterator<Item = i32>) {
    let [inputs, publishers, windows] = [256, 64, 20].map(|default| sizes.next().unwrap_or(default));
    let window = |number| {
        format!(
            "[window.w{number}]\ntumbling = '{WINDOW_SECONDS}s'\nkey = 'page'\nallowed_lateness = '0s'\nstore = false\n"
        )
    };
    let tables: String = (0..windows).map(window).collect();
    let deployment = Deployment::new(inputs, &format!("time = 'ts'\n[worker]\npublishers = {publishers}\n{tables}"));
    deployment.catch_up();
    let worker = deployment.start();
    println!("{inputs} input partitions, {publishers} publishers and {windows} windows; bytes are before compression");
    println!("events/s  messages/s     KiB/s  % of a core  MiB  input lag  publishers' lag");
    under_load_on(&deployment, inputs, rate, || {
        until("the worker is under way", || deployment.read() > 5 * rate as usize);
        measure(&deployment, &worker, publishers, rate);
    });
    sleep(SETTLING);
    measure(&deployment, &worker, publishers, 0);
    worker.stop();
}

/// The topic is read as it is written, because the worker trims it.
fn measure(deployment: &Deployment, worker: &Worker, publishers: i32, rate: u64) {
    let mut settings = kafka();
    settings.set("group.id", "probe").set("enable.auto.commit", "false").set("fetch.queue.backoff.ms", "10");
    let reader: BaseConsumer = settings.create().unwrap();
    reader.assign(&partitions(&format!("{}.partials", deployment.name), publishers, Offset::End)).unwrap();
    let (began, cpu_before, mut messages, mut bytes) = (Instant::now(), cpu_seconds(worker), 0, 0);
    while began.elapsed().as_secs() < WINDOW_SECONDS {
        if let Some(message) = reader.poll(Duration::from_millis(100)) {
            (messages, bytes) = (messages + 1, bytes + message.unwrap().payload_len());
        }
    }
    let totals = [f64::from(messages), bytes as f64 / 1024.0, (cpu_seconds(worker) - cpu_before) * 100.0];
    let [messages, kibibytes, cpu] = totals.map(|total| total / began.elapsed().as_secs_f64());
    let [input_lag, lag] = ["stream", "publisher"].map(|kind| deployment.status(kind)[0]["lag"].as_u64().unwrap());
    let memory = worker.mebibytes("VmRSS");
    println!("{rate:>8}{messages:>12.1}{kibibytes:>10.1}{cpu:>13.1}{memory:>5}{input_lag:>11}{lag:>17}");
}
