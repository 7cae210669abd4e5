//! What can be asked of an analyzer, and its answer.

use serde::Serialize;

use crate::time::{Span, Time};

#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    At(Option<Time>),
    Latest,
    Between(Option<Time>, Option<Time>),
}

/// What to ask. Without a key, the answer is over all keys together.
#[derive(Clone, Debug)]
pub struct Question {
    pub(super) when: When,
    pub(crate) key: Option<String>,
    pub(crate) q: Option<f64>,
    pub(crate) item: Option<String>,
    pub(crate) step: Option<Span>,
    pub(crate) is_by_key: bool,
}

impl Question {
    fn new(when: When) -> Question {
        Question { when, key: None, q: None, item: None, step: None, is_by_key: false }
    }

    /// The rolling window that ends now.
    pub fn now() -> Question {
        Question::new(When::At(None))
    }

    /// The rolling window that ends at `time`, exclusive.
    pub fn at(time: Time) -> Question {
        Question::new(When::At(Some(time)))
    }

    /// The rolling window that ends just after the newest event that is not from the future.
    pub fn latest() -> Question {
        Question::new(When::Latest)
    }

    /// Asks for the range from `from`, inclusive, to `to`, exclusive. An open bound goes as far as there is data.
    pub fn between(from: Option<Time>, to: Option<Time>) -> Question {
        Question::new(When::Between(from, to))
    }

    /// One page, category or metric.
    pub fn key(self, key: impl Into<String>) -> Question {
        Question { key: Some(key.into()), ..self }
    }

    /// The quantile, clamped to the range from 0 to 1. It is 0.5 unless set.
    pub fn q(self, q: f64) -> Question {
        Question { q: Some(q), ..self }
    }

    /// One top-K item's score and rank, whatever that is.
    pub fn item(self, item: impl Into<String>) -> Question {
        Question { item: Some(item.into()), ..self }
    }

    /// Asks [`Analyzer::query_each`](super::Analyzer::query_each) for one answer for each step of the range, which covers that step alone.
    pub fn step(self, step: Span) -> Question {
        Question { step: Some(step), ..self }
    }

    /// Asks [`Analyzer::query_each`](super::Analyzer::query_each) for one answer for each key that has data in the range.
    pub fn by_key(self) -> Question {
        Question { is_by_key: true, ..self }
    }

    pub(crate) fn is_broken_down(&self) -> bool {
        self.step.is_some() || self.is_by_key
    }
}

/// An analyzer's figure, and what it covers.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The key that was asked for.
    pub key: Option<String>,
    /// The start is inclusive. A bucketed analyzer widens a range to whole buckets.
    pub from: Time,
    /// The end is exclusive.
    pub to: Time,
    /// The figure.
    pub value: Value,
    /// An answer over all keys says how many have data in the range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<usize>,
    /// Set where the answer is empty because all data is older.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// A figure.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// A quantile of no samples.
    None,
    /// A count, a sum of weights or a quantile.
    Number(serde_json::Number),
    /// The highest score first, and ties by name.
    Top(Vec<Ranked>),
}

/// One item of a top-K.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ranked {
    /// The item's name.
    pub item: String,
    /// The sum of its weights.
    pub score: serde_json::Number,
    /// Ranks count from 1, with no gaps.
    pub rank: u64,
}

impl Value {
    /// The figure, unless it is a list or there is none.
    pub fn number(&self) -> Option<f64> {
        if let Value::Number(number) = self { number.as_f64() } else { None }
    }
}
