//! Ways in which stream processors go wrong in the field, as far as they can be shown without services.

use super::*;
use crate::format::Ledger;
use crate::time::Span;

const SECONDS: &str = "time_unit = 'ms'\nwatermark_delay = '0s'\nidle_after = '3s'\ndormant_after = '8s'";
const WINDOW: &str = "[window.w]\ntumbling = '10ms'\nallowed_lateness = '50ms'";

fn send(pipeline: &mut Pipeline, partition: usize, times: &[i64]) {
    times.iter().for_each(|time| pipeline.send(partition, &json!({ "ts": time })));
}

#[test]
fn three_events_then_silence_are_published_and_a_fourth_corrects_them() {
    let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 1);
    send(&mut pipeline, 0, &[1, 2, 3]);
    pipeline.stay_silent(3);
    assert_eq!(pipeline.news(), [""; 0]);
    pipeline.stay_silent(1);
    assert_eq!(pipeline.news(), ["on_time 0..10 r0 3"]);
    send(&mut pipeline, 0, &[4]);
    assert_eq!(pipeline.news(), ["correction 0..10 r1 4 was 3"]);
    pipeline.stay_silent(20);
    assert_eq!(pipeline.news(), [""; 0], "silence alone makes nothing final");
    pipeline.ingests[0].note_ends(Some(&[Offset(4)]), pipeline.now + Span::from_seconds(60));
    assert!(!pipeline.ingests[0].has_work(pipeline.now), "a quiet stream has nothing to commit");
}

#[test]
fn an_idle_stream_publishes_a_window_only_once_the_wall_clock_has_passed_it() {
    let mut pipeline = Pipeline::new(config(SECONDS, "[window.w]\ntumbling = '20s'"), 1);
    send(&mut pipeline, 0, &[NOW.millis()]);
    pipeline.stay_silent(19);
    assert_eq!(pipeline.news().len(), 0);
    pipeline.stay_silent(1);
    assert_eq!(pipeline.news().len(), 1);
}

#[test]
fn finalize_idle_lets_the_wall_clock_make_windows_final() {
    let mut pipeline = Pipeline::new(config(&format!("{SECONDS}\nfinalize_idle = true"), WINDOW), 2);
    send(&mut pipeline, 0, &[1]);
    pipeline.stay_silent(9);
    assert_eq!(pipeline.news(), ["on_time 0..10 r0 1", "final 0..10 r1 1"]);
}

#[test]
fn windows_close_past_an_empty_partition_and_one_of_unusable_records() {
    let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 3);
    let mut news = Vec::new();
    for second in 0..10 {
        send(&mut pipeline, 0, if second == 0 { &[1, 100] } else { &[100] });
        pipeline.offer(1, Some(b"{")).unwrap_err();
        pipeline.stay_silent(1);
        news.extend(pipeline.news().into_iter().map(|record| format!("{second}: {record}")));
    }
    assert_eq!(news, ["3: on_time 0..10 r0 1", "9: final 0..10 r1 1"]);
}

#[test]
fn neither_lag_nor_a_lost_broker_is_silence() {
    for ends in [Some(&[Offset(5)][..]), None] {
        let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 1);
        send(&mut pipeline, 0, &[1, 2]);
        pipeline.stay_silent(2);
        for _ in 0..20 {
            pipeline.now = pipeline.now + Span::from_seconds(1);
            pipeline.ingests[0].note_ends(ends, pipeline.now);
        }
        pipeline.stay_silent(1);
        assert_eq!(pipeline.news(), [""; 0]);
    }
}

#[test]
fn one_timestamp_in_the_future_makes_nothing_late() {
    let mut pipeline = Pipeline::new(config("", "[window.w]\ntumbling = '1m'\nallowed_lateness = '0s'"), 1);
    let after = |minutes: i64| NOW.millis() + minutes * 60_000;
    let rejection = pipeline.offer(0, Some(json!({ "ts": after(24 * 60) }).to_string().as_bytes())).unwrap_err();
    assert!(rejection.contains("`max_future`"), "{rejection}");
    send(&mut pipeline, 0, &[after(50)]);
    send(&mut pipeline, 0, &[after(0); 10]);
    pipeline.now = NOW + Span::from_seconds(3600);
    send(&mut pipeline, 0, &[after(60)]);
    let counts: Vec<_> = pipeline.news().iter().map(|record| record.rsplit_once("r0 ").unwrap().1.to_owned()).collect();
    assert_eq!((counts, pipeline.late.len()), (vec!["10".to_owned(), "1".to_owned()], 0));
}

#[test]
fn one_leap_in_old_data_makes_nothing_late() {
    let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 1);
    send(&mut pipeline, 0, &[1, 2, 86_400_000, 3, 10]);
    assert_eq!(pipeline.news(), ["on_time 0..10 r0 3"]);
}

#[test]
fn a_backlog_on_uneven_partitions_loses_nothing_whichever_is_read_first() {
    for order in [[0, 1], [1, 0]] {
        let mut pipeline =
            Pipeline::new(config("time_unit = 'ms'", "[window.w]\ntumbling = '1h'\nallowed_lateness = '0s'"), 2);
        for partition in order {
            let step = [864, 864_000][partition];
            send(&mut pipeline, partition, &(0..86_400_000).step_by(step).chain([90_000_000; 2]).collect::<Vec<_>>());
            pipeline.flush(partition);
        }
        let total: u64 = pipeline.results.iter().map(|record| record["values"]["count"].as_u64().unwrap()).sum();
        assert_eq!((pipeline.results.len(), total, pipeline.late.len()), (24, 100_100, 0));
    }
}

#[test]
fn the_first_record_after_a_restart_is_as_late_as_it_would_have_been() {
    let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 1);
    send(&mut pipeline, 0, &[1, 60]);
    assert_eq!(pipeline.news(), ["final 0..10 r0 1"]);
    pipeline.restart_ingest();
    pipeline.restart_publishers();
    send(&mut pipeline, 0, &[2]);
    assert_eq!(pipeline.news(), [""; 0]);
    assert_eq!(pipeline.late.iter().map(brief).collect::<Vec<_>>(), ["too_late 2"]);
}

#[test]
fn one_more_after_ninety_is_ninety_one_also_across_a_restart() {
    let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 1);
    send(&mut pipeline, 0, &[[5; 90].as_slice(), &[10]].concat());
    assert_eq!(pipeline.news(), ["on_time 0..10 r0 90"]);
    pipeline.restart_publishers();
    send(&mut pipeline, 0, &[4]);
    assert_eq!(pipeline.news(), ["correction 0..10 r1 91 was 90"]);
}

#[test]
fn local_days_follow_clock_changes() {
    for (zone, time, start, end) in [
        ("America/New_York", "2026-03-08T12:00:00Z", "2026-03-08T05:00:00Z", "2026-03-09T04:00:00Z"),
        ("America/New_York", "2026-11-02T04:59:59.999Z", "2026-11-01T04:00:00Z", "2026-11-02T05:00:00Z"),
        ("Asia/Kolkata", "2026-09-30T18:30:00Z", "2026-09-30T18:30:00Z", "2026-10-01T18:30:00Z"),
        ("America/Santiago", "2026-09-06T04:00:00Z", "2026-09-06T04:00:00Z", "2026-09-07T03:00:00Z"),
        ("America/New_York", "1969-07-20T20:17:40Z", "1969-07-20T04:00:00Z", "1969-07-21T04:00:00Z"),
        ("UTC", "1969-12-31T23:59:59.999Z", "1969-12-31T00:00:00Z", "1970-01-01T00:00:00Z"),
    ] {
        let bounds = |shape: &str| {
            let records =
                replay(&config("", &format!("[window.w]\n{shape}\ntime_zone = '{zone}'")), &[json!({ "ts": time })]);
            records.into_iter().map(|(_, record)| (record["start"].clone(), record["end"].clone())).collect::<Vec<_>>()
        };
        assert_eq!(bounds("tumbling = '1d'"), [(json!(start), json!(end))]);
        let hops = bounds("hopping = { size = '3d', every = '1d' }");
        assert_eq!((hops.len(), &hops[0].1, &hops[2].0), (3, &json!(end), &json!(start)), "{zone}");
    }
}

#[test]
fn every_record_is_accounted_for_and_a_flaw_leaves_no_trace() {
    let rest = "[window.a]\ntumbling = '1s'\n[series.s]\nbucket = '1h'\n[series.t]\nbucket = '1h'\nindex = 'n'\n[analyzer.c]\n[window.b]\ntumbling = '1s'\nvalues.n.sum = 'm'";
    let mut pipeline = Pipeline::new(config(&format!("{SECONDS}\nstrict = true"), rest), 1);
    for unusable in [
        &b"{\"ts\":1,"[..],
        b"{\"ts\":1,\"x\":\"\xff\"}",
        b"{\"ts\":1,\"m\":\"x\"}",
        b"{\"ts\":1,\"n\":[]}",
        b"{}",
        b"null",
    ] {
        pipeline.offer(0, Some(unusable)).unwrap_err();
    }
    for usable in [Some(&b"{\"ts\":1,\"m\":\"2\"}"[..]), Some(b""), Some(b" \r\n"), None] {
        pipeline.offer(0, usable).unwrap();
    }
    let batch = pipeline.ingests[0].seal(NOW);
    let (_, next, checkpoint) = &batch.checkpoints[0];
    assert_eq!(
        (*next, checkpoint.ledger),
        (Offset(10), Ledger { read: 10, accepted: 1, dead: 6, skipped: 3, ..Ledger::default() })
    );
    assert_eq!(pipeline.ingests[0].take_rows().iter().map(|rows| rows.iter().len()).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(batch.increments[0][0].cells.iter().map(|cell| cell.events).collect::<Vec<_>>(), [1]);
    assert!(
        batch
            .message
            .unwrap()
            .windows
            .iter()
            .all(|news| matches!(news.partials[..], [ref one] if one.values.len() == 1))
    );
}

#[test]
fn a_too_late_record_that_would_not_fit_is_cut_short_and_says_so() {
    let mut pipeline = Pipeline::new(config(SECONDS, WINDOW), 1);
    pipeline.ingests[0].limit_late_records(20_000);
    send(&mut pipeline, 0, &[99, 100]);
    pipeline.send(0, &json!({ "ts": 1, "padding": "é".repeat(10_000) }));
    pipeline.flush(0);
    assert!(
        pipeline.late[0]["truncated"] == true && pipeline.late[0]["event"].as_str().unwrap().starts_with("{\"ts\":1,")
    );
}
