//! `time_format`: a strftime format that leaves no doubt about the time, but perhaps about the year.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct TimeFormat {
    pub as_written: String,
    /// Each `%z` and `%Z` is replaced by [`TimeFormat::ZONE`], because the library reads only one spelling of each.
    pub pattern: String,
    /// Where those are in `pattern`.
    pub zones: Vec<usize>,
    pub has_year: bool,
    /// Whether the format ends in a `Z`, `UTC` or `GMT` that is plain text.
    pub ends_in_utc: bool,
}

impl TimeFormat {
    pub const ZONE: &str = "|";

    /// Java and browsers put a narrow or no-break space before AM and PM.
    pub fn with_plain_spaces(text: &str) -> String {
        text.replace(char::is_whitespace, " ")
    }
}

impl TryFrom<String> for TimeFormat {
    type Error = String;

    fn try_from(as_written: String) -> Result<TimeFormat, String> {
        let plain = TimeFormat::with_plain_spaces(&as_written);
        let (mut pattern, mut zones, mut letters, mut rest) = (String::new(), Vec::new(), String::new(), &*plain);
        while let Some(start) = rest.find('%') {
            let is_last = |letter: char| letter.is_ascii_alphabetic() || letter == '%';
            let Some(end) = rest[start + 1..].find(is_last).map(|last| start + last + 2) else { break };
            pattern.push_str(&rest[..start]);
            match &rest[end - 1..end] {
                "z" | "Z" => {
                    zones.push(pattern.len());
                    pattern.push_str(TimeFormat::ZONE);
                }
                letter => {
                    letters.push_str(letter);
                    pattern.push_str(&rest[start..end]);
                }
            }
            rest = &rest[end..];
        }
        pattern.push_str(rest);

        let has = |any: &str| letters.contains(|letter| any.contains(letter));
        let has_year = has("YyGgFDs");
        let fault = if has("Il") && !has("pP") {
            "has a 12-hour clock and no %p, so it cannot tell morning from afternoon; add %p, or use %H"
        } else if ["m", "M"].iter().any(|letter| letters.matches(letter).count() > 1) || (has("m") && has("F")) {
            "has the month or the minute twice; %m is the month, and %M the minute"
        } else if !is_readable(&pattern, has_year) {
            "cannot be read as a date and time; write it like \"%d/%b/%Y:%H:%M:%S %z\", with at least a month and a day"
        } else {
            let ends_in_utc = ["Z", "UTC", "GMT"].iter().any(|name| rest.ends_with(name));
            return Ok(TimeFormat { as_written, pattern, zones, has_year, ends_in_utc });
        };
        Err(format!("{as_written:?} {fault}"))
    }
}

/// Some formats can be written and not read, or leave out the day.
fn is_readable(pattern: &str, has_year: bool) -> bool {
    let sample = strtime::format(pattern, &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC));
    sample.and_then(|sample| strtime::parse(pattern, sample)).is_ok_and(|mut parts| {
        (has_year || parts.set_year(Some(1970)).is_ok()) && (parts.timestamp().is_some() || parts.to_datetime().is_ok())
    })
}
