//! The settings that reach into the past: a stream's `start`, and the `backfill` of a window or a series.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::source::Form;
use crate::time::{Span, Time};

/// Where a new deployment begins.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Form<IgnoredAny>")]
pub enum Start {
    Earliest,
    Latest,
    At(Time),
    Ago(Span),
}

/// How far a backfill goes back from the stream's clock.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Form<IgnoredAny>")]
pub enum Reach {
    All,
    Back(Span),
}

impl Start {
    pub fn time(self, now: Time) -> Option<Time> {
        match self {
            Start::Earliest | Start::Latest => None,
            Start::At(time) => Some(time),
            Start::Ago(span) => Some(now - span),
        }
    }
}

/// Digits are seconds, milliseconds, microseconds or nanoseconds, whichever gives a time from 2001 to 2200. So
/// `20260901` is none.
fn from_epoch(digits: u64) -> Option<Time> {
    const PLAUSIBLE: std::ops::Range<i128> = 1_000_000_000_000..7_258_118_400_000;
    let millis = [1, 1000, 1_000_000, 1_000_000_000].map(|per_second| i128::from(digits) * 1000 / per_second);
    millis.into_iter().find(|millis| PLAUSIBLE.contains(millis)).map(|millis| Time::from_millis(millis as i64))
}

impl TryFrom<Form<IgnoredAny>> for Start {
    type Error = String;

    fn try_from(form: Form<IgnoredAny>) -> Result<Start, String> {
        const WAY_OUT: &str =
            r#"write "earliest", "latest", or a time such as "2026-09-01", "2026-09-01T10:00:00Z" or "-7d""#;
        let text = match form {
            Form::Text(text) => text,
            Form::Integer(digits) => digits.to_string(),
            _ => return Err(format!("`start` takes a string in quotes; {WAY_OUT}")),
        };
        let in_utc = |local: DateTime| TimeZone::UTC.to_timestamp(local).ok();
        let start = match text.trim() {
            "earliest" => Some(Start::Earliest),
            "latest" => Some(Start::Latest),
            "now" => Some(Start::Ago(Span::ZERO)),
            text if let Some(span) = text.strip_prefix('-') => span.parse().ok().map(Start::Ago),
            text if let Ok(instant) = text.parse::<jiff::Timestamp>() => Some(Start::At(instant.into())),
            text if let Ok(local) = text.parse() => in_utc(local).map(|instant| Start::At(instant.into())),
            text => text.parse().ok().and_then(from_epoch).map(Start::At),
        };
        start.ok_or_else(|| format!("`start` is {text:?}; {WAY_OUT}"))
    }
}

impl TryFrom<Form<IgnoredAny>> for Reach {
    type Error = String;

    fn try_from(form: Form<IgnoredAny>) -> Result<Reach, String> {
        let Form::Text(text) = form else { return Err(r#"`backfill` takes a length such as "7d", or "all""#.into()) };
        match text.as_str() {
            "all" => Ok(Reach::All),
            _ => text.parse().map(Reach::Back).map_err(|cause| format!("{cause}, or \"all\"")),
        }
    }
}
