//! Kafka: logs with open transactions in them, producer epochs, and groups that rebalance eagerly.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use tokio::sync::mpsc::{Receiver, channel};
use tokio::time::{Instant, sleep};

use super::consumer::Consumer;
use super::world::Link;
use crate::Result;
use crate::effect::{DeadLetters, Outbox, ProducerRecord, Topic, origin_of_dead_letter};
use crate::format::CLAIM_PARTITIONS;
use crate::kafka::{Appender, Broker, ConsumerSpec, Followed, Member, MemberDescription, OffsetSpec, ReadSoFar};
use crate::position::{Commit, Header, Offset, Partition, TopicMetadata};
use crate::time::Time;

const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

/// The value and the headers.
type DeadLetter = (Vec<u8>, Vec<Header>);

#[derive(Clone)]
pub struct Entry {
    /// `None` for a transaction's marker, and for an aborted record.
    pub value: Option<Vec<u8>>,
    pub timestamp: Time,
    /// The producer whose open transaction it is in.
    pub open: Option<String>,
}

#[derive(Default)]
pub struct Log {
    pub start: usize,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub struct Producer {
    pub epoch: u32,
    pub began: Option<Instant>,
    pub offsets: Vec<(String, Partition, Commit)>,
    pub journal: Vec<(String, String)>,
    pub dead_letters: Vec<DeadLetter>,
}

#[derive(Default)]
pub struct Group {
    pub generation: u32,
    pub is_rebalancing: bool,
    /// Each member has its last heartbeat, and its partitions unless it has released them.
    pub members: BTreeMap<u32, (Instant, Option<Vec<Partition>>)>,
    pub commits: BTreeMap<Partition, Commit>,
}

#[derive(Default)]
pub struct Kafka {
    pub logs: BTreeMap<Partition, Log>,
    pub producers: BTreeMap<String, Producer>,
    pub groups: BTreeMap<String, Group>,
    pub journal: Vec<(String, String)>,
    pub dead_letters: Vec<DeadLetter>,
    /// If so, a rebuild cannot find out which records were dead letters.
    pub hides_dead_letters: bool,
    pub has_lost_records: bool,
    pub may_compact: bool,
    pub members_ever: u32,
    /// The internal topic has this many partitions.
    pub publishers: u32,
}

impl Kafka {
    pub fn facts(&self, name: &str) -> TopicMetadata {
        let partitions = match name {
            "input" => super::PARTITIONS as u32,
            "sim.partials" => self.publishers,
            _ => CLAIM_PARTITIONS as u32,
        };
        TopicMetadata { name: name.to_owned(), id: name.to_owned(), partitions, replicas: 1 }
    }

    pub fn append(&mut self, partition: Partition, value: Option<Vec<u8>>, timestamp: Time, open: Option<String>) {
        self.logs.entry(partition).or_default().entries.push(Entry { value, timestamp, open });
    }

    pub fn values(&self, topic: &str) -> impl Iterator<Item = &[u8]> {
        self.logs
            .get(&Partition::new(topic, 0))
            .into_iter()
            .flat_map(|log| &log.entries)
            .filter_map(|entry| entry.value.as_deref())
    }

    pub fn commits(&self, group: &str) -> impl Iterator<Item = (&Partition, &Commit)> {
        self.groups.get(group).into_iter().flat_map(|group| &group.commits)
    }

    /// Whether the group has committed all of the topic, and no transaction is open.
    pub fn is_consumed(&self, group: &str, topic: &str) -> bool {
        let is_read = |(partition, log): (&Partition, &Log)| {
            self.commits(group).any(|(one, commit)| one == partition && commit.offset.0 == log.entries.len() as i64)
        };
        self.producers.values().all(|producer| producer.began.is_none())
            && self.logs.iter().filter(|(partition, _)| partition.topic == topic).all(is_read)
    }

    /// Retention or compaction takes records of one input partition that all these groups have committed.
    pub fn lose_records(&mut self, groups: &[String], random: &mut Rng) {
        let partition = Partition::new("input", random.i32(0..super::PARTITIONS as i32));
        let committed = |group: &String| Some(self.groups.get(group)?.commits.get(&partition)?.offset.0 as usize);
        let Some(end) = groups.iter().map(committed).min().flatten() else { return };
        let Some(log) = self.logs.get_mut(&partition).filter(|log| log.start < end) else { return };
        let victim = random.usize(log.start..end);
        if random.bool() {
            log.start = victim + 1
        } else {
            log.entries[victim].value = None
        }
        self.has_lost_records = true;
    }

    /// Returns the offsets that went back.
    pub fn end_transaction(&mut self, id: &str, commit: bool) -> Vec<String> {
        let producer = self.producers.entry(id.to_owned()).or_default();
        let (offsets, journal) = (std::mem::take(&mut producer.offsets), std::mem::take(&mut producer.journal));
        let dead_letters = std::mem::take(&mut producer.dead_letters);
        if producer.began.take().is_none() {
            return Vec::new();
        }
        self.journal.extend(journal.into_iter().filter(|_| commit));
        self.dead_letters.extend(dead_letters.into_iter().filter(|_| commit));
        for log in self.logs.values_mut() {
            let mut marker = None;
            for entry in log.entries.iter_mut().filter(|entry| entry.open.as_deref() == Some(id)) {
                entry.open = None;
                entry.value.take_if(|_| !commit);
                marker = Some(Entry { value: None, timestamp: entry.timestamp, open: None });
            }
            log.entries.extend(marker);
        }
        let went_back = offsets.into_iter().filter(|_| commit).filter_map(|(group, partition, commit)| {
            let (offset, before) =
                (commit.offset, self.groups.get_mut(&group)?.commits.insert(partition.clone(), commit)?);
            // A backfill goes back for each table that is added.
            (before.offset > offset && !group.contains(".backfill."))
                .then(|| format!("the commit of {partition} went back from {} to {offset}", before.offset))
        });
        went_back.collect()
    }

    pub fn bump_epoch(&mut self, id: &str) -> u32 {
        self.end_transaction(id, false);
        let producer = self.producers.get_mut(id).unwrap();
        producer.epoch += 1;
        producer.epoch
    }

    pub fn expire_transactions(&mut self) {
        let is_overdue =
            |producer: &Producer| producer.began.is_some_and(|began| began.elapsed() > TRANSACTION_TIMEOUT);
        while let Some(id) = self.producers.iter().find(|(_, producer)| is_overdue(producer)).map(|(id, _)| id.clone())
        {
            self.bump_epoch(&id);
        }
    }

    pub fn committed(&self, group: &str, partitions: &[Partition]) -> Vec<Option<Commit>> {
        partitions.iter().map(|partition| self.groups.get(group)?.commits.get(partition).cloned()).collect()
    }
}

#[async_trait]
impl Broker for Link {
    fn join(&self, group: &str, topics: &[String], _: ConsumerSpec) -> Result<Box<dyn Member>> {
        Ok(Box::new(Consumer::new(self.clone(), group, &topics[0])))
    }

    async fn topics(&self, names: &[String]) -> Result<Vec<TopicMetadata>> {
        Ok(names.iter().map(|name| self.world().kafka.facts(name)).collect())
    }

    async fn offsets(&self, partitions: &[Partition], place: OffsetSpec) -> Result<Vec<Offset>> {
        let partitions = partitions.to_vec();
        self.request("Kafka", move |world| {
            let offset = |log: &Log| match place {
                OffsetSpec::Start => log.start,
                OffsetSpec::End => log.entries.len(),
                OffsetSpec::Time(time) => {
                    log.entries.iter().take_while(|entry| entry.timestamp < time).count().max(log.start)
                }
            };
            let of = |partition: &Partition| match partition.topic.as_str() {
                "sim.journal" => world.kafka.journal.len(),
                _ => world.kafka.logs.get(partition).map_or(0, offset),
            };
            Ok(partitions.iter().map(|partition| Offset(of(partition) as i64)).collect())
        })
        .await
    }

    /// The records' timestamps have nothing to do with their events' times here.
    async fn oldest_timestamp(&self, _: &Partition) -> Result<Option<Time>> {
        Ok(None)
    }

    async fn may_be_compacted(&self, _: &str) -> Result<bool> {
        Ok(self.world().kafka.may_compact)
    }

    async fn follow(&self, log: &Partition, from: Offset) -> Result<Receiver<Result<Followed>>> {
        let mut end = Some(self.offsets(std::slice::from_ref(log), OffsetSpec::End).await?[0].0 as usize);
        let (link, log, mut next, (sender, receiver)) = (self.clone(), log.clone(), from.0 as usize, channel(4));
        tokio::spawn(async move {
            while !sender.is_closed() {
                let entry = link.world().kafka.logs.get(&log).and_then(|log| log.entries.get(next).cloned());
                let followed = match entry.filter(|entry| entry.open.is_none() && link.reaches("Kafka")) {
                    _ if end.take_if(|end| next >= *end).is_some() => Some(Followed::CaughtUp),
                    Some(Entry { value, .. }) => {
                        next += 1;
                        value.map(|value| Followed::Record(Offset(next as i64 - 1), value))
                    }
                    None => {
                        sleep(Duration::from_millis(100)).await;
                        None
                    }
                };
                if let Some(followed) = followed {
                    sender.send(Ok(followed)).await.ok();
                }
            }
        });
        Ok(receiver)
    }

    async fn committed(&self, group: &str, partitions: &[Partition]) -> Result<Vec<Option<Commit>>> {
        let (group, partitions) = (group.to_owned(), partitions.to_vec());
        self.request("Kafka", move |world| Ok(world.kafka.committed(&group, &partitions))).await
    }

    async fn readable_ends(&self, partitions: &[Partition]) -> Result<Vec<Offset>> {
        let partitions = partitions.to_vec();
        self.request("Kafka", move |world| {
            let end = |log: &Log| log.entries.iter().take_while(|entry| entry.open.is_none()).count() as i64;
            Ok(partitions.iter().map(|partition| Offset(world.kafka.logs.get(partition).map_or(0, end))).collect())
        })
        .await
    }

    async fn members(&self, group: &str) -> Result<Vec<MemberDescription>> {
        let world = self.world();
        let members = world.kafka.groups.get(group).into_iter().flat_map(|group| &group.members);
        let facts = members.map(|(id, (_, partitions))| MemberDescription {
            client_id: id.to_string(),
            host: "the simulation".into(),
            partitions: partitions.clone().unwrap_or_default(),
            is_foreign: false,
        });
        Ok(facts.collect())
    }

    /// No leader is elected uncleanly here.
    async fn truncated(&self, _: Vec<ReadSoFar>) -> Result<Vec<Partition>> {
        Ok(Vec::new())
    }

    async fn trim(&self, partition: &Partition, offset: Offset) -> Result<()> {
        let partition = partition.clone();
        self.request("Kafka", move |world| {
            let log = world.kafka.logs.entry(partition).or_default();
            log.start = log.start.max(offset.0 as usize);
            Ok(())
        })
        .await
    }

    async fn dead_letters(
        &self,
        stream: &str,
        among: Vec<(Partition, Range<Offset>)>,
        _: OffsetSpec,
    ) -> Result<Vec<DeadLetters>> {
        let kafka = &self.world().kafka;
        let known = kafka.dead_letters.iter().filter(|_| !kafka.hides_dead_letters);
        let origins: Vec<_> = known.filter_map(|(_, headers)| origin_of_dead_letter(headers, stream)).collect();
        let letters = |(partition, range): (Partition, Range<Offset>)| {
            let own = origins.iter().filter(|(from, offset, _)| *from == partition && range.contains(offset));
            let places = own.map(|(_, offset, element)| (*offset, *element)).collect();
            DeadLetters { places, are_all: !kafka.hides_dead_letters }
        };
        Ok(among.into_iter().map(letters).collect())
    }

    async fn appender(&self, _: &str) -> Result<Arc<dyn Appender>> {
        Ok(Arc::new(self.clone()))
    }

    async fn journal(&self) -> Result<Vec<(String, String)>> {
        self.request("Kafka", |world| Ok(world.kafka.journal.clone())).await
    }

    async fn write_journal(&self, entries: Vec<(String, String)>) -> Result<()> {
        self.request("Kafka", move |world| {
            world.kafka.journal.extend(entries);
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Appender for Link {
    /// It takes two requests, so that a crash can come between any two records. Nothing fences it.
    async fn append(&self, outbox: Outbox) -> Result<()> {
        let record = |record: ProducerRecord<'_>| {
            let number = if let Topic::Claims(number) = record.topic { number } else { 0 };
            (Partition::new(&record.topic.of_stream("sim", &outbox.stream), number), record.value.to_vec())
        };
        let mut first: Vec<_> = outbox.iter().map(record).collect();
        let second = first.split_off(self.world().random.usize(..first.len()));
        for records in [first, second] {
            self.request("Kafka", move |world| {
                let now = world.now();
                records.into_iter().for_each(|(log, value)| world.kafka.append(log, Some(value), now, None));
                Ok(())
            })
            .await?;
        }
        Ok(())
    }
}
