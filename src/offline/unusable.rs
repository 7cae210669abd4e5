//! Finds the unusable values of single records. No topic keeps those, and the journal's example may be a day old.

use std::collections::BTreeMap;

use super::replay::Replay;
use crate::config::{Config, Stream};
use crate::format::{Finding, Problem};
use crate::ingest::Record;
use crate::time::Time;

/// Each topic is judged apart, since an expression can ask for it.
pub struct ValueChecker(BTreeMap<String, Replay>);

impl ValueChecker {
    pub fn new(config: &Config, stream: &Stream) -> ValueChecker {
        let of_topic = |topic: &String| (topic.clone(), Replay::of_topic(config, stream, topic));
        ValueChecker(stream.topics.iter().map(of_topic).collect())
    }

    /// Gives a finding for each field that is unusable in the record, whose value is JSON.
    pub fn check(&mut self, topic: &str, record: &Record<'_>, now: Time) -> impl Iterator<Item = Finding> {
        let ingest = &mut self.0.get_mut(topic).expect("the record is of the stream").ingest;
        if ingest.is_full() {
            ingest.take_message(now);
        }
        ingest.sources[0].findings.renew_examples();
        ingest.accept(0, &Record { offset: ingest.sources[0].position, ..*record }, now);
        ingest.outbox().clear();
        ingest.sources[0].findings.take_news().filter(|finding| finding.problem == Problem::Unusable)
    }
}
