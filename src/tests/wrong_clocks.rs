//! Events and records from the future, which must harm nothing but themselves.

use super::*;
use crate::ingest::Record;
use crate::position::NO_HEADERS;
use crate::time::Span;
use crate::window::EventTimes;

const STREAM: &str = "time_unit = 'ms'\nwatermark_delay = '0s'";
const WINDOW: &str = "[window.w]\ntumbling = '1m'\nallowed_lateness = '0s'";
const TEN_YEARS: i64 = 10 * 365 * 24 * 60;

fn minute(number: i64) -> Time {
    NOW + Span::from_seconds(60 * number)
}

fn send_stamped(pipeline: &mut Pipeline, time: Time, timestamp: Option<Time>) {
    let (ingest, event) = (&mut pipeline.ingests[0], json!({ "ts": time.millis() }).to_string());
    let offset = ingest.positions().next().unwrap();
    let record = Record { offset, timestamp, key: None, value: Some(event.as_bytes()), headers: NO_HEADERS };
    assert!(ingest.accept(0, &record, pipeline.now).is_empty());
}

/// Sends an event as each minute begins, and returns the minutes whose windows are sent meanwhile.
fn live_through(pipeline: &mut Pipeline, minutes: impl IntoIterator<Item = i64>) -> Vec<i64> {
    for number in minutes {
        pipeline.now = minute(number);
        pipeline.send(0, &json!({ "ts": pipeline.now.millis() }));
    }
    pipeline.flush_all();
    pipeline.results.drain(..).map(|record| (crate::naive::bounds(&record).1 - NOW.millis()) / 60_000).collect()
}

fn add_window(pipeline: &mut Pipeline) {
    pipeline.flush_all();
    pipeline.config = config(STREAM, WINDOW);
    pipeline.restart_ingest();
}

#[test]
fn a_window_added_after_an_event_from_the_future_leaves_out_only_the_window_of_that_event() {
    for (ahead, timestamp) in [(TEN_YEARS, None), (120, Some(minute(120))), (50, Some(NOW))] {
        let mut pipeline = Pipeline::new(config(STREAM, ""), 1);
        live_through(&mut pipeline, [-1, 0]);
        send_stamped(&mut pipeline, minute(ahead), timestamp);
        add_window(&mut pipeline);
        assert_eq!(live_through(&mut pipeline, 0..4), [1, 2], "{ahead}");
        pipeline.restart_publishers();
        assert_eq!(live_through(&mut pipeline, ahead - 1..ahead + 3), [3, ahead - 1, ahead + 1]);
    }
}

#[test]
fn any_number_of_events_from_the_future_fits_a_checkpoint_and_leaves_the_present_alone() {
    let mut pipeline = Pipeline::new(config(STREAM, ""), 1);
    let mut random = fastrand::Rng::with_seed(1);
    live_through(&mut pipeline, [-2, -1]);
    let mut strays: Vec<_> = std::iter::repeat_with(|| random.i64(5..TEN_YEARS)).take(2000).chain([4]).collect();
    strays.iter().for_each(|ahead| send_stamped(&mut pipeline, minute(*ahead), None));
    add_window(&mut pipeline);
    assert!(json!(pipeline.committed[0].1).to_string().len() < 1000);
    assert_eq!(live_through(&mut pipeline, 0..5), [0, 1, 2, 3]);
    strays.sort_unstable();
    assert_eq!(live_through(&mut pipeline, strays), [0; 0], "each of these windows has missed an event");
}

#[test]
fn a_window_that_version_1_silenced_for_years_publishes_again() {
    for ahead in [120, TEN_YEARS] {
        let mut pipeline = Pipeline::new(config(STREAM, ""), 1);
        live_through(&mut pipeline, [-1, 0]);
        send_stamped(&mut pipeline, minute(ahead), None);
        pipeline.flush_all();
        // This is how the messages of version 1 are read.
        pipeline.committed[0].1.times = EventTimes::until(Some(minute(ahead)));
        pipeline.config = config(STREAM, WINDOW);
        pipeline.restart_ingest();
        assert_eq!(live_through(&mut pipeline, 1..4), [0; 0]);

        pipeline.committed[0].1.times = EventTimes::default();
        pipeline.restart_ingest();
        pipeline.restart_publishers();
        assert_eq!(live_through(&mut pipeline, 4..7), [4, 5]);
        assert_eq!(live_through(&mut pipeline, ahead - 1..ahead + 3), [6, ahead - 1, ahead + 1]);
    }
}

#[test]
fn an_event_from_the_future_moves_latest_no_further_than_the_clock() {
    let mut pipeline = Pipeline::new(config(STREAM, "[analyzer.a]"), 1);
    let mut latest_after = |time, timestamp| {
        send_stamped(&mut pipeline, time, timestamp);
        pipeline.ingests[0].seal(NOW).increments[0][0].latest
    };
    assert_eq!(latest_after(minute(-300), Some(NOW)), Some(minute(-300)));
    assert_eq!(latest_after(minute(-100), None), Some(minute(-100)), "it needs no second event, as the clock does");
    assert_eq!(latest_after(minute(TEN_YEARS), None), Some(minute(-300)));
    assert_eq!(latest_after(NOW + Span::from_seconds(5), Some(NOW)), Some(NOW + Span::from_seconds(5)));
    assert_eq!(latest_after(minute(120), Some(minute(120))), Some(NOW));
    assert_eq!(latest_after(minute(50), Some(NOW)), Some(NOW));
}

/// Each row's write timestamp.
fn write_times(pipeline: &mut Pipeline) -> Vec<i64> {
    pipeline.ingests[0].take_rows()[0].iter().map(|row| row.written_micros).collect()
}

#[test]
fn an_old_owner_may_send_no_row_that_would_undo_a_later_one() {
    for frozen_seconds in [0, 1, 14, 16, 3 * 3600] {
        let [mut old, mut new] = [(); 2].map(|()| Pipeline::new(config(STREAM, "[series.s]\nbucket = '1h'"), 1));
        old.flush_all();
        old.flush_all();
        new.committed = old.committed.clone();
        new.restart_ingest();
        (0..2).for_each(|_| send_stamped(&mut new, NOW, Some(minute(120))));
        let later = write_times(&mut new)[1];
        assert!(later < minute(1).millis() * 1000, "other writers are not shut out for hours");

        old.now = NOW + Span::from_seconds(frozen_seconds);
        send_stamped(&mut old, NOW, Some(minute(120)));
        let is_harmless = write_times(&mut old)[0] < later;
        assert_eq!(is_harmless, frozen_seconds < 15);
        assert_eq!(old.ingests[0].may_rows_go_ahead(), is_harmless);
        assert_eq!(old.ingests[0].seal(old.now).write_limit.is_none(), is_harmless, "it must commit first, and cannot");
    }
}

#[test]
fn a_steady_flow_keeps_its_records_timestamps_and_needs_no_further_commit() {
    let mut pipeline = Pipeline::new(config(STREAM, "[series.s]\nbucket = '1h'"), 1);
    pipeline.flush_all();
    for second in 1..100 {
        pipeline.now = NOW + Span::from_seconds(second);
        pipeline.send(0, &json!({ "ts": 0 }));
        assert!(second == 1 || pipeline.ingests[0].may_rows_go_ahead());
        assert_eq!(write_times(&mut pipeline), [pipeline.now.millis() * 1000]);
        assert_eq!(pipeline.ingests[0].seal(pipeline.now).write_limit, None);
    }
}
