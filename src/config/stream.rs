//! `[stream.*]`: which topics are read, and how their time is told.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer};

use super::source::{self, one_or_more};
use super::{ComputedFields, Field, Filter, Start, TimeFormat};
use crate::schema::Schema;
use crate::time::{Span, Time};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stream {
    #[serde(skip)]
    pub name: String,
    #[serde(deserialize_with = "one_or_more")]
    pub topics: Vec<String>,
    schema: Option<PathBuf>,
    pub message: Option<String>,
    #[serde(skip)]
    pub compiled_schema: Option<Arc<Schema>>,
    pub explode: Option<Field>,
    pub fields: ComputedFields,
    #[serde(rename = "where")]
    pub filter: Filter,
    pub time: Option<Field>,
    pub id: Option<Field>,
    pub dedupe: Option<Span>,
    pub watermark_delay: Span,
    pub start: Start,
    pub idle_after: Span,
    dormant_after: Option<Span>,
    pub finalize_idle: bool,
    pub max_future: Span,
    pub max_skew: Span,
    pub strict: bool,
    time_unit: Option<TimeUnit>,
    time_format: Option<TimeFormat>,
    #[serde(deserialize_with = "time_zone")]
    time_zone: Option<TimeZone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

/// What settles a timestamp that could be read in several ways.
#[derive(Clone, Debug, Default)]
pub struct TimeSettings {
    pub unit: Option<TimeUnit>,
    pub format: Option<TimeFormat>,
    pub zone: Option<TimeZone>,
    /// A missing year is never filled in so that the time lies further ahead of its record than this, or than a day.
    pub max_future: Span,
}

impl Default for Stream {
    fn default() -> Stream {
        Stream {
            name: String::new(),
            topics: Vec::new(),
            schema: None,
            message: None,
            compiled_schema: None,
            explode: None,
            fields: ComputedFields::default(),
            filter: Filter::default(),
            time: None,
            id: None,
            dedupe: None,
            watermark_delay: Span::from_seconds(10),
            start: Start::Earliest,
            idle_after: Span::from_seconds(10),
            dormant_after: None,
            finalize_idle: false,
            max_future: Span::from_seconds(3600),
            max_skew: Span::from_seconds(300),
            strict: false,
            time_unit: None,
            time_format: None,
            time_zone: None,
        }
    }
}

impl Stream {
    pub fn dormant_after(&self) -> Span {
        self.dormant_after.unwrap_or(Span::from_seconds(300).max(self.idle_after))
    }

    /// No clock is so fast that a true event lies further ahead.
    #[inline(always)]
    pub fn horizon(&self, now: Time) -> Time {
        now + self.max_future + Span::DAY
    }

    pub fn time_settings(&self) -> TimeSettings {
        TimeSettings {
            unit: self.time_unit,
            format: self.time_format.clone(),
            zone: self.time_zone.clone(),
            max_future: self.max_future,
        }
    }

    /// Whether the events of one exploded record all have the same value in this field.
    pub fn is_shared_by_elements(&self, field: &Field) -> bool {
        let behind = self.fields.behind([field]);
        let mut read = behind.0.iter().flat_map(|(_, expression)| expression.fields()).chain([field]);
        self.explode.as_ref().is_some_and(|path| !read.any(|field| field.is_within(path.path())))
    }

    pub(super) fn load_schema(&mut self, folder: &Path, has_registry: bool) -> Result<(), (&'static str, String)> {
        let Some(path) = self.schema.as_ref().map(|file| folder.join(file)) else {
            return match self.message {
                Some(_) if !has_registry => Err(("message", "`message` needs a `schema`, or a [registry]".into())),
                _ => Ok(()),
            };
        };
        let unusable = |key| {
            let path = path.display();
            move |cause| (key, format!("{path} cannot be used: {cause}"))
        };
        let mut schema = Schema::of_file(&path, source::read).map_err(unusable("schema"))?;
        let key = if self.message.is_some() { "message" } else { "schema" };
        schema.choose_message(self.message.as_deref()).map_err(unusable(key))?;
        self.compiled_schema = Some(schema.into());
        Ok(())
    }

    /// Returns the key at fault and the cause.
    pub(super) fn check(&self, deployment: &str) -> Result<(), (&'static str, String)> {
        if self.topics.is_empty() {
            return Err(("topics", "missing key `topics`, such as topics = [\"page-views\"]".into()));
        }
        for (index, topic) in self.topics.iter().enumerate() {
            let legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
            let own = super::TOPIC_SUFFIXES.map(|suffix| format!("{deployment}.{suffix}"));
            let cause = match topic {
                _ if topic.is_empty() || topic.len() > 249 || !topic.chars().all(legal) => {
                    "is not a topic name; Kafka allows letters, digits, `.`, `_` and `-`"
                }
                _ if self.topics[..index].contains(topic) => "is listed twice",
                _ if own.contains(topic) => "is written by this deployment; read it from one with another `name`",
                _ => continue,
            };
            return Err(("topics", format!("{topic:?} {cause}")));
        }
        for (key, span) in [("idle_after", self.idle_after), ("max_future", self.max_future)] {
            if span == Span::ZERO {
                return Err((key, format!("`{key}` must be more than \"0s\"")));
            }
        }
        match (self.dedupe, &self.id) {
            (Some(_), None) => {
                return Err((
                    "dedupe",
                    "`dedupe` needs `id`, the field that is the same in every copy of an event".into(),
                ));
            }
            (Some(Span::ZERO), _) => {
                return Err(("dedupe", "`dedupe` must be more than \"0s\"; leave it out to count every copy".into()));
            }
            _ => {}
        }
        if self.dormant_after() < self.idle_after {
            return Err((
                "dormant_after",
                format!("`dormant_after` must be at least `idle_after`, {}", self.idle_after),
            ));
        }
        if let Some(path) = &self.explode {
            if path.path().contains('[') {
                return Err((
                    "explode",
                    "`explode` unnests every list along its path; write it with no brackets".into(),
                ));
            }
            if self.fields.0.iter().any(|(name, _)| path.is_within(name.path())) {
                return Err((
                    "explode",
                    "`explode` comes before the computed fields, so none can hide its path; rename that field".into(),
                ));
            }
        }
        if self.time_format.is_some() && self.time_unit.is_some() {
            return Err(("time_unit", "set `time_unit` or `time_format`, not both".into()));
        }
        Ok(())
    }
}

pub fn time_zone<'de, D: Deserializer<'de>>(from: D) -> Result<Option<TimeZone>, D::Error> {
    named_zone(&String::deserialize(from)?).map(Some).map_err(serde::de::Error::custom)
}

pub fn named_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name)
        .map_err(|_| format!("{name:?} is not a time zone; use an IANA name such as \"Europe/Berlin\" or \"UTC\""))
}
