//! The stored results of a window: the latest record for each key and start.
//!
//! `tidemark query window` reads through [`Results::read`].
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use tidemark::results::{Results, WindowResult};
//! use tidemark::series::Range;
//!
//! #[derive(serde::Deserialize)]
//! struct Values {
//!     views: u64,
//! }
//!
//! # async fn example() -> tidemark::Result<()> {
//! let results = Results::open(&tidemark::Config::load("tidemark.toml")?, "views_5m").await?;
//! let mut windows = results.read(Some("/home"), Range::all().limit(12))?.parsed::<WindowResult<Values>>();
//! while let Some(window) = windows.try_next().await? {
//!     println!("{} views from {} ({:?})", window.values.views, window.start, window.kind);
//! }
//! # Ok(())
//! # }
//! ```

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::cassandra::{Cassandra, TableName};
use crate::config::{self, Config, Shape, Window};
use crate::effect::Layout;
use crate::event::Json;
use crate::series::{Coverage, Items, OneId, Range, Table};
use crate::time::{Span, Time};
use crate::{Error, Result};

/// The results of one `[window.*]`, which are stored as a series: an item's time is its window's start, and its id is the
/// key as JSON. Clones share their connections.
#[derive(Clone)]
pub struct Results {
    pub(crate) table: Arc<Table>,
    key_fields: usize,
    step: Option<Span>,
}

/// One window of one key. `Values` has a field for each of the window's `values`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct WindowResult<Values = Map<String, Value>> {
    /// Whether the values can still change.
    pub kind: ResultKind,
    /// The key is a string, null, or a list of those.
    pub key: Value,
    /// The start is inclusive.
    pub start: Time,
    /// The end is exclusive.
    pub end: Time,
    /// Revisions count the window's records from 0.
    pub revision: u32,
    /// The aggregates.
    pub values: Values,
}

/// How far a window has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResultKind {
    /// The window is still open.
    Early,
    /// The watermark has passed the window's end.
    OnTime,
    /// A late event has changed the window since.
    Correction,
    /// The window can no longer change.
    Final,
}

impl Results {
    /// Connects. It fails as [`Error::Incomplete`] until a worker has created the window's table.
    pub async fn open(config: &Config, name: &str) -> Result<Results> {
        let window = Results::stored_window(config, name)?;
        Results::attach(Cassandra::connect(config).await?.into(), config, window).await
    }

    pub(crate) fn stored_window<'a>(config: &'a Config, name: &str) -> Result<&'a Window> {
        let window = config::find("window", &config.windows, name)?;
        window.store.then_some(window).ok_or_else(|| {
            Error::Invalid(format!("the window `{name}` has store = false; read it with `tidemark watch results`"))
        })
    }

    pub(crate) async fn attach(cassandra: Arc<Cassandra>, config: &Config, window: &Window) -> Result<Results> {
        let name = TableName::window(&window.name);
        Table::verify(&cassandra, &name, &window.definition(config.stream(Some(&window.stream))?)).await?;
        let step = if let Shape::Grid { every, zone: None, .. } = window.shape { Some(every) } else { None };
        let table = Table::attach(cassandra, name, Layout::of_results(&window.shape)).await?;
        Ok(Results { table: table.into(), key_fields: window.key.len(), step })
    }

    /// Says from when it is complete, which is later than the stream's start if it was added since.
    pub async fn coverage(&self) -> Result<Coverage> {
        self.table.coverage().await
    }

    /// Streams the windows that start in the range, by start and then by key. Each item parses as a [`WindowResult`].
    ///
    /// `key` is its text, `null` for the events that had none, or a JSON list for a compound key. Without one, all keys are read.
    pub fn read(&self, key: Option<&str>, range: Range) -> Result<Items> {
        if range.index.is_some() {
            return Err(Error::Invalid("a window's results have no index value; pass the key instead".into()));
        }
        if key.is_some() && range.is_reversed {
            return Err(Error::Invalid("one key's results are read oldest first; leave `reversed` out".into()));
        }
        let id = key.map(|key| self.key_as_json(key)).transpose()?.map(|id| OneId { id, step: self.step });
        Ok(Items::new(self.table.clone(), Range { id, ..range }))
    }

    fn key_as_json(&self, key: &str) -> Result<String> {
        match (self.key_fields, key) {
            (0 | 1, "null") => Ok(key.into()),
            // The only way to name the text "null".
            (1, "\"null\"") => Ok(key.into()),
            (0, _) => Err(Error::Invalid(format!("the {} has no `key`; leave the key out", self.table.name.label))),
            (1, _) => Ok(Value::from(key).to_string()),
            (count, _) => compound_key(key, count).ok_or_else(|| {
                Error::Invalid(format!(
                    "the key has {count} parts; write it as a JSON list of texts, numbers or nulls, such as '[\"a\",1]'"
                ))
            }),
        }
    }
}

/// Spells each part as ingest does, so that 1.0 finds the key 1.
fn compound_key(list: &str, count: usize) -> Option<String> {
    let parts = serde_json::from_str::<Vec<&RawValue>>(list).ok().filter(|parts| parts.len() == count)?;
    let mut key = String::new();
    for part in parts {
        key.push(if key.is_empty() { '[' } else { ',' });
        match part.get() {
            "null" => key.push_str("null"),
            json => Json(json).write_key(&mut key).ok()?,
        }
    }
    Some(key + "]")
}
