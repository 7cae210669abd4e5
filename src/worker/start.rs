//! Starting a worker: waiting for the services, creating what is missing, and running every stage.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::catch_up::{Goal, caught_up};
use super::driver::{Stage, drive};
use super::ingest::IngestStage;
use super::patience::persist;
use super::publish::PublishStage;
use super::services::{LiveTables, Services, Tables};
use crate::analyzer::{Analyzer, Fenced, Redis};
use crate::cassandra::{Cassandra, TableName};
use crate::config::Config;
use crate::kafka::{Cluster, RecordLimits, TopicPlan};
use crate::time::Time;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Options {
    /// Exit once all that the input holds now is stored, published and committed
    #[arg(long)]
    pub until_caught_up: bool,
    /// Go on past records that retention deleted before they were read; the ledger counts them as lost
    #[arg(long)]
    pub accept_loss: bool,
}

/// Runs until `stop` is cancelled, or until going on would do harm.
pub async fn run(config: Arc<Config>, options: Options, stop: CancellationToken) -> Result<()> {
    let Some(started) = stop.run_until_cancelled(connect(config, options, stop.clone())).await else { return Ok(()) };
    let (services, goals) = started?;
    let mut stages = Vec::new();
    for (index, stream) in services.config.streams.values().enumerate() {
        let stage = IngestStage { services: services.clone(), stream: stream.clone(), goal: goals.get(index).cloned() };
        stages.push(spawn("ingest", stage, &services)?);
    }
    if !services.config.windows.is_empty() {
        stages.push(spawn("publish", PublishStage::new(services.clone()), &services)?);
    }
    tracing::info!("running `{}`", services.config.name);

    let mut outcome = Ok(());
    if options.until_caught_up {
        outcome = stop.run_until_cancelled(caught_up(&services, &goals)).await.unwrap_or(Ok(()));
        stop.cancel();
    }
    let crashed =
        |_| Err(Error::Refused("a stage crashed; nothing uncommitted was kept, so it is safe to start again".into()));
    join_all(stages).await.into_iter().try_for_each(|stage| stage.unwrap_or_else(crashed)).and(outcome)
}

/// Reading from Kafka blocks, so each stage has a thread. Whichever ends first stops the others.
fn spawn<S: Stage + Send + 'static>(
    name: &str,
    stage: S,
    services: &Arc<Services>,
) -> Result<tokio::sync::oneshot::Receiver<Result<()>>> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let (runtime, services) = (tokio::runtime::Handle::current(), services.clone());
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        let _stop_all = services.stop.clone().drop_guard();
        sender.send(runtime.block_on(drive(stage, &services))).ok();
    });
    thread.map(|_| receiver).map_err(Error::io("starting a thread"))
}

async fn connect(
    config: Arc<Config>,
    options: Options,
    stop: CancellationToken,
) -> Result<(Arc<Services>, Vec<Arc<Goal>>)> {
    let (kafka, redis) = (Arc::new(Cluster::new(&config)), Arc::new(Redis::new(&config)?));
    let (limits, tables, _) = tokio::try_join!(
        persist(|| prepare_kafka(&kafka, &config)),
        persist(|| prepare_cassandra(&config)),
        persist(|| async { if config.uses_redis() { redis.check().await.map(drop) } else { Ok(()) } }),
    )?;
    let mut analyzers = HashMap::new();
    for (name, settings) in &config.analyzers {
        let analyzer: Arc<dyn Fenced> = Arc::new(Analyzer::new(&config, settings, redis.clone(), kafka.clone()));
        analyzers.insert(name.clone(), analyzer);
    }
    let services = Arc::new(Services {
        config,
        options,
        broker: kafka,
        tables,
        analyzers,
        limits,
        clock: Box::new(Time::now),
        stop,
    });
    let mut goals = Vec::new();
    for stream in services.config.streams.values().filter(|_| options.until_caught_up) {
        goals.push(persist(|| Goal::set(&services, stream)).await?.into());
    }
    Ok((services, goals))
}

async fn prepare_kafka(kafka: &Cluster, config: &Config) -> Result<RecordLimits> {
    kafka.create_topics(&TopicPlan::all(config)).await?;
    kafka.outgrown(config).await?.inspect(|advice| tracing::warn!("{advice}"));
    kafka.check_own_topics().await
}

async fn prepare_cassandra(config: &Config) -> Result<Option<Arc<dyn Tables>>> {
    if !config.uses_cassandra() {
        return Ok(None);
    }
    let cassandra = Cassandra::connect(config).await?;
    cassandra.create_keyspace().await?;
    cassandra.outgrown().await?.inspect(|advice| tracing::warn!("{advice}"));
    for series in config.series.values() {
        cassandra.create_tables(&TableName::series(&series.name), &series.definition()).await?;
    }
    for window in config.windows.values() {
        cassandra.create_snapshots().await?;
        cassandra
            .create_tables(&TableName::window(&window.name), &window.definition(&config.streams[&window.stream]))
            .await?;
    }
    Ok(Some(Arc::new(LiveTables { cassandra: cassandra.into(), attached: Default::default() })))
}
