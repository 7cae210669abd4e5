//! The options of the three queries.

use clap::Args;
use serde::{Deserialize, Deserializer};

use crate::analyzer::Question;
use crate::config::{Stream, TimeSettings};
use crate::event::read_time;
use crate::series::Range;
use crate::time::{Span, Time};
use crate::{Error, Result};

/// A time `T` as users type it. One with no offset is in UTC.
fn moment(option: &str, text: &str, stream: &Stream) -> Result<Time> {
    let relative = text.split_at_checked(1).and_then(|(sign, rest)| Some((sign, rest.parse::<Span>().ok()?)));
    match (text, relative) {
        ("now", _) => Ok(Time::now()),
        ("0", _) => Ok(Time::from_millis(0)),
        (_, Some(("-", span))) => Ok(Time::now() - span),
        (_, Some(("+", span))) => Ok(Time::now() + span),
        _ => {
            let read =
                |unit| read_time(text, &TimeSettings { unit, format: None, zone: Some(jiff::tz::TimeZone::UTC) });
            read(None).or_else(|_| read(stream.time_settings().unit)).map_err(|_| {
                Error::Invalid(format!(
                    "`{option}` is {text:?}, which is not a time; write it like 2026-09-30T10:00:00Z, 2026-09-30, 1790762400 or -15m"
                ))
            })
        }
    }
}

fn bounds(from: Option<&str>, to: Option<&str>, stream: &Stream) -> Result<(Option<Time>, Option<Time>)> {
    let from = from.map(|text| moment("from", text, stream)).transpose()?;
    match (from, to.map(|text| moment("to", text, stream)).transpose()?) {
        (Some(from), Some(to)) if from > to => {
            Err(Error::Invalid(format!("`from` ({from}) is after `to` ({to}); swap them")))
        }
        bounds => Ok(bounds),
    }
}

/// Flattened URL parameters all arrive as text.
fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    String::deserialize(from)?.parse().map(Some).map_err(|_| serde::de::Error::custom("`limit` is a whole number"))
}

fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    match String::deserialize(from)?.as_str() {
        "" | "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(serde::de::Error::custom("expected true or false")),
    }
}

#[derive(Args, Default, Deserialize)]
#[serde(default)]
pub struct Page {
    /// The earliest time, inclusive
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    from: Option<String>,
    /// The latest time, exclusive
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    to: Option<String>,
    /// Go on strictly after the item with this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Print at most this many
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "limit")]
    pub limit: Option<u64>,
}

impl Page {
    pub(super) fn range(&self, stream: &Stream) -> Result<Range> {
        let (from, to) = bounds(self.from.as_deref(), self.to.as_deref(), stream)?;
        Ok(Range {
            from,
            to,
            after: self.after.as_deref().map(str::parse).transpose()?,
            limit: self.limit,
            ..Range::all()
        })
    }
}

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SeriesQuery {
    /// The index value, in a series that has an `index`
    #[arg(long, value_name = "V", allow_hyphen_values = true)]
    index: Option<String>,
    /// Newest first
    #[arg(long)]
    #[serde(deserialize_with = "flag")]
    reverse: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub page: Page,
}

impl SeriesQuery {
    pub(super) fn range(&self, stream: &Stream) -> Result<Range> {
        Ok(Range { index: self.index.clone(), is_reversed: self.reverse, ..self.page.range(stream)? })
    }
}

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WindowQuery {
    /// One key: its text, `null`, or a JSON list for a compound key
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    pub key: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub page: Page,
}

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnalyzerQuery {
    /// One page, category or metric; without it, all together
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Option<String>,
    /// The end of the rolling window, or `latest` for just after the newest event [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    at: Option<String>,
    /// The start of a range, inclusive
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    from: Option<String>,
    /// The end of a range, exclusive
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    to: Option<String>,
    /// The quantile, from 0 to 1 [default: 0.5]
    #[arg(long, value_name = "Q", allow_hyphen_values = true)]
    q: Option<f64>,
    /// One top-K item's score and rank
    #[arg(long, value_name = "I", allow_hyphen_values = true)]
    item: Option<String>,
}

impl AnalyzerQuery {
    pub(super) fn question(&self, stream: &Stream) -> Result<Question> {
        let mut question = match (self.at.as_deref(), bounds(self.from.as_deref(), self.to.as_deref(), stream)?) {
            (None, (None, None)) => Question::now(),
            (None, (from, to)) => Question::between(from, to),
            (Some("latest"), (None, None)) => Question::latest(),
            (Some(at), (None, None)) => Question::at(moment("at", at, stream)?),
            (Some(_), _) => return Err(Error::Invalid("give `at`, or `from` and `to`, but not both".into())),
        };
        (question.key, question.q, question.item) = (self.key.clone(), self.q, self.item.clone());
        Ok(question)
    }
}
