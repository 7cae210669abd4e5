//! From a local time, and whatever its text says of its zone, to an instant.

use compact_str::CompactString;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::Reading;
use crate::config::TimeSettings;
use crate::time::{Span, Time};

const UTC_NAMES: [&str; 4] = ["Z", "UT", "UTC", "GMT"];

/// Abbreviations with one meaning, by minutes east of UTC. CST, IST, BST, AST and their like have several.
const ABBREVIATIONS: [(i32, &[&str]); 20] = [
    (-600, &["HST"]),
    (-540, &["AKST"]),
    (-480, &["PST", "AKDT"]),
    (-420, &["MST", "PDT"]),
    (-360, &["MDT"]),
    (-300, &["EST", "CDT"]),
    (-240, &["EDT"]),
    (-180, &["BRT"]),
    (0, &["WET"]),
    (60, &["CET", "MEZ", "WEST"]),
    (120, &["CEST", "MESZ", "EET", "SAST"]),
    (180, &["EEST", "MSK"]),
    (480, &["AWST", "HKT", "SGT"]),
    (540, &["JST", "KST"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

/// What a time's text says of its zone.
pub enum Zone {
    Offset(Offset),
    Abbreviation(CompactString),
    /// An IANA name.
    Region(CompactString),
}

impl Zone {
    /// Reads the zone that `text` starts with, and returns what follows it.
    pub fn parse(text: &str) -> Option<(Zone, &str)> {
        let split = |allowed: fn(char) -> bool| text.split_at(text.find(|one| !allowed(one)).unwrap_or(text.len()));
        let (name, rest) = split(|letter| letter.is_ascii_alphabetic());
        let is_utc = UTC_NAMES.iter().any(|utc| utc.eq_ignore_ascii_case(name));
        if rest.starts_with(['+', '-']) && (is_utc || name.is_empty()) {
            offset(rest).map(|(offset, rest)| (Zone::Offset(offset), rest))
        } else if is_utc {
            Some((Zone::Offset(Offset::UTC), rest))
        } else if rest.starts_with('/') {
            let (name, rest) = split(|letter| letter.is_ascii_alphanumeric() || "/_+-".contains(letter));
            Some((Zone::Region(name.into()), rest))
        } else {
            (!name.is_empty()).then(|| (Zone::Abbreviation(name.into()), rest))
        }
    }

    /// Prefers an offset to a name, because it leaves less open.
    pub fn or_better(known: Option<Zone>, more: Zone) -> Zone {
        known.filter(|known| matches!(known, Zone::Offset(_))).unwrap_or(more)
    }
}

/// Reads `+2`, `+02`, `+0530`, `+5:30` and `+05:30:00`.
fn offset(text: &str) -> Option<(Offset, &str)> {
    let (sign, text) = text.split_at(1);
    let (digits, rest) = text.split_at(text.bytes().take_while(|byte| matches!(byte, b'0'..=b':')).count());
    let (mut parts, mut seconds) = (digits, 0);
    let first = digits.find(':').unwrap_or(2 - digits.len() % 2);
    for (length, unit, limit) in [(first, 3600, 24), (2, 60, 60), (2, 1, 60)] {
        if unit == 3600 || !parts.is_empty() {
            let (part, more) = parts.split_at_checked(length)?;
            seconds += unit * part.parse::<i32>().ok().filter(|part| *part < limit)?;
            parts = more.strip_prefix(':').unwrap_or(more);
        }
    }
    let offset = Offset::from_seconds(if sign == "-" { -seconds } else { seconds }).ok()?;
    parts.is_empty().then_some((offset, rest))
}

fn at(local: DateTime, offset: Offset) -> Time {
    // The few days that the library cannot convert are far outside the possible years.
    offset.to_timestamp(local).map_or(Time::MAX, Time::from)
}

/// With no `zone` in the text, it is the stream's.
pub fn instant(
    local: DateTime,
    zone: Option<&Zone>,
    settings: &TimeSettings,
    near: Option<Time>,
) -> Result<Reading, String> {
    match zone {
        Some(Zone::Offset(offset)) => Ok(Reading::certain(at(local, *offset))),
        Some(Zone::Abbreviation(name)) => {
            let offset = abbreviated(&name.to_ascii_uppercase(), local, settings.zone.as_ref()).ok_or(
                "whose zone is unknown or has several meanings; set the stream's `time_zone` to one that uses it, or send an offset",
            )?;
            Ok(Reading::certain(at(local, offset)))
        }
        Some(Zone::Region(name)) => {
            let zone = TimeZone::get(name).map_err(|_| "whose zone is unknown; send an offset or an IANA name")?;
            in_zone(local, &zone, near)
        }
        None => {
            let zone = settings.zone.as_ref();
            in_zone(local, zone.ok_or("which has no offset; set the stream's `time_zone`, such as \"UTC\"")?, near)
        }
    }
}

/// The stream's zone decides: by what it calls this moment, or else another season.
fn abbreviated(name: &str, local: DateTime, zone: Option<&TimeZone>) -> Option<Offset> {
    let of_stream = zone.and_then(|zone| {
        let moment = Time::from(zone.to_timestamp(local).ok()?);
        let seasons = [0, 1, -1, -120, 120].map(|days| (moment + Span::DAY.times(days)).timestamp());
        let mut offsets = seasons.into_iter().map(|time| zone.to_offset_info(time));
        offsets.find(|info| info.abbreviation().eq_ignore_ascii_case(name)).map(|info| info.offset())
    });
    of_stream.or_else(|| {
        let (minutes, _) = ABBREVIATIONS.iter().find(|(_, names)| names.contains(&name))?;
        Offset::from_seconds(minutes * 60).ok()
    })
}

fn in_zone(local: DateTime, zone: &TimeZone, near: Option<Time>) -> Result<Reading, String> {
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Some(Reading::certain(at(local, offset))),
        AmbiguousOffset::Fold { before, after } => Reading::nearest([at(local, before), at(local, after)], near),
        AmbiguousOffset::Gap { .. } => None,
    }
    .ok_or_else(|| "which a clock change in its zone skips; check `time_zone`, or send it with its offset".into())
}
