//! Picks plain values out of an Avro record.

use super::decode::Decoder;
use super::{Avro, Clock, Type};
use crate::schema::input::Input;
use crate::schema::path_below;
use crate::schema::picks::{Pick, Picked, Wanted};

/// Each field of a record has its step here.
#[derive(Clone, Debug)]
pub struct Picks(Vec<Step>);

/// The commonest types have steps of their own, so that nothing is looked up for them.
#[derive(Clone, Debug)]
enum Step {
    SkipText,
    SkipLong,
    SkipInt,
    SkipDouble,
    /// The union has only null and text, which has this index.
    SkipOptionalText(u8),
    Text(usize),
    Long(usize),
    Millis(usize),
    Other(usize, Pick<Picks>),
}

impl Avro {
    pub fn picks(&self, wanted: &Wanted<'_>) -> Option<Picks> {
        self.picks_in(self.root, "", wanted)
    }

    fn branches(&self, place: usize) -> Vec<usize> {
        let Type::Union(branches) = &self.types[place] else { return vec![place] };
        branches.iter().copied().filter(|branch| !matches!(self.types[*branch], Type::Null)).collect()
    }

    fn picks_in(&self, place: usize, prefix: &str, wanted: &Wanted<'_>) -> Option<Picks> {
        let Type::Record(fields) = &self.types[place] else { return None };
        let pick = |field: &super::Field| {
            let (path, branches) = (path_below(prefix, &field.name), self.branches(field.of_type));
            let is_plain = |one: &usize| !matches!(self.types[*one], Type::Record(_) | Type::Array(_) | Type::Map(_));
            let pick = match (wanted.pick(&path)?, &branches[..]) {
                (Pick::Skip, _) => Pick::Skip,
                (Pick::Enter(()), [only]) => Pick::Enter(self.picks_in(*only, &path, wanted)?),
                (Pick::Time(index), [only]) if let Type::Time(Clock::Instant, _) = self.types[*only] => {
                    Pick::Time(index)
                }
                (Pick::Time(index), [only]) if wanted.takes_millis && matches!(self.types[*only], Type::Long) => {
                    Pick::Time(index)
                }
                (Pick::Time(index) | Pick::Value(index), _) if branches.iter().all(is_plain) => Pick::Value(index),
                _ => return None,
            };
            Some(self.step(field.of_type, pick))
        };
        fields.iter().map(pick).collect::<Option<_>>().map(Picks)
    }

    fn step(&self, place: usize, pick: Pick<Picks>) -> Step {
        match (pick, &self.types[place]) {
            (Pick::Skip, Type::Text) => Step::SkipText,
            (Pick::Skip, Type::Long | Type::Date | Type::Time(..)) => Step::SkipLong,
            (Pick::Skip, Type::Int) => Step::SkipInt,
            (Pick::Skip, Type::Double) => Step::SkipDouble,
            (Pick::Skip, Type::Union(branches)) if let [first, second] = branches[..] => {
                match (&self.types[first], &self.types[second]) {
                    (Type::Text, Type::Null) => Step::SkipOptionalText(0),
                    (Type::Null, Type::Text) => Step::SkipOptionalText(1),
                    _ => Step::Other(place, Pick::Skip),
                }
            }
            (Pick::Value(index), Type::Text) => Step::Text(index),
            (Pick::Value(index), Type::Long) => Step::Long(index),
            (Pick::Time(index), Type::Time(_, 1000)) => Step::Millis(index),
            (pick, _) => Step::Other(place, pick),
        }
    }

    #[inline(always)]
    pub fn pick(&self, picks: &Picks, record: &[u8], picked: &mut Picked) -> Option<()> {
        let mut decoder = Decoder::new(self, record);
        decoder.pick(picks, 1, picked)?;
        decoder.input.0.is_empty().then_some(())
    }
}

impl Input<'_> {
    #[inline(always)]
    fn skip_avro_text(&mut self) -> Option<()> {
        let length = self.avro_length().ok()?;
        self.skip_text(length).ok()
    }
}

impl Decoder<'_> {
    fn pick(&mut self, Picks(steps): &Picks, depth: usize, picked: &mut Picked) -> Option<()> {
        self.spend(steps.len() as u64).ok()?;
        // A copy of the input stays in the registers.
        let mut input = Input(self.input.0);
        for step in steps {
            match *step {
                Step::SkipText => input.skip_avro_text()?,
                Step::SkipLong => input.varint().map(drop).ok()?,
                Step::SkipInt => u32::try_from(input.short_varint().ok()?).map(drop).ok()?,
                Step::SkipDouble => input.array::<8>().map(drop).ok()?,
                Step::SkipOptionalText(index) => match input.array().ok()? {
                    [branch] if branch == 2 * index => input.skip_avro_text()?,
                    [0 | 2] => {}
                    _ => return None,
                },
                Step::Text(index) => picked.note_text(index, input.avro_bytes().ok()?)?,
                Step::Long(index) => picked.note_integer(index, input.zigzag().ok()?)?,
                Step::Millis(index) => picked.note_time(index, input.zigzag().ok()?)?,
                Step::Other(place, ref pick) => {
                    self.input.0 = input.0;
                    self.pick_by_type(place, pick, depth, picked)?;
                    input.0 = self.input.0;
                }
            }
        }
        self.input = input;
        Some(())
    }

    #[inline(never)]
    fn pick_by_type(&mut self, place: usize, pick: &Pick<Picks>, depth: usize, picked: &mut Picked) -> Option<()> {
        let (of_type, start) = (self.branch(place).ok()?, picked.text.len());
        match (pick, of_type) {
            (Pick::Skip, _) => self.plain::<false>(of_type, depth, &mut picked.text).ok(),
            (Pick::Time(index), Type::Time(_, rate)) => {
                picked.note_time(*index, self.input.zigzag().ok()?.div_euclid(rate / 1000))
            }
            (Pick::Time(index), Type::Long) => picked.note_epoch(*index, self.input.zigzag().ok()?),
            (Pick::Value(index) | Pick::Time(index), _) => {
                self.plain::<true>(of_type, depth, &mut picked.text).ok()?;
                picked.note(*index, start)
            }
            (Pick::Enter(inner), Type::Record(_)) => self.pick(inner, depth + 1, picked),
            (Pick::Enter(_), _) => Some(()),
        }
    }
}
