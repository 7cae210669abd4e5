//! Reads what both binary formats are made of. No length that the bytes claim is believed before they are there.

use super::lanes::{as_text, leading_ascii};
use super::{Fit, misfit};

const HIGH_BITS: u64 = u64::from_ne_bytes([0x80; 8]);

/// The bytes that are still to be read.
pub struct Input<'a>(pub &'a [u8]);

#[cold]
fn cut_short<T>() -> Fit<T> {
    misfit("is cut short")
}

/// It takes no `Input`, so that the caller's can stay in the registers.
#[cold]
fn split_varint(bytes: &[u8]) -> Fit<(u64, &[u8])> {
    let mut input = Input(bytes);
    Ok((input.varint()?, input.0))
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn varint(&mut self) -> Fit<u64> {
        if let [first @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(u64::from(*first));
        }
        if let Some(word) = self.0.first_chunk().map(|word| u64::from_le_bytes(*word))
            && let ends @ 1.. = !word & HIGH_BITS
        {
            // The lengths of numbers vary, so a loop would seldom end where the processor expects.
            self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
            let sevens = word & (ends ^ (ends - 1)) & !HIGH_BITS;
            let join = |parts: u64, low: u64, gap| (parts & low) | (parts & !low) >> gap;
            return Ok(join(join(join(sevens, 0x00ff_00ff_00ff_00ff, 1), 0x0000_ffff_0000_ffff, 2), 0xffff_ffff, 4));
        }
        let mut number = 0;
        for (place, byte) in self.0.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * place);
            if *byte < 0x80 && (place < 9 || *byte < 2) {
                self.0 = &self.0[place + 1..];
                return Ok(number);
            }
        }
        if self.0.len() < 10 { cut_short() } else { misfit("has a number of more than 64 bits") }
    }

    /// Reads a number that nearly always has one or two bytes, such as a length.
    #[inline(always)]
    pub fn short_varint(&mut self) -> Fit<u64> {
        let number;
        (number, self.0) = match *self.0 {
            [first @ ..0x80, ref rest @ ..] => (first.into(), rest),
            [first, second @ ..0x80, ref rest @ ..] => (u64::from(first & 0x7f) | u64::from(second) << 7, rest),
            _ => split_varint(self.0)?,
        };
        Ok(number)
    }

    #[inline(always)]
    pub fn short_zigzag(&mut self) -> Fit<i64> {
        self.short_varint().map(from_zigzag)
    }

    #[inline(always)]
    pub fn zigzag(&mut self) -> Fit<i64> {
        self.varint().map(from_zigzag)
    }

    #[inline(always)]
    pub fn take(&mut self, length: u64) -> Fit<&'a [u8]> {
        usize::try_from(length).ok().and_then(|length| self.0.split_off(..length)).map_or_else(cut_short, Ok)
    }

    /// Reads what [`write_optional_bytes`] has written. The outer `None` means that it is cut short.
    #[inline(always)]
    pub fn optional_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        let number = self.short_varint().ok()?;
        if number & 1 == 1 { Some(None) } else { self.take(number >> 1).ok().map(Some) }
    }

    /// Steps over text. What follows a short one is looked at too, which spares a branch on its length.
    #[inline(always)]
    pub fn skip_text(&mut self, length: u64) -> Fit {
        let (ascii, text) = (leading_ascii(self.0), self.take(length)?);
        if text.len() <= ascii { Ok(()) } else { ensure_text(text) }
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Fit<[u8; N]> {
        let Some((bytes, rest)) = self.0.split_first_chunk() else { return cut_short() };
        self.0 = rest;
        Ok(*bytes)
    }
}

#[inline(always)]
pub fn from_zigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

pub fn to_zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}

/// Avro and Kafka write a signed number in this way.
#[inline]
pub fn write_long(number: i64, to: &mut Vec<u8>) {
    let mut rest = to_zigzag(number);
    while rest >= 0x80 {
        to.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    to.push(rest as u8);
}

#[inline]
pub fn write_bytes(bytes: &[u8], to: &mut Vec<u8>) {
    write_long(bytes.len() as i64, to);
    to.extend_from_slice(bytes);
}

/// Kafka gives a length of -1 for none.
#[inline]
pub fn write_optional_bytes(bytes: Option<&[u8]>, to: &mut Vec<u8>) {
    match bytes {
        Some(bytes) => write_bytes(bytes, to),
        None => write_long(-1, to),
    }
}

#[inline(always)]
pub fn ensure_text(bytes: &[u8]) -> Fit {
    as_text(bytes).map_or_else(|| misfit("is not UTF-8"), |_| Ok(()))
}

/// Writing a longer one would take the square of its length.
#[inline]
pub fn ensure_decimal(unscaled: &[u8]) -> Fit {
    if unscaled.len() > 512 { misfit("is a decimal of more than 1,200 digits") } else { Ok(()) }
}
