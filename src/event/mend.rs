//! Turns what Python and JavaScript write, and JSON does not allow, into valid JSON.

use std::borrow::Cow;

/// Replaces each half of a surrogate pair that stands alone by U+FFFD. The length stays the same.
pub fn lone_surrogates(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut from) = (Cow::Borrowed(text), 0);
    while let Some(found) = text.as_bytes().get(from..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        let at = from + found;
        from = match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => at + 12,
            Some(0xd800..=0xdfff) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    mended
}

/// Replaces `NaN` and the infinities by `null`, and says where each of those nulls starts, in order.
fn non_finite_numbers(text: &str) -> (String, Vec<usize>) {
    let (mut mended, mut nulls) = (String::with_capacity(text.len()), Vec::new());
    let (bytes, mut copied, mut at, mut is_in_string) = (text.as_bytes(), 0, 0, false);
    while let Some(byte) = bytes.get(at) {
        let is_here = |word: &&str| bytes[at..].starts_with(word.as_bytes());
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => at += 1,
            b'N' | b'I' | b'-'
                if !is_in_string && let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(is_here) =>
            {
                mended.push_str(&text[copied..at]);
                nulls.push(mended.len());
                mended.push_str("null");
                copied = at + word.len();
                at = copied - 1;
            }
            _ => {}
        }
        at += 1;
    }
    (mended + &text[copied..], nulls)
}

/// The content of a JSON string.
pub fn unquoted(json: &str) -> Option<String> {
    serde_json::from_str(&lone_surrogates(json)).ok()
}

/// Mends both, and says where each null that stands for a number starts.
pub fn mended(text: &str) -> (String, Vec<usize>) {
    non_finite_numbers(&lone_surrogates(text))
}

/// Takes an event that the extractor has accepted.
pub fn valid_json(event: &str) -> String {
    mended(event).0
}
