//! Works out where ingest starts, from the checkpoints in Kafka and the fences in Redis.

use super::driver::Assignment;
use super::journal::{Ending, Journal};
use super::services::{Services, ingest_group};
use super::{Committed, commit};
use crate::analyzer::{Adoption, Removed};
use crate::config::{Analyzer, Start, Stream};
use crate::kafka::{Place, TopicFacts};
use crate::position::{Offset, Partition};
use crate::stage::{Checkpoint, Claim, History, Ledger, Silence};
use crate::time::Time;
use crate::{Error, Result};

pub struct Recovery<'a> {
    pub services: &'a Services,
    pub stream: &'a Stream,
    pub journal: &'a Journal,
}

impl Recovery<'_> {
    pub async fn claims(&self, assignment: Assignment<'_, Checkpoint>) -> Result<Vec<Claim>> {
        let Assignment { topics, partitions, committed } = assignment;
        let (broker, group) = (&*self.services.broker, ingest_group(&self.services.config, &self.stream.name));
        let (starts, ends) =
            tokio::try_join!(broker.offsets(partitions, Place::Start), broker.offsets(partitions, Place::End))?;
        let founders = self.journal.founders(broker, &group, topics).await?;

        let mut claims = Vec::new();
        for (index, (partition, committed)) in partitions.iter().zip(committed).enumerate() {
            let (start, end) = (starts[index], ends[index]);
            let (next, checkpoint) = match committed {
                Some(Committed { next, state, .. }) => self.carry_on(partition, next, state, (start, end)).await?,
                None => {
                    self.journal.ensure_never_begun(&group, topics, partition)?;
                    let is_added = partition.number as u32 >= founders.get(&partition.topic).copied().unwrap_or(0);
                    let first = if self.stream.start == Start::Latest && !is_added { end } else { start };
                    let watermark = if is_added { self.lowest_watermark(&group, topics).await? } else { None };
                    (first, Checkpoint { first, watermark, ..Checkpoint::default() })
                }
            };
            let findings = self.journal.findings(&self.stream.name, partition);
            claims.push(Claim { findings, log_start: start, ..Claim::new(partition.clone(), next, checkpoint) });
        }
        let removed = self.removed(&group, topics).await?;
        for analyzer in self.services.config.analyzers_of(self.stream) {
            self.adopt(analyzer, topics, &mut claims, &removed).await?;
        }
        self.recall_dead_letters(&mut claims).await?;
        Ok(claims)
    }

    async fn recall_dead_letters(&self, claims: &mut [Claim]) -> Result<()> {
        let has_dead = |Ledger { dead, dead_elements, .. }: Ledger| dead + dead_elements > 0;
        let mut claims: Vec<_> = claims
            .iter_mut()
            .filter(|claim| has_dead(claim.checkpoint.ledger) && !claim.rebuilt().is_empty())
            .collect();
        // A letter is written after the events before it were read, and none of those was far ahead of its time.
        let newest_before = claims.iter().map(|claim| claim.rebuild_start()?.digest.newest);
        let Some(newest_before) = newest_before.min() else { return Ok(()) };
        let since = newest_before.map_or(Place::Start, |newest| Place::Time(newest - self.stream.max_future));
        let among = claims.iter().map(|claim| (claim.partition.clone(), claim.rebuilt())).collect();
        let found = self.services.broker.dead_letters(&self.stream.name, among, since).await?;
        claims.iter_mut().zip(found).for_each(|(claim, dead)| claim.dead = dead);
        Ok(())
    }

    /// The partitions of topics that were taken out of the stream.
    async fn removed(&self, group: &str, topics: &[TopicFacts]) -> Result<Vec<(Partition, Ending)>> {
        let (broker, partitions) = (&*self.services.broker, self.journal.removed(group, topics));
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let commits = Committed::<Checkpoint>::decode_all(&partitions, &broker.committed(group, &partitions).await?)?;
        let (unknown, mut removed) =
            ((Offset(i64::MAX), Some(self.services.now() + self.stream.max_future)), Vec::new());
        for (partition, committed) in partitions.into_iter().zip(commits) {
            let seen = committed.map(|Committed { next, state, .. }| (next, self.history(next, &state).digest.newest));
            let ending = self.journal.ending(broker, (group, &partition), seen, unknown).await?;
            removed.push((partition, ending));
        }
        Ok(removed)
    }

    /// A checkpoint of version 1 has none.
    fn history(&self, next: Offset, checkpoint: &Checkpoint) -> History {
        let newest = checkpoint.newest.filter(|_| checkpoint.history.is_empty());
        let newest = newest.map(|newest| newest.min(self.stream.horizon(self.services.now())));
        newest.map_or(checkpoint.history.clone(), |newest| History::of_count(next, checkpoint.ledger.accepted, newest))
    }

    async fn carry_on(
        &self,
        partition: &Partition,
        next: Offset,
        mut checkpoint: Checkpoint,
        (start, end): (Offset, Offset),
    ) -> Result<(Offset, Checkpoint)> {
        if next > end {
            return Err(Error::Refused(format!(
                "{partition} ends at offset {end}, before the committed {next}: Kafka has lost records that were counted; {}",
                commit::START_AFRESH
            )));
        }
        checkpoint.history = self.history(next, &checkpoint);
        if next < start {
            let lost = format!("offsets {next} to {} of {partition} were deleted before they were read", start.0 - 1);
            if !self.services.options.accept_loss {
                return Err(Error::Refused(format!("{lost}; to go on without them, run once with --accept-loss")));
            }
            tracing::warn!("{lost}; going on without them");
            checkpoint.ledger.lost += (start.0 - next.0) as u64;
            let stamp = self.services.broker.oldest_timestamp(partition).await?.unwrap_or_else(|| self.services.now());
            checkpoint.history.note_loss(start, stamp + self.stream.max_future);
        }
        // A backlog must hold the windows back before any other partition's can publish them.
        if next < end {
            checkpoint.silence = Silence::Active;
        }
        Ok((next.max(start), checkpoint))
    }

    /// A partition that is added starts here, so that it takes no window back that may be final.
    async fn lowest_watermark(&self, group: &str, topics: &[TopicFacts]) -> Result<Option<Time>> {
        let partitions = TopicFacts::all_partitions(topics);
        let committed = Committed::<Checkpoint>::decode_all(
            &partitions,
            &self.services.broker.committed(group, &partitions).await?,
        )?;
        Ok(committed.into_iter().flatten().map(|committed| committed.state.watermark).min().flatten())
    }

    /// A fence that is ahead stays, and the analyzer skips up to it. One that is behind or missing gets a replay.
    async fn adopt(
        &self,
        analyzer: &Analyzer,
        topics: &[TopicFacts],
        claims: &mut [Claim],
        removed: &[(Partition, Ending)],
    ) -> Result<()> {
        let fenced = &self.services.analyzers[&analyzer.name];
        let own = claims.iter().map(|claim| &claim.partition);
        let partitions: Vec<_> = own.chain(removed.iter().map(|(partition, _)| partition)).cloned().collect();
        let fences = fenced.fences(topics, &partitions, self.journal.last_reset(&analyzer.name)).await?;
        let mut adoptions = Vec::new();
        for (claim, &found) in claims.iter_mut().zip(&fences) {
            let Checkpoint { first, clock, history, .. } = &claim.checkpoint;
            let needed = clock.and_then(|clock| history.start_for((clock - analyzer.keep).floor(analyzer.bucket)));
            let start = found.max(needed).unwrap_or(*first);
            let (partition, topic_id) = (claim.partition.clone(), TopicFacts::id_of(topics, &claim.partition).into());
            adoptions.push(Adoption { partition, topic_id, found, start, committed: claim.committed });
            claim.fences.push(start);
        }
        let lacking = removed.iter().zip(&fences[claims.len()..]).filter(|((_, (end, _)), fence)| **fence < Some(*end));
        let complete_from = lacking.filter_map(|((_, (_, newest)), _)| newest.map(Time::next)).max();
        fenced.adopt(&adoptions, &Removed { partitions: partitions[claims.len()..].to_vec(), complete_from }).await?;
        let behind: i64 = adoptions.iter().map(|adoption| (adoption.committed.0 - adoption.start.0).max(0)).sum();
        if behind > 0 {
            tracing::info!("rebuilding the analyzer `{}` from {behind} records", analyzer.name);
        }
        Ok(())
    }
}
