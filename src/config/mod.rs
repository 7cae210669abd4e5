//! The TOML file, checked. A [`Config`] that exists is valid: every name resolves and every default is filled in.

mod alert;
mod analyzer;
mod computed;
mod definition;
mod expression;
mod filter;
mod kafka_properties;
mod moments;
mod names;
mod publishers;
mod series;
mod services;
mod shape;
mod source;
mod stream;
mod time_format;
mod values;
mod web_service;
mod window;
mod wording;

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;

pub use alert::Alert;
pub use analyzer::{Analyzer, AnalyzerKind};
pub use computed::ComputedFields;
pub use definition::ensure_unchanged;
pub use expression::{Expression, Operation, PortableExpression};
pub use filter::{Comparison, Condition, Filter, Literal};
pub use moments::{Reach, Start};
pub use names::{ALERTS_SUFFIX, TOPIC_SUFFIXES, is_name, table as table_name};
pub use publishers::{DEFAULT_PUBLISHERS, publishers_of};
pub use series::{Series, Ttl};
pub use services::{Cassandra, Consistency, Http, Kafka, Redis, Replication, Tls, Worker};
pub use shape::{GridShape, Shape};
pub use stream::{Stream, TimeSettings, TimeUnit};
pub use time_format::TimeFormat;
pub use values::{Fraction, Function, Value};
pub use web_service::WebService;
pub use window::{Corrections, Window};

use crate::time::Span;
use crate::{Error, Result};
use stream::named_zone;

/// A deployment: its services, its streams, and what is made of them.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) name: String,
    pub(crate) kafka: Kafka,
    pub(crate) cassandra: Cassandra,
    pub(crate) redis: Redis,
    pub(crate) registry: Option<WebService>,
    pub(crate) alertmanager: Option<WebService>,
    pub(crate) http: Http,
    pub(crate) worker: Worker,
    pub(crate) streams: IndexMap<String, Stream>,
    pub(crate) series: IndexMap<String, Series>,
    pub(crate) windows: IndexMap<String, Window>,
    pub(crate) analyzers: IndexMap<String, Analyzer>,
    pub(crate) alerts: IndexMap<String, Alert>,
}

/// The keys of the file. It is private, so that no [`Config`] can be made without its checks.
#[derive(Deserialize)]
#[serde(remote = "Config", deny_unknown_fields)]
struct UncheckedConfig {
    name: String,
    #[serde(default)]
    kafka: Kafka,
    #[serde(default)]
    cassandra: Cassandra,
    #[serde(default)]
    redis: Redis,
    registry: Option<WebService>,
    alertmanager: Option<WebService>,
    #[serde(default)]
    http: Http,
    #[serde(default)]
    worker: Worker,
    #[serde(default, rename = "stream")]
    streams: IndexMap<String, Stream>,
    #[serde(default)]
    series: IndexMap<String, Series>,
    #[serde(default, rename = "window")]
    windows: IndexMap<String, Window>,
    #[serde(default, rename = "analyzer")]
    analyzers: IndexMap<String, Analyzer>,
    #[serde(default, rename = "alert")]
    alerts: IndexMap<String, Alert>,
}

impl Config {
    /// Reads and checks a file, taking `${VAR}` from the environment.
    pub fn load(path: impl AsRef<Path>) -> Result<Config> {
        let path = path.as_ref();
        let text = source::read(path).map_err(|cause| {
            Error::Invalid(format!(
                "cannot read {}: {cause}; name the configuration with --config FILE",
                path.display()
            ))
        })?;
        source::parse(&text, Some(path), &|name| std::env::var(name).ok())
    }

    /// Checks TOML text, taking `${VAR}` from the environment. A `schema` is looked for from the working directory.
    pub fn parse(text: &str) -> Result<Config> {
        source::parse(text, None, &|name| std::env::var(name).ok())
    }

    pub(crate) fn uses_cassandra(&self) -> bool {
        !self.series.is_empty() || !self.windows.is_empty()
    }

    pub(crate) fn uses_redis(&self) -> bool {
        !self.analyzers.is_empty()
    }

    /// Returns how long the results topic must keep a record, if every window has a `ttl`.
    pub(crate) fn longest_ttl(&self) -> Option<Span> {
        self.windows.values().map(|window| window.ttl).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub(crate) fn keyspace(&self) -> String {
        self.cassandra.keyspace.clone().unwrap_or_else(|| names::cql(&self.name))
    }

    /// The named stream, or the only one.
    pub(crate) fn stream(&self, name: Option<&str>) -> Result<&Stream> {
        match name {
            Some(name) => find("stream", &self.streams, name),
            None if self.streams.len() == 1 => Ok(&self.streams[0]),
            None => Err(Error::Invalid(format!("name the stream: there are {}", names::list(self.streams.keys())))),
        }
    }

    /// Whether any of the stream's expressions reads something that only a Kafka record has.
    pub(crate) fn reads_record(&self, stream: &Stream) -> bool {
        let filters = self.windows_of(stream).flat_map(Window::filters);
        let mut filters = filters.chain(self.series_of(stream).map(|series| &series.filter)).chain([&stream.filter]);
        stream.fields.reads_record() || filters.any(Filter::reads_record)
    }

    /// Returns a copy that has only these windows and series, and no analyzer.
    pub(crate) fn with_only(&self, window: impl Fn(&str) -> bool, series: impl Fn(&str) -> bool) -> Config {
        let mut config = Config { analyzers: IndexMap::new(), ..self.clone() };
        config.windows.retain(|name, _| window(name));
        config.series.retain(|name, _| series(name));
        config
    }

    /// How many of the stream's windows and series have a `backfill`.
    pub(crate) fn backfills_of(&self, stream: &Stream) -> usize {
        let reaches = self.windows_of(stream).map(|window| window.backfill);
        reaches.chain(self.series_of(stream).map(|series| series.backfill)).flatten().count()
    }

    pub(crate) fn windows_of<'a>(&'a self, stream: &'a Stream) -> impl Iterator<Item = &'a Window> {
        self.windows.values().filter(|window| window.stream == stream.name)
    }

    pub(crate) fn series_of<'a>(&'a self, stream: &'a Stream) -> impl Iterator<Item = &'a Series> {
        self.series.values().filter(|series| series.stream == stream.name)
    }

    pub(crate) fn analyzers_of<'a>(&'a self, stream: &'a Stream) -> impl Iterator<Item = &'a Analyzer> {
        self.analyzers.values().filter(|analyzer| analyzer.stream == stream.name)
    }
}

/// Looks a name up, and says what there is when it is missing.
pub fn find<'a, T>(what: &str, all: &'a IndexMap<String, T>, name: &str) -> Result<&'a T> {
    all.get(name).ok_or_else(|| {
        let known = if all.is_empty() { "none".to_owned() } else { names::list(all.keys()) };
        Error::Unknown(format!("there is no {what} named {name:?}; the configuration has {known}"))
    })
}

/// A dotted path into an event.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(try_from = "String")]
pub struct Field(String);

impl Field {
    const MAX_PARTS: usize = 32;

    pub fn path(&self) -> &str {
        &self.0
    }

    /// Whether it is the field at `path`, or lies inside that.
    pub fn is_within(&self, path: &str) -> bool {
        is_within(&self.0, path)
    }

    /// Whether `path` is this field, or lies inside it.
    pub fn holds(&self, path: &str) -> bool {
        is_within(path, &self.0)
    }

    /// The same path, inside `parent`.
    pub fn inside(&self, parent: Option<&Field>) -> Field {
        parent.map_or_else(|| self.clone(), |parent| Field(format!("{}.{}", parent.0, self.0)))
    }
}

fn is_within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl TryFrom<String> for Field {
    type Error = String;

    fn try_from(path: String) -> Result<Field, String> {
        if path.is_empty() || path.split(['.', '[']).count() > Field::MAX_PARTS {
            return Err(format!("a field is a path of 1 to {} parts, such as \"user.id\"", Field::MAX_PARTS));
        }
        Ok(Field(path))
    }
}

#[cfg(test)]
mod tests;
