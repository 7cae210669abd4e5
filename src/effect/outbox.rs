//! Records to be produced in one transaction, held in one buffer.

use crate::position::Header;
use std::ops::Range;

use super::capacity::next_capacity;
use crate::format::{JournalEntry, Message};

/// A topic that a deployment writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Results,
    Late,
    Dead,
    Alerts,
    /// The number is the internal partition.
    Partials(i32),
    Journal,
    /// Each stream with `dedupe` has these two of its own. The number is the judge.
    Claims(i32),
    Verdicts,
}

impl Topic {
    pub fn name(self, deployment: &str) -> String {
        self.of_stream(deployment, "")
    }

    pub fn of_stream(self, deployment: &str, stream: &str) -> String {
        let [results, late, dead, partials, journal] = crate::config::TOPIC_SUFFIXES;
        let suffix = match self {
            Topic::Results => results,
            Topic::Late => late,
            Topic::Dead => dead,
            Topic::Alerts => crate::config::ALERTS_SUFFIX,
            Topic::Partials(_) => partials,
            Topic::Journal => journal,
            Topic::Claims(_) => &format!("claims.{stream}"),
            Topic::Verdicts => &format!("verdicts.{stream}"),
        };
        format!("{deployment}.{suffix}")
    }
}

pub struct ProducerRecord<'a> {
    pub topic: Topic,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub headers: &'a [Header],
}

struct Entry {
    topic: Topic,
    key: Option<Range<usize>>,
    value: Range<usize>,
    headers: Vec<Header>,
}

#[derive(Default)]
pub struct Outbox {
    /// The claims and the verdicts are of this stream.
    pub stream: String,
    buffer: Vec<u8>,
    entries: Vec<Entry>,
}

impl Outbox {
    pub fn of_stream(stream: &str) -> Outbox {
        Outbox { stream: stream.into(), ..Outbox::default() }
    }

    pub fn push(&mut self, topic: Topic, key: Option<&[u8]>, value: &[u8]) {
        self.push_with_headers(topic, key, value, Vec::new());
    }

    pub fn push_journal_entry(&mut self, (key, value): JournalEntry) {
        self.push(Topic::Journal, Some(key.as_bytes()), value.as_bytes());
    }

    pub fn push_message(&mut self, message: Message) {
        message.encode(|partition, bytes| self.push(Topic::Partials(partition), None, bytes));
    }

    pub fn push_with_headers(&mut self, topic: Topic, key: Option<&[u8]>, value: &[u8], headers: Vec<Header>) {
        let mut append = |bytes: &[u8]| {
            self.buffer.extend_from_slice(bytes);
            self.buffer.len() - bytes.len()..self.buffer.len()
        };
        let (key, value) = (key.map(&mut append), append(value));
        self.entries.push(Entry { topic, key, value, headers });
    }

    pub fn iter(&self) -> impl Iterator<Item = ProducerRecord<'_>> {
        self.entries.iter().map(|entry| ProducerRecord {
            topic: entry.topic,
            key: entry.key.clone().map(|key| &self.buffer[key]),
            value: &self.buffer[entry.value.clone()],
            headers: &entry.headers,
        })
    }

    /// Counts what the Kafka client will spend on each record too.
    pub fn bytes(&self) -> usize {
        self.buffer.len() + self.entries.len() * 256
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Leaves room for the next records.
    pub fn take(&mut self) -> Outbox {
        let next = Outbox {
            stream: self.stream.clone(),
            buffer: Vec::with_capacity(next_capacity(self.buffer.len(), self.buffer.capacity())),
            entries: Vec::with_capacity(next_capacity(self.entries.len(), self.entries.capacity())),
        };
        std::mem::replace(self, next)
    }

    pub fn clear(&mut self) {
        self.buffer.clear();
        self.entries.clear();
    }
}
