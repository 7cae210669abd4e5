//! The two stages wired together in memory, for one partition.
//!
//! The output is what it would be if each event were a batch of its own. Events are still folded in batches, which are
//! cut wherever the difference could be seen.

use crate::config::{Config, Stream};
use crate::effect::RejectedEvent;
use crate::format::{Checkpoint, Message};
use crate::ingest::{Ingest, PartitionStart, Record, Report};
use crate::position::{NO_HEADERS, Offset, Partition};
use crate::publish::Publisher;
use crate::time::{Span, Time};
use crate::window::{Assigner, ResultRecord};

/// A batch of this size has a table that stays in the processor's cache.
const MAX_BATCH_BYTES: usize = 4 << 20;

pub enum Replayed<'a> {
    Result(ResultRecord<'a>),
    /// The record, as JSON.
    TooLate(&'a [u8]),
}

pub struct Replay {
    pub(super) ingest: Ingest,
    publisher: Publisher,
    /// For each window, the watermark at which it may next fire.
    next_firing: Vec<Time>,
}

impl Replay {
    pub fn new(config: &Config, stream: &Stream) -> Replay {
        let topic = &stream.topics[0];
        let start = PartitionStart::new(Partition::new(topic, 0), Offset(0), Checkpoint::default());
        let ingest = Ingest::new(config, stream, vec![(topic.clone(), 1)], vec![start])
            .without_stores()
            .with_windows_apart()
            .reading_json()
            .judging_alone();
        let next_firing = vec![Time::MIN; ingest.windows.len()];
        Replay { ingest, publisher: Publisher::default(), next_firing }
    }

    /// Takes every record to be of this one of the stream's topics.
    pub(super) fn of_topic(config: &Config, stream: &Stream, topic: &str) -> Replay {
        let mut stream = stream.clone();
        stream.topics = vec![topic.to_owned()];
        Replay::new(config, &stream)
    }

    /// Hands each result and too-late record that the record causes to `print`. It is stamped with `now`.
    #[inline]
    pub fn push(
        &mut self,
        offset: Offset,
        record: &[u8],
        now: Time,
        print: &mut impl FnMut(Replayed<'_>),
    ) -> Vec<RejectedEvent> {
        let before = self.ingest.sources[0].checkpoint.watermark;
        let rejected = self.ingest.accept(
            0,
            &Record { offset, timestamp: Some(now), key: None, value: Some(record), headers: NO_HEADERS },
            now,
        );
        if !rejected.is_empty() && !self.ingest.had_list {
            return rejected;
        }
        if !self.ingest.outbox().is_empty() {
            self.ingest.outbox().iter().for_each(|late| print(Replayed::TooLate(late.value)));
            self.ingest.outbox().clear();
        }
        let watermark = self.ingest.sources[0].checkpoint.watermark;
        let is_visible = self.ingest.windows.iter().zip(&self.next_firing).any(|(window, next)| {
            // A late event can join a session that is still being folded, so the two must be merged in order.
            let joins = matches!(window.assigner, Assigner::Session(_))
                && window.earliest_end.is_some_and(|end| Some(end) <= before);
            joins || watermark >= Some(*next) || window.folder.bytes() >= MAX_BATCH_BYTES
        });
        if is_visible || self.ingest.had_list {
            self.flush(print);
        } else if let Some(due) = watermark {
            for index in 0..self.ingest.windows.len() {
                let Some(news) = self.ingest.windows[index].take_correction(due) else { continue };
                let message = Message { header: self.ingest.header(due), windows: [news].into() };
                self.publisher.apply(message, &mut |output| print(Replayed::Result(output)));
            }
        }
        rejected
    }

    /// The end of input makes every window final.
    pub fn finish(mut self, print: &mut impl FnMut(Replayed<'_>)) -> Report {
        let source = &mut self.ingest.sources[0];
        source.checkpoint.watermark = Some(Time::MAX);
        source.announce();
        let mut report = Report::default();
        (report.ledger, report.fields) = (source.checkpoint.ledger, source.findings.fields().clone());
        source.findings.take_news().for_each(|finding| report.add(&source.partition, finding));
        self.flush(print);
        report
    }

    fn flush(&mut self, print: &mut impl FnMut(Replayed<'_>)) {
        let watermark = self.ingest.sources[0].checkpoint.watermark;
        // There is no wall clock to space running values by, so event time stands in for it.
        let now = watermark.unwrap_or(Time::MIN);
        if let Some(message) = self.ingest.take_message(now) {
            self.publisher.apply(message, &mut |output| print(Replayed::Result(output)));
        }
        let Some(watermark) = watermark else { return };
        for (window, next) in self.ingest.windows.iter().zip(&mut self.next_firing) {
            let rules = window.rules();
            let after = |delay: Span| window.assigner.end_after(watermark - delay) + delay;
            let early = self.publisher.next_early(&rules.name).unwrap_or(Time::MAX);
            *next = after(Span::ZERO).min(after(rules.allowed_lateness)).min(early);
        }
    }
}
