//! Weeks, months and shifted days, against a walk along the local clock.

use jiff::civil::{DateTime, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::*;

const STEP_MINUTES: i64 = 30;

type IsStart = fn(DateTime) -> bool;

#[test]
fn a_window_begins_when_the_local_clock_first_reaches_its_start() {
    let periods: [(&str, IsStart); _] = [
        ("1d", |_| true),
        ("week", |day| day.weekday() == Weekday::Monday),
        ("month", |day| day.day() == 1),
        ("quarter", |day| day.day() == 1 && day.month() % 3 == 1),
        ("year", |day| day.day_of_year() == 1),
    ];
    let first: Timestamp = "2022-12-20T00:00:00Z".parse().unwrap();
    let instants: Vec<_> = (0..20_000).map(|step| first + (step * STEP_MINUTES).minutes()).collect();
    // Asunción skipped the midnight of 1 October 2023, and Berlin skips and repeats 02:30.
    for (zone, offset) in [
        ("UTC", 0),
        ("America/Asuncion", 0),
        ("Europe/Berlin", 150),
        ("Australia/Lord_Howe", 120),
        ("Asia/Kolkata", 300),
    ] {
        let clock = TimeZone::get(zone).unwrap();
        let mut latest = None;
        let mut new_day = |at: &Timestamp| {
            let day = Some((clock.to_datetime(*at) - offset.minutes()).start_of_day());
            (day > latest)
                .then(|| std::mem::replace(&mut latest, day))
                .flatten()
                .and(day)
                .map(|day| (at.as_millisecond(), day))
        };
        let days: Vec<_> = instants.iter().filter_map(&mut new_day).collect();
        for (period, is_start) in periods {
            let starts: Vec<_> = days.iter().filter(|(_, day)| is_start(*day)).map(|(at, _)| *at).collect();
            // An event lies on each side of every boundary, and one an hour after it.
            let events: Vec<_> =
                starts.iter().flat_map(|at| [at - 1, *at, at + 2_700_000]).map(|at| json!({ "ts": at })).collect();
            let zone_key = if zone == "UTC" { String::new() } else { format!("time_zone = '{zone}'") };
            let window = format!("[window.w]\ntumbling = '{period}'\noffset = '{offset}m'\n{zone_key}");
            let finals = replay(&config("", &window), &events)
                .into_iter()
                .map(|(_, record)| record)
                .filter(|one| one["kind"] == "final");
            let found: Vec<_> =
                finals.map(|one| (crate::naive::bounds(&one), one["values"]["count"].as_u64())).collect();
            let expected = starts.array_windows().map(|[start, end]| (("null".to_owned(), *start, *end), Some(3)));
            assert_eq!(found[1..found.len() - 1], Vec::from_iter(expected), "{period} in {zone}");
        }
    }
}

#[test]
fn fill_counts_real_months() {
    let config = config("", "[window.w]\ntumbling = 'month'\nfill = '60d'");
    let starts = |event: &str| {
        let records = replay(&config, &[json!({ "ts": event })]);
        records.iter().map(|(_, record)| record["start"].as_str().unwrap()[..7].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(starts("2023-01-15T00:00:00Z"), ["2023-01", "2023-02", "2023-03"]);
    assert_eq!(starts("2023-06-15T00:00:00Z"), ["2023-06", "2023-07"]);
}
