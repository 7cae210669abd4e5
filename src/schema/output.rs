//! Writes the values of both binary formats as JSON. None of this can fail: a time that no calendar has stays a number.

use std::io::Write;

use base64::Engine;
use bigdecimal::num_bigint::BigInt;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;

use super::lanes::needs_escapes;
use super::{Fit, MAX_JSON_BYTES, past_limit};

pub const NANOS: i64 = 1_000_000_000;
pub const SECONDS_A_DAY: i64 = 86_400;
const PRINTER: DateTimePrinter = DateTimePrinter::new();
const NO_FAILURE: &str = "a vector takes any bytes";

pub fn write_json_string(text: &str, to: &mut String) {
    if needs_escapes(text.as_bytes()) {
        to.push_str(&serde_json::to_string(text).expect("any text is a JSON string"));
    } else {
        to.extend(["\"", text, "\""]);
    }
}

pub fn quoted(text: &str) -> String {
    let mut json = String::new();
    write_json_string(text, &mut json);
    json
}

/// `text` must be UTF-8.
#[inline(always)]
pub fn write_text(text: &[u8], to: &mut Vec<u8>) {
    if needs_escapes(text) {
        return serde_json::to_writer(to, &String::from_utf8_lossy(text)).expect(NO_FAILURE);
    }
    in_quotes(to, |to| to.extend_from_slice(text));
}

#[inline(always)]
pub fn in_quotes(to: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    to.push(b'"');
    write(to);
    to.push(b'"');
}

/// Ends an object or a list whose every member has a comma after it.
#[inline(always)]
pub fn close(bracket: u8, to: &mut Vec<u8>) -> Fit {
    to.pop_if(|last| *last == b',');
    to.push(bracket);
    ensure_room(to)
}

#[inline(always)]
pub fn ensure_room(json: &[u8]) -> Fit {
    if json.len() > MAX_JSON_BYTES {
        return past_limit(format!("is larger as JSON than the limit of {} MiB", MAX_JSON_BYTES >> 20));
    }
    Ok(())
}

#[inline(always)]
pub fn write_integer(number: impl itoa::Integer, to: &mut Vec<u8>) {
    to.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline(always)]
pub fn write_boolean(flag: bool, to: &mut Vec<u8>) {
    to.extend_from_slice(if flag { b"true" } else { b"false" });
}

/// The numbers that JSON lacks are spelt as Python spells them, and so become unusable values.
#[inline]
pub fn write_float(number: impl zmij::Float, to: &mut Vec<u8>) {
    to.extend_from_slice(match zmij::Buffer::new().format(number) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        text => text.as_bytes(),
    });
}

pub fn write_base64(bytes: &[u8], to: &mut Vec<u8>) {
    in_quotes(to, |to| to.extend(base64::engine::general_purpose::STANDARD.encode(bytes).into_bytes()));
}

/// `unscaled` is in two's complement, with its highest byte first.
pub fn write_decimal(unscaled: &[u8], scale: i64, to: &mut Vec<u8>) {
    if unscaled.len() > size_of::<i128>() {
        return write_scaled(&BigInt::from_signed_bytes_be(unscaled).to_string(), scale, to);
    }
    let sign = if unscaled.first() >= Some(&0x80) { -1 } else { 0 };
    let number = unscaled.iter().fold(sign, |number: i128, byte| number << 8 | i128::from(*byte));
    write_scaled(itoa::Buffer::new().format(number), scale, to);
}

pub fn write_scaled(unscaled: &str, scale: i64, to: &mut Vec<u8>) {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    match usize::try_from(scale) {
        Ok(0) => to.write_all(unscaled.as_bytes()),
        Ok(places) if places < digits.len() => {
            let (whole, fraction) = unscaled.split_at(unscaled.len() - places);
            [whole, ".", fraction].into_iter().try_for_each(|part| to.write_all(part.as_bytes()))
        }
        Ok(places @ ..100) => write!(to, "{sign}0.{digits:0>places$}"),
        _ => write!(to, "{unscaled}e{}", -i128::from(scale)),
    }
    .expect(NO_FAILURE);
}

/// Returns the instant, if it lies in the years 0 to 9999.
#[inline]
pub fn instant(seconds: i64, nanos: i64) -> Option<Timestamp> {
    const YEAR_0: i64 = -62_167_219_200;
    Timestamp::new(seconds, nanos.try_into().ok()?).ok().filter(|_| seconds >= YEAR_0)
}

#[inline]
pub fn write_instant(instant: Timestamp, to: &mut Vec<u8>) {
    in_quotes(to, |to| PRINTER.print_timestamp(&instant, to).expect(NO_FAILURE));
}

/// Writes what a clock in UTC shows, with no offset.
pub fn write_local_time(instant: Timestamp, to: &mut Vec<u8>) {
    in_quotes(to, |to| PRINTER.print_datetime(&Offset::UTC.to_datetime(instant), to).expect(NO_FAILURE));
}

pub fn write_date(date: Date, to: &mut Vec<u8>) {
    in_quotes(to, |to| PRINTER.print_date(&date, to).expect(NO_FAILURE));
}

pub fn write_time_of_day(time: Time, to: &mut Vec<u8>) {
    in_quotes(to, |to| PRINTER.print_time(&time, to).expect(NO_FAILURE));
}
