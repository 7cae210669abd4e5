//! Picks plain values out of an Avro record.

use super::decode::Decoder;
use super::{Avro, Clock, Type};
use crate::schema::path_below;
use crate::schema::picks::{Pick, Picked, Wanted};

/// Each field of a record has its type here, and what is done with it.
#[derive(Clone, Debug)]
pub struct Picks(Vec<(usize, Pick<Picks>)>);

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
            Some((field.of_type, pick))
        };
        fields.iter().map(pick).collect::<Option<_>>().map(Picks)
    }

    #[inline]
    pub fn pick(&self, picks: &Picks, record: &[u8], picked: &mut Picked) -> Option<()> {
        let mut decoder = Decoder::new(self, record);
        decoder.pick(picks, 1, picked)?;
        decoder.input.0.is_empty().then_some(())
    }
}

impl Decoder<'_> {
    fn pick(&mut self, Picks(picks): &Picks, depth: usize, picked: &mut Picked) -> Option<()> {
        self.spend(picks.len() as u64).ok()?;
        for (place, pick) in picks {
            let (of_type, start) = (self.branch(*place).ok()?, picked.text.len());
            match (pick, of_type) {
                (Pick::Skip, _) => self.plain::<false>(of_type, depth, &mut picked.text).ok()?,
                (Pick::Time(index), Type::Time(_, rate)) => {
                    let ticks = self.input.zigzag().ok()?;
                    picked.note_time(*index, if *rate == 1000 { ticks } else { ticks.div_euclid(rate / 1000) })?
                }
                (Pick::Time(index), Type::Long) => picked.note_epoch(*index, self.input.zigzag().ok()?)?,
                (Pick::Value(index) | Pick::Time(index), _) => {
                    self.plain::<true>(of_type, depth, &mut picked.text).ok()?;
                    picked.note(*index, start)?
                }
                (Pick::Enter(inner), Type::Record(_)) => self.pick(inner, depth + 1, picked)?,
                (Pick::Enter(_), _) => {}
            }
        }
        Some(())
    }
}
