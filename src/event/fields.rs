//! An event's fields, and what was wrong with those that could not be used.

use std::cell::Ref;

use super::time::Reading;
use super::walker::Obstacle;
use super::{DeadLetterReason, FieldExtractor, Json, Rejection, Slot};
use crate::config::TimeSettings;
use crate::position::{Headers, NO_HEADERS};
use crate::time::Time;

/// A valid JSON object, with the picked fields at hand.
pub struct Event<'a> {
    pub(super) text: &'a str,
    /// The stamp is the timestamp of the event's record.
    pub stamp: Option<Time>,
    pub(super) record: &'a RecordParts<'a>,
    pub(super) extractor: &'a FieldExtractor,
}

/// What an expression can ask of the event's record.
pub struct RecordParts<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub headers: &'a dyn Headers,
}

impl RecordParts<'_> {
    pub const NONE: RecordParts<'static> = RecordParts { topic: "", key: None, headers: NO_HEADERS };
}

/// Something that is wrong with one field of an event, and need not cost the rest.
pub struct FieldIssue {
    pub slot: Slot,
    pub trouble: IssueKind,
    cause: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IssueKind {
    Unusable,
    Guessed,
}

impl<'a> Event<'a> {
    /// The whole event as it came, but for what would not be valid JSON.
    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn path(&self, slot: Slot) -> &'a str {
        self.extractor.path(slot)
    }

    /// The field, unless it is missing or null.
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<Json<'a>> {
        let text = self.extractor.value(slot.0, self.text);
        (!matches!(text.as_bytes().first(), None | Some(b'n'))).then_some(Json(text))
    }

    /// Whether the field is there at all, if only as null or behind an obstacle.
    pub fn mentions(&self, slot: Slot) -> bool {
        !self.extractor.found[slot.0].is_empty() || self.obstacle(slot).is_some()
    }

    /// Whether the field is missing or null, and nothing else is wrong with it.
    #[inline(always)]
    pub fn lacks(&self, slot: Slot) -> bool {
        matches!(self.convert(slot, |_| Ok(())), Ok(None))
    }

    /// Converts the field. One that cannot be converted counts as missing, and gets an issue.
    #[inline(always)]
    pub fn usable<T>(&self, slot: Slot, convert: impl FnOnce(Json<'a>) -> Result<T, String>) -> Option<T> {
        self.convert(slot, convert).unwrap_or_else(|cause| {
            self.note_issue(slot, IssueKind::Unusable, cause);
            None
        })
    }

    /// Converts a field without which the event is a dead letter for `reason`.
    #[inline(always)]
    pub fn vital<T>(
        &self,
        slot: Slot,
        reason: DeadLetterReason,
        convert: impl FnOnce(Json<'a>) -> Result<T, String>,
    ) -> Result<Option<T>, Rejection> {
        self.convert(slot, convert).map_err(|cause| reason.because(self.explain(slot, &cause)))
    }

    #[inline(always)]
    fn convert<T>(&self, slot: Slot, convert: impl FnOnce(Json<'a>) -> Result<T, String>) -> Result<Option<T>, String> {
        match self.get(slot) {
            Some(value) => convert(value).map(Some),
            None if self.extractor.obstacles.is_empty() => Ok(None),
            None => self.obstacle(slot).map_or(Ok(None), Err),
        }
    }

    #[cold]
    fn obstacle(&self, slot: Slot) -> Option<String> {
        let (_, obstacle) = self.extractor.obstacles.iter().find(|(node, _)| *node == slot.0)?;
        let path = |node| self.path(Slot(node));
        Some(match *obstacle {
            Obstacle::List(node) => {
                let (list, rest) = self.path(slot).split_at(path(node).len());
                format!("meets a list at `{list}`; name one element, as in `{list}[0]{rest}`")
            }
            Obstacle::BrokenJson(node) => format!("lies in the string `{}`, which is not valid JSON", path(node)),
            Obstacle::NotFinite => "is NaN or infinite; send a number, or null for none".into(),
        })
    }

    /// Reads the field's `value` as a time. `near` settles what its text leaves open.
    #[inline(always)]
    pub fn time(
        &self,
        slot: Slot,
        value: Json<'_>,
        settings: &TimeSettings,
        near: Option<Time>,
    ) -> Result<Time, String> {
        let Reading { time, is_guessed } = value.time(settings, near)?;
        if is_guessed {
            let cause = format!("which leaves its year or its offset open and was read as {time}; send it with both");
            self.note_issue(slot, IssueKind::Guessed, cause);
        }
        Ok(time)
    }

    /// A field gets one issue of each kind, however many places wanted it.
    #[cold]
    pub fn note_issue(&self, slot: Slot, trouble: IssueKind, cause: String) {
        let mut issues = self.extractor.issues.borrow_mut();
        if !issues.iter().any(|issue| (issue.slot, issue.trouble) == (slot, trouble)) {
            issues.push(FieldIssue { slot, trouble, cause });
        }
    }

    #[inline(always)]
    pub fn issues(&self) -> Ref<'a, [FieldIssue]> {
        Ref::map(self.extractor.issues.borrow(), Vec::as_slice)
    }

    /// Rejects an event that has any issue, for a caller that accepts none.
    #[inline]
    pub fn ensure_no_issues(&self) -> Result<(), Rejection> {
        self.issues().first().map_or(Ok(()), |issue| Err(DeadLetterReason::Strict.because(self.describe(issue))))
    }

    /// Takes back all issues but the first `count`.
    pub fn keep_issues(&self, count: usize) {
        self.extractor.issues.borrow_mut().truncate(count);
    }

    pub fn describe(&self, issue: &FieldIssue) -> String {
        self.explain(issue.slot, &issue.cause)
    }

    /// Names the field and shows its value, if it has one, before `cause`.
    #[cold]
    pub fn explain(&self, slot: Slot, cause: &str) -> String {
        match self.get(slot) {
            Some(value) => ["the field `", self.path(slot), "` is ", &value.excerpt(), ", ", cause].concat(),
            None => ["the field `", self.path(slot), "` ", cause].concat(),
        }
    }
}
