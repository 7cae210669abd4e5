//! Evaluates expressions over an event's slots. NULL is `None`.
//!
//! An operand of the wrong type gives NULL, and the field that it came from gets an issue. A new function is a line in
//! `config/expression/operation.rs` and an arm in `functions`.

mod functions;
mod lists;
mod logic;
mod numeric;
mod operands;
mod shortcuts;
mod text;
mod url;
mod value;

use jiff::tz::TimeZone;
use regex::Regex;

pub use logic::decide;

use super::time::TimeReader;
use super::{Event, FieldExtractor, Number, Slot};
use crate::config::{Expression, Operation, TimeSettings};
use numeric::Numeric;
use shortcuts::Shortcut;
use value::Value;

/// An expression, or one operand of it, bound to a [`FieldExtractor`].
pub struct Evaluator {
    step: Step,
    shortcut: Option<Shortcut>,
    /// This is the first field that the expression reads, and so the one to blame for its value.
    source: Slot,
    times: TimeReader,
    /// Whether it is text in quotes that spells no number or boolean. What is compared with that is read as text.
    is_word: bool,
}

enum Step {
    Field,
    Constant(Option<Value<'static>>),
    Call(Operation, Box<[Evaluator]>),
    /// The operand is read as a time, by the evaluator's own settings.
    AsTime(Box<Evaluator>),
    Pattern(Regex),
    Zone(TimeZone),
}

impl Evaluator {
    pub fn new(expression: &Expression, times: &TimeSettings, extractor: &mut FieldExtractor) -> Evaluator {
        Evaluator::bind(expression, None, times, extractor)
    }

    /// `outer` is blamed for a value that comes from neither a field nor the record.
    fn bind(
        expression: &Expression,
        outer: Option<Slot>,
        times: &TimeSettings,
        extractor: &mut FieldExtractor,
    ) -> Evaluator {
        let source = match (expression.fields().first(), outer) {
            (Some(field), _) => extractor.want(field),
            (None, Some(outer)) if !expression.reads_record() => outer,
            (None, _) => extractor.unlinked(&expression.to_string()),
        };
        let is_word = matches!(expression, Expression::Text(text)
            if Numeric::parse(text.trim_ascii()).is_err() && Value::Text(text.into()).boolean().is_err());
        let mut evaluator =
            Evaluator { step: Step::Field, shortcut: None, source, times: TimeReader::new(times), is_word };
        let constant = |value| Step::Constant(Some(value));
        evaluator.step = match expression {
            Expression::Field(_) => Step::Field,
            Expression::Null | Expression::Format(_) => Step::Constant(None),
            Expression::Boolean(flag) => constant(Value::Boolean(*flag)),
            Expression::Number(number) => {
                let float = || Numeric::Float(number.parse().expect("the lexer has read it"));
                constant(Value::Number(Numeric::parse(number).unwrap_or_else(|_| float())))
            }
            Expression::Text(text) => constant(Value::Text(text.clone().into())),
            Expression::Pattern(_, regex) => Step::Pattern(regex.clone()),
            Expression::Zone(_, zone) => Step::Zone(zone.clone()),
            Expression::Call(Operation::ParseTime, operands)
                if let [text, Expression::Format(format), zone @ ..] = &operands[..] =>
            {
                let zone = if let [Expression::Zone(_, zone)] = zone { Some(zone) } else { times.zone.as_ref() };
                let format = Some((**format).clone());
                evaluator.times = TimeReader::only(TimeSettings { format, unit: None, zone: zone.cloned(), ..*times });
                Step::AsTime(Evaluator::bind(text, Some(source), times, extractor).into())
            }
            Expression::Call(operation, operands) => {
                let operands = operands.iter().map(|operand| Evaluator::bind(operand, Some(source), times, extractor));
                Step::Call(*operation, with_time_bounds(*operation, operands.collect(), times))
            }
        };
        evaluator.shortcut = Shortcut::of(&evaluator);
        evaluator
    }

    /// It is `None` where SQL's answer is unknown.
    #[inline]
    pub fn verdict(&self, event: &Event<'_>) -> Option<bool> {
        self.boolean(event)
    }

    /// Appends the value as JSON, and nothing for NULL.
    #[inline]
    pub fn write_json(&self, event: &Event<'_>, to: &mut String) {
        if self.shortcut.as_ref().and_then(|shortcut| shortcut.write_json(event, to)).is_none()
            && let Some(value) = self.value(event)
        {
            value.write_json(to);
        }
    }

    #[inline]
    fn value<'a>(&'a self, event: &Event<'a>) -> Option<Value<'a>> {
        match &self.step {
            Step::Field => event.usable(self.source, |json| Ok(Value::of(json)))?,
            Step::Constant(constant) => constant.as_ref().map(Value::borrowed),
            Step::Call(operation, operands) => self.call(*operation, operands, event),
            Step::AsTime(operand) => operand.as_time(event, &operand.value(event)?, &self.times).map(Value::Time),
            Step::Pattern(_) | Step::Zone(_) => None,
        }
    }
}

/// A bound that spells a time orders its operand as a time, as it does in the table form of `where`.
fn with_time_bounds(operation: Operation, mut operands: Vec<Evaluator>, times: &TimeSettings) -> Box<[Evaluator]> {
    use Operation::{Between, Gt, Gte, Lt, Lte};
    let mut reader = None;
    for operand in operands.iter_mut().filter(|_| matches!(operation, Lt | Lte | Gt | Gte | Between)) {
        if let Step::Constant(Some(Value::Text(text))) = &operand.step
            && Number::parse(text).is_err()
            && let Some((time, fitting)) = TimeReader::for_bound(text, times)
        {
            (operand.step, reader) = (Step::Constant(Some(Value::Time(time))), Some(fitting));
        }
    }
    if let Some(reader) = reader {
        operands.iter_mut().for_each(|operand| operand.times = reader.clone());
    }
    operands.into()
}
