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

mod gaps;
mod history;
mod ranking;

use std::sync::Arc;

use futures::{StreamExt, TryFutureExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::cassandra::{Cassandra, TableName};
use crate::config::{self, Config, GridShape, Shape, Window};
use crate::effect::Layout;
use crate::event::Json;
use crate::series::{Coverage, Items, Range, Runs, Table, scan};
use crate::sheet::Columns;
use crate::time::{Span, Time};
use crate::window::WindowRules;
use crate::{Error, Result};
pub(crate) use history::ByKey;
use ranking::Ranking;

/// The results of one `[window.*]`, which are stored as a series: an item's time is its window's start, and its id is the
/// key as JSON. Clones share their connections.
#[derive(Clone)]
pub struct Results {
    pub(crate) table: Arc<Table>,
    by_key: Option<ByKey>,
    rules: Arc<WindowRules>,
    value_names: Arc<[String]>,
    key_fields: usize,
    /// Every window starts at a multiple of this, if there is one.
    step: Option<Span>,
    pub(crate) watermark_delay: Span,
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
    /// Nothing is stored for the window. Only [`Results::filled`] gives this.
    Empty,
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
        let (name, stream) = (TableName::window(&window.name), config.stream(Some(&window.stream))?);
        Table::verify(&cassandra, &name, &window.definition(stream)).await?;
        let layout = Layout::of_results(&window.shape);
        let (table, by_key) = tokio::try_join!(
            Table::attach(cassandra.clone(), name.clone(), layout),
            ByKey::attach(&cassandra, &name, layout)
        )?;
        Ok(Results {
            table: table.into(),
            by_key,
            rules: WindowRules::new(window, stream).into(),
            value_names: window.values_as_written().into_iter().map(|(name, _)| name.to_owned()).collect(),
            key_fields: window.key.len(),
            step: match window.shape {
                Shape::Grid(GridShape { every, zone: None, offset: None, months: None, .. }) => Some(every),
                _ => None,
            },
            watermark_delay: stream.watermark_delay,
        })
    }

    /// Says from when it is complete, which is later than the stream's start if it was added since.
    pub async fn coverage(&self) -> Result<Coverage> {
        self.table.coverage().await
    }

    /// Streams the windows that start in the range, by start and then by key. Each item parses as a [`WindowResult`].
    ///
    /// `key` is its text, `null` for the events that had none, or a JSON list for a compound key. Without one, all keys are read.
    pub fn read(&self, key: Option<&str>, range: Range) -> Result<Items> {
        let is_backwards = key.is_none() && range.is_reversed;
        match self.only_key(key)?.filter(|_| !is_backwards) {
            Some(key) => self.items(range, move |results, range| results.history(&key, range)),
            None => self.items(Range { is_reversed: false, ..range }, move |results, range| {
                scan(results.table.clone(), &Range { is_reversed: is_backwards, ..range.clone() })
            }),
        }
    }

    /// Streams the newest window that starts in the range, of one key or of each, in order of key.
    pub fn latest(&self, key: Option<&str>, range: Range) -> Result<Items> {
        let key = self.only_key(key)?;
        self.items(range, move |results, range| results.clone().newest_after(key.clone(), range.clone()))
    }

    /// Streams the `count` keys with the greatest `value` in each window that starts in the range, by start and then by
    /// rank. Ties go by key, and a null has no rank.
    pub fn top(&self, count: u64, value: &str, range: Range) -> Result<Items> {
        self.ensure_grid("`top` without `latest`")?;
        let ranking = self.ranking(count, value, true, &range)?;
        self.items(range, move |results, range| {
            let from = range.from.max(range.after.as_ref().map(|cursor| cursor.time));
            ranking.clone().of(scan(results.table.clone(), &Range { from, to: range.to, ..Range::all() }))
        })
    }

    /// Ranks the records that [`Results::latest`] gives for all keys, as [`Results::top`] ranks those of one window.
    pub fn top_of_latest(&self, count: u64, value: &str, range: Range) -> Result<Items> {
        let ranking = self.ranking(count, value, false, &range)?;
        self.items(range, move |results, range| {
            ranking.clone().of(results.clone().newest_after(None, Range { after: None, ..range.clone() }))
        })
    }

    /// Reads one key as [`Results::read`] does, and gives each window that is not stored the values of no events.
    ///
    /// The range needs both its times. Windows that are not due yet, that may have expired, or that start before the
    /// [coverage](Results::coverage) does, are not known to be empty and get no such record.
    pub fn filled(&self, key: Option<&str>, range: Range) -> Result<Items> {
        self.ensure_grid("`fill`")?;
        let Some(key) = self.only_key(key)?.filter(|_| range.from.and(range.to).is_some()) else {
            return Err(Error::Invalid(
                "filling in empty windows needs one key and both times; give `key`, `from` and `to`".into(),
            ));
        };
        self.items(range, move |results, range| {
            results.clone().with_gaps_filled(key.clone(), range.clone()).try_flatten_stream().boxed()
        })
    }

    fn items(&self, range: Range, read: impl Fn(&Results, &Range) -> Runs + Send + Sync + 'static) -> Result<Items> {
        if range.index.is_some() {
            return Err(Error::Invalid("a window's results have no index value; pass the key instead".into()));
        }
        if range.is_reversed {
            return Err(Error::Invalid("only a plain read of all keys can go backwards; leave `reversed` out".into()));
        }
        let (results, columns) = (self.clone(), Columns::Results(self.value_names.clone()));
        Ok(Items::new(range, columns, Arc::new(move |range| read(&results, range))))
    }

    fn newest_after(self, key: Option<String>, range: Range) -> Runs {
        let read = async move {
            let mut items = self.newest(key.as_deref(), &range).await?;
            items.retain(|item| range.after.as_ref().is_none_or(|after| item.id > after.id));
            Ok(items)
        };
        futures::stream::once(read).boxed()
    }

    fn ensure_grid(&self, what: &str) -> Result<()> {
        if let Shape::Grid(_) = self.rules.shape {
            return Ok(());
        }
        let label = &self.table.name.label;
        Err(Error::Invalid(format!(
            "each key of the {label} has its own bounds; {what} needs a tumbling or hopping window"
        )))
    }

    fn ranking(&self, count: u64, value: &str, is_by_start: bool, range: &Range) -> Result<Ranking> {
        if !self.value_names.iter().any(|name| name == value) {
            let (label, known) = (&self.table.name.label, self.value_names.join("`, `"));
            return Err(Error::Invalid(format!("the {label} has no value named {value:?}; rank by one of `{known}`")));
        }
        if count == 0 {
            return Err(Error::Invalid("`top` is how many keys to give; make it 1 or more".into()));
        }
        Ok(Ranking {
            count: count.try_into().unwrap_or(usize::MAX),
            value: value.into(),
            is_by_start,
            after: range.after.clone(),
        })
    }

    /// Returns the key as JSON, if one is named or the window has only one.
    fn only_key(&self, key: Option<&str>) -> Result<Option<String>> {
        key.or((self.key_fields == 0).then_some("null")).map(|key| self.key_as_json(key)).transpose()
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
