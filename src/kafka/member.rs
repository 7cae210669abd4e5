//! A consumer in a group, whose rebalances wait for the worker.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList, bindings};

use super::client::{REQUEST_TIMEOUT, SESSION_TIMEOUT, Settings, Witness, blocking, commits, partition_list};
use super::fetch::RecordQueue;
use super::producer::{Transactions, claim_id};
use super::{Commit, Committer, Member, Rebalance, Receiver, Seat};
use crate::position::{Offset, Partition};
use crate::{Error, Result};

const GATHER_EVERY: Duration = Duration::from_secs(1);

const LARGEST_USUAL_BATCH: usize = 1 << 20;

const CONSUMER: &[(&str, &str)] = &[
    // Only this protocol lets a client choose how soon it is given up for dead.
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "roundrobin"),
    SESSION_TIMEOUT,
    ("heartbeat.interval.ms", "300"),
    ("topic.metadata.refresh.interval.ms", "5000"),
    ("isolation.level", "read_committed"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("fetch.wait.max.ms", "200"),
    // Shorter than a fetch takes, or the partitions fall out of step and the first ones get all the room.
    ("fetch.queue.backoff.ms", "1"),
    ("fetch.error.backoff.ms", "100"),
    ("queued.min.messages", "20000"),
];

#[derive(Default)]
struct Decisions {
    witness: Witness,
    pending: Mutex<VecDeque<Rebalance>>,
    is_closing: AtomicBool,
}

impl ClientContext for Decisions {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.witness.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}

impl ConsumerContext for Decisions {
    /// Only takes note. The group waits until the client assigns or unassigns.
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        if self.is_closing.load(Ordering::Relaxed) {
            consumer.unassign().ok();
            return;
        }
        let decision = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let mut partitions: Vec<_> =
                list.elements().iter().map(|one| Partition::new(one.topic(), one.partition())).collect();
            partitions.sort();
            Rebalance::Assigned(partitions)
        } else {
            Rebalance::Revoked { lost: consumer.assignment_lost() }
        };
        self.pending.lock().expect("no holder panics").push_back(decision);
    }
}

struct Assignment {
    partitions: Vec<Partition>,
    /// The generation in which these partitions were given. The broker refuses commits that name an older one.
    generation: Arc<ConsumerGroupMetadata>,
    /// New for each assignment, so that a successor can fence it without harming this worker's next one.
    transactional_id: String,
}

pub struct GroupMember {
    records: RecordQueue,
    consumer: BaseConsumer<Decisions>,
    settings: Settings,
    group: String,
    assignment: Option<Assignment>,
    gathered: Instant,
}

impl GroupMember {
    pub fn join(settings: &Settings, group: &str, topics: &[String], seat: Seat) -> Result<GroupMember> {
        // Partitions are dealt out in the order of these ids, so every worker gets one before any gets two.
        let id = format!("tidemark-{:03}", seat.rank);
        // A fetch with no room for every partition would read a backlog a few at a time, which keeps more windows open.
        let [total, share] =
            [seat.fetch_bytes, (seat.fetch_bytes / seat.partitions).clamp(16 << 10, LARGEST_USUAL_BATCH)]
                .map(|bytes| bytes.to_string());
        let queued_kib = (seat.fetch_bytes * 3 / 2 / 1024).to_string();
        let own = [
            ("queued.max.messages.kbytes", queued_kib.as_str()),
            ("group.id", group),
            ("client.id", &id),
            ("fetch.max.bytes", &total),
            ("max.partition.fetch.bytes", &share),
        ];
        let consumer: BaseConsumer<_> = settings.create(&[CONSUMER, &own].concat(), Decisions::default())?;
        let topics: Vec<&str> = topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).map_err(|error| settings.failed(error))?;
        Ok(GroupMember {
            records: RecordQueue::new(consumer.client().native_client()),
            consumer,
            settings: settings.clone(),
            group: group.to_owned(),
            assignment: None,
            gathered: Instant::now(),
        })
    }

    fn assignment(&self) -> Result<&Assignment> {
        self.assignment.as_ref().ok_or_else(|| Error::Stale("this worker's place in its group has lapsed".into()))
    }

    /// `None` if the client has been put out of the group. A commit with no generation would not be checked at all.
    fn generation(&self) -> Option<ConsumerGroupMetadata> {
        let metadata = self.consumer.group_metadata()?;
        // SAFETY: the client is alive and in a group, and the copy is destroyed once.
        let generation = unsafe {
            let copy = bindings::rd_kafka_consumer_group_metadata(self.consumer.client().native_ptr());
            let generation = bindings::rd_kafka_consumer_group_metadata_generation_id(copy);
            bindings::rd_kafka_consumer_group_metadata_destroy(copy);
            generation
        };
        (generation >= 0).then_some(metadata)
    }

    fn gather(&mut self) {
        let partitions = self.assignment.as_ref().map_or(&[][..], |assignment| &assignment.partitions);
        self.records.gather(self.consumer.client().native_client(), partitions);
        self.gathered = Instant::now();
    }

    fn failed(&self, error: KafkaError) -> Error {
        self.consumer.context().witness.explain(&self.settings, error)
    }
}

#[async_trait(?Send)]
impl Member for GroupMember {
    fn poll(&mut self) -> Result<Option<Rebalance>> {
        if self.gathered.elapsed() > GATHER_EVERY {
            self.gather();
        }
        self.consumer.context().witness.drain(&self.consumer)?;
        let decision = self.consumer.context().pending.lock().expect("no holder panics").pop_front();
        if let Some(Rebalance::Assigned(partitions)) = &decision {
            self.assignment = self.generation().map(|generation| Assignment {
                partitions: partitions.clone(),
                generation: generation.into(),
                transactional_id: format!("{}.{:016x}", self.group, fastrand::u64(..)),
            });
            // The group has its answer now. Where to read from takes the stores to tell, and they may be down.
            self.consumer.assign(&TopicPartitionList::new()).map_err(|error| self.failed(error))?;
        }
        Ok(decision)
    }

    fn release(&mut self) -> Result<()> {
        self.assignment = None;
        self.consumer.unassign().map_err(|error| self.failed(error))
    }

    async fn take_over(&mut self, mut owners: Vec<String>) -> Result<Arc<dyn Committer>> {
        let Assignment { generation, transactional_id, .. } = self.assignment()?;
        owners.retain(|owner| owner != transactional_id && owner.starts_with(&self.group));
        let claim = |id: String| {
            let settings = self.settings.clone();
            blocking(move || claim_id(&settings, &id))
        };
        let predecessors = owners.into_iter().map(|owner| async {
            let sender = claim(owner).await?;
            tokio::task::spawn_blocking(move || drop(sender));
            Ok(())
        });
        let (sender, _) =
            tokio::try_join!(claim(transactional_id.clone()), futures::future::try_join_all(predecessors))?;
        Ok(Arc::new(Transactions {
            sender: sender.into(),
            id: transactional_id.clone(),
            generation: generation.clone(),
        }))
    }

    async fn committed(&mut self) -> Result<Vec<Option<Commit>>> {
        let partitions = &self.assignment()?.partitions;
        let list = partition_list(partitions.iter().map(|partition| (partition, rdkafka::Offset::Invalid)));
        let found = self.consumer.committed_offsets(list, REQUEST_TIMEOUT);
        found.and_then(|found| commits(&found, partitions)).map_err(|error| match error {
            // The broker has only just answered, and it withholds offsets that a transaction may still change.
            KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut) => self.settings.failed(format!(
                "an open transaction seems to hold the offsets of {}; if that lasts for minutes, look for it with \
                 `kafka-transactions.sh find-hanging`, and read \"Where it ends\" in the guarantees before you abort it",
                self.group
            )),
            other => self.failed(other),
        })
    }

    fn seek(&mut self, offsets: &[Option<Offset>]) -> Result<()> {
        let wanted = self.assignment()?.partitions.iter().zip(offsets);
        let list = partition_list(
            wanted.filter_map(|(partition, offset)| Some((partition, rdkafka::Offset::Offset((*offset)?.0)))),
        );
        self.gather();
        self.consumer.assign(&list).map_err(|error| self.failed(error))?;
        // Assigning stops the old fetchers in the background, which undoes the gathering. This call queues behind that.
        self.consumer.assignment().map_err(|error| self.failed(error))?;
        self.gather();
        Ok(())
    }

    async fn read(&mut self, wait: Duration, most: usize, receiver: &mut Receiver<'_>) -> Result<()> {
        let partitions = self.assignment.as_ref().map_or(&[][..], |assignment| &assignment.partitions);
        self.records.read(wait, most, partitions, receiver)
    }
}

impl Drop for GroupMember {
    fn drop(&mut self) {
        let decisions = self.consumer.context();
        decisions.is_closing.store(true, Ordering::Relaxed);
        // Also answers a rebalance that is waiting.
        self.consumer.unassign().ok();
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(5));
            }
        }
    }
}
