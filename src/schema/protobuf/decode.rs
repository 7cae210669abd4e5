//! Turns Protobuf into JSON.
//!
//! Fields may come in any order and any number of times. So a message is first scanned, which checks all that is not
//! wanted, and then written field by field.

use prost::encoding::WireType;
use smallvec::SmallVec;

use super::wire::Value;
use super::{Declared, Field, Kind, Label, Message, Protobuf};
use crate::schema::input::{Input, ensure_text, from_zigzag};
use crate::schema::output::{
    close, ensure_room, in_quotes, write_base64, write_boolean, write_float, write_integer, write_text,
};
use crate::schema::{Fit, Framed, deeper, misfit};

/// One value of the field at this place in its message.
#[derive(Clone, Copy, Default)]
pub struct Found<'a> {
    pub field: usize,
    pub value: Value<'a>,
}

pub type Scanned<'a> = SmallVec<Found<'a>, 12>;

impl Protobuf {
    #[inline]
    pub fn decode(&self, record: &[u8], json: &mut Vec<u8>) -> Fit {
        self.decode_as(self.chosen.1, record, json)
    }

    #[inline]
    pub fn decode_framed(&self, record: &Framed<'_>, json: &mut Vec<u8>) -> Fit {
        let (place, body) = self.named_message(record)?;
        self.decode_as(place, body, json)
    }

    /// Returns the message that the record's indexes name, and its bytes.
    #[inline]
    pub(super) fn named_message<'a>(&self, record: &Framed<'a>) -> Fit<(usize, &'a [u8])> {
        let mut indexes = Input(record.rest_of_header.unwrap_or(record.body));
        let place = if indexes.0.is_empty() { self.declared[0].place } else { self.named_by(&mut indexes)? };
        Ok((place, if record.rest_of_header.is_some() { record.body } else { indexes.0 }))
    }

    #[inline]
    fn decode_as(&self, place: usize, bytes: &[u8], json: &mut Vec<u8>) -> Fit {
        self.write_message(place, &[Found { field: 0, value: Value { bits: 0, bytes } }], 0, json)
    }

    #[inline]
    fn named_by(&self, indexes: &mut Input<'_>) -> Fit<usize> {
        let (mut place, mut among) = (self.declared[0].place, &self.declared);
        for _ in 0..indexes.zigzag()?.cast_unsigned() {
            let index = usize::try_from(indexes.zigzag()?).unwrap_or(usize::MAX);
            // A descriptor counts the message that stands for each map, and a `.proto` text does not.
            let is_real = |one: &&Declared| !self.messages[one.place].is_map_entry;
            let Some(named) = among.get(index).filter(is_real).or_else(|| among.iter().filter(is_real).nth(index))
            else {
                return misfit("names a message that the schema does not have");
            };
            (place, among) = (named.place, &named.nested);
        }
        Ok(place)
    }

    /// Gathers the wanted values in the order of their fields. A message that came in several `parts` is their sum.
    #[inline(always)]
    pub(super) fn scan<'a>(
        &self,
        message: &Message,
        parts: &[Found<'a>],
        is_shown: bool,
        depth: usize,
        found: &mut Scanned<'a>,
    ) -> Fit {
        let (fields, mut next, mut is_in_order, mut oneofs) = (&message.fields[..], 0, true, 0);
        for part in parts {
            let mut input = Input(part.value.bytes);
            while !input.0.is_empty() {
                let tag @ (number, wire_type) = input.tag()?;
                let value = input.value(tag, depth);
                let Some(place) = message.place_of(number, next) else {
                    value?;
                    continue;
                };
                (is_in_order, next) = (is_in_order && place + 1 >= next, place + 1);
                let field = &fields[place];
                let is_wanted = is_shown && field.lead.is_some();
                // A member of a `oneof` takes the place of the others even if it is not wanted.
                let is_kept = is_wanted || (is_shown && field.oneof.is_some());
                oneofs += usize::from(field.oneof.is_some());
                let mut keep = |value| found.extend(is_kept.then_some(Found { field: place, value }));
                let read = match (value, &field.kind) {
                    (Err(misfit), _) => Err(misfit),
                    (Ok(value), _) if wire_type != field.wire_type => unpack(field, wire_type, value, keep),
                    (Ok(value), kind) => {
                        keep(value);
                        match *kind {
                            Kind::Text => ensure_text(value.bytes),
                            Kind::Message(inner) if !is_wanted => self.check(inner, value, depth),
                            _ => Ok(()),
                        }
                    }
                };
                read.map_err(|misfit| misfit.within(&field.name))?;
            }
        }
        if oneofs > 1 {
            self.drop_replaced(fields, depth, found)?;
        }
        if !is_in_order {
            found.sort_by_key(|found| found.field);
        }
        Ok(())
    }

    pub(super) fn check(&self, place: usize, value: Value<'_>, depth: usize) -> Fit {
        self.scan(&self.messages[place], &[Found { field: 0, value }], false, deeper(depth)?, &mut Scanned::new())
    }

    /// Keeps only the last run of each `oneof`.
    fn drop_replaced(&self, fields: &[Field], depth: usize, found: &mut Scanned<'_>) -> Fit {
        let (mut winners, mut kept) = (SmallVec::<(usize, Option<usize>), 4>::new(), Scanned::new());
        for one in found.iter().rev() {
            let field = &fields[one.field];
            match field.oneof.map(|oneof| (oneof, winners.iter_mut().find(|(known, _)| *known == oneof))) {
                Some((oneof, None)) => winners.push((oneof, Some(one.field))),
                Some((_, Some((_, winner)))) if *winner != Some(one.field) => {
                    *winner = None;
                    if let (Kind::Message(inner), Some(_)) = (&field.kind, &field.lead) {
                        self.check(*inner, one.value, depth)?;
                    }
                    continue;
                }
                _ => {}
            }
            kept.push(*one);
        }
        kept.reverse();
        *found = kept;
        Ok(())
    }

    pub(super) fn write_message(&self, place: usize, parts: &[Found<'_>], depth: usize, json: &mut Vec<u8>) -> Fit {
        let (message, depth, mut found) = (&self.messages[place], deeper(depth)?, Scanned::new());
        self.scan(message, parts, true, depth, &mut found)?;
        if message.well_known.is_some() && self.write_well_known(message, &found, depth, json)? {
            return Ok(());
        }
        let mut rest = &found[..];
        json.push(b'{');
        for (place, field) in message.fields.iter().enumerate() {
            let values;
            (values, rest) = rest.split_at(rest.iter().take_while(|found| found.field == place).count());
            if let Some(lead) = field.lead.as_ref().filter(|_| !values.is_empty() || field.label != Label::Optional) {
                json.extend_from_slice(lead);
                self.write_field(field, values, depth, json).map_err(|misfit| misfit.within(&field.name))?;
                json.push(b',');
            }
        }
        close(b'}', json)
    }

    #[inline(always)]
    pub(super) fn write_field(&self, field: &Field, values: &[Found<'_>], depth: usize, json: &mut Vec<u8>) -> Fit {
        match field.label {
            Label::Implicit | Label::Optional => self.write_value(&field.kind, values, depth, json),
            Label::List { .. } | Label::Map => self.write_all(field, values, depth, json),
        }
    }

    fn write_all(&self, field: &Field, values: &[Found<'_>], depth: usize, json: &mut Vec<u8>) -> Fit {
        let [open, end] = if field.label == Label::Map { *b"{}" } else { *b"[]" };
        json.push(open);
        for one in values.chunks(1) {
            match field.kind {
                Kind::Message(entry) if field.label == Label::Map => self.write_entry(entry, one, depth, json)?,
                _ => self.write_value(&field.kind, one, depth, json)?,
            }
            json.push(b',');
            ensure_room(json)?;
        }
        close(end, json)
    }

    fn write_entry(&self, place: usize, parts: &[Found<'_>], depth: usize, json: &mut Vec<u8>) -> Fit {
        let (entry, depth, mut found) = (&self.messages[place], deeper(depth)?, Scanned::new());
        let [key, value] = &entry.fields[..] else { return misfit("is a map with no key or no value") };
        self.scan(entry, parts, true, depth, &mut found)?;
        let (keys, values) = found.split_at(found.partition_point(|found| found.field == 0));
        let last_key = keys.last().map(|found| found.value).unwrap_or_default();
        match key.kind {
            Kind::Text => write_text(last_key.bytes, json),
            _ => in_quotes(json, |json| write_scalar(&key.kind, last_key, json)),
        }
        json.push(b':');
        self.write_value(&value.kind, values, depth, json)
    }

    /// Of a scalar that came several times the last counts, and one that never came is zero or empty.
    #[inline(always)]
    fn write_value(&self, kind: &Kind, values: &[Found<'_>], depth: usize, json: &mut Vec<u8>) -> Fit {
        if let Kind::Message(inner) = kind {
            return self.write_message(*inner, values, depth, json);
        }
        write_scalar(kind, values.last().map(|found| found.value).unwrap_or_default(), json);
        Ok(())
    }
}

/// Takes a value that came as another wire type than its field's, which is right only for a packed list.
pub(super) fn unpack<'a>(
    field: &Field,
    wire_type: WireType,
    packed: Value<'a>,
    mut take: impl FnMut(Value<'a>),
) -> Fit {
    let is_list_of_numbers = matches!(field.label, Label::List { .. }) && field.wire_type != WireType::StartGroup;
    if wire_type != WireType::LengthDelimited || !is_list_of_numbers {
        return misfit("has a value of another type");
    }
    let mut input = Input(packed.bytes);
    while !input.0.is_empty() {
        take(input.value((field.number, field.wire_type), 0)?);
    }
    Ok(())
}

#[inline(always)]
pub(super) fn write_scalar(kind: &Kind, Value { bits, bytes }: Value<'_>, json: &mut Vec<u8>) {
    match kind {
        Kind::Int32 => write_integer(bits as i32, json),
        Kind::Int64 => write_integer(bits.cast_signed(), json),
        Kind::Uint32 => write_integer(bits as u32, json),
        Kind::Uint64 => write_integer(bits, json),
        Kind::Sint32 => write_integer(from_zigzag((bits as u32).into()), json),
        Kind::Sint64 => write_integer(from_zigzag(bits), json),
        Kind::Float => write_float(f32::from_bits(bits as u32), json),
        Kind::Double => write_float(f64::from_bits(bits), json),
        Kind::Boolean => write_boolean(bits != 0, json),
        Kind::Text => write_text(bytes, json),
        Kind::Bytes => write_base64(bytes, json),
        Kind::Enum(values) => match values.get(values.partition_point(|(number, _)| *number < bits as i32)) {
            Some((number, name)) if *number == bits as i32 => json.extend_from_slice(name.as_bytes()),
            _ => write_integer(bits as i32, json),
        },
        Kind::Message(_) => json.extend_from_slice(b"null"),
    }
}
