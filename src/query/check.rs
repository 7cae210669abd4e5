//! Whether each service can be used as the configuration stands. It creates nothing.

use serde::Serialize;

use super::Queries;
use crate::alertmanager::Alertmanager;
use crate::kafka::TopicPlan;
use crate::registry::Registry;
use crate::{Error, Result};

#[derive(Serialize)]
pub struct CheckResult {
    pub service: &'static str,
    pub address: String,
    pub ok: bool,
    pub detail: String,
    pub warnings: Vec<String>,
}

/// A summary, and warnings.
type CheckReport = Result<(String, Vec<String>)>;

fn unused() -> CheckReport {
    Ok(("not used by this configuration".into(), Vec::new()))
}

/// What is merely not there yet is no fault: `run` creates it.
fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Incomplete(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Queries {
    pub async fn check(&self) -> Vec<CheckResult> {
        let finding = |service, address, report: CheckReport| match report {
            Ok((detail, warnings)) => CheckResult { service, address, ok: true, detail, warnings },
            Err(error) => CheckResult { service, address, ok: false, detail: error.to_string(), warnings: Vec::new() },
        };
        let (kafka, cassandra, redis) = tokio::join!(self.check_kafka(), self.check_cassandra(), self.check_redis());
        let mut results = vec![
            finding("kafka", self.kafka.address().to_owned(), kafka),
            finding("cassandra", self.config.cassandra.nodes.join(","), cassandra),
            finding("redis", self.config.redis.address(), redis),
        ];
        if let Some(settings) = self.config.registry.clone() {
            let address = settings.address();
            let formats = tokio::task::spawn_blocking(move || Registry::new(&settings)?.formats()).await;
            let report = formats
                .expect("a request does not panic")
                .map(|formats| (format!("formats: {}", formats.join(", ")), Vec::new()));
            results.push(finding("registry", address, report));
        }
        if let Some(settings) = self.config.alertmanager.clone() {
            let address = settings.address();
            let version = tokio::task::spawn_blocking(move || Alertmanager::new(&settings)?.version()).await;
            let report =
                version.expect("a request does not panic").map(|version| (format!("version {version}"), Vec::new()));
            results.push(finding("alertmanager", address, report));
        }
        results
    }

    async fn check_kafka(&self) -> CheckReport {
        self.kafka.check_properties().await?;
        let brokers = self.kafka.broker_count().await?;
        let names: Vec<String> = TopicPlan::all(&self.config).into_iter().map(|plan| plan.name).collect();
        let found = self.kafka.describe(&names).await?;
        let missing: Vec<_> =
            names.iter().zip(found).filter(|(_, found)| found.is_none()).map(|(name, _)| name.as_str()).collect();
        let topics = if missing.is_empty() {
            self.kafka.check_own_topics(&self.config).await?;
            match (self.kafka.publishers().await?, self.config.worker.publishers) {
                (found, wanted) if found < wanted => {
                    format!("`run` will raise the publishers from {found} to {wanted}")
                }
                _ => "all topics exist".to_owned(),
            }
        } else {
            format!("`run` will create {}", missing.join(", "))
        };
        Ok((format!("brokers: {brokers}; {topics}"), self.kafka.outgrown(&self.config).await?.into_iter().collect()))
    }

    async fn check_cassandra(&self) -> CheckReport {
        if !self.config.uses_cassandra() {
            return unused();
        }
        let cassandra = self.cassandra().await?;
        let mut tables = Vec::new();
        for name in self.config.series.keys() {
            tables.push(unless_missing(self.series_named(name).await)?.map(|series| series.table));
        }
        for name in self.config.windows.keys() {
            tables.push(unless_missing(self.results_named(name).await)?.map(|results| results.table));
        }
        let mut warnings: Vec<String> = cassandra.outgrown().await?.into_iter().collect();
        for table in tables.iter().flatten() {
            warnings.extend(table.oversized().await);
        }
        let nodes: usize = cassandra.nodes_by_datacenter().values().sum();
        let state =
            if tables.iter().all(Option::is_some) { "all tables exist in" } else { "`run` will create tables in" };
        Ok((format!("nodes: {nodes}; {state} the keyspace {}", cassandra.keyspace), warnings))
    }

    async fn check_redis(&self) -> CheckReport {
        if !self.config.uses_redis() {
            return unused();
        }
        let mut version = String::new();
        for analyzer in self.analyzers.values() {
            version = analyzer.check_server().await?;
            unless_missing(analyzer.state().await)?;
        }
        Ok((format!("version {version}"), Vec::new()))
    }
}
