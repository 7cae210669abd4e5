//! A window that leaves the configuration, and comes back.

use super::*;

const STREAM: &str = "time_unit = 'ms'\nwatermark_delay = '0s'";

fn send(pipeline: &mut Pipeline, times: &[i64]) {
    times.iter().for_each(|time| pipeline.send(0, &json!({ "ts": time })));
}

fn change_to(pipeline: &mut Pipeline, windows: &str) {
    pipeline.flush_all();
    pipeline.config = config(STREAM, windows);
    pipeline.restart_ingest();
    pipeline.restart_publishers();
}

/// Returns a pipeline whose window has published the event at 1, and was then removed.
fn removed(window: &str) -> Pipeline {
    let mut pipeline = Pipeline::new(config(STREAM, window), 1);
    send(&mut pipeline, &[1, 30]);
    assert!(pipeline.news()[0].starts_with("on_time"));
    change_to(&mut pipeline, "[window.other]\ntumbling = '1d'");
    pipeline
}

#[test]
fn one_that_missed_nothing_goes_on_correcting() {
    let window = "[window.w]\ntumbling = '10ms'";
    let mut pipeline = removed(window);
    change_to(&mut pipeline, window);
    send(&mut pipeline, &[2]);
    assert_eq!(pipeline.news(), ["correction 0..10 r1 2 was 1"]);
}

#[test]
fn one_that_missed_events_sends_what_comes_for_its_published_windows_to_the_late_topic() {
    for (shape, late) in [
        ("tumbling = '10ms'", "0..10"),
        ("hopping = { size = '20ms', every = '10ms' }", "-10..10"),
        ("sliding = '10ms'", "-9..1"),
        ("session = '10ms'", "0..10"),
    ] {
        for hours_away in [0, 2] {
            let window = format!("[window.w]\n{shape}");
            let mut pipeline = removed(&window);
            pipeline.now = NOW + crate::Span::from_seconds(3600 * hours_away);
            send(&mut pipeline, &[3, 41]);
            pipeline.flush_all();
            pipeline.publishers.iter_mut().for_each(|publisher| publisher.forget_removed(|name| name != "w"));
            change_to(&mut pipeline, &window);
            send(&mut pipeline, &[0, 0]);
            assert_eq!(pipeline.news(), [""; 0], "a correction would lack the event at 3");
            send(&mut pipeline, &[42, 100, 200]);
            assert!(pipeline.news()[0].starts_with("on_time"), "{shape}");
            let late = format!("too_late_partial {late} rnull 2");
            assert_eq!(pipeline.late.iter().map(brief).collect::<Vec<_>>(), [late], "{shape}, {hours_away} h");
        }
    }
}
