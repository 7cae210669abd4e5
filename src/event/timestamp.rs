//! Reads a time as producers write it, and never guesses where two readings are plausible.

use std::ops::Range;

use jiff::civil::DateTime;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;

use crate::config::{TimeSettings, TimeUnit};
use crate::time::Time;

/// 1980 to 2200. No number is in this range in two units, and none spells a date such as 202609301004.
const PLAUSIBLE_MILLIS: Range<i128> = 315_532_800_000..7_258_118_400_000;
/// The years 100 to 9000, which leaves room for any window on either side.
const POSSIBLE_MILLIS: Range<i128> = -59_011_459_200_000..221_845_392_000_000;

/// Fails with a clause that goes after "the field `ts` is 5,".
#[inline]
pub fn read_time(text: &str, settings: &TimeSettings) -> Result<Time, String> {
    let text = text.trim_ascii();
    // The commonest spelling needs none of the wide arithmetic below.
    if let (None | Some(TimeUnit::Ms), None, Ok(millis)) = (settings.unit, &settings.format, text.parse::<i64>())
        && PLAUSIBLE_MILLIS.contains(&millis.into())
    {
        return Ok(Time::from_millis(millis));
    }
    read_any_time(text, settings)
}

fn read_any_time(text: &str, settings: &TimeSettings) -> Result<Time, String> {
    let millis = match (&settings.format, Epoch::parse(text)) {
        (Some(format), _) => formatted(text, format, settings)?.millis().into(),
        (None, Some(epoch)) => epoch.millis(settings.unit)?,
        (None, None) => written(text, settings)?.millis().into(),
    };
    if !POSSIBLE_MILLIS.contains(&millis) {
        return Err("which is outside the years 100 to 9000; check the producer and `time_unit`".into());
    }
    Ok(Time::from_millis(millis as i64))
}

pub fn is_possible(time: Time) -> bool {
    POSSIBLE_MILLIS.contains(&time.millis().into())
}

/// A number in thousandths, rounded down. It is read in decimal, because as a float 0.123 s is just under 123 ms.
struct Epoch(i128);

impl Epoch {
    fn parse(text: &str) -> Option<Epoch> {
        if let Ok(whole) = text.parse::<i64>() {
            return Some(Epoch(i128::from(whole) * 1000));
        }
        if !text.bytes().all(|letter| letter.is_ascii_digit() || b"+-.eE".contains(&letter)) {
            return None;
        }
        if text.contains(['e', 'E']) {
            return Epoch::parse(&text.parse::<f64>().ok()?.clamp(-1e30, 1e30).to_string());
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let mut digits = fraction.bytes().map(|digit| i128::from(digit - b'0'));
        let thousandths = (0..3).fold(0, |sum, _| sum * 10 + digits.next().unwrap_or(0));
        let signed =
            if text.starts_with('-') { -thousandths - i128::from(digits.any(|digit| digit > 0)) } else { thousandths };
        Some(Epoch(whole.parse::<i128>().ok()?.saturating_mul(1000).saturating_add(signed)))
    }

    fn millis(&self, unit: Option<TimeUnit>) -> Result<i128, String> {
        let thousandths_in_a_milli = |unit| match unit {
            TimeUnit::S => 1,
            TimeUnit::Ms => 1000,
            TimeUnit::Us => 1_000_000,
            TimeUnit::Ns => 1_000_000_000,
        };
        let plausible =
            |&scale: &i128| (PLAUSIBLE_MILLIS.start * scale..PLAUSIBLE_MILLIS.end * scale).contains(&self.0);
        let guessed = || {
            [TimeUnit::Ms, TimeUnit::S, TimeUnit::Us, TimeUnit::Ns]
                .map(thousandths_in_a_milli)
                .into_iter()
                .find(plausible)
        };
        let scale = unit.map(thousandths_in_a_milli).or_else(guessed).ok_or(
            "which is between 1980 and 2200 in no epoch unit; set `time_unit`, or `time_format` if it spells a date",
        )?;
        Ok(i64::try_from(self.0)
            .map_or_else(|_| self.0.div_euclid(scale), |narrow| narrow.div_euclid(scale as i64).into()))
    }
}

fn written(text: &str, settings: &TimeSettings) -> Result<Time, String> {
    if let Ok(timestamp) = text.parse::<jiff::Timestamp>() {
        return Ok(timestamp.into());
    }
    // SQL and Ruby put a space before the zone.
    let joined = text.rsplit_once(' ').and_then(|(local, zone)| match zone {
        "UTC" | "GMT" | "Z" => Some(format!("{local}Z")),
        _ => zone.starts_with(['+', '-']).then(|| format!("{local}{zone}")),
    });
    let zoned =
        joined.and_then(|text| text.parse().ok()).or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok());
    match (zoned, text.parse::<DateTime>()) {
        (Some(timestamp), _) => Ok(timestamp.into()),
        (None, Ok(local)) => in_zone(local, settings.zone.as_ref()),
        (None, Err(_)) => Err("which is neither RFC 3339 nor an epoch number; set `time_format` to read it".into()),
    }
}

fn formatted(text: &str, format: &str, settings: &TimeSettings) -> Result<Time, String> {
    let mismatch = |_| format!("which does not match `time_format`, {format:?}");
    let parts = strtime::parse(format, text).map_err(mismatch)?;
    if parts.offset().is_some() || parts.timestamp().is_some() {
        return parts.to_timestamp().map(Time::from).map_err(mismatch);
    }
    let named = parts.iana_time_zone().map(TimeZone::get).transpose().map_err(mismatch)?;
    in_zone(parts.to_datetime().map_err(mismatch)?, named.as_ref().or(settings.zone.as_ref()))
}

fn in_zone(local: DateTime, zone: Option<&TimeZone>) -> Result<Time, String> {
    let zone = zone.ok_or("which has no offset; set the stream's `time_zone`, such as \"UTC\"")?;
    (zone.to_ambiguous_timestamp(local).unambiguous().map(Time::from))
        .map_err(|_| "which a clock change in `time_zone` skips or repeats; send it with its offset".into())
}
