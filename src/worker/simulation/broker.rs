//! Kafka: logs with open transactions in them, producer epochs, and groups that rebalance eagerly.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::world::{Link, Sabotage, World};
use crate::effect::{DeadLetters, Outbox, Topic};
use crate::format::PARTIAL_PARTITIONS;
use crate::kafka::{
    Broker, Committer, ConsumerRecord, ConsumerSpec, Delivery, Member, MemberDescription, OffsetSpec, ReadSoFar,
    Rebalance, RecordHandler, TakeOver,
};
use crate::position::{Commit, Offset, Partition, TopicMetadata};
use crate::time::Time;
use crate::{Error, Result};

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Entry {
    /// `None` for a transaction's marker, and for an aborted record.
    value: Option<Vec<u8>>,
    timestamp: Time,
    /// The producer whose open transaction it is in.
    open: Option<String>,
}

#[derive(Default)]
struct Log {
    start: usize,
    entries: Vec<Entry>,
}

#[derive(Default)]
struct Producer {
    epoch: u32,
    began: Option<Instant>,
    offsets: Vec<(String, Partition, Commit)>,
    journal: Vec<(String, String)>,
}

#[derive(Default)]
struct Group {
    generation: u32,
    is_rebalancing: bool,
    /// Each with its last heartbeat, and its partitions unless it has released them.
    members: BTreeMap<u32, (Instant, Option<Vec<Partition>>)>,
    commits: BTreeMap<Partition, Commit>,
}

#[derive(Default)]
pub struct Kafka {
    logs: BTreeMap<Partition, Log>,
    producers: BTreeMap<String, Producer>,
    groups: BTreeMap<String, Group>,
    pub journal: Vec<(String, String)>,
    members_ever: u32,
}

fn facts(name: &str) -> TopicMetadata {
    let partitions = if name == "input" { super::PARTITIONS as u32 } else { PARTIAL_PARTITIONS as u32 };
    TopicMetadata { name: name.to_owned(), id: name.to_owned(), partitions, replicas: 1 }
}

impl Kafka {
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

    pub fn is_consumed(&self) -> bool {
        let committed = |partition| {
            self.groups.values().find_map(|group| group.commits.get(partition)).map(|commit| commit.offset.0)
        };
        let mut consumed =
            self.logs.iter().filter(|(partition, _)| ["input", "sim.partials"].contains(&partition.topic.as_str()));
        self.producers.values().all(|producer| producer.began.is_none())
            && consumed.all(|(partition, log)| committed(partition) == Some(log.entries.len() as i64))
    }

    /// Returns the offsets that went back.
    fn end_transaction(&mut self, id: &str, commit: bool) -> Vec<String> {
        let producer = self.producers.entry(id.to_owned()).or_default();
        let (offsets, journal) = (std::mem::take(&mut producer.offsets), std::mem::take(&mut producer.journal));
        if producer.began.take().is_none() {
            return Vec::new();
        }
        self.journal.extend(journal.into_iter().filter(|_| commit));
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
            (before.offset > offset)
                .then(|| format!("the commit of {partition} went back from {} to {offset}", before.offset))
        });
        went_back.collect()
    }

    fn bump_epoch(&mut self, id: &str) -> u32 {
        self.end_transaction(id, false);
        let producer = self.producers.get_mut(id).unwrap();
        producer.epoch += 1;
        producer.epoch
    }

    fn expire_transactions(&mut self) {
        let is_overdue =
            |producer: &Producer| producer.began.is_some_and(|began| began.elapsed() > TRANSACTION_TIMEOUT);
        while let Some(id) = self.producers.iter().find(|(_, producer)| is_overdue(producer)).map(|(id, _)| id.clone())
        {
            self.bump_epoch(&id);
        }
    }

    fn committed(&self, group: &str, partitions: &[Partition]) -> Vec<Option<Commit>> {
        partitions.iter().map(|partition| self.groups.get(group)?.commits.get(partition).cloned()).collect()
    }
}

#[async_trait]
impl Broker for Link {
    fn join(&self, group: &str, topics: &[String], _: ConsumerSpec) -> Result<Box<dyn Member>> {
        let all = TopicMetadata::all_partitions(&[facts(&topics[0])]);
        Ok(Box::new(Consumer {
            link: self.clone(),
            group: group.to_owned(),
            all,
            id: None,
            held: None,
            positions: Vec::new(),
            was_cut_short: false,
        }))
    }

    async fn topics(&self, names: &[String]) -> Result<Vec<TopicMetadata>> {
        Ok(names.iter().map(|name| facts(name)).collect())
    }

    async fn offsets(&self, partitions: &[Partition], place: OffsetSpec) -> Result<Vec<Offset>> {
        let partitions = partitions.to_vec();
        self.request("Kafka", move |world| {
            let offset = |log: &Log| match place {
                OffsetSpec::Start => log.start,
                OffsetSpec::End => log.entries.len(),
                OffsetSpec::Time(time) => log.entries.partition_point(|entry| entry.timestamp < time).max(log.start),
            };
            Ok(partitions
                .iter()
                .map(|partition| Offset(world.kafka.logs.get(partition).map_or(0, offset) as i64))
                .collect())
        })
        .await
    }

    async fn oldest_timestamp(&self, _: &Partition) -> Result<Option<Time>> {
        unreachable!("the input loses nothing to retention here")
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

    /// These logs lose no records.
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

    /// As if they had all expired.
    async fn dead_letters(
        &self,
        _: &str,
        among: Vec<(Partition, Range<Offset>)>,
        _: OffsetSpec,
    ) -> Result<Vec<DeadLetters>> {
        Ok(vec![DeadLetters::default(); among.len()])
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

struct Consumer {
    link: Link,
    group: String,
    all: Vec<Partition>,
    id: Option<u32>,
    /// The generation, and the partitions that it gave.
    held: Option<(u32, Vec<Partition>)>,
    /// For each partition that is being read: the next offset, and whether its end has been reported.
    positions: Vec<Option<(usize, bool)>>,
    /// Whether the last read left records that were fetched, which the next need not wait for.
    was_cut_short: bool,
}

#[async_trait(?Send)]
impl Member for Consumer {
    fn poll(&mut self) -> Result<Option<Rebalance>> {
        if !self.link.reaches("Kafka") {
            return Ok(None);
        }
        let kafka = &mut self.link.world().kafka;
        kafka.expire_transactions();
        let group = kafka.groups.entry(self.group.clone()).or_default();
        let before = group.members.len();
        group.members.retain(|_, (heartbeat, _)| heartbeat.elapsed() < SESSION_TIMEOUT);
        group.is_rebalancing |= group.members.len() < before;
        let Some(id) = self.id.filter(|id| group.members.contains_key(id)) else {
            if self.held.is_some() {
                return Ok(Some(Rebalance::Revoked { lost: true }));
            }
            kafka.members_ever += 1;
            (self.id, group.is_rebalancing) = (Some(kafka.members_ever), true);
            group.members.insert(kafka.members_ever, (Instant::now(), None));
            return Ok(None);
        };
        group.members.get_mut(&id).unwrap().0 = Instant::now();
        if group.is_rebalancing && group.members.values().all(|(_, partitions)| partitions.is_none()) {
            (group.generation, group.is_rebalancing) = (group.generation + 1, false);
            let count = group.members.len();
            for (index, (_, partitions)) in group.members.values_mut().enumerate() {
                *partitions = Some(self.all.iter().skip(index).step_by(count).cloned().collect());
            }
        }
        Ok(match (&self.held, &group.members[&id].1) {
            (Some(_), _) => group.is_rebalancing.then_some(Rebalance::Revoked { lost: false }),
            (None, Some(partitions)) => {
                Some(Rebalance::Assigned(self.held.insert((group.generation, partitions.clone())).1.clone()))
            }
            (None, None) => None,
        })
    }

    fn refusal(&self) -> Option<&'static str> {
        None
    }

    fn release(&mut self) -> Result<()> {
        (self.held, self.positions) = (None, Vec::new());
        let mut world = self.link.world();
        if let Some(member) = world.kafka.groups.get_mut(&self.group).and_then(|group| group.members.get_mut(&self.id?))
        {
            member.1 = None;
        }
        Ok(())
    }

    fn take_over(&self, owners: Vec<String>) -> Result<TakeOver> {
        let (member, (generation, partitions)) = (self.id.unwrap(), self.held.clone().unwrap());
        let (link, group) = (self.link.clone(), self.group.clone());
        let id = format!("{group}.{member}.{generation}");
        let (own_id, own_group) = (id.clone(), group.clone());
        let fence = move |world: &mut World| {
            for owner in owners.iter().filter(|_| world.sabotage != Some(Sabotage::NoTransactionFencing)) {
                world.kafka.bump_epoch(owner);
            }
            Ok(world.kafka.bump_epoch(&own_id))
        };
        let settled_commits = move |world: &mut World| {
            let mut pending = world.kafka.producers.values().flat_map(|producer| &producer.offsets);
            if pending.any(|(_, partition, _)| partitions.contains(partition)) {
                return Err(Error::unavailable("Kafka", "the simulation", "a transaction is open"));
            }
            Ok(world.kafka.committed(&own_group, &partitions))
        };
        Ok(Box::pin(async move {
            let epoch = link.request("Kafka", fence).await?;
            let commits = link.request("Kafka", settled_commits).await?;
            Ok((Arc::new(SimulatedCommitter { epoch, link, id, group, member, generation }) as _, commits))
        }))
    }

    fn seek(&mut self, offsets: &[Option<Offset>]) -> Result<()> {
        self.positions = offsets.iter().map(|offset| offset.map(|offset| (offset.0 as usize, false))).collect();
        Ok(())
    }

    async fn read(&mut self, wait: Duration, mut most: usize, receiver: &mut RecordHandler<'_>) -> Result<()> {
        // Longer than asked for, which is allowed, and makes for fewer turns.
        let pause = self.link.world().random.u32(5..10);
        let has_fetched = std::mem::take(&mut self.was_cut_short);
        sleep((wait * pause).min(Duration::from_millis(if has_fetched { 1 } else { 200 }))).await;
        if !self.link.reaches("Kafka") {
            return Ok(());
        }
        for (index, (partition, position)) in
            self.held.iter().flat_map(|(_, held)| held).zip(&mut self.positions).enumerate()
        {
            let Some((next, has_ended)) = position else { continue };
            let (entries, is_end) = {
                let World { kafka, random, .. } = &mut *self.link.world();
                let (start, entries) = kafka.logs.get(partition).map_or((0, &[][..]), |log| (log.start, &log.entries));
                if *next < start {
                    return Err(Error::Stale("the offset is out of range".into()));
                }
                let stable = entries[*next..].iter().take_while(|entry| entry.open.is_none()).count();
                let count = stable.min(random.usize(0..12));
                (entries[*next..][..count].to_vec(), count == stable)
            };
            for Entry { value, timestamp, .. } in &entries {
                if let Some(value) = value {
                    let record = ConsumerRecord {
                        offset: Offset(*next as i64),
                        leader_epoch: 0,
                        timestamp: Some(*timestamp),
                        key: None,
                        value: Some(value),
                        headers: &Vec::new,
                    };
                    receiver(index, Delivery::Record(record))?;
                    most -= 1;
                }
                (*next, *has_ended) = (*next + 1, false);
                if most == 0 {
                    self.was_cut_short = true;
                    return Ok(());
                }
            }
            if is_end && !std::mem::replace(has_ended, true) {
                receiver(index, Delivery::End(Offset(*next as i64)))?;
            }
        }
        Ok(())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !std::thread::panicking()
            && !self.link.is_dead()
            && let Some((group, id)) = self.link.world().kafka.groups.get_mut(&self.group).zip(self.id)
        {
            group.is_rebalancing |= group.members.remove(&id).is_some();
        }
    }
}

#[derive(Clone)]
struct SimulatedCommitter {
    link: Link,
    id: String,
    epoch: u32,
    group: String,
    member: u32,
    generation: u32,
}

impl SimulatedCommitter {
    async fn step(
        &self,
        effect: impl FnOnce(&mut World, &SimulatedCommitter) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let this = self.clone();
        let fenced = move |world: &mut World| {
            if world.kafka.producers[&this.id].epoch != this.epoch {
                return Err(Error::Stale("the producer is fenced".into()));
            }
            effect(world, &this)
        };
        self.link.request("Kafka", fenced).await
    }
}

#[async_trait]
impl Committer for SimulatedCommitter {
    fn owner(&self) -> &str {
        &self.id
    }

    async fn commit(&self, outbox: Outbox, offsets: Vec<(Partition, Commit)>) -> Result<()> {
        self.step(move |world, this| {
            let now = world.now();
            world.kafka.producers.get_mut(&this.id).unwrap().began = Some(Instant::now());
            for record in outbox.iter() {
                if record.topic == Topic::Journal {
                    let entry = [record.key.unwrap(), record.value].map(|text| str::from_utf8(text).unwrap().into());
                    world.kafka.producers.get_mut(&this.id).unwrap().journal.push(entry.into());
                    continue;
                }
                let number = if let Topic::Partials(number) = record.topic { number } else { 0 };
                world.kafka.append(
                    Partition::new(&record.topic.name("sim"), number),
                    Some(record.value.to_vec()),
                    now,
                    Some(this.id.clone()),
                );
            }
            Ok(())
        })
        .await?;
        self.step(move |world, this| {
            let group = &world.kafka.groups[&this.group];
            let is_current = group.generation == this.generation && group.members.contains_key(&this.member);
            if !is_current && world.sabotage != Some(Sabotage::NoTransactionFencing) {
                return Err(Error::Stale("the generation is illegal".into()));
            }
            let offsets = offsets.into_iter().map(|(partition, commit)| (this.group.clone(), partition, commit));
            world.kafka.producers.get_mut(&this.id).unwrap().offsets = offsets.collect();
            Ok(())
        })
        .await?;
        self.step(|world, this| {
            world.violations.extend(world.kafka.end_transaction(&this.id, true));
            Ok(())
        })
        .await
    }
}
