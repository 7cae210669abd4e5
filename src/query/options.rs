//! The options of the three queries.

use clap::Args;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer};

use crate::analyzer::{Analyzer, Answer, Question};
use crate::config::{GridShape, Shape, Stream, TimeSettings, TimeUnit, Window};
use crate::event::read_time;
use crate::results::Results;
use crate::series::{Items, Range};
use crate::time::{Span, Time};
use crate::{Error, Result};

/// Reads times as users type them.
struct TimeReader {
    /// The stream's unit settles epoch digits that could be in several.
    unit: Option<TimeUnit>,
    /// A time with no offset is in this zone.
    zone: TimeZone,
}

impl TimeReader {
    fn in_utc(stream: &Stream) -> TimeReader {
        TimeReader { unit: stream.time_settings().unit, zone: TimeZone::UTC }
    }

    fn of_window(stream: &Stream, shape: &Shape) -> TimeReader {
        let Shape::Grid(GridShape { zone: Some(name), .. }) = shape else { return TimeReader::in_utc(stream) };
        TimeReader { zone: TimeZone::get(name).expect("checked with the shape"), ..TimeReader::in_utc(stream) }
    }

    fn moment(&self, option: &str, text: &str) -> Result<Time> {
        let relative = text.split_at_checked(1).and_then(|(sign, rest)| Some((sign, rest.parse::<Span>().ok()?)));
        match (text, relative) {
            ("now", _) => Ok(Time::now()),
            ("0", _) => Ok(Time::from_millis(0)),
            (_, Some(("-", span))) => Ok(Time::now() - span),
            (_, Some(("+", span))) => Ok(Time::now() + span),
            _ => self.absolute(text, &self.zone).or_else(|| self.skipped(text)).ok_or_else(|| {
                Error::Invalid(format!(
                    "`{option}` is {text:?}, which is not a time; write it like 2026-09-30T10:00:00Z, 2026-09-30, 1790762400 or -15m"
                ))
            }),
        }
    }

    fn absolute(&self, text: &str, zone: &TimeZone) -> Option<Time> {
        let read = |unit| read_time(text, &TimeSettings { unit, zone: Some(zone.clone()), ..Default::default() }, None);
        read(None).or_else(|_| read(self.unit)).ok().map(|reading| reading.time)
    }

    /// A local time that the clocks skip, as some do at midnight, stands for the moment of their jump.
    fn skipped(&self, text: &str) -> Option<Time> {
        let local = TimeZone::UTC.to_datetime(self.absolute(text, &TimeZone::UTC)?.timestamp());
        let before = self.zone.to_ambiguous_timestamp(local).earlier().ok()?;
        self.zone.following(before).next().map(|jump| jump.timestamp().into())
    }

    fn bounds(&self, from: Option<&str>, to: Option<&str>) -> Result<(Option<Time>, Option<Time>)> {
        let from = from.map(|text| self.moment("from", text)).transpose()?;
        match (from, to.map(|text| self.moment("to", text)).transpose()?) {
            (Some(from), Some(to)) if from > to => {
                Err(Error::Invalid(format!("`from` ({from}) is after `to` ({to}); swap them")))
            }
            bounds => Ok(bounds),
        }
    }
}

/// Someone who types 95 means a percentile, and would take the maximum for it.
fn quantile(text: &str) -> Result<f64> {
    let fraction = |text: &str| text.parse().ok().filter(|q| (0.0..=1.0).contains(q));
    fraction(text.trim()).ok_or_else(|| {
        let advice = match fraction(&format!("{}e-2", text.trim().trim_matches(['p', 'P', '%']))) {
            Some(meant) => format!("for that percentile, write {meant}"),
            None => "write a number, such as 0.95".into(),
        };
        Error::Invalid(format!("`q` is {text:?}, but a quantile is from 0 to 1; {advice}"))
    })
}

/// Flattened URL parameters all arrive as text.
fn whole_number<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    String::deserialize(from)?.parse().map(Some).map_err(|_| serde::de::Error::custom("expected a whole number"))
}

fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    match String::deserialize(from)?.as_str() {
        "" | "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(serde::de::Error::custom("expected true or false")),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv,
    Json,
    Table,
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
    #[serde(deserialize_with = "whole_number")]
    pub limit: Option<u64>,
    /// How to print it [default: a table on a terminal, and otherwise JSON Lines]
    #[arg(long)]
    pub format: Option<Format>,
}

impl Page {
    fn range(&self, times: &TimeReader) -> Result<Range> {
        let (from, to) = times.bounds(self.from.as_deref(), self.to.as_deref())?;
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
        let range = self.page.range(&TimeReader::in_utc(stream))?;
        Ok(Range { index: self.index.clone(), is_reversed: self.reverse, ..range })
    }
}

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WindowQuery {
    /// One key: its text, `null`, or a JSON list for a compound key
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    pub key: Option<String>,
    /// Only each key's newest window
    #[arg(long)]
    #[serde(deserialize_with = "flag")]
    pub latest: bool,
    /// Only this many keys of each window: those with the greatest value
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "whole_number")]
    pub top: Option<u64>,
    /// The value that --top ranks by, if the window has several
    #[arg(long, value_name = "VALUE")]
    pub by: Option<String>,
    /// Also the windows with no events; it needs --key, --from and --to
    #[arg(long)]
    #[serde(deserialize_with = "flag")]
    pub fill: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub page: Page,
}

impl WindowQuery {
    pub(super) fn range(&self, stream: &Stream, shape: &Shape) -> Result<Range> {
        self.page.range(&TimeReader::of_window(stream, shape))
    }

    pub(super) fn read(&self, results: &Results, window: &Window, range: Range) -> Result<Items> {
        let (key, wrong) = (self.key.as_deref(), |message: &str| Err(Error::Invalid(message.into())));
        let only_value = window.values.keys().next().filter(|_| window.values.len() == 1);
        match (self.top, self.by.as_ref().or(only_value)) {
            _ if self.fill && (self.latest || self.top.is_some()) => {
                wrong("`fill` goes with neither `latest` nor `top`; leave one out")
            }
            (None, _) if self.by.is_some() => wrong("`by` names the value that `top` ranks by; give `top` too"),
            (None, _) if self.fill => results.filled(key, range),
            (None, _) if self.latest => results.latest(key, range),
            (None, _) => results.read(key, range),
            (Some(_), _) if key.is_some() => wrong("`top` ranks all keys; leave `key` out"),
            (Some(_), None) => wrong("the window has several values; name the one to rank by with `by`"),
            (Some(count), Some(value)) if self.latest => results.top_of_latest(count, value, range),
            (Some(count), Some(value)) => results.top(count, value, range),
        }
    }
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
    q: Option<String>,
    /// One top-K item's score and rank
    #[arg(long, value_name = "I", allow_hyphen_values = true)]
    item: Option<String>,
    /// One answer for each step of the range, such as 1m
    #[arg(long, value_name = "D")]
    step: Option<String>,
    /// One answer for each key
    #[arg(long)]
    #[serde(default, alias = "by-key", deserialize_with = "flag")]
    by_key: bool,
    /// With --by-key, only this many keys: those with the greatest value
    #[arg(long, value_name = "N")]
    #[serde(default, deserialize_with = "whole_number")]
    top: Option<u64>,
    /// How to print it [default: a table on a terminal, and otherwise JSON Lines]
    #[arg(long)]
    pub format: Option<Format>,
}

impl AnalyzerQuery {
    pub fn has_one_answer(&self) -> bool {
        self.step.is_none() && !self.by_key
    }

    pub(super) fn ensure_it_can_rank(&self, analyzer: &Analyzer) -> Result<()> {
        let wrong = match self.top {
            Some(0) => "`top` is how many keys to give; make it 1 or more",
            Some(_) if !self.by_key || self.step.is_some() => "`top` ranks keys; give `by_key` too, and no `step`",
            Some(_) if analyzer.is_ranking() => "a topk has a list for each key, which has no rank; leave `top` out",
            _ => return Ok(()),
        };
        Err(Error::Invalid(wrong.into()))
    }

    /// The answers come in order of key, which settles ties.
    pub(super) fn ranked(&self, mut answers: Vec<Answer>) -> Vec<Answer> {
        if let Some(count) = self.top {
            let score = |answer: &Answer| answer.value.number().unwrap_or(f64::NEG_INFINITY);
            answers.sort_by(|one, other| score(other).total_cmp(&score(one)));
            answers.truncate(count.try_into().unwrap_or(usize::MAX));
        }
        answers
    }

    pub(super) fn question(&self, stream: &Stream) -> Result<Question> {
        let times = TimeReader::in_utc(stream);
        let mut question = match (self.at.as_deref(), times.bounds(self.from.as_deref(), self.to.as_deref())?) {
            (None, (None, None)) => Question::now(),
            (None, (from, to)) => Question::between(from, to),
            (Some("latest"), (None, None)) => Question::latest(),
            (Some(at), (None, None)) => Question::at(times.moment("at", at)?),
            (Some(_), _) => return Err(Error::Invalid("give `at`, or `from` and `to`, but not both".into())),
        };
        question.q = self.q.as_deref().map(quantile).transpose()?;
        (question.key, question.item) = (self.key.clone(), self.item.clone());
        let step = self.step.as_deref().map(str::parse).transpose();
        question.step = step.map_err(|cause| Error::Invalid(format!("`step` cannot be used: {cause}")))?;
        question.is_by_key = self.by_key;
        Ok(question)
    }
}
