//! Quick answers for plain integers and for text with no escapes, which are what most expressions meet.
//!
//! Each gives `None` for anything else, NULL too, and has then changed nothing. The general evaluation takes over.

use std::cmp::Ordering;

use super::numeric::Numeric;
use super::value::Value;
use super::{Evaluator, Step, url};
use crate::config::Operation;
use crate::event::Event;

impl Evaluator {
    #[inline(always)]
    pub(super) fn plain_integer(&self, event: &Event<'_>) -> Option<i64> {
        match &self.step {
            Step::Field => event.get(self.source)?.0.parse().ok(),
            Step::Constant(Some(Value::Number(Numeric::Exact(number)))) if number.scale() == 0 => {
                number.mantissa().try_into().ok()
            }
            Step::Call(Operation::Add, operands) => combined(operands, i64::checked_add, event),
            Step::Call(Operation::Subtract, operands) => combined(operands, i64::checked_sub, event),
            Step::Call(Operation::Multiply, operands) => combined(operands, i64::checked_mul, event),
            Step::Call(Operation::Remainder, operands) => combined(operands, i64::checked_rem, event),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn plain_text<'a>(&'a self, event: &Event<'a>) -> Option<&'a str> {
        match &self.step {
            Step::Field => event.get(self.source)?.plain_text(),
            Step::Constant(Some(Value::Text(text))) => Some(text),
            Step::Call(Operation::UrlPath, operands) if let Step::Field = operands[0].step => {
                event.get(operands[0].source)?.plain_text().map(url::path)
            }
            _ => None,
        }
    }

    #[inline]
    pub(super) fn plain_verdict(&self, event: &Event<'_>) -> Option<bool> {
        let Step::Call(operation, operands) = &self.step else { return None };
        let order = || {
            let [left, right] = &operands[..] else { return None };
            match right.plain_integer(event) {
                Some(right) => Some(left.plain_integer(event)?.cmp(&right)),
                None => Some(left.plain_text(event)?.cmp(right.plain_text(event)?)),
            }
        };
        let holds = match operation {
            Operation::Eq => Ordering::is_eq,
            Operation::Ne => Ordering::is_ne,
            Operation::Lt => Ordering::is_lt,
            Operation::Lte => Ordering::is_le,
            Operation::Gt => Ordering::is_gt,
            Operation::Gte => Ordering::is_ge,
            Operation::And | Operation::Or => {
                let decisive = *operation == Operation::Or;
                for operand in operands {
                    if operand.plain_verdict(event)? == decisive {
                        return Some(decisive);
                    }
                }
                return Some(!decisive);
            }
            _ => return None,
        };
        order().map(holds)
    }
}

fn combined(operands: &[Evaluator], combine: fn(i64, i64) -> Option<i64>, event: &Event<'_>) -> Option<i64> {
    combine(operands[0].plain_integer(event)?, operands[1].plain_integer(event)?)
}
