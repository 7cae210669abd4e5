//! Picks plain values out of a Protobuf record whose wanted fields each come once.

use prost::encoding::WireType;

use super::decode::{Found, unpack, write_scalar};
use super::wire::Value;
use super::{Declared, Field, Kind, Label, Protobuf, WellKnown};
use crate::schema::input::{Input, ensure_text};
use crate::schema::output::NANOS;
use crate::schema::picks::{Pick, Picked, Wanted};
use crate::schema::{Framed, path_below};

/// What is done with each field of one message.
#[derive(Clone, Debug)]
pub struct Picks {
    place: usize,
    fields: Vec<Pick<Picks>>,
    /// Each wanted field that has a value when it is not on the wire has its bit set here.
    defaulted: u128,
    /// Each tag of one byte has its step here.
    by_tag: [Step; 0x80],
}

/// The commonest fields have steps of their own, so that nothing is looked up for them.
#[derive(Clone, Copy, Debug)]
enum Step {
    SkipVarint,
    SkipText,
    SkipFixed(u8),
    /// These have the index of the wanted path, and the field's place.
    Text(u8, u8),
    Int64(u8, u8),
    Epoch(u8, u8),
    Other,
}

fn steps_by_tag(fields: &[Field], picks: &[Pick<Picks>]) -> [Step; 0x80] {
    let mut by_tag = [Step::Other; _];
    for ((field, pick), at) in fields.iter().zip(picks).zip(0..).take(0x80).filter(|((field, _), _)| field.number < 16)
    {
        by_tag[(field.number << 3 | field.wire_type as u32) as usize] = match (pick, field.wire_type, &field.kind) {
            (Pick::Skip, WireType::Varint, _) => Step::SkipVarint,
            (Pick::Skip, WireType::SixtyFourBit, _) => Step::SkipFixed(8),
            (Pick::Skip, WireType::ThirtyTwoBit, _) => Step::SkipFixed(4),
            (Pick::Skip, _, Kind::Text) => Step::SkipText,
            (&Pick::Value(index @ ..0x100), _, Kind::Text) => Step::Text(index as u8, at),
            (&Pick::Value(index @ ..0x100), WireType::Varint, Kind::Int64) => Step::Int64(index as u8, at),
            (&Pick::Time(index @ ..0x100), WireType::Varint, Kind::Int64) => Step::Epoch(index as u8, at),
            _ => Step::Other,
        };
    }
    by_tag
}

impl Protobuf {
    /// Returns the picks for each message that a record can name, as far as it has any.
    pub fn picks(&self, wanted: &Wanted<'_>) -> Vec<Picks> {
        let (mut places, mut unlisted): (Vec<_>, Vec<&Declared>) = (Vec::new(), self.declared.iter().collect());
        while let Some(declared) = unlisted.pop() {
            places.push(declared.place);
            unlisted.extend(&declared.nested);
        }
        places.sort_unstable();
        places.into_iter().filter_map(|place| self.picks_in(place, "", wanted)).collect()
    }

    fn picks_in(&self, place: usize, prefix: &str, wanted: &Wanted<'_>) -> Option<Picks> {
        let (message, mut defaulted) = (&self.messages[place], 0);
        let mut pick = |(at, field): (usize, &Field)| {
            let path = path_below(prefix, &field.name);
            let pick = wanted.pick(&path)?;
            if let Pick::Skip = pick {
                return Some(Pick::Skip);
            }
            let is_single = matches!(field.label, Label::Implicit | Label::Optional) && field.oneof.is_none();
            let bit = 1_u128.checked_shl(at as u32).filter(|_| is_single)?;
            defaulted |= if field.label == Label::Implicit { bit } else { 0 };
            let inner = if let Kind::Message(inner) = field.kind { Some(inner) } else { None };
            match (pick, inner, inner.and_then(|inner| self.messages[inner].well_known)) {
                (Pick::Enter(()), Some(inner), None) => self.picks_in(inner, &path, wanted).map(Pick::Enter),
                (Pick::Time(index), _, Some(WellKnown::Timestamp)) => Some(Pick::Time(index)),
                (Pick::Time(index), ..) if wanted.takes_millis && matches!(field.kind, Kind::Int64 | Kind::Uint64) => {
                    Some(Pick::Time(index))
                }
                (Pick::Time(index) | Pick::Value(index), None, _) | (Pick::Value(index), _, Some(_)) => {
                    Some(Pick::Value(index))
                }
                _ => None,
            }
        };
        let fields: Vec<_> = message.fields.iter().enumerate().map(&mut pick).collect::<Option<_>>()?;
        let by_tag = steps_by_tag(&message.fields, &fields);
        message.well_known.is_none().then_some(Picks { place, fields, defaulted, by_tag })
    }

    #[inline]
    pub fn pick(&self, all: &[Picks], framed: Option<&Framed<'_>>, record: &[u8], picked: &mut Picked) -> Option<()> {
        let (place, body) = framed.map_or(Ok((self.chosen.1, record)), |framed| self.named_message(framed)).ok()?;
        self.pick_from(&all[all.binary_search_by_key(&place, |picks| picks.place).ok()?], body, 1, picked)
    }

    fn pick_from(&self, picks: &Picks, bytes: &[u8], depth: usize, picked: &mut Picked) -> Option<()> {
        let (mut input, mut next, mut met) = (Input(bytes), 0, 0_u128);
        while let [first, rest @ ..] = input.0 {
            let (step, whole) = (picks.by_tag.get(usize::from(*first)).unwrap_or(&Step::Other), input.0);
            (input.0, next) = (rest, next + 1);
            let at = match *step {
                Step::SkipVarint => input.varint().map(|_| None).ok()?,
                Step::SkipText => {
                    let length = input.short_varint().ok()?;
                    input.skip_text(length).map(|()| None).ok()?
                }
                Step::SkipFixed(length) => input.take(length.into()).map(|_| None).ok()?,
                Step::Text(index, at) => picked.note_text(index.into(), input.delimited().ok()?).map(|()| Some(at))?,
                Step::Int64(index, at) => {
                    picked.note_integer(index.into(), input.varint().ok()?.cast_signed()).map(|()| Some(at))?
                }
                Step::Epoch(index, at) => {
                    picked.note_epoch(index.into(), input.varint().ok()?.cast_signed()).map(|()| Some(at))?
                }
                Step::Other => {
                    let (mut field, mut guess) = (Input(whole), next - 1);
                    let at = self.pick_field(picks, &mut field, &mut guess, depth, picked)?;
                    (input, next) = (field, guess);
                    at
                }
            };
            if let Some(at) = at {
                // A field that comes twice is merged.
                met |= Some(1 << at).filter(|bit| met & bit == 0)?;
            }
        }
        let mut absent = picks.defaulted & !met;
        while absent != 0 {
            let (at, start) = (absent.trailing_zeros() as usize, picked.text.len());
            if let Pick::Value(index) | Pick::Time(index) = picks.fields[at] {
                write_scalar(&self.messages[picks.place].fields[at].kind, Value::default(), &mut picked.text);
                picked.note(index, start)?;
            }
            absent &= absent - 1;
        }
        Some(())
    }

    /// Takes any one field, and returns its place if it is wanted. `next` is the place that is likely to come next.
    #[inline(never)]
    fn pick_field(
        &self,
        picks: &Picks,
        input: &mut Input<'_>,
        next: &mut usize,
        depth: usize,
        picked: &mut Picked,
    ) -> Option<Option<u8>> {
        let (message, tag @ (number, wire_type)) = (&self.messages[picks.place], input.tag().ok()?);
        let value = input.value(tag, depth).ok()?;
        let Some(at) = message.place_of(number, *next) else { return Some(None) };
        let (field, pick, start) = (&message.fields[at], &picks.fields[at], picked.text.len());
        *next = at + 1;
        match (pick, &field.kind) {
            (Pick::Skip, _) if wire_type != field.wire_type => unpack(field, wire_type, value, drop).ok()?,
            (Pick::Skip, Kind::Text) => ensure_text(value.bytes).ok()?,
            (Pick::Skip, Kind::Message(inner)) => self.check(*inner, value, depth).ok()?,
            (Pick::Skip, _) => {}
            _ if wire_type != field.wire_type => return None,
            (Pick::Enter(inner), _) => self.pick_from(inner, value.bytes, depth + 1, picked)?,
            (Pick::Time(index), Kind::Message(_)) => picked.note_time(*index, timestamp_millis(value.bytes)?)?,
            (Pick::Time(index), _) => picked.note_epoch(*index, value.bits.try_into().ok()?)?,
            (Pick::Value(index), Kind::Message(inner)) => {
                self.write_message(*inner, &[Found { field: at, value }], depth, &mut picked.text).ok()?;
                // A `Struct`, or a date that is none, is no plain value.
                picked.note(*index, start).filter(|()| !matches!(picked.text[start], b'{' | b'['))?
            }
            (Pick::Value(index), Kind::Text) => picked.note_text(*index, value.bytes)?,
            (Pick::Value(index), kind) => {
                write_scalar(kind, value, &mut picked.text);
                picked.note(*index, start)?
            }
        }
        Some((!matches!(pick, Pick::Skip)).then_some(at as u8))
    }
}

#[inline]
fn timestamp_millis(bytes: &[u8]) -> Option<i64> {
    let (mut input, mut parts) = (Input(bytes), [0; 2]);
    while !input.0.is_empty() {
        let (number @ 1..=2, WireType::Varint) = input.tag().ok()? else { return None };
        parts[number as usize - 1] = input.varint().ok()?.cast_signed();
    }
    let [seconds, nanos] = parts;
    seconds.checked_mul(1000)?.checked_add((0..NANOS).contains(&nanos).then_some(nanos / 1_000_000)?)
}
