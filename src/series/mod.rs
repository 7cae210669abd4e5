//! The Cassandra time series: items in order of time, in buckets, under an optional index value.
//!
//! A bucket that outgrows a Cassandra partition goes on in further ones by itself, which reads merge.
//!
//! The daemon writes through the same code as [`Series::put`], and `tidemark query` reads through [`Series::read`].
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use tidemark::series::{Range, Series};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct View {
//!     event_id: String,
//!     ts: String,
//!     page: String,
//! }
//!
//! # async fn example() -> tidemark::Result<()> {
//! let series = Series::open(&tidemark::Config::load("tidemark.toml")?, "by_page").await?;
//! series.put(&View { event_id: "1".into(), ts: "2026-09-30T10:04:00Z".into(), page: "/home".into() }).await?;
//!
//! let mut items = series.read(Range::all().index("/home").reversed().limit(10))?;
//! while let Some(item) = items.try_next().await? {
//!     let view: View = item.parse()?;
//!     println!("{} at {}", view.event_id, item.time);
//! }
//! // To go on later, pass `items.cursor()` to `Range::after`.
//! # Ok(())
//! # }
//! ```

mod edit;
mod item;
mod known_buckets;
mod packed;
mod parts;
mod range;
mod read;
mod right_of_way;
mod sizes;
mod statements;
mod table;
mod write;

use std::sync::Arc;

pub use crate::format::{Coverage, Cursor};
pub use edit::Location;
pub use item::Item;
pub(crate) use range::OneId;
pub use range::Range;
pub use read::Items;
pub(crate) use read::{Newest, Runs, keep_newest, newest_of_each_id, scan};
pub(crate) use right_of_way::RightOfWay;
pub(crate) use table::Table;

use crate::cassandra::{Cassandra, TableName};
use crate::config::{self, Config};
use crate::effect::Layout;
use crate::sheet::Columns;
use crate::{Error, Result};

/// One `[series.*]` of a configuration. Clones share their connections.
#[derive(Clone)]
pub struct Series {
    pub(crate) table: Arc<Table>,
    is_indexed: bool,
    editor: Arc<std::sync::Mutex<edit::Editor>>,
}

impl Series {
    /// Connects, and creates the keyspace and the tables if they are missing.
    pub async fn open(config: &Config, name: &str) -> Result<Series> {
        let series = config::find("series", &config.series, name)?;
        let cassandra = Arc::new(Cassandra::connect(config).await?);
        cassandra.create_keyspace().await?;
        cassandra.create_series(series, &config.streams[&series.stream]).await?;
        Series::attach(cassandra, config, series).await
    }

    /// For tables that are there already.
    pub(crate) async fn attach(cassandra: Arc<Cassandra>, config: &Config, series: &config::Series) -> Result<Series> {
        let (name, layout) = (TableName::series(&series.name), Layout::of_series(series));
        Table::verify(&cassandra, &name, &series.definition(&config.streams[&series.stream])).await?;
        Ok(Series {
            table: Table::attach(cassandra, name, layout).await?.into(),
            is_indexed: series.index.is_some(),
            editor: Arc::new(edit::Editor::new(series, config.stream(Some(&series.stream))?).into()),
        })
    }

    /// Says from when it is complete, which is later than the stream's start if it was added since.
    pub async fn coverage(&self) -> Result<Coverage> {
        self.table.coverage().await
    }

    /// Streams the items of a range. Nothing is fetched until the stream is polled.
    pub fn read(&self, range: Range) -> Result<Items> {
        let label = &self.table.name.label;
        match (self.is_indexed, &range.index) {
            (true, None) => {
                Err(Error::Invalid(format!("the {label} is stored by index value; name one, as in --index VALUE")))
            }
            (false, Some(_)) => Err(Error::Invalid(format!("the {label} has no `index`; leave the index value out"))),
            _ => {
                let table = self.table.clone();
                Ok(Items::new(range, Columns::Series, Arc::new(move |range| scan(table.clone(), range))))
            }
        }
    }
}
