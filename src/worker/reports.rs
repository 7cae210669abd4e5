//! Passes each stream's committed findings on to the log and the metrics.

use super::services::Services;
use crate::format::{FieldPresence, Finding, Ledger};
use crate::ingest::{Locator, Notice, Report, by_offset};
use crate::position::Partition;

impl Services {
    /// Takes what a batch has committed.
    pub fn report(&self, stream: &str, ledger: Ledger, findings: Vec<(Partition, Finding)>, fields: &FieldPresence) {
        self.metrics.count_events(stream, ledger);
        findings.iter().for_each(|(_, finding)| self.metrics.count_finding(stream, finding));
        fields.seen.iter().for_each(|field| self.metrics.saw_field(stream, field));
        self.throttles.of(stream).add(ledger, findings, fields);
        self.log_findings(stream);
    }

    pub fn log_findings(&self, stream: &str) {
        log(stream, self.throttles.of(stream).take_due(self.now()));
    }

    pub fn log_last_findings(&self) {
        for stream in self.config.streams.keys() {
            let mut throttle = self.throttles.of(stream);
            if self.options.until_caught_up {
                log_summary(stream, &throttle.total, by_offset);
            } else {
                log(stream, throttle.take_rest(self.now()));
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
