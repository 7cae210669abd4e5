//! Protobuf's wire format: a tag, and a number or some bytes.

use prost::encoding::WireType;

use crate::schema::input::Input;
use crate::schema::{Fit, deeper, misfit};

/// One value on the wire. Its type says which of the two parts it has.
#[derive(Clone, Copy, Default)]
pub struct Value<'a> {
    pub bits: u64,
    pub bytes: &'a [u8],
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn tag(&mut self) -> Fit<(u32, WireType)> {
        let tag = self.varint()?;
        let wire_type = match tag & 7 {
            0 => WireType::Varint,
            1 => WireType::SixtyFourBit,
            2 => WireType::LengthDelimited,
            3 => WireType::StartGroup,
            4 => WireType::EndGroup,
            5 => WireType::ThirtyTwoBit,
            _ => return no_field(),
        };
        if (8..1 << 32).contains(&tag) { Ok(((tag >> 3) as u32, wire_type)) } else { no_field() }
    }

    #[inline(always)]
    pub fn value(&mut self, (number, wire_type): (u32, WireType), depth: usize) -> Fit<Value<'a>> {
        let (bits, bytes) = match wire_type {
            WireType::Varint => (self.varint()?, &[][..]),
            WireType::SixtyFourBit => (u64::from_le_bytes(self.array()?), &[][..]),
            WireType::ThirtyTwoBit => (u32::from_le_bytes(self.array()?).into(), &[][..]),
            WireType::LengthDelimited => (0, self.delimited()?),
            WireType::StartGroup => (0, self.group(number, depth)?),
            WireType::EndGroup => return no_field(),
        };
        Ok(Value { bits, bytes })
    }

    #[inline(always)]
    pub fn delimited(&mut self) -> Fit<&'a [u8]> {
        self.short_varint().and_then(|length| self.take(length))
    }

    #[cold]
    fn group(&mut self, number: u32, depth: usize) -> Fit<&'a [u8]> {
        let (start, depth) = (self.0, deeper(depth)?);
        loop {
            let (length, tag) = (start.len() - self.0.len(), self.tag()?);
            if tag == (number, WireType::EndGroup) {
                return Ok(&start[..length]);
            }
            self.value(tag, depth)?;
        }
    }
}

#[cold]
fn no_field<T>() -> Fit<T> {
    misfit("has bytes that start no Protobuf field")
}
