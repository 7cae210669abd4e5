//! The text functions that take more than one library call. Those that can grow their text give `None` past the limit.

use std::borrow::Cow;

use regex::{Captures, Regex};

use crate::event::MAX_EVENT_BYTES;

/// The search for each match may scan all the rest of the text, so the matches times its length are bounded.
const MAX_SCANNED_BYTES: usize = 1 << 28;

/// Picks a part of the text, and copies it only if the text is not the event's own.
#[inline]
pub fn part<'a>(whole: Cow<'a, str>, pick: impl FnOnce(&str) -> Option<&str>) -> Option<Cow<'a, str>> {
    match whole {
        Cow::Borrowed(whole) => pick(whole).map(Cow::Borrowed),
        Cow::Owned(whole) => pick(&whole).map(|part| part.to_owned().into()),
    }
}

pub fn from_utf8(bytes: Cow<'_, [u8]>) -> Option<Cow<'_, str>> {
    match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    }
}

fn append(to: &mut String, part: &str) -> Option<()> {
    (to.len() + part.len() <= MAX_EVENT_BYTES).then(|| to.push_str(part))
}

pub fn concat<'a>(mut parts: impl Iterator<Item = Cow<'a, str>>) -> Option<Cow<'a, str>> {
    let mut whole = String::new();
    parts.try_for_each(|part| append(&mut whole, &part)).map(|()| whole.into())
}

/// Characters count from 1. Those that `from` puts before the start count towards `count`.
pub fn substr(whole: &str, from: i64, count: i64) -> &str {
    let byte_of = |place: i64| {
        let skipped = usize::try_from(place.saturating_sub(1)).unwrap_or(0);
        whole.char_indices().nth(skipped).map_or(whole.len(), |(at, _)| at)
    };
    &whole[byte_of(from)..byte_of(from.saturating_add(count))]
}

pub fn replace<'a>(whole: Cow<'a, str>, from: &str, to: &str) -> Option<Cow<'a, str>> {
    let count = if from.is_empty() { 0 } else { whole.matches(from).count() };
    if count == 0 {
        return Some(whole);
    }
    (whole.len() - count * from.len() + count * to.len() <= MAX_EVENT_BYTES).then(|| whole.replace(from, to).into())
}

/// Parts count from 1, and from the end if `number` is negative.
pub fn split_part<'a>(whole: &'a str, separator: &str, number: i64) -> &'a str {
    if separator.is_empty() {
        return if number.unsigned_abs() == 1 { whole } else { "" };
    }
    let place = if number > 0 { number - 1 } else { whole.split(separator).count() as i64 + number };
    usize::try_from(place).ok().and_then(|place| whole.split(separator).nth(place)).unwrap_or_default()
}

pub fn replace_matches(whole: &str, pattern: &Regex, with: &str, is_global: bool) -> Option<Cow<'static, str>> {
    let (mut result, mut copied) = (String::new(), 0);
    for (count, groups) in pattern.captures_iter(whole).take(if is_global { usize::MAX } else { 1 }).enumerate() {
        if count * (whole.len() + with.len()) > MAX_SCANNED_BYTES {
            return None;
        }
        append(&mut result, &whole[copied..groups.get_match().start()])?;
        expand(with, &groups, &mut result)?;
        copied = groups.get_match().end();
    }
    append(&mut result, &whole[copied..]).map(|()| result.into())
}

/// As in PostgreSQL, `\1` is a group, `\&` is the whole match, and `$` is only a dollar sign.
fn expand(mut with: &str, groups: &Captures<'_>, to: &mut String) -> Option<()> {
    let group = |number: u8| groups.get(number.into()).map_or("", |group| group.as_str());
    while let Some((plain, escaped)) = with.split_once('\\') {
        let (meant, length) = match escaped.as_bytes() {
            [digit @ b'1'..=b'9', ..] => (group(digit - b'0'), 1),
            [b'&', ..] => (group(0), 1),
            [b'\\', ..] => ("\\", 1),
            _ => ("\\", 0),
        };
        append(to, plain).and_then(|()| append(to, meant))?;
        with = &escaped[length..];
    }
    append(to, with)
}
