//! Decides whether an event passes a `where`.

use std::cmp::Ordering;

use super::expression::{Evaluator, decide};
use super::time::TimeReader;
use super::{Event, FieldExtractor, Json, Number, Slot};
use crate::config::{Comparison, Condition, Filter, Literal, TimeSettings};
use crate::time::Time;

pub struct Predicate(Option<Form>);

enum Form {
    Table(Vec<(Slot, Test)>),
    Expression(Evaluator),
}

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
    Time(Time, TimeReader),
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
        match TimeReader::for_bound(&text, stream) {
            Some((time, reader)) => Constant::Time(time, reader),
            None => Constant::Text(text, None),
        }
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
            Constant::Time(time, reader) => {
                reader.read(|settings| event.time(slot, value, settings, event.stamp))?.cmp(time)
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
        Predicate(match filter {
            Filter::Table(conditions) if conditions.is_empty() => None,
            Filter::Table(conditions) => {
                Some(Form::Table(conditions.iter().map(|(field, one)| (extractor.want(field), test(one))).collect()))
            }
            Filter::Expression(expression) => Some(Form::Expression(Evaluator::new(expression, times, extractor))),
        })
    }

    #[inline]
    pub fn passes(&self, event: &Event<'_>) -> bool {
        self.verdict(event) == Some(true)
    }

    /// It is `None` where SQL's answer is unknown. A value that cannot be compared gets an issue, unless another
    /// condition decides anyway.
    #[inline]
    pub fn verdict(&self, event: &Event<'_>) -> Option<bool> {
        self.0.as_ref().map_or(Some(true), |form| form.verdict(event))
    }
}

impl Form {
    fn verdict(&self, event: &Event<'_>) -> Option<bool> {
        match self {
            Form::Table(tests) => decide(event, false, tests.iter().map(|(slot, test)| test.verdict(event, *slot))),
            Form::Expression(evaluator) => evaluator.verdict(event),
        }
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
