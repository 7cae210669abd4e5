//! Three-valued logic, comparisons, and the operations that choose among their operands.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::Evaluator;
use super::value::Value;
use crate::event::Event;

/// Evaluates OR where `decisive` is true, and AND where it is false. What spoiled one verdict is forgiven if another decides.
#[inline]
pub fn decide(event: &Event<'_>, decisive: bool, verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let (earlier_issues, mut outcome) = (event.issues().len(), Some(!decisive));
    for verdict in verdicts {
        match verdict {
            Some(verdict) if verdict == decisive => {
                if outcome.is_none() {
                    event.keep_issues(earlier_issues);
                }
                return Some(decisive);
            }
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}

/// An operand with its value, so that it is evaluated once however often it is compared.
pub struct Subject<'a>(&'a Evaluator, pub Value<'a>);

impl<'a> Subject<'a> {
    #[inline]
    pub fn of(operand: &'a Evaluator, event: &Event<'a>) -> Option<Subject<'a>> {
        operand.value(event).map(|value| Subject(operand, value))
    }

    /// Among several operands, one number makes numbers of all strings that spell one.
    fn read_as_number(&mut self) {
        if let Value::Text(_) = self.1
            && let Ok(number) = self.1.number()
        {
            self.1 = Value::Number(number);
        }
    }

    #[inline]
    pub fn is(&self, wanted: fn(Ordering) -> bool, other: &Evaluator, event: &Event<'_>) -> Option<bool> {
        self.0.order(event, &self.1, other, &other.value(event)?).map(wanted)
    }
}

pub fn is_between(mut subject: Subject<'_>, bounds: &[Evaluator], event: &Event<'_>) -> Option<bool> {
    let bounds = [&bounds[0], &bounds[1]].map(|bound| Subject::of(bound, event));
    if bounds.iter().flatten().any(|bound| bound.1.is_number()) {
        subject.read_as_number();
    }
    let verdicts = bounds.iter().zip([Ordering::is_ge, Ordering::is_le]).map(|(bound, side)| {
        bound.as_ref().and_then(|bound| subject.0.order(event, &subject.1, bound.0, &bound.1)).map(side)
    });
    decide(event, false, verdicts)
}

/// Values that cannot be compared are not the same, so they are distinct.
pub fn is_distinct(left: &Evaluator, right: &Evaluator, event: &Event<'_>) -> bool {
    match (left.value(event), right.value(event)) {
        (Some(own), Some(theirs)) => left.order(event, &own, right, &theirs) != Some(Ordering::Equal),
        (own, theirs) => own.is_some() != theirs.is_some(),
    }
}

/// `branches` has each test with its result, and last the `ELSE`.
pub fn case<'a>(
    branches: &'a [Evaluator],
    event: &Event<'a>,
    holds: impl Fn(&Evaluator) -> Option<bool>,
) -> Option<Value<'a>> {
    let (pairs, otherwise) = branches.as_chunks();
    pairs.iter().find(|[test, _]| holds(test) == Some(true)).map_or(&otherwise[0], |[_, result]| result).value(event)
}

/// Returns the operand that stands as `wanted` to all others, leaving out NULL.
pub fn extreme<'a>(operands: &'a [Evaluator], wanted: Ordering, event: &Event<'a>) -> Option<Value<'a>> {
    let mut subjects: SmallVec<_, 4> = operands.iter().filter_map(|operand| Subject::of(operand, event)).collect();
    if subjects.iter().any(|subject| subject.1.is_number()) {
        subjects.iter_mut().for_each(Subject::read_as_number);
    }
    let mut subjects = subjects.into_iter();
    let first = subjects.next()?;
    let best = subjects.try_fold(first, |best, next| {
        Some(if next.0.order(event, &next.1, best.0, &best.1)? == wanted { next } else { best })
    });
    best.map(|best| best.1)
}
