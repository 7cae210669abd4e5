//! Many answers to one question: for each step of its range, for each key, or for both.

use compact_str::CompactString;

use super::backend::{MAX_AT_ONCE, Scope};
use super::question::{Answer, Question};
use super::{Analyzer, Inner};
use crate::config::AnalyzerKind;
use crate::sheet::{answer_rows, csv_record};
use crate::time::{Span, Time};
use crate::{Error, Result};

const MAX_ANSWERS: usize = 250_000;

/// One key, or all together, with its cells in order of time.
type Subject<'a> = (Option<&'a str>, &'a [(Time, CompactString)]);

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
        let (step, mut cells) = (inner.step(question, to - from)?, inner.cells(question, from, to).await?);
        let subjects = inner.subjects(question, from, to, &mut cells).await?;
        let steps = (to - from).millis().unsigned_abs().div_ceil(step.millis().unsigned_abs()) as usize;
        if steps.saturating_mul(subjects.len()) > MAX_ANSWERS {
            return Err(Error::Invalid(format!(
                "that would be more than {MAX_ANSWERS} answers; choose a longer step, a shorter range or one key"
            )));
        }
        let (count, mut answers) = (steps * subjects.len(), Vec::new());
        while answers.len() < count {
            let (keys, scopes): (Vec<_>, Vec<_>) = (answers.len()..count.min(answers.len() + MAX_AT_ONCE))
                .map(|number| {
                    let (key, cells) = subjects[number % subjects.len()];
                    let start = from + step.times((number / subjects.len()) as i64);
                    (key, inner.scope_of_step(question, cells, start, to.min(start + step)))
                })
                .unzip();
            let values = inner.kind.read(&inner.redis, &scopes).await?;
            for ((key, Scope { from, to, .. }), value) in keys.into_iter().zip(scopes).zip(values) {
                answers.push(Answer { key: key.map(String::from), from, to, value, keys: None, hint: None });
            }
        }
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

    async fn subjects<'a>(
        &self,
        question: &'a Question,
        from: Time,
        to: Time,
        cells: &'a mut [(Time, CompactString)],
    ) -> Result<Vec<Subject<'a>>> {
        if !question.is_by_key {
            cells.sort_unstable();
            return Ok(vec![(question.key.as_deref(), cells)]);
        }
        // The cells come in order of time, which the stable sort keeps within each key.
        cells.sort_by(|(_, one), (_, other)| one.cmp(other));
        let whole = Scope { question, from, to, cells };
        let mut present = whole.keys_with_data(&self.redis, &*self.kind).await?.into_iter().peekable();
        let by_key = whole.cells.chunk_by(|(_, one), (_, other)| one == other);
        Ok(by_key.filter_map(|own| Some((Some(present.next_if_eq(&own[0].1.as_str())?), own))).collect())
    }

    fn scope_of_step<'a>(
        &self,
        question: &'a Question,
        cells: &'a [(Time, CompactString)],
        from: Time,
        to: Time,
    ) -> Scope<'a> {
        let [first, end] =
            [from.floor(self.settings.bucket), to].map(|time| cells.partition_point(|(bucket, _)| *bucket < time));
        Scope { question, from, to, cells: &cells[first..end] }
    }
}
