//! Steps over the commonest JSON values with no branch for each byte. Whatever else it meets is left to the parser.

use wide::u8x16;

use crate::schema::lanes::{at_most, to_escape};

/// Returns what follows the value that `rest` begins with, if that is a string without escapes, a number without an
/// exponent, or a word. `rest` is the end of `text`.
#[inline(always)]
pub fn skip<'a>(text: &[u8], rest: &'a [u8]) -> Option<&'a [u8]> {
    let (&first, mut inside) = rest.split_first()?;
    if first == b'"' {
        return loop {
            match sixteen_from(text, inside, to_escape) {
                0 => inside = inside.get(16..)?,
                stops => break inside.get(stops.trailing_zeros() as usize..)?.strip_prefix(b"\""),
            }
        };
    }
    let digits = if first == b'-' { inside } else { rest };
    let others = !sixteen_from(text, digits, |lanes| at_most(lanes - u8x16::splat(b'0'), 9));
    let whole = others.trailing_zeros() as usize;
    if whole == 0 {
        return rest.strip_prefix(b"true").or(rest.strip_prefix(b"false")).or(rest.strip_prefix(b"null"));
    }
    let length = match *digits.get(whole)? {
        _ if digits[0] == b'0' && whole > 1 => return None,
        b',' | b'}' => return digits.get(whole..),
        b'.' => (others & (others - 1)).trailing_zeros() as usize,
        _ => return None,
    };
    digits.get(length..).filter(|after| length > whole + 1 && matches!(after, [b',' | b'}', ..]))
}

/// Has a bit for each of the first 16 bytes of `rest` that passes the test, or none if `text` is shorter than that.
#[inline(always)]
fn sixteen_from(text: &[u8], rest: &[u8], test: impl Fn(u8x16) -> u8x16) -> u32 {
    match rest.first_chunk() {
        Some(lanes) => test(u8x16::from_array(*lanes)).to_bitmask(),
        None => {
            std::hint::cold_path();
            text.last_chunk().map_or(0, |lanes| test(u8x16::from_array(*lanes)).to_bitmask() >> (16 - rest.len()))
        }
    }
}

/// The value of 4 to 16 digits. It reads them eight at a time, since a loop would seldom end where the processor expects.
#[inline(always)]
pub fn unsigned(digits: &[u8]) -> Option<i64> {
    const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
    // Moves the first `count` digits to the end, behind zeros.
    let padded = |word: u64, count: usize| (word ^ ZEROS) << (64 - 8 * count);
    match digits.len() {
        count @ 4..=8 => {
            let [first, last] = [digits.first_chunk()?, digits.last_chunk()?].map(|four| u32::from_le_bytes(*four));
            eight_digits(padded(u64::from(first) | u64::from(last) << (8 * (count - 4)), count))
        }
        count @ 9..=16 => {
            let [first, last] = [digits.first_chunk()?, digits.last_chunk()?].map(|eight| u64::from_le_bytes(*eight));
            Some(eight_digits(padded(first, count - 8))? * 100_000_000 + eight_digits(last ^ ZEROS)?)
        }
        _ => None,
    }
}

/// Each byte must be from 0 to 9, and the lowest counts most.
#[inline(always)]
fn eight_digits(word: u64) -> Option<i64> {
    let is_digits = (word | word.wrapping_add(0x0606_0606_0606_0606)) & 0xf0f0_f0f0_f0f0_f0f0 == 0;
    let join =
        |parts: u64, scale: u64, bits: u32, mask: u64| parts.wrapping_mul(scale).wrapping_add(parts >> bits) & mask;
    let fours = join(join(word, 10, 8, 0x00ff_00ff_00ff_00ff), 100, 16, 0x0000_ffff_0000_ffff);
    is_digits.then_some(join(fours, 10_000, 32, 0xffff_ffff) as i64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn digits_have_the_value_that_the_standard_library_gives_them() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut digits: Vec<_> = (0..random.u8(..20)).map(|_| random.u8(b'0'..=b'9')).collect();
            if random.bool() {
                digits.insert(random.usize(..=digits.len()), random.u8(..));
            }
            let is_taken = (4..=16).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
            let expected = is_taken.then(|| str::from_utf8(&digits).unwrap().parse().unwrap());
            assert_eq!(super::unsigned(&digits), expected, "{digits:?}");
        }
    }

    #[test]
    fn it_agrees_with_the_parser_wherever_it_answers() {
        let (random, mut answered) = (&mut fastrand::Rng::with_seed(1), 0);
        let values = [
            "0",
            "0.5",
            "-0",
            "-12.5",
            "true",
            "false",
            "null",
            "7",
            "120.25",
            "1790762640123",
            "1234567890.12345",
            "1234567890123456",
            "12345678901234.5",
            "\"\"",
            "\"é\"",
            "\"sixteen letters.\"",
        ];
        for _ in 0..50_000 {
            let mut text = format!("{},{}", random.choice(values).unwrap(), " ".repeat(random.usize(..32)));
            for _ in 0..random.u8(..3) {
                let letter =
                    random.choice(['0', '9', '.', 'e', '-', '/', ':', '"', '\\', '\n', '\u{1f}', ' ', '}']).unwrap();
                text.insert(text.floor_char_boundary(random.usize(..text.trim_end().len())), letter);
            }
            let before = "7".repeat(random.usize(..20));
            if let Some(after) = super::skip((before + &text).as_bytes(), text.as_bytes()) {
                let length = text.len() - after.len();
                let mut parser = jiter::Jiter::new(text.as_bytes());
                assert_eq!(parser.next_skip().ok().map(|()| parser.current_index()), Some(length), "{text:?}");
                answered += 1;
            }
        }
        assert!((10_000..40_000).contains(&answered), "{answered}");
    }
}
