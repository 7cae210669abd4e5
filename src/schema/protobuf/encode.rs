//! Turns JSON, as the decoder writes it, into Protobuf.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::{Field, Kind, Label, Protobuf, WellKnown};
use crate::schema::given::{Given, ensure_all_taken};
use crate::schema::input::to_zigzag;
use crate::schema::output::quoted;
use crate::schema::{Fit, deeper, misfit};

fn write_delimited(bytes: &[u8], to: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, to);
    to.extend_from_slice(bytes);
}

impl Protobuf {
    pub fn encode(&self, given: Given<'_>, has_id: bool, record: &mut Vec<u8>) -> Fit {
        let (indexes, place) = &self.chosen;
        match &indexes[..] {
            _ if !has_id => {}
            [0] => record.push(0),
            _ => [indexes.len()].iter().chain(indexes).for_each(|one| encode_varint(to_zigzag(*one as i64), record)),
        }
        self.message(*place, given, 0).map(|bytes| record.extend(bytes))
    }

    fn message(&self, place: usize, given: Given<'_>, depth: usize) -> Fit<Vec<u8>> {
        let (message, depth, mut bytes) = (&self.messages[place], deeper(depth)?, Vec::new());
        if let Some(plain) = message.well_known.filter(|one| one.takes_objects() || given.first_byte() != b'{') {
            for (field, json) in message.fields.iter().zip(plain.fields_of(given)?).filter(|(_, json)| json != "null") {
                self.field(field, Given(&json), depth, &mut bytes)?;
            }
            return Ok(bytes);
        }
        let (mut members, mut oneofs) = (given.members()?, Vec::new());
        for field in &message.fields {
            let member = members.swap_remove(&field.name).or_else(|| members.swap_remove(&field.json_name));
            let Some(member) = member.filter(|member| !member.is_null() || self.holds_null(field)) else { continue };
            let written = match field.oneof {
                Some(oneof) if oneofs.contains(&oneof) => misfit("is set beside another member of its `oneof`"),
                _ => self.field(field, member, depth, &mut bytes),
            };
            written.map_err(|misfit| misfit.within(&field.name))?;
            oneofs.extend(field.oneof);
        }
        ensure_all_taken(&members).map(|()| bytes)
    }

    fn holds_null(&self, field: &Field) -> bool {
        let is_any_value = |place: usize| matches!(self.messages[place].well_known, Some(WellKnown::Value));
        field.label == Label::Optional && matches!(field.kind, Kind::Message(place) if is_any_value(place))
    }

    fn field(&self, field: &Field, given: Given<'_>, depth: usize, to: &mut Vec<u8>) -> Fit {
        let write = |given, to: &mut Vec<u8>| {
            encode_key(field.number, field.wire_type, to);
            self.value(field, given, depth, to)
        };
        match field.label {
            Label::Optional => write(given, to)?,
            Label::Implicit => {
                let mut value = Vec::new();
                self.value(field, given, depth, &mut value)?;
                // A default is left off the wire. It has only zeros, in every type.
                if value.iter().any(|byte| *byte != 0) {
                    encode_key(field.number, field.wire_type, to);
                    to.extend(value);
                }
            }
            Label::List { is_packed: false } => given.elements().into_iter().try_for_each(|one| write(one, to))?,
            Label::List { is_packed: true } => {
                let mut packed = Vec::new();
                given.elements().into_iter().try_for_each(|one| self.value(field, one, depth, &mut packed))?;
                if !packed.is_empty() {
                    encode_key(field.number, WireType::LengthDelimited, to);
                    write_delimited(&packed, to);
                }
            }
            Label::Map => {
                for (name, value) in given.members()? {
                    let entry = format!(r#"{{"key":{},"value":{}}}"#, quoted(&name), value.0);
                    encode_key(field.number, field.wire_type, to);
                    self.value(field, Given(&entry), depth, to)?;
                }
            }
        }
        Ok(())
    }

    fn value(&self, field: &Field, given: Given<'_>, depth: usize, to: &mut Vec<u8>) -> Fit {
        let (bits, bytes) = match &field.kind {
            Kind::Text => (0, given.text()?.into_bytes()),
            Kind::Bytes => (0, given.base64()?),
            Kind::Message(place) => (0, self.message(*place, given, depth)?),
            number => (bits(number, given)?, Vec::new()),
        };
        match field.wire_type {
            WireType::Varint => encode_varint(bits, to),
            WireType::SixtyFourBit => to.extend(bits.to_le_bytes()),
            WireType::ThirtyTwoBit => to.extend((bits as u32).to_le_bytes()),
            WireType::LengthDelimited => write_delimited(&bytes, to),
            WireType::StartGroup | WireType::EndGroup => {
                to.extend(bytes);
                encode_key(field.number, WireType::EndGroup, to);
            }
        }
        Ok(())
    }
}

fn bits(kind: &Kind, given: Given<'_>) -> Fit<u64> {
    let signed = |number: i32| i64::from(number).cast_unsigned();
    Ok(match kind {
        Kind::Int32 => signed(given.integer()?),
        Kind::Int64 => given.integer::<i64>()?.cast_unsigned(),
        Kind::Uint32 => given.integer::<u32>()?.into(),
        Kind::Sint32 => to_zigzag(given.integer::<i32>()?.into()),
        Kind::Sint64 => to_zigzag(given.integer()?),
        Kind::Float => given.read::<f32>("a number")?.to_bits().into(),
        Kind::Double => given.read::<f64>("a number")?.to_bits(),
        Kind::Boolean => given.read::<bool>("true or false")?.into(),
        Kind::Enum(values) => match values.iter().find(|(_, name)| name == given.0) {
            Some((number, _)) => signed(*number),
            None => signed(given.integer().or_else(|_| {
                given.refuse(&format!("one of {}", values.iter().map(|one| &*one.1).collect::<Vec<_>>().join(", ")))
            })?),
        },
        _ => given.integer()?,
    })
}
