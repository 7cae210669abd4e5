//! Measurements on real services that are not a comparison with Flink. `ops/bench/measure NAME` runs one.

mod fanout;
// The tests' harness has more than these need.
#[expect(dead_code)]
#[path = "../../tests/services/harness/mod.rs"]
mod harness;
mod history;
mod live;
#[expect(dead_code)]
#[path = "../../tests/support/naive.rs"]
mod naive;
mod queries;

use std::time::Instant;

use live::Beside;

const ADDED_SERIES: &str = "[series.added]\nbucket = '10s'";
const ADDED_WINDOW: &str = "[window.added]\ntumbling = '1m'\nkey = 'page'\nallowed_lateness = '1m'";

fn main() {
    let rate = std::env::args().nth(2).and_then(|rate| rate.parse().ok()).unwrap_or(20_000);
    match std::env::args().nth(1).as_deref() {
        Some("queries") => queries::run(),
        Some("history") => history::run(),
        Some("latency") => live::latency(Beside::Nothing, rate),
        Some("latency-dedupe") => live::latency(Beside::Dedupe, rate),
        Some("latency-series-backfill") => live::latency(Beside::Backfill(ADDED_SERIES), rate),
        Some("latency-window-backfill") => live::latency(Beside::Backfill(ADDED_WINDOW), rate),
        Some("handover") => live::handover(),
        Some("fanout") => fanout::run(rate, std::env::args().skip(3).filter_map(|size| size.parse().ok())),
        Some("soak") => live::soak(),
        _ => eprintln!("the top of ops/bench/measure names the measurements"),
    }
}

/// A page view as `ops/bench/events` makes them.
fn view(random: &mut fastrand::Rng, time: i64) -> String {
    let (id, page, user) = (random.u128(..), 10_000_f64.powf(random.f64()) as u32 - 1, random.u32(0..1_000_000));
    let (bytes, latency) = (random.u32(200..90_000), 3.0 * 20_f64.powf(random.f64() + random.f64()));
    format!(
        r#"{{"id":"{id:032x}","ts":{time},"page":"/products/{page}","user":"u{user}","referrer":"search","agent":"Chrome/131 (Windows NT 10.0)","status":200,"bytes":{bytes},"latency_ms":{latency:.1}}}"#
    )
}

fn percentile(values: &mut [f64], q: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * q).round() as usize]
}

/// In milliseconds, after one run to warm up.
fn median_ms<T>(runs: usize, mut work: impl FnMut() -> T) -> f64 {
    work();
    let mut timed = || {
        let began = Instant::now();
        work();
        began.elapsed().as_secs_f64() * 1000.0
    };
    percentile(&mut (0..runs).map(|_| timed()).collect::<Vec<_>>(), 0.5)
}
