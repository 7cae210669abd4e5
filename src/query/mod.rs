//! The one query layer behind `tidemark query`, `tidemark status` and `/v1`. Each set of options is both flags and
//! URL parameters.

mod alerts;
mod check;
mod hint;
mod lateness;
mod options;
mod outline;
mod past;
mod status;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

pub use options::{AnalyzerQuery, Format, Page, SeriesQuery, WindowQuery};
pub use past::{BackfillStatus, DedupeStatus, TableStatus};
pub use status::Status;

use crate::Result;
use crate::analyzer::{Analyzer, Answer};
use crate::cassandra::Cassandra;
use crate::config::{Config, find};
use crate::event::write_json_string;
use crate::kafka::Cluster;
use crate::results::Results;
use crate::series::{Item, Items, Series};
use crate::time::Time;

/// The answer to a query of a series or a window.
pub struct Listing {
    pub items: Items,
    /// What to tell the user if there turn out to be no items.
    pub hint_if_empty: Option<String>,
    /// It says why the range may lack some.
    pub warning: Option<String>,
}

/// Connects to each service when it is first needed.
pub struct Queries {
    pub config: Arc<Config>,
    pub kafka: Arc<Cluster>,
    cassandra: OnceCell<Arc<Cassandra>>,
    series: Mutex<HashMap<String, Series>>,
    results: Mutex<HashMap<String, Results>>,
    analyzers: indexmap::IndexMap<String, Analyzer>,
}

impl Queries {
    pub fn new(config: Arc<Config>) -> Queries {
        let kafka = Arc::new(Cluster::new(&config));
        let analyzer = |settings| Analyzer::new(&config, settings, kafka.clone());
        let analyzers = config.analyzers.iter().map(|(name, settings)| (name.clone(), analyzer(settings))).collect();
        Queries {
            config,
            kafka,
            cassandra: OnceCell::new(),
            series: Mutex::default(),
            results: Mutex::default(),
            analyzers,
        }
    }

    pub async fn cassandra(&self) -> Result<Arc<Cassandra>> {
        self.cassandra.get_or_try_init(|| async { Cassandra::connect(&self.config).await.map(Arc::new) }).await.cloned()
    }

    pub fn analyzer_named(&self, name: &str) -> Result<&Analyzer> {
        find("analyzer", &self.analyzers, name)
    }

    async fn series_named(&self, name: &str) -> Result<Series> {
        let settings = find("series", &self.config.series, name)?;
        attached(&self.series, name, async { Series::attach(self.cassandra().await?, &self.config, settings).await })
            .await
    }

    async fn results_named(&self, name: &str) -> Result<Results> {
        let window = find("window", &self.config.windows, name)?;
        attached(&self.results, name, async { Results::attach(self.cassandra().await?, &self.config, window).await })
            .await
    }

    pub async fn series(&self, name: &str, query: &SeriesQuery) -> Result<Listing> {
        let range = query.range(&self.config.streams[&find("series", &self.config.series, name)?.stream])?;
        let series = self.series_named(name).await?;
        let warning = hint::about_coverage(&series.table.name.label, series.coverage().await?, range.from);
        Ok(Listing { items: series.read(range)?, hint_if_empty: None, warning })
    }

    /// Each item's JSON is a result record.
    pub async fn window(&self, name: &str, query: &WindowQuery) -> Result<Listing> {
        let window = Results::stored_window(&self.config, name)?;
        let range = query.range(&self.config.streams[&window.stream], &window.shape)?;
        // A later page, or one of no items, is empty for a reason that its caller knows.
        let from = range.from.filter(|_| range.after.is_none() && range.limit != Some(0));
        let hint_if_empty = from.and_then(|from| hint::about_start(&window.shape, from, Time::now()));
        let results = self.results_named(name).await?;
        let warning = hint::about_coverage(&results.table.name.label, results.coverage().await?, range.from);
        let items = query.read(&results, window, range.clone())?;
        let warning = match warning {
            None if query.fill => hint::about_gaps(&results, &window.shape, &range).await?,
            warning => warning,
        };
        Ok(Listing { items, hint_if_empty, warning })
    }

    pub async fn analyzer(&self, name: &str, query: &AnalyzerQuery) -> Result<Vec<Answer>> {
        let analyzer = self.analyzer_named(name)?;
        let question = query.question(&self.config.streams[&self.config.analyzers[name].stream])?;
        query.ensure_it_can_rank(analyzer)?;
        Ok(query.ranked(analyzer.query_each(&question).await?))
    }
}

async fn attached<T: Clone>(
    cache: &Mutex<HashMap<String, T>>,
    name: &str,
    attach: impl Future<Output = Result<T>>,
) -> Result<T> {
    if let Some(known) = cache.lock().await.get(name) {
        return Ok(known.clone());
    }
    let fresh = attach.await?;
    Ok(cache.lock().await.entry(name.to_owned()).or_insert(fresh).clone())
}

/// Appends a series item as `{"time", "id", "cursor", "item"}`.
pub fn write_item(item: &Item, to: &mut String) {
    use std::fmt::Write;
    write!(to, r#"{{"time":"{}","id":"#, item.time).expect("a string takes any text");
    write_json_string(&item.id, to);
    to.push_str(r#","cursor":""#);
    item.write_cursor(to);
    to.extend([r#"","item":"#, &item.json, "}"]);
}
