//! A rebuild has every event that was counted, or says from when it has.

use fastrand::Rng;

use super::*;

use crate::format::Checkpoint;
use crate::ingest::{Ingest, PartitionStart, Record};
use crate::position::NO_HEADERS;

const COUNTER: &str = "[analyzer.a]\nbucket = '1s'";

fn ingest_from(stream: &str, claim: PartitionStart) -> Ingest {
    let config = config(stream, COUNTER);
    Ingest::new(&config, &config.streams[0], vec![("t".into(), 1)], vec![claim])
}

/// Reads the records at these offsets, each with an event at this many seconds.
fn read(ingest: &mut Ingest, log: impl IntoIterator<Item = (usize, i64)>) {
    for (offset, seconds) in log {
        let event = json!({ "ts": seconds }).to_string();
        let record = Record {
            offset: Offset(offset as i64),
            timestamp: None,
            key: None,
            value: Some(event.as_bytes()),
            headers: NO_HEADERS,
        };
        ingest.accept(0, &record, NOW);
    }
}

fn committed(times: &[i64]) -> PartitionStart {
    let mut ingest =
        ingest_from("time_unit = 's'", PartitionStart::new(Partition::new("t", 0), Offset(0), Checkpoint::default()));
    read(&mut ingest, times.iter().copied().enumerate());
    let (partition, next, checkpoint) = ingest.seal(NOW).checkpoints.remove(0);
    assert!(json!(checkpoint.history).to_string().len() < 1000);
    PartitionStart::new(partition, next, serde_json::from_value(json!(checkpoint)).unwrap())
}

/// The second of each event that the analyzer gets, and from when it is said to be complete.
fn rebuild(stream: &str, claim: PartitionStart, log: impl Iterator<Item = (usize, i64)>) -> (Vec<i64>, Option<Time>) {
    let (end, mut increments) = (claim.committed, Vec::new());
    let mut ingest = ingest_from(stream, claim);
    for record in log {
        read(&mut ingest, [record]);
        increments.extend((record.0 % 50 == 0).then(|| ingest.seal(NOW).increments.remove(0)).into_iter().flatten());
    }
    ingest.reached(0, end);
    increments.extend(ingest.seal(NOW).increments.remove(0));
    let cells = increments.iter().flat_map(|batch| &batch.cells);
    let seconds = cells.flat_map(|cell| vec![cell.bucket.millis() / 1000; cell.events as usize]);
    (seconds.collect(), increments.iter().filter_map(|batch| batch.complete_from).max())
}

#[test]
fn whatever_the_log_has_lost_all_from_the_stated_time_on_is_exact() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let (count, spacing) = (random.usize(1..400), random.i64(0..20));
        let times: Vec<i64> = (0..count as i64).map(|at| 100 + at * spacing - random.i64(0..30)).collect();
        let (fence, damaged) = (if random.bool() { 0 } else { random.usize(0..count) }, random.usize(0..count));
        let (mut claim, mut log) = (committed(&times), times.iter().copied().enumerate().collect::<Vec<_>>());
        claim.fences = vec![Offset(fence as i64)];
        let (damage, mut stream) = (random.u8(0..5), "time_unit = 's'");
        match damage {
            1 => drop(log.remove(damaged)),
            2 => (log, claim.log_start) = (log.split_off(damaged + 1), Offset(damaged as i64 + 1)),
            3 => log[damaged].1 += random.choice([-7200, -1, 1, 7200]).unwrap(),
            4 => stream = "",
            _ => {}
        }
        let (rebuilt, complete_from) = rebuild(stream, claim, log.into_iter());
        assert!(damage > 0 || complete_from.is_none(), "seed {seed}");
        let [mut found, mut expected] = [&rebuilt[..], &times[fence..]].map(|seconds| {
            seconds
                .iter()
                .filter(|second| Some(Time::from_millis(**second * 1000)) >= complete_from)
                .collect::<Vec<_>>()
        });
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "seed {seed}");
    }
}

#[test]
fn a_rebuild_reads_little_more_than_it_needs_and_an_old_loss_costs_no_recent_time() {
    let times: Vec<i64> = (0..50_000).map(|at| 2 * at).collect();
    for age in [30, 300, 3000, 30_000] {
        let (mut claim, lost) = (committed(&times), times.len() - age);
        let start = claim.checkpoint.history.start_for(Time::from_millis(times[lost] * 1000)).unwrap_or_default();
        assert!((lost.saturating_sub(age)..=lost).contains(&(start.0 as usize)), "{age}: {start}");
        claim.fences = vec![start];
        let log = times.iter().copied().enumerate().filter(|(offset, _)| *offset != lost);
        let complete_from = rebuild("time_unit = 's'", claim, log).1.unwrap().millis() / 1000;
        assert!(complete_from <= times[lost + age / 2], "{age}: {complete_from}");
    }
}

#[test]
fn one_event_from_the_far_future_does_not_put_all_until_then_in_doubt() {
    let times = [1, 2, 4_000_000_000, 5, 9, 14];
    let claim = PartitionStart { fences: vec![Offset(0)], log_start: Offset(3), ..committed(&times) };
    let (_, complete_from) = rebuild("time_unit = 's'", claim, times.into_iter().enumerate().skip(3));
    assert!(complete_from <= Some(Time::from_millis(5001)), "{complete_from:?}");
}
