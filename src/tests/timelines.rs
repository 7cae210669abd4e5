//! Small timestamps in, the whole output compared. Each line begins with the event that caused it.

use super::*;

#[track_caller]
fn timeline(window: &str, times: &[i64], expected: &[&str]) {
    let config = config("time_unit = 'ms'\nwatermark_delay = '2ms'", &format!("[window.w]\n{window}"));
    let events: Vec<_> = times.iter().map(|time| json!({ "ts": time })).collect();
    let cause = |line: usize| times.get(line).map_or("end".into(), ToString::to_string);
    let printed: Vec<_> =
        replay(&config, &events).iter().map(|(line, record)| format!("{}: {}", cause(*line), brief(record))).collect();
    assert_eq!(printed, expected);
}

#[test]
fn a_tumbling_window_is_published_corrected_and_made_final() {
    timeline(
        "tumbling = '10ms'\nallowed_lateness = '5ms'",
        &[0, 9, 11, 12, 3, 16, 17, 4],
        &[
            "12: on_time 0..10 r0 2",
            "3: correction 0..10 r1 3 was 2",
            "17: final 0..10 r2 3",
            "4: too_late 4",
            "end: final 10..20 r0 4",
        ],
    );
}

#[test]
fn a_window_whose_first_event_is_late_starts_with_a_correction() {
    timeline(
        "tumbling = '10ms'\nallowed_lateness = '20ms'",
        &[14, 15, -1],
        &["-1: correction -10..0 r0 1 was null", "end: final -10..0 r1 1", "end: final 10..20 r0 2"],
    );
}

#[test]
fn retract_withdraws_the_old_value_first() {
    timeline(
        "tumbling = '10ms'\nallowed_lateness = '5ms'\ncorrections = 'retract'",
        &[1, 12, 2],
        &[
            "12: on_time 0..10 r0 1",
            "2: retraction 0..10 r1 1",
            "2: correction 0..10 r2 2 was 1",
            "end: final 0..10 r3 2",
            "end: final 10..20 r0 1",
        ],
    );
}

#[test]
fn with_no_lateness_every_late_event_is_routed() {
    timeline(
        "tumbling = '10ms'\nallowed_lateness = '0s'",
        &[1, 12, 2],
        &["12: final 0..10 r0 1", "2: too_late 2", "end: final 10..20 r0 1"],
    );
}

#[test]
fn a_hop_need_not_divide_the_size_and_a_late_event_counts_where_it_still_can() {
    timeline(
        "hopping = { size = '10ms', every = '4ms' }\nallowed_lateness = '3ms'",
        &[5, 6, 12, 5],
        &[
            "12: final -4..6 r0 1",
            "12: on_time 0..10 r0 2",
            "5: too_late 5",
            "5: correction 0..10 r1 3 was 2",
            "end: final 0..10 r2 3",
            "end: final 4..14 r0 4",
            "end: final 8..18 r0 1",
            "end: final 12..22 r0 1",
        ],
    );
}

#[test]
fn a_late_event_opens_a_sliding_window_and_corrects_those_after_it() {
    timeline(
        "sliding = '5ms'\nallowed_lateness = '10ms'",
        &[1, 5, 6, 9, 3],
        &[
            "5: on_time -3..2 r0 1",
            "9: on_time 1..6 r0 2",
            "9: on_time 2..7 r0 2",
            "3: correction -1..4 r0 2 was null",
            "3: correction 1..6 r1 3 was 2",
            "3: correction 2..7 r1 3 was 2",
            "end: final -3..2 r1 1",
            "end: final -1..4 r1 2",
            "end: final 1..6 r2 3",
            "end: final 2..7 r2 3",
            "end: final 5..10 r0 3",
        ],
    );
}

#[test]
fn events_one_gap_apart_are_two_sessions_until_a_late_one_joins_them() {
    timeline(
        "session = '5ms'\nallowed_lateness = '20ms'",
        &[0, 5, 20, 3, -3],
        &[
            "20: on_time 0..5 r0 1",
            "20: on_time 5..10 r0 1",
            "3: retraction 0..5 r1 1",
            "3: retraction 5..10 r1 1",
            "3: correction 0..10 r0 3 was null",
            "-3: too_late -3",
            "end: final 0..10 r1 3",
            "end: final 20..25 r0 1",
        ],
    );
}

#[test]
fn a_session_extended_past_the_watermark_is_retracted_and_waits_again() {
    timeline(
        "session = '5ms'\nallowed_lateness = '20ms'",
        &[0, 7, 4, 15],
        &[
            "7: on_time 0..5 r0 1",
            "4: retraction 0..5 r1 1",
            "15: on_time 0..12 r0 3",
            "end: final 0..12 r1 3",
            "end: final 15..20 r0 1",
        ],
    );
}

#[test]
fn early_sends_running_values_at_its_interval() {
    timeline(
        "tumbling = '20ms'\nearly = '5ms'",
        &[0, 1, 2, 6, 7, 22],
        &[
            "1: early 0..20 r0 2",
            "6: early 0..20 r1 4",
            "22: on_time 0..20 r2 5",
            "22: early 20..40 r0 1",
            "end: final 0..20 r3 5",
            "end: final 20..40 r1 1",
        ],
    );
}

#[test]
fn keys_may_be_compound_missing_or_of_any_scalar_type() {
    let config =
        config("time_unit = 'ms'", "[window.w]\ntumbling = '1s'\nkey = ['a', 'b.c']\nwhere.skip.exists = false");
    let events = [
        json!({ "ts": 1, "a": 200, "b": { "c": true } }),
        json!({ "ts": 2, "a": "200", "b.c": "true" }),
        json!({ "ts": 3, "a": "say \"hi\"" }),
        json!({ "ts": 4, "a": 200, "skip": 1 }),
    ];
    let counts: Vec<_> = replay(&config, &events)
        .into_iter()
        .map(|(_, record)| json!([record["key"], record["values"]["count"]]))
        .collect();
    assert_eq!(counts, [json!([["200", "true"], 2]), json!([["say \"hi\"", null], 1])]);
}

#[test]
fn a_window_added_to_a_running_stream_leaves_out_what_began_before() {
    let stream = "time_unit = 'ms'\nwatermark_delay = '0s'";
    let mut pipeline = Pipeline::new(config(stream, ""), 2);
    [(0, 3), (1, 14)].iter().for_each(|(partition, time)| pipeline.send(*partition, &json!({ "ts": time })));
    pipeline.flush_all();
    pipeline.config = config(stream, "[window.w]\ntumbling = '10ms'");
    pipeline.restart_ingest();
    [(0, 5), (0, 15), (1, 25), (0, 30), (1, 30)]
        .iter()
        .for_each(|(partition, time)| pipeline.send(*partition, &json!({ "ts": time })));
    assert_eq!(pipeline.news(), ["on_time 20..30 r0 1"]);
}

#[test]
fn a_partial_that_reaches_a_final_window_goes_to_the_late_topic() {
    let mut pipeline = Pipeline::new(
        config("time_unit = 'ms'\nwatermark_delay = '0s'", "[window.w]\ntumbling = '10ms'\nallowed_lateness = '0s'"),
        1,
    );
    [1, 20].iter().for_each(|time| pipeline.send(0, &json!({ "ts": time })));
    assert_eq!(pipeline.news(), ["final 0..10 r0 1"]);
    pipeline.committed.push(Default::default());
    pipeline.restart_ingest();
    pipeline.send(1, &json!({ "ts": 2 }));
    assert_eq!(pipeline.news(), [""; 0]);
    assert_eq!(pipeline.late.iter().map(brief).collect::<Vec<_>>(), ["too_late_partial 0..10 rnull 1"]);
}
