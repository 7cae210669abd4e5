//! Rolling figures in Redis: counters, page views, unique visitors, top-K and quantiles, all by event time.
//!
//! All kinds write behind one fence, which makes an
//! increment count once however often it is sent. `tidemark query analyzer` reads through [`Analyzer::query`].
//!
//! ```no_run
//! use tidemark::analyzer::{Analyzer, Question};
//!
//! # async fn example() -> tidemark::Result<()> {
//! let errors = Analyzer::open(&tidemark::Config::load("tidemark.toml")?, "errors")?;
//! let answer = errors.query(&Question::now().key("/checkout")).await?;
//! println!("{:?} from {} to {}", answer.value.number(), answer.from, answer.to);
//! # Ok(())
//! # }
//! ```

mod backend;
mod batches;
mod breakdown;
mod fence;
mod kinds;
mod progress;
mod query;
mod question;
mod reset;
mod scripts;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(crate) use fence::{FenceStart, FencedStore, RemovedPartitions};
pub(crate) use query::incomplete_before;
pub use question::{Answer, Question, Ranked, Value};

use crate::config::{self, Config};
use crate::kafka::Cluster;
use crate::redis::Redis;
use crate::{Error, Result};
use backend::AnalyzerBackend;
use kinds::backend_of;
use scripts::Scripts;

/// One `[analyzer.*]` of a configuration. Clones share their connection.
#[derive(Clone)]
pub struct Analyzer(Arc<Inner>);

struct Inner {
    settings: config::Analyzer,
    definition: serde_json::Value,
    /// `definition` as it is stored.
    definition_text: String,
    kind: Box<dyn AnalyzerBackend>,
    scripts: Scripts,
    /// The fence, the index of cells, the buckets' deadlines, and the index of keys if the kind has one.
    keys: Vec<String>,
    redis: Arc<Redis>,
    kafka: Arc<Cluster>,
    /// Whether this process has opened the fence before.
    has_opened: AtomicBool,
}

impl Analyzer {
    /// The analyzer connects on first use, and again after a failure.
    pub fn open(config: &Config, name: &str) -> Result<Analyzer> {
        let settings = config::find("analyzer", &config.analyzers, name)?;
        Ok(Analyzer::new(config, settings, Cluster::new(config).into()))
    }

    pub(crate) fn new(config: &Config, settings: &config::Analyzer, kafka: Arc<Cluster>) -> Analyzer {
        let redis = Redis::new(&config.redis, &settings.prefix).into();
        Analyzer::defined(settings.clone(), settings.definition(&config.streams[&settings.stream]), redis, kafka)
    }

    /// Refuses a server that could not keep the promises, and returns its version.
    pub(crate) async fn check_server(&self) -> Result<String> {
        self.0.redis.check().await
    }

    /// If the server is refused, the fence remembers that. No worker will be there to see what it evicts.
    pub(crate) async fn distrust_refused_server(&self) -> Result<()> {
        let Inner { redis, scripts, keys, .. } = &*self.0;
        match redis.check().await {
            Err(Error::Refused(_)) => redis.run(&scripts.distrust, scripts.distrust.call(keys)).await,
            other => other.map(drop),
        }
    }

    fn defined(
        settings: config::Analyzer,
        definition: serde_json::Value,
        redis: Arc<Redis>,
        kafka: Arc<Cluster>,
    ) -> Analyzer {
        let kind = backend_of(&settings);
        // The dot keeps these apart from every data key, whatever text its key is.
        let own =
            ["fence", "cells", "deadlines"].map(|name| format!("{}:{}.{name}", settings.prefix, settings.kind.name()));
        Analyzer(Arc::new(Inner {
            settings,
            definition_text: definition.to_string(),
            definition,
            scripts: Scripts::new(&*kind),
            keys: own.into_iter().chain(kind.key_index()).collect(),
            kind,
            redis,
            kafka,
            has_opened: AtomicBool::new(false),
        }))
    }
}
