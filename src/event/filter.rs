//! Decides whether an event passes a `where`.

use std::cmp::Ordering;

use jiff::tz::TimeZone;

use super::{Event, FieldExtractor, Json, Number, Slot, read_time};
use crate::config::{Comparison, Condition, Filter, Literal, TimeSettings};
use crate::time::Time;

pub struct Predicate(Vec<(Slot, Test)>);

enum Test {
    In(Vec<Constant>),
    Not(Constant),
    Compare(Comparison, Constant),
    Exists(bool),
}

/// What a value is compared with. Its type decides how, so that `500` matches `"500"` and the other way round.
enum Constant {
    /// A JSON number is compared with the number that the text spells, if it spells one.
    Text(String, Option<Number>),
    Number(Number),
    /// With the ways to read a value, in the order in which they are tried.
    Time(Time, Box<[TimeSettings; 2]>),
}

impl Constant {
    fn new(literal: &Literal) -> Constant {
        match literal {
            Literal::Text(text) => Constant::Text(text.clone(), Number::parse(text).ok()),
            Literal::Integer(integer) => Constant::Number((*integer).into()),
            Literal::Float(float) => Constant::Number((*float).into()),
        }
    }

    /// The order of their texts would put 60 after 500, and pay no heed to a time's offset.
    fn bound(literal: &Literal, stream: &TimeSettings) -> Constant {
        let text = match Constant::new(literal) {
            Constant::Text(text, None) => text,
            Constant::Text(_, Some(number)) => return Constant::Number(number),
            other => return other,
        };
        // Where neither side names a zone, any one gives the right order.
        for zone in [stream.zone.clone(), Some(TimeZone::UTC)] {
            let own = TimeSettings { zone, ..stream.clone() };
            let plain = TimeSettings { format: None, unit: None, ..own.clone() };
            let ways = if own.format.is_some() { [own, plain] } else { [plain, own] };
            if let Some(reading) = ways.iter().find_map(|way| read_time(&text, way, None).ok()) {
                return Constant::Time(reading.time, ways.into());
            }
        }
        Constant::Text(text, None)
    }

    /// How the value stands to this.
    #[inline]
    fn order(&self, event: &Event<'_>, slot: Slot, value: Json<'_>) -> Result<Ordering, String> {
        Ok(match self {
            Constant::Text(_, Some(number)) if value.is_number() => value.number()?.cmp(number),
            Constant::Text(text, _) => value.text()?.as_ref().cmp(text),
            Constant::Number(number) => match value.number() {
                Ok(found) => found.cmp(number),
                Err(cause) => return Err(value.text().err().unwrap_or(cause)),
            },
            Constant::Time(time, ways) => {
                let [first, second] = ways.each_ref().map(|way| move || event.time(slot, value, way, event.stamp));
                first().or_else(|cause| second().map_err(|_| cause))?.cmp(time)
            }
        })
    }
}

impl Predicate {
    pub fn new(filter: &Filter, times: &TimeSettings, extractor: &mut FieldExtractor) -> Predicate {
        let test = |condition: &Condition| match condition {
            Condition::In(literals) => Test::In(literals.iter().map(Constant::new).collect()),
            Condition::Not(literal) => Test::Not(Constant::new(literal)),
            Condition::Compare(comparison, literal) => Test::Compare(*comparison, Constant::bound(literal, times)),
            Condition::Exists(wanted) => Test::Exists(*wanted),
        };
        Predicate(filter.0.iter().map(|(field, condition)| (extractor.want(field), test(condition))).collect())
    }

    /// A value that cannot be compared meets no comparison. It gets an issue, unless another condition rules the event
    /// out anyway.
    #[inline]
    pub fn passes(&self, event: &Event<'_>) -> bool {
        self.0.is_empty() || self.passes_each(event)
    }

    fn passes_each(&self, event: &Event<'_>) -> bool {
        let (earlier_issues, mut is_decided) = (event.issues().len(), true);
        for (slot, test) in &self.0 {
            match test.verdict(event, *slot) {
                Some(true) => {}
                Some(false) => {
                    event.keep_issues(earlier_issues);
                    return false;
                }
                None => is_decided = false,
            }
        }
        is_decided
    }
}

impl Test {
    /// `None` if the value is unusable.
    #[inline]
    fn verdict(&self, event: &Event<'_>, slot: Slot) -> Option<bool> {
        let if_missing = matches!(self, Test::Not(_) | Test::Exists(false));
        if event.lacks(slot) {
            return Some(if_missing);
        }
        let verdict = event.usable(slot, |value| {
            let order = |constant: &Constant| constant.order(event, slot, value);
            match self {
                Test::In(constants) => {
                    // In a list of mixed types, a value need only be comparable with one.
                    let mut orders = constants.iter().map(order);
                    let first = orders.next().map_or(Ok(false), |order| order.map(Ordering::is_eq));
                    orders.flatten().fold(first, |found, order| Ok(found == Ok(true) || order.is_eq()))
                }
                Test::Not(constant) => order(constant).map(Ordering::is_ne),
                Test::Compare(comparison, bound) => order(bound).map(match comparison {
                    Comparison::Gt => Ordering::is_gt,
                    Comparison::Gte => Ordering::is_ge,
                    Comparison::Lt => Ordering::is_lt,
                    Comparison::Lte => Ordering::is_le,
                }),
                Test::Exists(wanted) => Ok(*wanted),
            }
        });
        verdict.or(matches!(self, Test::Exists(false)).then_some(true))
    }
}
