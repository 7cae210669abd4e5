//! Measurements on real services that are not a comparison with Flink. `ops/bench/measure NAME` runs one.

// The tests' harness has more than these need.
#[expect(dead_code)]
#[path = "../../tests/services/harness/mod.rs"]
mod harness;
mod live;
#[expect(dead_code)]
#[path = "../../tests/support/naive.rs"]
mod naive;
mod queries;

use std::time::Instant;

use live::Beside;
use serde_json::{Value, json};

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("queries") => queries::run(),
        Some("latency") => live::latency(Beside::Nothing),
        Some("latency-dedupe") => live::latency(Beside::Dedupe),
        Some("latency-backfill") => live::latency(Beside::Backfill("[series.added]\nbucket = '10s'")),
        Some("handover") => live::handover(),
        Some("soak") => live::soak(),
        _ => eprintln!("usage: ops/bench/measure queries|latency|latency-dedupe|latency-backfill|handover|soak"),
    }
}

/// A page view as `ops/bench/events` makes them.
fn view(random: &mut fastrand::Rng, time: i64) -> Value {
    json!({
        "id": format!("{:032x}", random.u128(..)), "ts": time, "page": format!("/products/{}", 10_000_f64.powf(random.f64()) as u32 - 1),
        "user": format!("u{}", random.u32(0..1_000_000)), "referrer": "search", "agent": "Chrome/131 (Windows NT 10.0)",
        "status": 200, "bytes": random.u32(200..90_000), "latency_ms": (30.0 * 20_f64.powf(random.f64() + random.f64())).round() / 10.0,
    })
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
