//! Steps over the commonest JSON values with no branch for each byte. Whatever else it meets is left to the parser.

use wide::u8x16;

/// The length of the string without escapes, or of the number without sign or exponent, that `bytes` begin with.
#[inline(always)]
pub fn length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'"', rest @ ..] => {
            let end = string_stop(rest)?;
            (rest[end] == b'"').then_some(end + 2)
        }
        [b'1'..=b'9', ..] | [b'0', b'.' | b',', ..] => {
            let others = !at_most(u8x16::from_array(*bytes.first_chunk()?) - u8x16::splat(b'0'), 9).to_bitmask();
            let whole = others.trailing_zeros() as usize;
            let end =
                if *bytes.get(whole)? == b'.' { (others & (others - 1)).trailing_zeros() as usize } else { whole };
            (end < 16 && end != whole + 1 && matches!(bytes[end], b',' | b'}')).then_some(end)
        }
        _ => None,
    }
}

/// The first quote, backslash or control character, unless it is among the last few bytes.
#[inline(always)]
fn string_stop(bytes: &[u8]) -> Option<usize> {
    let stops = |lanes: [u8; 16]| {
        let lanes = u8x16::from_array(lanes);
        (lanes.simd_eq(u8x16::splat(b'"')) | lanes.simd_eq(u8x16::splat(b'\\')) | at_most(lanes, 0x1f)).to_bitmask()
    };
    bytes.as_chunks::<16>().0.iter().enumerate().find_map(|(chunk, lanes)| {
        let found = stops(*lanes);
        (found != 0).then(|| 16 * chunk + found.trailing_zeros() as usize)
    })
}

#[inline(always)]
fn at_most(lanes: u8x16, most: u8) -> u8x16 {
    lanes.min(u8x16::splat(most)).simd_eq(lanes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_parser_wherever_it_answers() {
        let (random, mut answered) = (&mut fastrand::Rng::with_seed(1), 0);
        let values =
            ["0", "0.5", "7", "120.25", "1790762640123", "1234567890.12345", "\"\"", "\"é\"", "\"sixteen letters.\""];
        for _ in 0..50_000 {
            let mut text = format!("{},{}", random.choice(values).unwrap(), " ".repeat(random.usize(..32)));
            for _ in 0..random.u8(..3) {
                let letter =
                    random.choice(['0', '9', '.', 'e', '-', '/', ':', '"', '\\', '\n', '\u{1f}', ' ', '}']).unwrap();
                text.insert(text.floor_char_boundary(random.usize(..text.trim_end().len())), letter);
            }
            if let Some(length) = super::length(text.as_bytes()) {
                let mut parser = jiter::Jiter::new(text.as_bytes());
                assert_eq!(parser.next_skip().ok().map(|()| parser.current_index()), Some(length), "{text:?}");
                answered += 1;
            }
        }
        assert!((10_000..40_000).contains(&answered), "{answered}");
    }
}
