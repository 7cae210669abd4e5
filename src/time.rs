//! Instants and spans, in whole milliseconds of UTC.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant. It prints as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// A length of time. It is written like `250ms`, `5m`, `1h30m` or `7d`; a day is 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(i64);

impl Time {
    /// The start of the year 1, which is before every event and window.
    pub const MIN: Time = Time(-62_135_596_800_000);
    /// The start of the year 9999, which is after every event and window.
    pub const MAX: Time = Time(253_370_764_800_000);

    /// The instant so many milliseconds after the Unix epoch.
    pub const fn from_millis(millis: i64) -> Time {
        Time(millis)
    }

    /// Milliseconds since the Unix epoch.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Rounds down to a multiple of `step` since the epoch.
    pub fn floor(self, step: Span) -> Time {
        Time(self.0 - self.0.rem_euclid(step.0))
    }

    /// Rounds up to a multiple of `step` since the epoch.
    pub fn ceil(self, step: Span) -> Time {
        (self + step - Span::MILLISECOND).floor(step)
    }

    /// One millisecond later.
    pub fn next(self) -> Time {
        self + Span::MILLISECOND
    }

    /// The wall clock. The core never calls this: it is handed the time.
    pub fn now() -> Time {
        jiff::Timestamp::now().into()
    }

    pub(crate) fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.clamp(Time::MIN, Time::MAX).0).expect("clamped to the calendar")
    }

    /// Makes `highest` at least this.
    #[inline(always)]
    pub(crate) fn raise(self, highest: &mut Option<Time>) {
        *highest = Some(highest.unwrap_or(self).max(self));
    }

    /// How far apart the two are, whichever is first, so that a clock which is set back does not put a chore off.
    pub(crate) fn distance(self, other: Time) -> Span {
        (self - other).max(other - self)
    }
}

impl Span {
    /// No time at all.
    pub const ZERO: Span = Span(0);
    /// The shortest span.
    pub const MILLISECOND: Span = Span(1);
    /// 24 hours.
    pub const DAY: Span = Span::from_seconds(86_400);
    const LONGEST: Span = Span(3_660 * Span::DAY.0);

    /// Makes a span of this many milliseconds.
    pub const fn from_millis(millis: i64) -> Span {
        Span(millis)
    }

    /// Makes a span of this many seconds.
    pub const fn from_seconds(seconds: i64) -> Span {
        Span(seconds * 1000)
    }

    /// The length in milliseconds.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// `factor` times as long.
    pub const fn times(self, factor: i64) -> Span {
        Span(self.0.saturating_mul(factor))
    }

    /// It is rounded up, so that nothing expires early.
    pub(crate) fn ttl_seconds(self) -> u32 {
        self.0.unsigned_abs().div_ceil(1000) as u32
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Time {
        // jiff rounds towards zero, which is upwards before 1970.
        Time(timestamp.as_second() * 1000 + i64::from(timestamp.subsec_nanosecond().div_euclid(1_000_000)))
    }
}

impl From<Span> for std::time::Duration {
    fn from(span: Span) -> std::time::Duration {
        std::time::Duration::from_millis(span.0.max(0).unsigned_abs())
    }
}

/// These two saturate by a branch that is never taken, which costs each event a fraction of what `saturating_add` does.
#[inline(always)]
fn sum(a: i64, b: i64) -> i64 {
    a.checked_add(b).unwrap_or_else(|| limit(b >= 0))
}

#[inline(always)]
fn difference(a: i64, b: i64) -> i64 {
    a.checked_sub(b).unwrap_or_else(|| limit(b < 0))
}

#[cold]
#[inline(never)]
fn limit(is_upper: bool) -> i64 {
    if is_upper { i64::MAX } else { i64::MIN }
}

impl Add<Span> for Time {
    type Output = Time;
    fn add(self, span: Span) -> Time {
        Time(sum(self.0, span.0))
    }
}

impl Add for Span {
    type Output = Span;
    fn add(self, other: Span) -> Span {
        Span(sum(self.0, other.0))
    }
}

impl Sub<Span> for Time {
    type Output = Time;
    fn sub(self, span: Span) -> Time {
        Time(difference(self.0, span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Time) -> Span {
        Span(difference(self.0, earlier.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = if self.0 % 1000 == 0 { 0 } else { 3 };
        write!(f, "{:.digits$}", self.timestamp())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Span::DAY.0, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        match units.into_iter().find(|(length, _)| self.0 % length == 0) {
            _ if self.0 == 0 => f.pad("0s"),
            Some((length, unit)) => f.pad(&format!("{}{unit}", self.0 / length)),
            None => f.pad(&format!("{}ms", self.0)),
        }
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Span, String> {
        let duration = (text.trim().parse::<jiff::Span>())
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .map_err(|_| {
                format!("{text:?} is not a duration; write it like \"250ms\", \"10s\", \"5m\", \"1h\" or \"7d\"")
            })?;
        match i64::try_from(duration.as_millis()).map(Span) {
            _ if duration.is_negative() => Err(format!("{text:?} is negative; a duration is \"0s\" or more")),
            _ if duration.subsec_nanos() % 1_000_000 != 0 => {
                Err(format!("{text:?} is not a whole number of milliseconds"))
            }
            Ok(span) if span <= Span::LONGEST => Ok(span),
            _ => Err(format!("{text:?} is longer than the limit of {}", Span::LONGEST)),
        }
    }
}

/// Text in JSON and TOML, milliseconds in binary formats.
macro_rules! serde_as_text_or_millis {
    ($type:ident, $expecting:literal, $parse:expr) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { to.serialize_i64(self.0) }
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                struct Text;
                impl de::Visitor<'_> for Text {
                    type Value = $type;
                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($expecting)
                    }
                    fn visit_str<E: de::Error>(self, text: &str) -> Result<$type, E> {
                        $parse(text).map_err(E::custom)
                    }
                }
                if from.is_human_readable() { from.deserialize_str(Text) } else { i64::deserialize(from).map($type) }
            }
        }
    };
}

serde_as_text_or_millis!(Time, "an RFC 3339 time", |text: &str| text.parse::<jiff::Timestamp>().map(Time::from));
serde_as_text_or_millis!(Span, "a duration with its unit, in quotes, such as \"10s\"", str::parse::<Span>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_down_before_1970() {
        assert_eq!(Time(-1).floor(Span(1000)), Time(-1000));
        assert_eq!(Time(-1).ceil(Span(1000)), Time(0));
        assert_eq!(Time::from("1969-12-31T23:59:59.9995Z".parse::<jiff::Timestamp>().unwrap()), Time(-1));
    }

    #[test]
    fn arithmetic_saturates() {
        let edges = [i64::MIN, -1, 0, 1, i64::MAX];
        for (a, b) in itertools::iproduct!(edges, edges) {
            assert_eq!((sum(a, b), difference(a, b)), (a.saturating_add(b), a.saturating_sub(b)));
        }
    }

    #[test]
    fn spans_are_read_and_printed() {
        for (text, printed) in [("90s", "90s"), ("1h30m", "90m"), ("7d", "7d"), ("1.5s", "1500ms"), ("5 minutes", "5m")]
        {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), printed);
        }
        for text in ["5", "-1s", "1 month", "10us", "9999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
