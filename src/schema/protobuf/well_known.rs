//! The messages that stand for a plain value, and how each becomes that value and comes back from it.

use bigdecimal::ToPrimitive;
use jiff::civil::{Date, Time};

use super::decode::Found;
use super::wire::Value;
use super::{Field, Message, Protobuf};
use crate::schema::Fit;
use crate::schema::given::Given;
use crate::schema::input::ensure_decimal;
use crate::schema::output::{
    NANOS, instant, write_base64, write_date, write_decimal, write_instant, write_scaled, write_time_of_day,
};

#[derive(Clone, Copy, Debug)]
pub enum WellKnown {
    /// It is its only field: a wrapper, a `Struct` or a `ListValue`.
    Wrapper,
    /// It is whichever field it has.
    Value,
    Timestamp,
    /// It is a number of seconds.
    Duration,
    Date,
    TimeOfDay,
    BinaryDecimal,
    TextDecimal,
}

impl WellKnown {
    /// A message that has such a name and other fields stays an object.
    pub(super) fn of(full_name: &str, fields: &[Field]) -> Option<WellKnown> {
        let (well_known, count) = match full_name.rsplit_once('.')? {
            ("google.protobuf", "Value") => (WellKnown::Value, 6),
            ("google.protobuf", "Timestamp") => (WellKnown::Timestamp, 2),
            ("google.protobuf", "Duration") => (WellKnown::Duration, 2),
            ("google.protobuf", name) if name == "Struct" || name.ends_with("Value") => (WellKnown::Wrapper, 1),
            ("google.type", "Date") => (WellKnown::Date, 3),
            ("google.type", "TimeOfDay") => (WellKnown::TimeOfDay, 4),
            ("google.type", "Decimal") => (WellKnown::TextDecimal, 1),
            ("confluent.type", "Decimal") => (WellKnown::BinaryDecimal, 3),
            _ => return None,
        };
        (fields.len() == count).then_some(well_known)
    }

    /// Returns the JSON of each of the message's fields, in order, for the plain value.
    pub(super) fn fields_of(self, given: Given<'_>) -> Fit<Vec<String>> {
        let numbers = |numbers: &[i64]| numbers.iter().map(i64::to_string).collect();
        Ok(match self {
            WellKnown::Wrapper | WellKnown::TextDecimal => vec![given.0.into()],
            WellKnown::Value => {
                let (place, json) = match given.first_byte() {
                    b'n' => (0, "0"),
                    b'"' => (2, given.0),
                    b't' | b'f' => (3, given.0),
                    b'{' => (4, given.0),
                    b'[' => (5, given.0),
                    _ => (1, given.0),
                };
                (0..=place).map(|field| if field == place { json } else { "null" }.into()).collect()
            }
            WellKnown::Timestamp => {
                let (nanos, second) = (given.instant()?.as_nanosecond(), i128::from(NANOS));
                numbers(&[nanos.div_euclid(second) as i64, nanos.rem_euclid(second) as i64])
            }
            WellKnown::Duration => {
                let nanos = given.unscaled(9)?;
                let parts = (&nanos / NANOS).to_i64().zip((&nanos % NANOS).to_i64());
                parts
                    .map_or_else(|| given.refuse("fewer seconds"), |(seconds, nanos)| Ok(numbers(&[seconds, nanos])))?
            }
            WellKnown::Date => {
                let date: Date = given.read("a date such as \"2026-09-30\"")?;
                numbers(&[date.year().into(), date.month().into(), date.day().into()])
            }
            WellKnown::TimeOfDay => {
                let time: Time = given.read("a time such as \"10:00:00\"")?;
                numbers(&[
                    time.hour().into(),
                    time.minute().into(),
                    time.second().into(),
                    time.subsec_nanosecond().into(),
                ])
            }
            WellKnown::BinaryDecimal => {
                let (number, mut bytes) = (given.decimal()?, Vec::new());
                let (unscaled, scale) = number.as_bigint_and_scale();
                write_base64(&unscaled.to_signed_bytes_be(), &mut bytes);
                vec![String::from_utf8_lossy(&bytes).into(), number.digits().to_string(), scale.to_string()]
            }
        })
    }

    /// Whether an object is the value itself, and not the message's own fields.
    pub(super) fn takes_objects(self) -> bool {
        matches!(self, WellKnown::Wrapper | WellKnown::Value)
    }
}

impl Protobuf {
    /// Returns false for a value that its type does not allow, such as a date with no year. That stays an object.
    pub(super) fn write_well_known(
        &self,
        message: &Message,
        found: &[Found<'_>],
        depth: usize,
        json: &mut Vec<u8>,
    ) -> Fit<bool> {
        let last =
            |field| found.iter().rfind(|found| found.field == field).map_or(Value::default(), |found| found.value);
        let (long, int) = (|field| last(field).bits.cast_signed(), |field| last(field).bits as i32);
        let small = |field| i8::try_from(int(field)).unwrap_or(-1);
        match message.well_known {
            Some(WellKnown::Wrapper) => self.write_field(&message.fields[0], found, depth, json)?,
            Some(WellKnown::Value) => match found.last() {
                Some(one) => self.write_field(&message.fields[one.field], found, depth, json)?,
                None => json.extend_from_slice(b"null"),
            },
            Some(WellKnown::Timestamp) if let Some(instant) = instant(long(0), int(1).into()) => {
                write_instant(instant, json)
            }
            Some(WellKnown::Duration) => {
                let (mut ticks, mut scale) = (i128::from(long(0)) * i128::from(NANOS) + i128::from(int(1)), 9);
                while scale > 0 && ticks % 10 == 0 {
                    (ticks, scale) = (ticks / 10, scale - 1);
                }
                write_scaled(itoa::Buffer::new().format(ticks), scale, json);
            }
            Some(WellKnown::Date)
                if let Ok(year @ 1..) = i16::try_from(int(0))
                    && let Ok(date) = Date::new(year, small(1), small(2)) =>
            {
                write_date(date, json)
            }
            Some(WellKnown::TimeOfDay) if let Ok(time) = Time::new(small(0), small(1), small(2), int(3)) => {
                write_time_of_day(time, json)
            }
            Some(WellKnown::BinaryDecimal) if ensure_decimal(last(0).bytes).is_ok() => {
                write_decimal(last(0).bytes, int(2).into(), json)
            }
            Some(WellKnown::TextDecimal) => match last(0).bytes {
                b"" => json.push(b'0'),
                text if serde_json::from_slice::<serde_json::Number>(text).is_ok() => {
                    json.extend_from_slice(text.trim_ascii())
                }
                _ => self.write_field(&message.fields[0], found, depth, json)?,
            },
            _ => return Ok(false),
        }
        Ok(true)
    }
}
