//! Asks the broker whether its log still holds what was read from it.
//!
//! A replica that is elected without all records gives their offsets to new ones, under a higher leader epoch. The
//! client notices that only while it fetches, or when it seeks to an offset whose epoch it is told.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{TopicPartitionList, bindings as c};

use super::client::{ErrorRecorder, REQUEST_TIMEOUT, SESSION_TIMEOUT, blocking, partition_list};
use super::fetch::RecordQueue;
use super::{Broker, Cluster, OffsetSpec, ReadSoFar};
use crate::Result;
use crate::position::Partition;

const MAX_CHECK: Duration = Duration::from_secs(20);

const CHECKER: &[(&str, &str)] = &[
    SESSION_TIMEOUT,
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    // Only the first record of each partition matters.
    ("max.partition.fetch.bytes", "16384"),
    ("queued.min.messages", "1"),
    ("fetch.queue.backoff.ms", "1"),
    ("fetch.wait.max.ms", "10"),
];

impl Cluster {
    pub(super) async fn find_truncated(&self, reads: Vec<ReadSoFar>) -> Result<Vec<Partition>> {
        let suspects = self.ask("", move |observer| under_new_leaders(observer, reads)).await?;
        if suspects.is_empty() {
            return Ok(Vec::new());
        }
        let settings = self.settings.clone();
        let broken = blocking(move || {
            // The client wants a group to assign partitions, but this one never joins or commits.
            let group = format!("{}.reader", settings.deployment);
            let checker =
                Arc::new(settings.create(&[CHECKER, &[("group.id", &group)]].concat(), ErrorRecorder::default())?);
            let broken = not_continued(&checker, suspects).map_err(|error| checker.context().explain(&settings, error));
            // Closing takes a tenth of a second, which nobody should wait for.
            std::thread::spawn(move || drop(checker));
            broken
        })
        .await?;
        if broken.is_empty() {
            return Ok(Vec::new());
        }
        // An offset that retention has passed gives the same error, and that loss is reported in its own words.
        let partitions: Vec<_> = broken.iter().map(|read| read.partition.clone()).collect();
        let starts = self.offsets(&partitions, OffsetSpec::Start).await?;
        let kept = broken.into_iter().zip(starts).filter(|(read, start)| *start <= read.last.offset.next());
        Ok(kept.map(|(read, _)| read.partition).collect())
    }
}

/// A log is only truncated when its leader epoch rises, so one request usually clears all partitions.
fn under_new_leaders(observer: &BaseConsumer<ErrorRecorder>, mut reads: Vec<ReadSoFar>) -> KafkaResult<Vec<ReadSoFar>> {
    let ends = partition_list(reads.iter().map(|read| (&read.partition, rdkafka::Offset::End)));
    let ends = observer.offsets_for_times(ends, REQUEST_TIMEOUT)?;
    reads.retain(|read| {
        // SAFETY: the entry belongs to a list that is alive.
        let epoch = unsafe { c::rd_kafka_topic_partition_get_leader_epoch(entry(&ends, &read.partition)) };
        epoch != read.last.leader_epoch
    });
    Ok(reads)
}

/// Returns those whose log does not go on from the last record that was read to the offset that is next.
fn not_continued(checker: &Arc<BaseConsumer<ErrorRecorder>>, reads: Vec<ReadSoFar>) -> KafkaResult<Vec<ReadSoFar>> {
    let with_queue = |read: ReadSoFar| {
        let queue = RecordQueue::new(checker.clone());
        queue.gather(std::slice::from_ref(&read.partition));
        (read, queue)
    };
    let places =
        partition_list(reads.iter().map(|read| (&read.partition, rdkafka::Offset::Offset(read.last.offset.next().0))));
    for read in &reads {
        // SAFETY: the entry belongs to a list that is alive.
        unsafe { c::rd_kafka_topic_partition_set_leader_epoch(entry(&places, &read.partition), read.last.leader_epoch) }
    }
    let mut open: Vec<_> = reads.into_iter().map(with_queue).collect();
    checker.assign(&partition_list(open.iter().map(|(read, _)| (&read.partition, rdkafka::Offset::End))))?;
    checker.seek_partitions(places, REQUEST_TIMEOUT)?.elements().iter().try_for_each(|place| place.error())?;

    let (mut broken, deadline) = (Vec::new(), Instant::now() + MAX_CHECK);
    while let Some((read, mut queue)) = open.pop() {
        let (code, offset) = loop {
            if let Some(first) = queue.next_code_and_offset(Duration::from_millis(100)) {
                break first;
            } else if Instant::now() > deadline {
                return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut));
            }
        };
        match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET => broken.push(read),
            // The offsets up to `next` held only markers and aborted records when they were passed.
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR if offset < read.next => broken.push(read),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR | RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF => {}
            other => return Err(KafkaError::MessageConsumption(other.into())),
        }
    }
    Ok(broken)
}

/// The crate has no accessors for an entry's leader epoch.
fn entry(list: &TopicPartitionList, partition: &Partition) -> *mut c::rd_kafka_topic_partition_t {
    let topic = std::ffi::CString::new(partition.topic.as_str()).expect("a checked topic name");
    // SAFETY: the list and the name are alive.
    let entry = unsafe { c::rd_kafka_topic_partition_list_find(list.ptr(), topic.as_ptr(), partition.number) };
    assert!(!entry.is_null(), "the list was made from this partition");
    entry
}
