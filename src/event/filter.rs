//! Decides whether an event passes a `where`.

use std::cmp::Ordering;

use super::{Event, Flaw, Json, Picker, Slot};
use crate::config::{Comparison, Condition, Filter, Literal};

pub struct Predicate(Vec<(Slot, Condition)>);

impl Predicate {
    pub fn new(filter: &Filter, picker: &mut Picker) -> Predicate {
        Predicate(filter.0.iter().map(|(field, condition)| (picker.want(field), condition.clone())).collect())
    }

    /// A value that cannot be compared is a flaw, unless another condition rules the event out anyway.
    #[inline]
    pub fn passes(&self, event: &Event<'_>) -> Result<bool, Flaw> {
        let mut verdict = Ok(true);
        for (slot, condition) in &self.0 {
            match meets(event, *slot, condition) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(flaw) => verdict = Err(flaw),
            }
        }
        verdict
    }
}

fn meets(event: &Event<'_>, slot: Slot, condition: &Condition) -> Result<bool, Flaw> {
    let equals = |literal| event.get(slot).is_some_and(|value| compare(value, literal) == Ok(Ordering::Equal));
    Ok(match condition {
        Condition::In(literals) => literals.iter().any(equals),
        Condition::Not(literal) => !equals(literal),
        Condition::Exists(wanted) => event.get(slot).is_some() == *wanted,
        Condition::Compare(comparison, bound) => {
            event.read(slot, |value| compare(value, bound))?.is_some_and(match comparison {
                Comparison::Gt => Ordering::is_gt,
                Comparison::Gte => Ordering::is_ge,
                Comparison::Lt => Ordering::is_lt,
                Comparison::Lte => Ordering::is_le,
            })
        }
    })
}

/// The literal's type decides, so that `500` matches `"500"` and the other way round.
fn compare(value: Json<'_>, literal: &Literal) -> Result<Ordering, String> {
    Ok(match literal {
        Literal::Text(text) => value.text()?.as_ref().cmp(text),
        Literal::Integer(integer) => value.number()?.cmp(&(*integer).into()),
        Literal::Float(float) => value.number()?.cmp(&(*float).into()),
    })
}
