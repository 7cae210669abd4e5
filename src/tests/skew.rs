//! Partitions whose watermarks lie far apart.

use super::*;

fn two_partitions(stream: &str) -> Pipeline {
    let stream = format!("time_unit = 's'\nwatermark_delay = '0s'\n{stream}");
    Pipeline::new(config(&stream, "[window.w]\ntumbling = '1m'\nallowed_lateness = '10s'"), 2)
}

fn send_twice(pipeline: &mut Pipeline, partition: usize, seconds: i64) {
    (0..2).for_each(|_| pipeline.send(partition, &json!({ "ts": seconds })));
    pipeline.flush(partition);
}

#[test]
fn a_slow_clock_holds_back_publishing_by_max_skew_and_finality_in_full() {
    let mut pipeline = two_partitions("");
    send_twice(&mut pipeline, 1, 0);
    send_twice(&mut pipeline, 0, 0);
    send_twice(&mut pipeline, 0, 359);
    pipeline.stay_silent(2);
    assert_eq!(pipeline.news(), [""; 0]);

    send_twice(&mut pipeline, 0, 360);
    pipeline.stay_silent(2);
    assert_eq!(pipeline.news(), ["on_time 0..60000 r0 4"]);
    assert!(
        pipeline.committed[1].1.partition_watermark().is_slow()
            && !pipeline.committed[0].1.partition_watermark().is_slow()
    );

    pipeline.restart_ingest();
    pipeline.restart_publishers();
    send_twice(&mut pipeline, 1, 30);
    assert_eq!(pipeline.news(), ["correction 0..60000 r1 6 was 4"]);
    send_twice(&mut pipeline, 1, 70);
    assert_eq!(pipeline.news(), ["final 0..60000 r2 6"]);
    assert!(!pipeline.committed[1].1.partition_watermark().is_slow());
}

#[test]
fn a_backlog_is_no_slow_clock() {
    let mut pipeline = two_partitions("max_skew = '1s'");
    (0..2).for_each(|partition| send_twice(&mut pipeline, partition, 0));
    pipeline.stay_silent(2);
    // Both partitions get a backlog, and the first is read first.
    send_twice(&mut pipeline, 0, 3600);
    let others = [pipeline.committed[0].1.clone()];
    // The first answer may be older than the backlog.
    [2, 6, 6].into_iter().for_each(|end| pipeline.ingests[1].bound_skew(&[Offset(end)], &others));
    send_twice(&mut pipeline, 1, 30);
    pipeline.ingests[1].bound_skew(&[Offset(6)], &others);
    assert_eq!(pipeline.news(), [""; 0]);

    // One that is always a little short of its end is still found out.
    send_twice(&mut pipeline, 1, 40);
    pipeline.ingests[1].bound_skew(&[Offset(7)], &others);
    assert_eq!(pipeline.news(), ["on_time 0..60000 r0 8"]);
}

#[test]
fn a_partition_that_leads_waits_while_memory_is_crowded_but_not_for_an_idle_or_slow_one() {
    let waits = |pipeline: &Pipeline| {
        [false, true].map(|is_crowded| pipeline.ingests[0].must_wait(&[pipeline.committed[1].1.clone()], is_crowded)[0])
    };
    for (ahead, silent_seconds) in [(60, 12), (3600, 2)] {
        let mut pipeline = two_partitions("");
        send_twice(&mut pipeline, 1, 0);
        send_twice(&mut pipeline, 0, ahead);
        assert_eq!(waits(&pipeline), [false, true]);
        pipeline.stay_silent(silent_seconds);
        assert_eq!(waits(&pipeline), [false; 2]);
    }
}
