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

struct Decoder<'a> {
    types: &'a [Type],
    input: Input<'a>,
    json: &'a mut Vec<u8>,
    values_left: u64,
}

impl Avro {
    #[inline]
    pub fn decode(&self, record: &[u8], json: &mut Vec<u8>) -> Fit {
        let values_left = FREE_VALUES + VALUES_A_BYTE * record.len() as u64;
        let mut decoder = Decoder { types: &self.types, input: Input(record), json, values_left };
        decoder.value::<true>(self.root, 0)?;
        match decoder.input.0.len() {
            0 => Ok(()),
            rest => misfit(format!("goes on for {rest} bytes after its last field")),
        }
    }
}

impl<'a> Decoder<'a> {
    #[inline(always)]
    fn show<const SHOW: bool, T>(&mut self, value: T, write: impl FnOnce(T, &mut Vec<u8>)) {
        if SHOW {
            write(value, self.json);
        }
    }

    #[inline(always)]
    fn spend(&mut self, values: u64) -> Fit {
        let Some(left) = self.values_left.checked_sub(values) else {
            return misfit("claims more values than its bytes can hold");
        };
        self.values_left = left;
        Ok(())
    }

    /// A negative length becomes one that no record has.
    #[inline(always)]
    fn bytes(&mut self) -> Fit<&'a [u8]> {
        let length = self.input.zigzag()?;
        self.input.take(length.cast_unsigned())
    }

    #[inline(always)]
    fn text<const SHOW: bool>(&mut self) -> Fit {
        let text = self.bytes()?;
        ensure_text(text).map(|()| self.show::<SHOW, _>(text, write_text))
    }

    #[inline(always)]
    fn one_of<T>(&mut self, choices: &'a [T], what: &str) -> Fit<&'a T> {
        let index = self.input.zigzag()?;
        let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
        choice.map_or_else(|| misfit(format!("has the index {index}, which its {what} does not")), Ok)
    }

    /// The commonest types are read in the caller's own loop.
    #[inline(always)]
    fn value<const SHOW: bool>(&mut self, place: usize, depth: usize) -> Fit {
        let mut of_type = &self.types[place];
        if let Type::Union(branches) = of_type {
            of_type = &self.types[*self.one_of(branches, "union")?];
        }
        match of_type {
            Type::Text => self.text::<SHOW>(),
            Type::Long => self.input.zigzag().map(|number| self.show::<SHOW, _>(number, write_integer)),
            Type::Int => match i32::try_from(self.input.zigzag()?) {
                Ok(number) => Ok(self.show::<SHOW, _>(number, write_integer)),
                Err(_) => misfit("is too large for an int"),
            },
            other => self.rarer_value::<SHOW>(other, depth),
        }
    }

    fn rarer_value<const SHOW: bool>(&mut self, of_type: &'a Type, depth: usize) -> Fit {
        match of_type {
            Type::Record(fields) => self.record::<SHOW>(fields, deeper(depth)?),
            Type::Null => Ok(self.show::<SHOW, _>(b"null", |null, to| to.extend_from_slice(null))),
            Type::Boolean => match self.input.array()? {
                [flag @ ..2] => Ok(self.show::<SHOW, _>(flag == 1, write_boolean)),
                _ => misfit("is neither true nor false"),
            },
            Type::Float => self.input.array().map(|bits| self.show::<SHOW, _>(f32::from_le_bytes(bits), write_float)),
            Type::Double => self.input.array().map(|bits| self.show::<SHOW, _>(f64::from_le_bytes(bits), write_float)),
            Type::Date => self.input.zigzag().map(|days| self.show::<SHOW, _>(days, write_days)),
            &Type::Time(clock, rate) => {
                self.input.zigzag().map(|ticks| self.show::<SHOW, _>((ticks, clock, rate), write_ticks))
            }
            &Type::Bytes(size, content) => self.binary::<SHOW>(size, content),
            Type::Enum(symbols) => self
                .one_of(symbols, "enum")
                .map(|symbol| self.show::<SHOW, _>(symbol.as_bytes(), |symbol, to| to.extend_from_slice(symbol))),
            &Type::Array(items) => self.blocks::<SHOW>(*b"[]", |this| this.value::<SHOW>(items, deeper(depth)?)),
            &Type::Map(values) => self.blocks::<SHOW>(*b"{}", |this| {
                this.text::<SHOW>()?;
                this.punctuate::<SHOW>(b':');
                this.value::<SHOW>(values, deeper(depth)?)
            }),
            Type::Union(_) => misfit("is a union in a union, which Avro does not have"),
            Type::Text | Type::Int | Type::Long => unreachable!("`value` reads these"),
        }
    }

    #[inline(always)]
    fn punctuate<const SHOW: bool>(&mut self, mark: u8) {
        self.show::<SHOW, _>(mark, |mark, to| to.push(mark));
    }

    fn record<const SHOW: bool>(&mut self, fields: &[Field], depth: usize) -> Fit {
        self.spend(fields.len() as u64)?;
        self.punctuate::<SHOW>(b'{');
        for field in fields {
            match &field.lead {
                Some(lead) if SHOW => {
                    self.json.extend_from_slice(lead);
                    self.value::<SHOW>(field.of_type, depth).map(|()| self.json.push(b','))
                }
                _ => self.value::<false>(field.of_type, depth),
            }
            .map_err(|misfit| misfit.within(&field.name))?;
        }
        if SHOW { close(b'}', self.json) } else { Ok(()) }
    }

    fn blocks<const SHOW: bool>(&mut self, [open, end]: [u8; 2], item: impl Fn(&mut Self) -> Fit) -> Fit {
        self.punctuate::<SHOW>(open);
        loop {
            let count = self.input.zigzag()?;
            if count == 0 {
                return if SHOW { close(end, self.json) } else { Ok(()) };
            }
            if count < 0 {
                // The block's size in bytes follows, which saves nothing where each item is checked.
                self.input.zigzag()?;
            }
            self.spend(count.unsigned_abs())?;
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                self.punctuate::<SHOW>(b',');
                ensure_room(self.json)?;
            }
        }
    }

    fn binary<const SHOW: bool>(&mut self, size: Option<u64>, content: Content) -> Fit {
        let bytes = match size {
            Some(size) => self.input.take(size)?,
            None => self.bytes()?,
        };
        let (unscaled, scale) = match content {
            Content::Decimal { scale } => (bytes, scale),
            Content::BigDecimal => {
                let mut inner = Input(bytes);
                let length = inner.zigzag()?;
                (inner.take(length.cast_unsigned())?, inner.zigzag()?)
            }
            Content::Uuid if let Ok(id) = Uuid::from_slice(bytes) => {
                return Ok(self.show::<SHOW, _>(id, |id, to| in_quotes(to, |to| to.extend(id.to_string().bytes()))));
            }
            _ => return Ok(self.show::<SHOW, _>(bytes, write_base64)),
        };
        ensure_decimal(unscaled).map(|()| self.show::<SHOW, _>(unscaled, |digits, to| write_decimal(digits, scale, to)))
    }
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
