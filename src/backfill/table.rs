//! A stream's windows and series, as far as their past is concerned.

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{Config, Reach, Stream};
use crate::format::{Journal, TableId};
use crate::time::{Span, Time};
use crate::window::{Assigner, WindowRules};

#[derive(Clone)]
pub enum TableKind {
    Window(Assigner),
    Series,
}

#[derive(Clone)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    pub kind: TableKind,
    pub backfill: Option<Reach>,
    /// If not, it may have been fed before the journal kept track of that.
    pub(super) is_known_to_be_new: bool,
}

impl Table {
    /// Returns the stream's windows and then its series, in the order in which ingest has them.
    pub fn all(config: &Config, stream: &Stream, journal: &Journal) -> Vec<Table> {
        let id = |kind: &str, name: &str, identity: u64| {
            xxh3_64(format!("{kind}/{name}/{identity}/{}", journal.last_drop(kind, name)).as_bytes()) as TableId
        };
        let windows = config.windows_of(stream).map(|window| Table {
            id: id("window", &window.name, WindowRules::new(window, stream).identity),
            name: window.name.clone(),
            kind: TableKind::Window(Assigner::new(&window.shape)),
            backfill: window.backfill,
            is_known_to_be_new: journal.was_added("window", &window.name),
        });
        // Writing a row again does no harm, so a series gets its backfill when in doubt.
        let series = config.series_of(stream).map(|series| Table {
            id: id("series", &series.name, 0),
            name: series.name.clone(),
            kind: TableKind::Series,
            backfill: series.backfill,
            is_known_to_be_new: series.backfill.is_some() || journal.was_added("series", &series.name),
        });
        windows.chain(series).collect()
    }

    pub fn is_window(&self) -> bool {
        matches!(self.kind, TableKind::Window(_))
    }

    /// The last time whose events can be left out if the table is to have all that holds `time` or comes after it.
    pub(super) fn unneeded_until(&self, time: Time) -> Time {
        let first = match &self.kind {
            TableKind::Window(assigner) => assigner.first_cause(time),
            TableKind::Series => time,
        };
        first
            - Span::MILLISECOND
            - Span::from_millis(matches!(self.kind, TableKind::Window(Assigner::Session(_))).into())
    }

    /// From when it is complete if it has missed events up to `time`.
    pub(super) fn complete_after(&self, time: Time) -> Time {
        match &self.kind {
            TableKind::Window(Assigner::Session(gap)) => time + *gap,
            TableKind::Window(assigner) => assigner.start_of(assigner.end_after(assigner.last_end(time))),
            TableKind::Series => time.next(),
        }
    }
}
