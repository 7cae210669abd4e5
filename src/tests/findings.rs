//! What is left out is counted exactly, put into words, and logged at a bounded rate.

use super::*;
use crate::format::{FieldPresence, Finding, Ledger, Problem};
use crate::ingest::LogThrottle;
use crate::time::Span;

const SUM: &str = "[window.w]\ntumbling = '1m'\nallowed_lateness = '0s'\nvalues.n.sum = 'bytes'";

#[track_caller]
fn assert_says(notices: &[String], expected: &[&[&str]]) {
    let fits = |(notice, parts): (&String, &&[&str])| parts.iter().all(|part| notice.contains(part));
    assert!(notices.len() == expected.len() && notices.iter().zip(expected).all(fits), "{notices:#?}");
}

#[test]
fn counts_add_up_over_partitions_and_restarts_and_the_journal_is_rarely_written() {
    let mut pipeline = Pipeline::new(config("time_unit = 's'", SUM), 2);
    for round in 0..300 {
        pipeline.send(round % 2, &json!({ "ts": 1, "bytes": "-" }));
        pipeline.offer(0, Some(b"{}")).unwrap_err();
        pipeline.flush_all();
        if round == 100 {
            // What was not committed is forgotten.
            pipeline.send(0, &json!({ "ts": 1, "bytes": "-" }));
            pipeline.restart_ingest();
        }
    }
    assert_says(
        &pipeline.notices(),
        &[
            &["an unusable value of 300 events", "the field `bytes` is \"-\", which is not a number"],
            &["300 dead letters (missing_time)", "of t:0", "the field `ts` is missing"],
        ],
    );
    assert!(pipeline.journal.iter().all(|entry| entry.serial <= 3));
}

#[test]
fn a_checkpoint_stays_small_however_many_fields_are_unusable() {
    let table = |window| {
        let values: String = (0..100).map(|value| format!("values.v{value}.sum = 'f{window}_{value}'\n")).collect();
        format!("[window.w{window}]\ntumbling = '1m'\n{values}")
    };
    let mut pipeline = Pipeline::new(config("time_unit = 's'", &(0..20).map(table).collect::<String>()), 1);
    let mut event = json!({ "ts": 1 });
    (0..2000).for_each(|field| event[format!("f{}_{}", field / 100, field % 100)] = json!("-"));
    for _ in 0..3 {
        pipeline.send(0, &event);
        pipeline.flush(0);
        assert!(json!(pipeline.committed[0].1).to_string().len() < 3000);
    }
    assert_eq!(pipeline.notices().iter().filter(|notice| notice.contains("of 3 events")).count(), 2000);
}

#[test]
fn a_field_that_no_event_has_had_is_named_with_the_nearest_until_one_has_it() {
    let mut pipeline = Pipeline::new(config("time_unit = 's'", SUM), 2);
    pipeline.send(0, &json!({ "ts": 1, "page": "/", "response": { "bytes": 5 } }));
    pipeline.flush_all();
    assert_says(&pipeline.notices(), &[&["no event has had the field `bytes`", "`response.bytes`"]]);
    pipeline.send(1, &json!({ "ts": 1, "bytes": null }));
    pipeline.flush_all();
    assert_says(&pipeline.notices(), &[]);
}

#[test]
fn the_record_whose_leap_made_others_too_late_is_named() {
    let mut pipeline = Pipeline::new(config("time_unit = 's'", SUM), 1);
    for time in [1, 2, 3, 1800, 4, 5, 6] {
        pipeline.send(0, &json!({ "ts": time, "bytes": 1 }));
    }
    pipeline.flush(0);
    assert_says(
        &pipeline.notices(),
        &[&["3 events came too late for the window `w`"], &["a leap in time made 3 events too late: offset 3 of t:0"]],
    );
}

#[test]
fn a_straggler_is_blamed_on_no_leap() {
    let mut pipeline = Pipeline::new(config("time_unit = 's'", SUM), 1);
    (0..200).chain([260, 1]).for_each(|time| pipeline.send(0, &json!({ "ts": time, "bytes": 1 })));
    pipeline.flush(0);
    assert_says(&pipeline.notices(), &[&["1 event came too late"]]);
}

/// The seconds at which something is logged, with its count, if each second brings these.
fn logged(problem: Problem, count: u64, ledger: Ledger) -> Vec<(i64, u64)> {
    let (mut throttle, mut log) = (LogThrottle::default(), Vec::new());
    for second in 0..130 {
        let at = NOW + Span::from_seconds(second);
        let finding = Finding { problem, subject: "x".into(), count, example: String::new(), offset: Offset(0), at };
        throttle.add(ledger, vec![(Partition::new("t", 0), finding)], &FieldPresence::default());
        let due = if second < 129 { throttle.take_due(at) } else { throttle.take_rest(at) };
        log.extend(due.iter().map(|notice| (second, notice.count)));
    }
    log
}

#[test]
fn a_new_kind_is_logged_at_once_and_then_each_minute_and_stragglers_only_if_they_are_many() {
    let ledger = |too_late| Ledger { read: 1000, accepted: 1000, too_late, ..Ledger::default() };
    assert_eq!(logged(Problem::Dead, 1, ledger(0)), [(0, 1), (60, 60), (120, 60), (129, 9)]);
    assert_eq!(logged(Problem::TooLate, 10, ledger(10)), []);
    assert_eq!(logged(Problem::TooLate, 11, ledger(11)), [(0, 11), (60, 660), (120, 660), (129, 99)]);
}
