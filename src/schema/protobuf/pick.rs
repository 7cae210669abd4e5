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
    /// Each tag of one byte has what follows it here, if that is a scalar that is not wanted.
    unwanted: [Option<Scalar>; 0x80],
}

#[derive(Clone, Copy, Debug)]
enum Scalar {
    Varint,
    Text,
    Fixed(u8),
}

fn unwanted_scalars(fields: &[Field], picks: &[Pick<Picks>]) -> [Option<Scalar>; 0x80] {
    let mut by_tag = [None; _];
    for (field, _) in fields.iter().zip(picks).filter(|(field, pick)| field.number < 16 && matches!(pick, Pick::Skip)) {
        by_tag[(field.number << 3 | field.wire_type as u32) as usize] = match (field.wire_type, &field.kind) {
            (WireType::Varint, _) => Some(Scalar::Varint),
            (WireType::SixtyFourBit, _) => Some(Scalar::Fixed(8)),
            (WireType::ThirtyTwoBit, _) => Some(Scalar::Fixed(4)),
            (_, Kind::Text) => Some(Scalar::Text),
            _ => None,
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
        let unwanted = unwanted_scalars(&message.fields, &fields);
        message.well_known.is_none().then_some(Picks { place, fields, defaulted, unwanted })
    }

    #[inline]
    pub fn pick(&self, all: &[Picks], framed: Option<&Framed<'_>>, record: &[u8], picked: &mut Picked) -> Option<()> {
        let (place, body) = framed.map_or(Ok((self.chosen.1, record)), |framed| self.named_message(framed)).ok()?;
        self.pick_from(&all[all.binary_search_by_key(&place, |picks| picks.place).ok()?], body, 1, picked)
    }

    fn pick_from(&self, picks: &Picks, bytes: &[u8], depth: usize, picked: &mut Picked) -> Option<()> {
        let (message, mut input, mut next, mut met) = (&self.messages[picks.place], Input(bytes), 0, 0_u128);
        while let [first, rest @ ..] = input.0 {
            if let Some(Some(scalar)) = picks.unwanted.get(usize::from(*first)) {
                (input.0, next) = (rest, next + 1);
                match scalar {
                    Scalar::Text => input.varint().and_then(|length| input.take(length)).and_then(ensure_text),
                    Scalar::Varint => input.varint().map(drop),
                    Scalar::Fixed(length) => input.take((*length).into()).map(drop),
                }
                .ok()?;
                continue;
            }
            let tag @ (number, wire_type) = input.tag().ok()?;
            let value = input.value(tag, depth).ok()?;
            let Some(at) = message.place_of(number, next) else { continue };
            let (field, start) = (&message.fields[at], picked.text.len());
            next = at + 1;
            match (&picks.fields[at], &field.kind) {
                (Pick::Skip, _) if wire_type != field.wire_type => unpack(field, wire_type, value, drop).ok()?,
                (Pick::Skip, Kind::Text) => ensure_text(value.bytes).ok()?,
                (Pick::Skip, Kind::Message(inner)) => self.check(*inner, value, depth).ok()?,
                (Pick::Skip, _) => {}
                _ if wire_type != field.wire_type || met >> at & 1 == 1 => return None,
                (Pick::Enter(inner), _) => self.pick_from(inner, value.bytes, depth + 1, picked)?,
                (Pick::Time(index), Kind::Message(_)) => picked.note_time(*index, timestamp_millis(value.bytes)?)?,
                (Pick::Time(index), _) => picked.note_epoch(*index, value.bits.try_into().ok()?)?,
                (Pick::Value(index), Kind::Message(inner)) => {
                    self.write_message(*inner, &[Found { field: at, value }], depth, &mut picked.text).ok()?;
                    // A `Struct`, or a date that is none, is no plain value.
                    picked.note(*index, start).filter(|()| !matches!(picked.text[start], b'{' | b'['))?
                }
                (Pick::Value(index), kind) => {
                    if let Kind::Text = kind {
                        ensure_text(value.bytes).ok()?;
                    }
                    write_scalar(kind, value, &mut picked.text);
                    picked.note(*index, start)?
                }
            }
            met |= 1_u128.unbounded_shl(at as u32);
        }
        let mut absent = picks.defaulted & !met;
        while absent != 0 {
            let (at, start) = (absent.trailing_zeros() as usize, picked.text.len());
            if let Pick::Value(index) | Pick::Time(index) = picks.fields[at] {
                write_scalar(&message.fields[at].kind, Value::default(), &mut picked.text);
                picked.note(index, start)?;
            }
            absent &= absent - 1;
        }
        Some(())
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
