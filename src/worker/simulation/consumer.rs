//! A consumer in a simulated group, and its transactions.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::broker::Entry;
use super::world::{Link, Sabotage, World};
use crate::effect::{Outbox, Topic};
use crate::kafka::{Committer, ConsumerRecord, Delivery, Member, Rebalance, RecordHandler, TakeOver};
use crate::position::{Commit, NO_HEADERS, Offset, Partition, TopicMetadata};
use crate::{Error, Result};

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

pub struct Consumer {
    link: Link,
    group: String,
    topic: String,
    id: Option<u32>,
    /// The generation, and the partitions that it gave.
    held: Option<(u32, Vec<Partition>)>,
    /// For each partition that is being read: the next offset, and whether its end has been reported.
    positions: Vec<Option<(usize, bool)>>,
    /// Whether the last read left records that were fetched, which the next need not wait for.
    was_cut_short: bool,
}

impl Consumer {
    pub fn new(link: Link, group: &str, topic: &str) -> Consumer {
        Consumer {
            link,
            group: group.to_owned(),
            topic: topic.to_owned(),
            id: None,
            held: None,
            positions: Vec::new(),
            was_cut_short: false,
        }
    }
}

#[async_trait(?Send)]
impl Member for Consumer {
    fn poll(&mut self) -> Result<Option<Rebalance>> {
        if !self.link.reaches("Kafka") {
            return Ok(None);
        }
        let kafka = &mut self.link.world().kafka;
        kafka.expire_transactions();
        let topic = kafka.facts(&self.topic);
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
            let (count, all) = (group.members.len(), TopicMetadata::all_partitions(&[topic]));
            for (index, (_, partitions)) in group.members.values_mut().enumerate() {
                *partitions = Some(all.iter().skip(index).step_by(count).cloned().collect());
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
        // A read may wait longer than it was asked to, which makes for fewer turns.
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
                        timestamp: Some(*timestamp).filter(|stamp| stamp.millis() >= 0),
                        key: None,
                        value: Some(value),
                        headers: NO_HEADERS,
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
                if record.topic == Topic::Dead {
                    let letter = (
                        record.value.to_vec(),
                        record.headers().map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
                    );
                    world.kafka.producers.get_mut(&this.id).unwrap().dead_letters.push(letter);
                    continue;
                }
                let number = if let Topic::Partials(number) = record.topic { number } else { 0 };
                world.kafka.append(
                    Partition::new(&record.topic.of_stream("sim", &outbox.stream), number),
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
