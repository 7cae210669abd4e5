//! Looks at text 16 bytes at a time. Most strings are too short for a loop over single bytes to end where the processor
//! expects, and the libraries' searches take longer to start than these take to finish.

use wide::u8x16;

/// Joins the bits that `test` gives for all the bytes. It sees some of them twice.
#[inline(always)]
fn joined(bytes: &[u8], test: impl Fn(u8x16) -> u8x16) -> u8x16 {
    let of_halves =
        |first: u64, last: u64| u8x16::from_array((u128::from(last) << 64 | u128::from(first)).to_le_bytes());
    if let Some(last) = bytes.last_chunk() {
        bytes
            .as_chunks()
            .0
            .iter()
            .fold(test(u8x16::from_array(*last)), |all, more| all | test(u8x16::from_array(*more)))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        test(of_halves(u64::from_le_bytes(*first), u64::from_le_bytes(*last)))
    } else {
        let half = match (bytes.first_chunk(), bytes.last_chunk(), bytes) {
            (Some(first), Some(last), _) => {
                u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
            }
            (_, _, &[first, ..]) => {
                let (middle, last) = (bytes[bytes.len() / 2], bytes[bytes.len() - 1]);
                u64::from(u32::from_le_bytes([first, middle, last, last])) * 0x1_0000_0001
            }
            _ => return u8x16::ZERO,
        };
        test(of_halves(half, half))
    }
}

#[inline(always)]
fn any_byte(bytes: &[u8], test: impl Fn(u8x16) -> u8x16) -> bool {
    joined(bytes, test).any()
}

#[inline(always)]
pub fn at_most(lanes: u8x16, most: u8) -> u8x16 {
    lanes.min(u8x16::splat(most)).simd_eq(lanes)
}

#[inline(always)]
fn not_ascii(lanes: u8x16) -> u8x16 {
    lanes.cast_signed().is_negative().cast_unsigned()
}

/// Marks the quotes, backslashes and control characters, which a JSON string cannot hold as they are.
#[inline(always)]
pub fn to_escape(lanes: u8x16) -> u8x16 {
    lanes.simd_eq(u8x16::splat(b'"')) | lanes.simd_eq(u8x16::splat(b'\\')) | at_most(lanes, 0x1f)
}

#[inline(always)]
pub fn needs_escapes(text: &[u8]) -> bool {
    any_byte(text, to_escape)
}

/// Whether the bytes are ASCII that needs no escapes.
#[inline(always)]
pub fn is_plain_ascii(bytes: &[u8]) -> bool {
    !any_byte(bytes, |lanes| not_ascii(lanes) | to_escape(lanes))
}

#[inline(always)]
pub fn has_any_of<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> bool {
    any_byte(bytes, |lanes| wanted.iter().fold(u8x16::ZERO, |found, one| found | lanes.simd_eq(u8x16::splat(*one))))
}

/// How many of the first 32 bytes are ASCII before any that is not. It is 0 where there are fewer.
#[inline(always)]
pub fn leading_ascii(bytes: &[u8]) -> usize {
    let Some(([first, second, ..], _)) = bytes.first_chunk::<32>().map(|bytes| bytes.as_chunks()) else { return 0 };
    let others = |bytes: &[u8; 16]| not_ascii(u8x16::from_array(*bytes)).to_bitmask();
    (others(first) | others(second) << 16).trailing_zeros() as usize
}

#[inline(always)]
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    if !not_ascii(joined(bytes, |lanes| lanes)).any() {
        // SAFETY: no byte has its high bit set, so all are ASCII.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_answer_is_that_of_a_loop_over_single_bytes() {
        let is_escaped = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\');
        for (length, place) in (0..70).flat_map(|length| (0..=length).map(move |place| (length, place))) {
            for odd in ["\0", "\u{1f}", " ", "\"", "\\", "?", "\u{7f}", "é"]
                .map(str::as_bytes)
                .into_iter()
                .chain([&[0x80][..], &[0xff]])
            {
                let mut text = vec![b'a'; length];
                text.iter_mut().skip(place).zip(odd).for_each(|(byte, odd)| *byte = *odd);
                assert_eq!(needs_escapes(&text), text.iter().any(is_escaped), "{text:?}");
                assert_eq!(is_plain_ascii(&text), text.is_ascii() && !text.iter().any(is_escaped), "{text:?}");
                assert_eq!(has_any_of(&text, *b"?\\"), text.contains(&b'?') || text.contains(&b'\\'), "{text:?}");
                assert_eq!(as_text(&text), str::from_utf8(&text).ok(), "{text:?}");
                let ascii = text.iter().take(32).take_while(|byte| byte.is_ascii()).count();
                assert_eq!(leading_ascii(&text), if length < 32 { 0 } else { ascii }, "{text:?}");
            }
        }
    }
}
