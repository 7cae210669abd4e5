//! Finds the unusable values of single records. No topic keeps those, and the journal's example may be a day old.

use super::replay::Replay;
use crate::config::{Config, Stream};
use crate::format::{Finding, Problem};
use crate::ingest::Record;
use crate::time::Time;

pub struct ValueChecker(Replay);

impl ValueChecker {
    pub fn new(config: &Config, stream: &Stream) -> ValueChecker {
        ValueChecker(Replay::new(config, stream))
    }

    /// Gives a finding for each field that is unusable in the record, whose value is JSON.
    pub fn check(&mut self, record: &Record<'_>, now: Time) -> impl Iterator<Item = Finding> {
        let ingest = &mut self.0.ingest;
        ingest.sources[0].findings.renew_examples();
        ingest.accept(0, &Record { offset: ingest.sources[0].position, ..*record }, now);
        ingest.outbox().clear();
        ingest.sources[0].findings.take_news().filter(|finding| finding.problem == Problem::Unusable)
    }
}
