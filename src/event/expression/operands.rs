//! Reads an operand as the type that its operation needs, and blames its field where that fails.

use std::borrow::Cow;
use std::cmp::Ordering;

use regex::Regex;

use super::numeric::Numeric;
use super::value::Value;
use super::{Evaluator, Step};
use crate::event::time::TimeReader;
use crate::event::{Event, IssueKind, Json};
use crate::time::Time;

impl Evaluator {
    #[cold]
    pub(super) fn refuse<T>(&self, event: &Event<'_>, value: &Value<'_>, cause: &str) -> Option<T> {
        let mut json = String::new();
        value.write_json(&mut json);
        match self.step {
            Step::Field => self.blame(event, cause.into()),
            _ => self.blame(event, format!("leads in an expression to {}, {cause}", Json(&json).excerpt())),
        }
    }

    #[cold]
    pub(super) fn blame<T>(&self, event: &Event<'_>, cause: String) -> Option<T> {
        let needs_link = event.get(self.source).is_some() && !matches!(self.step, Step::Field);
        event.note_issue(self.source, IssueKind::Unusable, if needs_link { format!("and {cause}") } else { cause });
        None
    }

    #[inline]
    pub(super) fn checked<T>(&self, event: &Event<'_>, value: &Value<'_>, read: Result<T, String>) -> Option<T> {
        read.map_or_else(|cause| self.refuse(event, value, &cause), Some)
    }

    #[inline]
    pub(super) fn boolean(&self, event: &Event<'_>) -> Option<bool> {
        (self.shortcut.as_ref().and_then(|shortcut| shortcut.verdict(event)))
            .or_else(|| self.value(event).and_then(|value| self.checked(event, &value, value.boolean())))
    }

    #[inline]
    pub(super) fn number(&self, event: &Event<'_>) -> Option<Numeric> {
        self.value(event).and_then(|value| self.checked(event, &value, value.number()))
    }

    pub(super) fn integer(&self, event: &Event<'_>) -> Option<i64> {
        let value = self.value(event)?;
        let integer = value.number().and_then(|number| number.integer().ok_or("which is not an integer".into()));
        self.checked(event, &value, integer)
    }

    #[inline]
    pub(super) fn text<'a>(&'a self, event: &Event<'a>) -> Option<Cow<'a, str>> {
        self.as_text(event, self.value(event)?)
    }

    #[inline]
    pub(super) fn as_text<'a>(&self, event: &Event<'_>, value: Value<'a>) -> Option<Cow<'a, str>> {
        value.into_text().map_or_else(|(value, cause)| self.refuse(event, &value, &cause), Some)
    }

    pub(super) fn time(&self, event: &Event<'_>) -> Option<Time> {
        self.as_time(event, &self.value(event)?, &self.times)
    }

    pub(super) fn as_time(&self, event: &Event<'_>, value: &Value<'_>, reader: &TimeReader) -> Option<Time> {
        if let Value::Time(time) = value {
            return Some(*time);
        }
        let mut json = String::new();
        value.write_json(&mut json);
        self.checked(event, value, reader.read(|settings| event.time(self.source, Json(&json), settings, event.stamp)))
    }

    pub(super) fn pattern(&self) -> &Regex {
        let Step::Pattern(regex) = &self.step else { unreachable!("the checks compile each pattern") };
        regex
    }

    /// Orders this operand's value against another's. Text takes the type of what it is compared with, unless it is a word.
    #[inline]
    pub(super) fn order(
        &self,
        event: &Event<'_>,
        own: &Value<'_>,
        other: &Evaluator,
        theirs: &Value<'_>,
    ) -> Option<Ordering> {
        let both = || [(self, own), (other, theirs)];
        match (own, theirs) {
            (Value::Text(own), Value::Text(theirs)) => Some(own.cmp(theirs)),
            (Value::Time(_), _) | (_, Value::Time(_)) => {
                let [own, theirs] = both().map(|(operand, value)| operand.as_time(event, value, &operand.times));
                Some(own?.cmp(&theirs?))
            }
            (Value::Boolean(_), _) | (_, Value::Boolean(_)) if !(self.is_word || other.is_word) => {
                let [own, theirs] = both().map(|(operand, value)| operand.checked(event, value, value.boolean()));
                Some(own?.cmp(&theirs?))
            }
            _ if (own.is_number() || theirs.is_number()) && !(self.is_word || other.is_word) => {
                let (own, theirs) =
                    (self.checked(event, own, own.number()), other.checked(event, theirs, theirs.number()));
                Some(own?.compare(theirs?))
            }
            _ => {
                let [own, theirs] = both().map(|(operand, value)| operand.as_text(event, value.borrowed()));
                Some(own?.cmp(&theirs?))
            }
        }
    }
}
