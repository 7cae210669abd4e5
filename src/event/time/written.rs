//! The spellings of a date and time that need no `time_format`, because none can be taken for another.

use std::sync::LazyLock;

use jiff::fmt::rfc2822;
use jiff::fmt::temporal::{Pieces, TimeZoneAnnotationKind};
use jiff::tz::Offset;

use super::zone::{Zone, instant};
use super::{Reading, formatted};
use crate::config::{TimeFormat, TimeSettings};
use crate::time::Time;

static USUAL_FORMATS: LazyLock<[TimeFormat; 8]> = LazyLock::new(|| {
    [
        // Web servers' access logs, and syslog.
        "%d/%b/%Y:%T%.f %z",
        "%b %d %T%.f",
        // Go's and nginx's logs.
        "%Y/%m/%d %T%.f",
        "%Y/%m/%d %T%.f %z",
        // C, `date` and Java, and JavaScript.
        "%a %b %d %T%.f %Y",
        "%a %b %d %T %Z %Y",
        "%a %b %d %Y %T %z",
        "%a %b %d %T %Y %z",
    ]
    .map(|format| TimeFormat::try_from(format.to_owned()).expect("a valid format"))
});

pub fn read(text: &str, settings: &TimeSettings, near: Option<Time>) -> Result<Reading, String> {
    if let Ok(timestamp) = text.parse::<jiff::Timestamp>() {
        return Ok(Reading::certain(timestamp));
    }
    // Go appends a monotonic reading, and JavaScript the zone's name.
    let text = text.split_once(" m=").map_or(text, |(time, _)| time);
    let (text, comment) = match text.strip_suffix(')').and_then(|text| text.split_once(" (")) {
        Some((time, comment)) => (time, Some(comment)),
        None => (text, None),
    };
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    // Where a comment is all that names the zone, the stream's zone must not stand in for it.
    let no_zone = comment.map(|_| TimeSettings { zone: None, ..settings.clone() });
    let settings = no_zone.as_ref().unwrap_or(settings);
    let found = iso(text).or_else(|| email(text)).map(|(local, zone)| instant(local, zone.as_ref(), settings, near));
    found
        .or_else(|| USUAL_FORMATS.iter().find_map(|format| formatted::read(text, format, settings, near)))
        .unwrap_or_else(|| Err("which is not a time in any usual spelling; set `time_format` to read it".into()))
}

type Local = (jiff::civil::DateTime, Option<Zone>);

/// ISO 8601, with its zone in brackets or in up to two words after it, as SQL, Ruby and Go write them.
fn iso(text: &str) -> Option<Local> {
    let (mut head, mut known) = (text, None);
    for _ in 0..3 {
        if let Ok(pieces) = Pieces::parse(head) {
            let annotated = pieces.time_zone_annotation().and_then(|annotation| match annotation.kind() {
                TimeZoneAnnotationKind::Named(name) => Some(Zone::Region(name.as_str().into())),
                TimeZoneAnnotationKind::Offset(offset) => Some(Zone::Offset(*offset)),
                _ => None,
            });
            let zone = pieces.to_numeric_offset().map(Zone::Offset).or(annotated).or(known);
            return Some((pieces.date().to_datetime(pieces.time().unwrap_or_default()), zone));
        }
        let whole = |word| Zone::parse(word).filter(|(_, rest)| rest.is_empty()).map(|(zone, _)| zone);
        let joined = head.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let apart = head.rsplit_once(' ').and_then(|(before, word)| Some((before, whole(word)?)));
        let (before, zone) = apart.or_else(|| Some((joined, whole(&head[joined.len()..])?)))?;
        // AM and PM are no zones, and a time that has them must not be read by the 24-hour clock.
        if matches!(&zone, Zone::Abbreviation(name) if name.len() < 3) {
            return None;
        }
        (head, known) = (before.trim_ascii_end(), Some(Zone::or_better(known, zone)));
    }
    None
}

/// RFC 2822. The library would take every abbreviation that it does not know for UTC.
fn email(text: &str) -> Option<Local> {
    let named = text.rsplit_once(' ').and_then(|(local, word)| match Zone::parse(word)? {
        (zone, "") => Some((local, Some(zone))),
        _ => None,
    });
    let (local, zone) = named.unwrap_or((text, None));
    let as_utc = rfc2822::DateTimeParser::new().parse_timestamp(format!("{local} +0000")).ok()?;
    Some((Offset::UTC.to_datetime(as_utc), zone))
}
