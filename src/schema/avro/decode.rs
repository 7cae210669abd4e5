//! Turns Avro into JSON. `SHOW` is false inside a field that is only stepped over.

use jiff::tz::Offset;
use uuid::Uuid;

use super::{Avro, Clock, Content, Field, Type};
use crate::schema::input::{Input, ensure_decimal, ensure_text};
use crate::schema::output::{
    NANOS, SECONDS_A_DAY, close, ensure_room, in_quotes, instant, write_base64, write_boolean, write_date,
    write_decimal, write_float, write_instant, write_integer, write_local_time, write_text, write_time_of_day,
};
use crate::schema::{Fit, deeper, misfit};

/// A null takes no bytes, so a few bytes could claim billions of values. No real record comes near these bounds.
const FREE_VALUES: u64 = 10_000;
const VALUES_A_BYTE: u64 = 16;

pub(super) struct Decoder<'a> {
    types: &'a [Type],
    pub input: Input<'a>,
    values_left: u64,
}

impl Avro {
    #[inline]
    pub fn decode(&self, record: &[u8], json: &mut Vec<u8>) -> Fit {
        let mut decoder = Decoder::new(self, record);
        decoder.value::<true>(self.root, 0, json)?;
        match decoder.input.0.len() {
            0 => Ok(()),
            rest => misfit(format!("goes on for {rest} bytes after its last field")),
        }
    }
}

/// Writes the value if it was read and is wanted.
macro_rules! show {
    ($read:expr, $write:expr, $json:expr) => {{
        let value = $read?;
        if SHOW {
            $write(value, &mut *$json);
        }
        Ok(())
    }};
}

fn write_raw(json: &[u8], to: &mut Vec<u8>) {
    to.extend_from_slice(json);
}

impl<'a> Input<'a> {
    /// A negative length becomes one that no record has.
    #[inline(always)]
    pub fn avro_length(&mut self) -> Fit<u64> {
        self.short_varint().map(|number| number.rotate_right(1))
    }

    #[inline(always)]
    pub fn avro_bytes(&mut self) -> Fit<&'a [u8]> {
        self.avro_length().and_then(|length| self.take(length))
    }
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(avro: &'a Avro, record: &'a [u8]) -> Decoder<'a> {
        Decoder {
            types: &avro.types,
            input: Input(record),
            values_left: FREE_VALUES + VALUES_A_BYTE * record.len() as u64,
        }
    }

    #[inline(always)]
    pub fn spend(&mut self, values: u64) -> Fit {
        let Some(left) = self.values_left.checked_sub(values) else {
            return misfit("claims more values than its bytes can hold");
        };
        self.values_left = left;
        Ok(())
    }

    #[inline(always)]
    fn text(&mut self) -> Fit<&'a [u8]> {
        let text = self.input.avro_bytes()?;
        ensure_text(text)?;
        Ok(text)
    }

    #[inline(always)]
    fn int(&mut self) -> Fit<i32> {
        i32::try_from(self.input.zigzag()?).or_else(|_| misfit("is too large for an int"))
    }

    #[inline(always)]
    fn boolean(&mut self) -> Fit<bool> {
        match self.input.array()? {
            [flag @ ..2] => Ok(flag == 1),
            _ => misfit("is neither true nor false"),
        }
    }

    #[inline(always)]
    fn one_of<T>(&mut self, choices: &'a [T], what: &str) -> Fit<&'a T> {
        let index = self.input.zigzag()?;
        match usize::try_from(index).ok().and_then(|index| choices.get(index)) {
            Some(choice) => Ok(choice),
            None => no_such_choice(index, what),
        }
    }

    /// Returns the type of the value that comes next, which for a union is one of its branches.
    #[inline(always)]
    pub fn branch(&mut self, place: usize) -> Fit<&'a Type> {
        match &self.types[place] {
            Type::Union(branches) => Ok(&self.types[*self.one_of(branches, "union")?]),
            other => Ok(other),
        }
    }

    fn value<const SHOW: bool>(&mut self, place: usize, depth: usize, json: &mut Vec<u8>) -> Fit {
        let of_type = self.branch(place)?;
        self.plain::<SHOW>(of_type, depth, json)
    }

    /// The commonest types are read in the caller's own loop.
    #[inline(always)]
    pub fn plain<const SHOW: bool>(&mut self, of_type: &'a Type, depth: usize, json: &mut Vec<u8>) -> Fit {
        match of_type {
            Type::Text => show!(self.text(), write_text, json),
            Type::Long => show!(self.input.zigzag(), write_integer, json),
            Type::Int => show!(self.int(), write_integer, json),
            Type::Null => show!(Fit::Ok(b"null"), write_raw, json),
            Type::Boolean => show!(self.boolean(), write_boolean, json),
            Type::Float => show!(self.input.array().map(f32::from_le_bytes), write_float, json),
            Type::Double => show!(self.input.array().map(f64::from_le_bytes), write_float, json),
            Type::Enum(symbols) => show!(self.one_of(symbols, "enum").map(String::as_bytes), write_raw, json),
            Type::Date => show!(self.input.zigzag(), write_days, json),
            &Type::Time(clock, rate) => show!(self.input.zigzag().map(|ticks| (ticks, clock, rate)), write_ticks, json),
            &Type::Bytes(size, content) => self.binary::<SHOW>(size, content, json),
            Type::Record(fields) => self.record::<SHOW>(fields, deeper(depth)?, json),
            &Type::Array(items) => self.blocks::<SHOW>(items, false, deeper(depth)?, json),
            &Type::Map(values) => self.blocks::<SHOW>(values, true, deeper(depth)?, json),
            Type::Union(_) => misfit("is a union in a union, which Avro does not have"),
        }
    }

    fn record<const SHOW: bool>(&mut self, fields: &[Field], depth: usize, json: &mut Vec<u8>) -> Fit {
        self.spend(fields.len() as u64)?;
        json.extend(SHOW.then_some(b'{'));
        for field in fields {
            match &field.lead {
                Some(lead) if SHOW => {
                    json.extend_from_slice(lead);
                    self.value::<SHOW>(field.of_type, depth, json).map(|()| json.push(b','))
                }
                _ => self.value::<false>(field.of_type, depth, json),
            }
            .map_err(|misfit| misfit.within(&field.name))?;
        }
        if SHOW { close(b'}', json) } else { Ok(()) }
    }

    fn blocks<const SHOW: bool>(&mut self, items: usize, is_map: bool, depth: usize, json: &mut Vec<u8>) -> Fit {
        let [open, end] = if is_map { *b"{}" } else { *b"[]" };
        json.extend(SHOW.then_some(open));
        loop {
            let count = self.input.zigzag()?;
            if count == 0 {
                return if SHOW { close(end, json) } else { Ok(()) };
            }
            if count < 0 {
                // The block's size in bytes follows, which saves nothing where each item is checked.
                self.input.zigzag()?;
            }
            self.spend(count.unsigned_abs())?;
            for _ in 0..count.unsigned_abs() {
                if is_map {
                    self.plain::<SHOW>(&Type::Text, depth, json)?;
                    json.extend(SHOW.then_some(b':'));
                }
                self.value::<SHOW>(items, depth, json)?;
                json.extend(SHOW.then_some(b','));
                ensure_room(json)?;
            }
        }
    }

    fn binary<const SHOW: bool>(&mut self, size: Option<u64>, content: Content, json: &mut Vec<u8>) -> Fit {
        let bytes = match size {
            Some(size) => self.input.take(size)?,
            None => self.input.avro_bytes()?,
        };
        let (unscaled, scale) = match content {
            Content::Decimal { scale } => (bytes, scale),
            Content::BigDecimal => {
                let mut inner = Input(bytes);
                (inner.avro_bytes()?, inner.zigzag()?)
            }
            Content::Uuid if let Ok(id) = Uuid::from_slice(bytes) => return show!(Fit::Ok(id), write_uuid, json),
            _ => return show!(Fit::Ok(bytes), write_base64, json),
        };
        show!(ensure_decimal(unscaled), |(), json| write_decimal(unscaled, scale, json), json)
    }
}

#[cold]
fn no_such_choice<T>(index: i64, what: &str) -> Fit<T> {
    misfit(format!("has the index {index}, which its {what} does not"))
}

fn write_uuid(id: Uuid, to: &mut Vec<u8>) {
    in_quotes(to, |to| to.extend(id.to_string().bytes()));
}

fn write_days(days: i64, to: &mut Vec<u8>) {
    match instant(days.saturating_mul(SECONDS_A_DAY), 0) {
        Some(midnight) => write_date(Offset::UTC.to_datetime(midnight).date(), to),
        None => write_integer(days, to),
    }
}

#[inline]
fn write_ticks((ticks, clock, rate): (i64, Clock, i64), to: &mut Vec<u8>) {
    let seconds = ticks.div_euclid(rate);
    match (clock, instant(seconds, ticks.rem_euclid(rate) * (NANOS / rate))) {
        (Clock::Instant, Some(instant)) => write_instant(instant, to),
        (Clock::Local, Some(instant)) => write_local_time(instant, to),
        (Clock::TimeOfDay, Some(instant)) if (0..SECONDS_A_DAY).contains(&seconds) => {
            write_time_of_day(Offset::UTC.to_datetime(instant).time(), to)
        }
        _ => write_integer(ticks, to),
    }
}
