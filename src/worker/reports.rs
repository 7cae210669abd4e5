//! Passes each stream's committed findings on to the log and the metrics.

use std::sync::{Mutex, MutexGuard};

use indexmap::IndexMap;

use super::services::Services;
use crate::config::Config;
use crate::format::findings::{Finding, Sightings};
use crate::position::Partition;
use crate::stage::{Ledger, Locator, Notice, Report, Reporter, by_offset};

/// By stream. All of a worker's consumers share them, so that more consumers do not log more.
pub struct Reporters(IndexMap<String, Mutex<Reporter>>);

impl Reporters {
    pub fn new(config: &Config) -> Reporters {
        Reporters(config.streams.keys().map(|stream| (stream.clone(), Mutex::default())).collect())
    }

    fn of(&self, stream: &str) -> MutexGuard<'_, Reporter> {
        self.0[stream].lock().expect("no holder panics")
    }
}

impl Services {
    /// Takes what a batch has committed.
    pub fn report(&self, stream: &str, ledger: Ledger, findings: Vec<(Partition, Finding)>, fields: &Sightings) {
        self.metrics.count_events(stream, ledger);
        findings.iter().for_each(|(_, finding)| self.metrics.count_finding(stream, finding));
        fields.seen.iter().for_each(|field| self.metrics.saw_field(stream, field));
        self.reporters.of(stream).add(ledger, findings, fields);
        self.log_findings(stream);
    }

    pub fn log_findings(&self, stream: &str) {
        log(stream, self.reporters.of(stream).take_due(self.now()));
    }

    pub fn log_last_findings(&self) {
        for stream in self.config.streams.keys() {
            let mut reporter = self.reporters.of(stream);
            if self.options.until_caught_up {
                log_summary(stream, &reporter.total, by_offset);
            } else {
                log(stream, reporter.take_rest(self.now()));
            }
        }
    }
}

pub fn log_summary(stream: &str, report: &Report, locate: Locator) {
    tracing::info!("stream `{stream}`: {}", report.totals());
    log(stream, report.notices(locate));
}

fn log(stream: &str, notices: impl IntoIterator<Item = Notice>) {
    notices.into_iter().for_each(|notice| tracing::warn!("stream `{stream}`: {}", notice.message));
}
