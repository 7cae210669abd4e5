//! `tidemark check`, `reset` and `drop`.

use super::output::{Output, printable};
use crate::cassandra::TableName;
use crate::config::{find, is_name};
use crate::effect::Topic;
use crate::format::Journal;
use crate::kafka::{Broker, OffsetSpec};
use crate::query::Queries;
use crate::time::{Span, Time};
use crate::worker::{all_groups, partial_partitions};
use crate::{Error, Result};

pub async fn check(queries: &Queries, offline: bool) -> Result<()> {
    let (mut output, config) = (Output::new(), &queries.config);
    let counts = [
        ("streams", config.streams.len()),
        ("series", config.series.len()),
        ("windows", config.windows.len()),
        ("analyzers", config.analyzers.len()),
    ];
    let detail = counts.map(|(what, count)| format!("{what}: {count}")).join(", ");
    if output.is_terminal {
        output.say(&format!("ok      configuration `{}` ({detail})", config.name))?;
    } else {
        output.json("configuration", &serde_json::json!({ "name": config.name, "ok": true, "detail": detail }))?;
    }
    output.flush()?;
    if offline {
        return Ok(());
    }
    let findings = queries.check().await;
    for finding in &findings {
        if output.is_terminal {
            let verdict = if finding.ok { "ok" } else { "FAILED" };
            output.say(&printable(&format!(
                "{verdict:<7} {} at {} ({})",
                finding.service, finding.address, finding.detail
            )))?;
            finding.warnings.iter().try_for_each(|warning| output.say(&format!("warning {}", printable(warning))))?;
        } else {
            output.json("service", finding)?;
        }
    }
    output.flush()?;
    let failed: Vec<_> =
        findings.iter().filter(|one| !one.ok).map(|one| format!("{} at {}", one.service, one.address)).collect();
    if failed.is_empty() {
        Ok(())
    } else {
        Err(Error::Refused(format!("the check failed for {}", failed.join(" and "))))
    }
}

#[derive(clap::Subcommand)]
pub enum Reset {
    /// Forget one key, or one top-K item of it; later events count again
    Analyzer {
        name: String,
        /// The page, category or metric
        #[arg(long, value_name = "K", allow_hyphen_values = true)]
        key: String,
        /// Only this item of a top-K
        #[arg(long, value_name = "I", allow_hyphen_values = true)]
        item: Option<String>,
    },
}

impl Reset {
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let Reset::Analyzer { name, key, item } = self;
        queries.analyzer_named(&name)?.reset(&key, item.as_deref()).await?;
        tracing::info!("the analyzer `{name}` has forgotten {:?}", item.unwrap_or(key));
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Deletion {
    #[command(subcommand)]
    what: DropTarget,
    /// Really delete it; this cannot be undone
    #[arg(long, global = true)]
    yes: bool,
}

#[derive(clap::Subcommand)]
enum DropTarget {
    /// A series' items; it fills again with new events, and with old ones if it has `backfill`
    Series { name: String },
    /// A window's stored results and open windows; it fills again with new windows, and with old ones if it has `backfill`
    Window { name: String },
    /// An analyzer's keys; it is built again from what Kafka holds
    Analyzer { name: String },
    /// All output topics, offsets, tables and Redis keys; the input topics stay
    Deployment,
}

/// Returns its label. One that has left the configuration still counts while it has tables.
async fn known(queries: &Queries, name: &str, table: fn(&str) -> TableName, configured: Result<()>) -> Result<String> {
    let is_stored =
        async || Ok::<_, Error>(is_name(name) && queries.cassandra().await?.definition(&table(name)).await?.is_some());
    match configured {
        Err(unknown) if !is_stored().await? => Err(unknown),
        _ => Ok(format!("the {}", table(name).label)),
    }
}

async fn has_run(queries: &Queries) -> Result<bool> {
    Ok(queries.kafka.describe(&[Topic::Journal.name(&queries.config.name)]).await?[0].is_some())
}

async fn void_open_windows(queries: &Queries, window: &str) -> Result<()> {
    if !has_run(queries).await? {
        return Ok(());
    }
    let kafka = &queries.kafka;
    let partitions = partial_partitions(&queries.config, kafka.publishers().await?);
    let ends = kafka.offsets(&partitions, OffsetSpec::End).await?;
    kafka.write_journal(vec![Journal::window_dropped(window, &ends)]).await
}

/// Kafka cannot delete one window's records, and their keys may be people.
async fn say_what_topics_hold(Queries { config, kafka, .. }: &Queries) -> Result<()> {
    let topics =
        [(Topic::Results, "results"), (Topic::Late, "corrections and too-late events"), (Topic::Alerts, "alerts")];
    for (topic, records) in topics {
        let name = topic.name(&config.name);
        if kafka.describe(std::slice::from_ref(&name)).await?[0].is_none() {
            continue;
        }
        let until = match kafka.retention(&name).await? {
            Some(retention) => format!("until about {}", (Time::now() + retention).ceil(Span::from_seconds(1))),
            None if topic == Topic::Results => "for ever; it deletes by age once every window has a `ttl`".into(),
            None => "for ever".into(),
        };
        tracing::info!("the topic {name} still holds its {records}, {until}");
    }
    Ok(())
}

impl Deletion {
    pub async fn run(self, queries: &Queries) -> Result<()> {
        let config = &queries.config;
        let label = match &self.what {
            DropTarget::Series { name } => {
                known(queries, name, TableName::series, find("series", &config.series, name).map(drop)).await
            }
            DropTarget::Window { name } => {
                known(queries, name, TableName::window, find("window", &config.windows, name).map(drop)).await
            }
            DropTarget::Analyzer { name } => queries.analyzer_named(name).map(|_| format!("the analyzer `{name}`")),
            DropTarget::Deployment => Ok(format!("the deployment `{}`", config.name)),
        }?;
        if !self.yes {
            return Err(Error::Invalid(format!("this deletes all data of {label} for good; add --yes to do so")));
        }
        let groups = queries.kafka.stopped_groups(all_groups(config)).await?;
        match &self.what {
            DropTarget::Series { name } => {
                if has_run(queries).await? {
                    queries.kafka.write_journal(vec![Journal::series_dropped(name, Time::now())]).await?;
                }
                queries.cassandra().await?.drop_tables(&TableName::series(name)).await?
            }
            DropTarget::Window { name } => {
                // The tables go last, because they are how a window that has left the configuration is known.
                void_open_windows(queries, name).await?;
                queries.cassandra().await?.drop_tables(&TableName::window(name)).await?
            }
            DropTarget::Analyzer { name } => queries.analyzer_named(name)?.delete().await?,
            DropTarget::Deployment => {
                // Kafka goes first: its offsets must not outlive the data that they stand for.
                queries.kafka.delete_deployment(config, &groups).await?;
                for name in config.analyzers.keys() {
                    queries.analyzer_named(name)?.delete().await?;
                }
                if config.uses_cassandra() {
                    queries.cassandra().await?.drop_deployment().await?;
                }
            }
        }
        tracing::info!("dropped {label}");
        if matches!(self.what, DropTarget::Window { .. }) && has_run(queries).await? {
            say_what_topics_hold(queries).await?;
        }
        Ok(())
    }
}
