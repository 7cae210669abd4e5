//! Reads a time by a strftime format.

use std::borrow::Cow;

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use super::Reading;
use super::zone::{Zone, instant};
use crate::config::{TimeFormat, TimeSettings};
use crate::time::{Span, Time};

/// Within so many years, each date falls on each weekday.
const CALENDAR_CYCLE_YEARS: i16 = 28;

/// `None` if the text does not match the format.
pub fn read(
    text: &str,
    format: &TimeFormat,
    settings: &TimeSettings,
    near: Option<Time>,
) -> Option<Result<Reading, String>> {
    let (parts, zone) = parse(text, format)?;
    if parts.timestamp().is_some() {
        return Some(Ok(Reading::certain(parts.to_timestamp().ok()?)));
    }
    let zone = zone
        .or_else(|| parts.offset().map(Zone::Offset))
        .or_else(|| parts.iana_time_zone().map(|name| Zone::Region(name.into())))
        .or_else(|| (format.ends_in_utc && settings.zone.is_none()).then_some(Zone::Offset(Offset::UTC)));
    if format.has_year {
        return Some(instant(parts.to_datetime().ok()?, zone.as_ref(), settings, near));
    }
    match near {
        Some(near) => in_nearest_year(parts, zone.as_ref(), settings, near),
        None => Some(Err("which has no year, and no record's timestamp can settle it; send the year".into())),
    }
}

fn parse(text: &str, format: &TimeFormat) -> Option<(BrokenDownTime, Option<Zone>)> {
    let mut text = if text.is_ascii() { Cow::Borrowed(text) } else { TimeFormat::with_plain_spaces(text).into() };
    let mut known = None;
    for &at in &format.zones {
        let (parts, length) = BrokenDownTime::parse_prefix(&format.pattern[..at], &*text).ok()?;
        let (zone, rest) = Zone::parse(text.get(length..)?)?;
        known = Some(Zone::or_better(known, zone));
        if rest.is_empty() && format.pattern[at..] == *TimeFormat::ZONE {
            return Some((parts, known));
        }
        text = [&text[..length], TimeFormat::ZONE, rest].concat().into();
    }
    Some((BrokenDownTime::parse(&format.pattern, &*text).ok()?, known))
}

/// An old file's dates lie behind its records, so a reading that would be refused as the future is passed over.
fn in_nearest_year(
    mut parts: BrokenDownTime,
    zone: Option<&Zone>,
    settings: &TimeSettings,
    near: Time,
) -> Option<Result<Reading, String>> {
    let (year, latest) = (Offset::UTC.to_datetime(near.timestamp()).year(), near + settings.max_future.max(Span::DAY));
    let mut failure = None;
    let times = (year - CALENDAR_CYCLE_YEARS..=year + 1).rev().filter_map(|year| {
        let local = parts.set_year(Some(year)).and_then(|()| parts.to_datetime()).ok()?;
        let reading = instant(local, zone, settings, Some(near)).map_err(|cause| failure = Some(cause));
        Some(reading.ok()?.time).filter(|time| *time <= latest)
    });
    Reading::nearest(times.take(2), Some(near)).map(Ok).or(failure.map(Err))
}
