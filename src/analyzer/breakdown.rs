//! Many answers to one question: for each step of its range, for each key, or for both.

use std::collections::BTreeMap;

use compact_str::CompactString;
use futures::{StreamExt, TryStreamExt};

use super::backend::Scope;
use super::question::{Answer, Question};
use super::{Analyzer, Inner};
use crate::config::AnalyzerKind;
use crate::sheet::{answer_rows, csv_record};
use crate::time::{Span, Time};
use crate::{Error, Result};

const MAX_ANSWERS: usize = 250_000;
const READS_AT_ONCE: usize = 64;

/// The question about one key, or about all together, with its cells in order of time.
type Subject = (Question, Vec<(Time, CompactString)>);

impl Analyzer {
    /// Gives one answer for each [step](Question::step) and [key](Question::by_key), by time and then by key.
    /// A question that has neither gets the one answer of [`Analyzer::query`].
    pub async fn query_each(&self, question: &Question) -> Result<Vec<Answer>> {
        if !question.is_broken_down() {
            return Ok(vec![self.query(question).await?]);
        }
        let inner = &*self.0;
        inner.check(question)?;
        let (from, to) = self.range(question).await?;
        inner.ensure_kept(from, self.state().await?)?;
        let (step, subjects) = (inner.step(question, to - from)?, inner.subjects(question, from, to).await?);
        let steps = (to - from).millis().unsigned_abs().div_ceil(step.millis().unsigned_abs()) as usize;
        if steps.saturating_mul(subjects.len()) > MAX_ANSWERS {
            return Err(Error::Invalid(format!(
                "that would be more than {MAX_ANSWERS} answers; choose a longer step, a shorter range or one key"
            )));
        }
        let read = |number: usize| {
            let start = from + step.times((number / subjects.len()) as i64);
            inner.read_step(&subjects[number % subjects.len()], start, to.min(start + step))
        };
        let answers =
            futures::stream::iter(0..steps * subjects.len()).map(read).buffered(READS_AT_ONCE).try_collect().await?;
        inner.ensure_kept(from, self.state().await?).map(|()| answers)
    }

    /// Returns its answers as CSV, with a header. A top-K has a row for each item.
    pub fn to_csv(&self, answers: &[Answer]) -> String {
        answer_rows(answers, self.is_ranking()).map(|row| csv_record(row) + "\n").collect()
    }

    pub(crate) fn is_ranking(&self) -> bool {
        self.0.settings.kind == AnalyzerKind::Topk
    }
}

impl Inner {
    fn step(&self, question: &Question, whole: Span) -> Result<Span> {
        let (name, unit) =
            (&self.settings.name, if self.settings.is_bucketed() { self.settings.bucket } else { Span::MILLISECOND });
        match question.step {
            Some(step) if step < unit || step.millis() % unit.millis() != 0 => Err(Error::Invalid(format!(
                "the analyzer `{name}` counts in steps of {unit}; make the step a multiple of that"
            ))),
            step => Ok(step.unwrap_or(whole.max(unit))),
        }
    }

    async fn subjects(&self, question: &Question, from: Time, to: Time) -> Result<Vec<Subject>> {
        let mut cells = self.cells(question, from, to).await?;
        cells.sort_unstable();
        if !question.is_by_key {
            return Ok(vec![(question.clone(), cells)]);
        }
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        cells.into_iter().for_each(|cell| by_key.entry(cell.1.clone()).or_default().push(cell));
        // An analyzer that counts to the millisecond may have a key's bucket, and none of its events, in the range.
        let if_present = |(key, cells): (CompactString, _)| async move {
            let question = question.clone().key(key);
            let scope = Scope { question: &question, from, to, cells };
            let (is_present, cells) = (self.kind.count_keys(&self.redis, &scope).await? > 0, scope.cells);
            Ok::<_, Error>(is_present.then_some((question, cells)))
        };
        let subjects: Vec<_> =
            futures::stream::iter(by_key).map(if_present).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(subjects.into_iter().flatten().collect())
    }

    async fn read_step(&self, (question, cells): &Subject, from: Time, to: Time) -> Result<Answer> {
        let [first, end] =
            [from.floor(self.settings.bucket), to].map(|time| cells.partition_point(|(bucket, _)| *bucket < time));
        let value =
            self.kind.read(&self.redis, &Scope { question, from, to, cells: cells[first..end].to_vec() }).await?;
        Ok(Answer { key: question.key.clone(), from, to, value, keys: None, hint: None })
    }
}
