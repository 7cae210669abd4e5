//! Timelines in seconds, for windows of a minute. A window is usually judged within 25 seconds of its end.

use serde_json::json;

use super::*;
use crate::config::Config;
use crate::format::{Judged, PublishCommit, PublishState};
use crate::time::Time;

fn at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

struct Timeline(Incidents);

impl Timeline {
    fn new() -> Timeline {
        let text = "name = 'shop'\nstream.s.topics = 't'\nwindow.w.tumbling = '1m'\nalert.busy.when = 'count > 1'";
        Timeline(Incidents::new(Config::parse(text).unwrap().into()))
    }

    fn record(&mut self, now: i64, kind: &str, end: i64) {
        let record = json!({
            "kind": kind, "alert": "busy", "window": "w", "key": "/home", "start": at(end - 60), "end": at(end), "values": { "count": 2 },
        });
        self.0.accept(record.to_string().as_bytes(), at(now));
    }

    fn judged(&mut self, until: i64, ticked: Option<i64>) {
        let judged = Judged { until: Some(at(until)), ticked: ticked.map(at) };
        self.0.hear(&[Some(PublishCommit::new(PublishState::default(), [("w", judged)].into_iter()))]);
    }

    /// Returns the start and the end that Alertmanager is told.
    fn told(&mut self, now: i64) -> Option<(i64, i64)> {
        let notices = self.0.notices(at(now));
        self.0.delivered(&notices);
        let seconds = |name| notices.first().map(|one| crate::naive::millis(&one.json[name]) / 1000);
        seconds("startsAt").zip(seconds("endsAt"))
    }
}

#[test]
fn an_hour_of_raised_windows_is_one_incident_that_ends_with_the_first_window_that_raises_nothing() {
    let mut timeline = Timeline::new();
    for end in (60..=3600).step_by(60) {
        timeline.record(end + 10, "raised", end);
        timeline.judged(end, None);
        assert_eq!([timeline.told(end + 10), timeline.told(end + 11)], [Some((70, end + 130)), None]);
    }
    timeline.judged(3660, None);
    assert_eq!([timeline.told(3670), timeline.told(3671)], [Some((70, 3670)), None]);
    assert!(timeline.0.is_empty());
}

#[test]
fn it_waits_for_each_publisher_of_its_window_and_for_no_other() {
    for (judging, told) in [(7, None), (8, Some((70, 131)))] {
        let mut timeline = Timeline::new();
        timeline.record(70, "raised", 60);
        timeline.told(70);
        timeline.told(130);
        let judged = Judged { until: Some(at(120)), ticked: None };
        let mut commits = vec![Some(PublishCommit::new(PublishState::default(), [("w", judged)].into_iter())); judging];
        commits.resize(32, None);
        timeline.0.hear(&commits);
        assert_eq!(timeline.told(131), told);
    }
}

#[test]
fn a_withdrawal_ends_it_at_once() {
    let mut timeline = Timeline::new();
    timeline.record(70, "raised", 60);
    let labels = json!({ "alertname": "busy", "deployment": "shop", "window": "w", "key": "/home" });
    assert_eq!(timeline.0.notices(at(70))[0].json["labels"], labels);
    assert_eq!(timeline.told(70), Some((70, 190)));
    timeline.record(72, "withdrawn", 60);
    assert_eq!(timeline.told(72), Some((70, 72)));
}

#[test]
fn catching_up_pages_nobody_and_a_stream_that_stays_behind_does() {
    let mut timeline = Timeline::new();
    for end in (60..=3420).step_by(60) {
        timeline.record(3600, "raised", end);
        timeline.judged(end, None);
        assert_eq!(timeline.told(3600), None);
    }
    assert_eq!([timeline.told(3614), timeline.told(3615)], [None, Some((3615, 3735))]);
}

#[test]
fn on_an_idle_stream_it_stands_until_the_next_window_would_have_been_judged() {
    let mut timeline = Timeline::new();
    timeline.record(70, "raised", 60);
    timeline.judged(50, Some(60));
    assert_eq!([70, 144, 145].map(|now| timeline.told(now)), [Some((70, 190)), Some((70, 264)), Some((70, 145))]);
}

#[test]
fn an_alertmanager_that_was_down_gets_only_what_still_stands() {
    for (judged, expected) in [(60, Some((70, 251))), (120, None)] {
        let mut timeline = Timeline::new();
        timeline.record(70, "raised", 60);
        assert_eq!(timeline.0.notices(at(70)).len(), 1);
        timeline.0.undelivered();
        timeline.judged(judged, None);
        assert_eq!(timeline.told(131), expected);
    }
}
