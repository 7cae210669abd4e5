//! Reading a topic outside any group, committed records only.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{ErrorRecorder, REQUEST_TIMEOUT, SESSION_TIMEOUT, Settings, partition_list};
use super::fetch::{RECORDS_A_READ, RecordQueue};
use super::{ConsumerRecord, Delivery};
use crate::position::{Offset, Partition};
use crate::{Error, Result};

pub struct Reader {
    records: RecordQueue<ErrorRecorder>,
    consumer: Arc<BaseConsumer<ErrorRecorder>>,
    settings: Settings,
    partitions: Vec<Partition>,
    /// The partitions, by index, that are not yet read to where they ended at the start.
    unfinished: HashMap<usize, Offset>,
    waits_for_transactions: bool,
}

impl Reader {
    pub(super) fn new(
        settings: &Settings,
        partitions: Vec<Partition>,
        from: &[Offset],
        ends: &[Offset],
    ) -> Result<Reader> {
        // The client wants a group to assign partitions, but this one never joins or commits.
        let group = format!("{}.reader", settings.deployment);
        let own = [
            ("group.id", group.as_str()),
            SESSION_TIMEOUT,
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "earliest"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "100"),
        ];
        let consumer = Arc::<BaseConsumer<_>>::new(settings.create(&own, ErrorRecorder::default())?);
        let records = RecordQueue::new(consumer.clone());
        records.gather(&partitions);
        let list = partition_list(partitions.iter().zip(from.iter().map(|offset| rdkafka::Offset::Offset(offset.0))));
        consumer.assign(&list).map_err(|error| settings.failed(error))?;
        let unfinished = ends.iter().copied().enumerate().filter(|(index, end)| from[*index] < *end).collect();
        Ok(Reader {
            records,
            consumer,
            settings: settings.clone(),
            partitions,
            unfinished,
            waits_for_transactions: true,
        })
    }

    /// Makes each partition end where its first open transaction begins.
    pub fn until_open_transaction(self) -> Reader {
        Reader { waits_for_transactions: false, ..self }
    }

    /// Whether all that the topic held at the start has been read.
    pub fn is_at_end(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Delivers what has arrived, waiting a moment if there is nothing. Returns whether there was anything.
    pub fn read(&mut self, mut each: impl FnMut(&Partition, &ConsumerRecord<'_>) -> Result<()>) -> Result<bool> {
        self.consumer.context().drain(&self.consumer)?;
        let mut any = false;
        let read =
            self.records.read(Duration::from_millis(100), RECORDS_A_READ, &self.partitions, &mut |index, delivery| {
                any = true;
                let position = match delivery {
                    Delivery::Record(record) => {
                        each(&self.partitions[index], &record).map(|()| record.offset.next())?
                    }
                    Delivery::End(offset) if self.waits_for_transactions => offset,
                    Delivery::End(_) => Offset(i64::MAX),
                };
                if self.unfinished.get(&index).is_some_and(|end| position >= *end) {
                    self.unfinished.remove(&index);
                }
                Ok(())
            });
        match read {
            Err(Error::Stale(cause)) => Err(self.settings.failed(cause)),
            other => other.map(|_| any),
        }
    }

    /// Reads to the end, or until `each` breaks. A broker that sends nothing for long is an error.
    pub fn read_all(mut self, mut each: impl FnMut(&Partition, &ConsumerRecord<'_>) -> ControlFlow<()>) -> Result<()> {
        let (mut heard, mut flow) = (Instant::now(), ControlFlow::Continue(()));
        while !self.is_at_end() && flow.is_continue() {
            let any = self.read(|partition, record| {
                if flow.is_continue() {
                    flow = each(partition, record);
                }
                Ok(())
            })?;
            if any {
                heard = Instant::now();
            } else if heard.elapsed() > 2 * REQUEST_TIMEOUT {
                let silence = KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut);
                return Err(self.consumer.context().explain(&self.settings, silence));
            }
        }
        self.close();
        Ok(())
    }

    /// Closing takes a tenth of a second, which nobody should wait for.
    pub fn close(self) {
        let Reader { records, consumer, .. } = self;
        drop(records);
        std::thread::spawn(move || drop(consumer));
    }
}
