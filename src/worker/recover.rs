//! Works out where ingest starts, from the checkpoints in Kafka and the fences in Redis.

use super::driver::Assignment;
use super::journal::Journal;
use super::services::{Services, ingest_group};
use super::{Committed, commit};
use crate::analyzer::Adoption;
use crate::config::{Analyzer, Start, Stream};
use crate::kafka::{Place, TopicFacts};
use crate::position::{Offset, Partition};
use crate::stage::{Checkpoint, Claim, Ledger, Silence};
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
                Some(Committed { next, state, .. }) => self.carry_on(partition, next, state, (start, end))?,
                None => {
                    self.journal.ensure_never_begun(&group, topics, partition)?;
                    let is_added = partition.number as u32 >= founders.get(&partition.topic).copied().unwrap_or(0);
                    let first = if self.stream.start == Start::Latest && !is_added { end } else { start };
                    let watermark = if is_added { self.lowest_watermark(&group, topics).await? } else { None };
                    (first, Checkpoint { first, watermark, ..Checkpoint::default() })
                }
            };
            let findings = self.journal.findings(&self.stream.name, partition);
            claims.push(Claim { findings, ..Claim::new(partition.clone(), next, checkpoint) });
        }
        for analyzer in self.services.config.analyzers_of(self.stream) {
            self.adopt(analyzer, topics, &mut claims, &starts).await?;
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
        let Some(clock) = claims.iter().map(|claim| claim.checkpoint.clock).min() else { return Ok(()) };
        let analyzers = self.services.config.analyzers_of(self.stream);
        let since = clock.and_then(|clock| analyzers.map(|analyzer| self.needed_since(analyzer, clock)).min());
        let among = claims.iter().map(|claim| (claim.partition.clone(), claim.rebuilt())).collect();
        let found = self.services.broker.dead_letters(among, since.map_or(Place::Start, Place::Time)).await?;
        claims.iter_mut().zip(found).for_each(|(claim, dead)| claim.dead = dead);
        Ok(())
    }

    /// No event is later than its record's timestamp by more than `max_future`, so older records hold none that is kept.
    fn needed_since(&self, analyzer: &Analyzer, clock: Time) -> Time {
        clock - analyzer.keep - analyzer.bucket - self.stream.max_future
    }

    fn carry_on(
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
        if next < start {
            let lost = format!("offsets {next} to {} of {partition} were deleted before they were read", start.0 - 1);
            if !self.services.options.accept_loss {
                return Err(Error::Refused(format!("{lost}; to go on without them, run once with --accept-loss")));
            }
            tracing::warn!("{lost}; going on without them");
            checkpoint.ledger.lost += (start.0 - next.0) as u64;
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
        starts: &[Offset],
    ) -> Result<()> {
        let fenced = &self.services.analyzers[&analyzer.name];
        let partitions: Vec<_> = claims.iter().map(|claim| claim.partition.clone()).collect();
        let fences = fenced.fences(topics, &partitions, self.journal.last_reset(&analyzer.name)).await?;
        let mut adoptions = Vec::new();
        for ((claim, found), log_start) in claims.iter_mut().zip(fences).zip(starts) {
            let applied = found.unwrap_or(claim.checkpoint.first);
            let (start, complete_from) = if applied >= claim.committed {
                (applied, None)
            } else {
                self.replay_from(analyzer, claim, applied, *log_start).await?
            };
            let topic_id = TopicFacts::id_of(topics, &claim.partition).to_owned();
            adoptions.push(Adoption {
                partition: claim.partition.clone(),
                topic_id,
                found,
                start,
                committed: claim.committed,
                complete_from,
            });
            claim.fences.push(start);
        }
        fenced.adopt(&adoptions).await?;
        let behind: i64 = adoptions.iter().map(|adoption| (adoption.committed.0 - adoption.start.0).max(0)).sum();
        if behind > 0 {
            tracing::info!("rebuilding the analyzer `{}` from {behind} records", analyzer.name);
        }
        Ok(())
    }

    /// Also returns the time from which the replay is complete, if records that it needs may be gone.
    async fn replay_from(
        &self,
        analyzer: &Analyzer,
        claim: &Claim,
        applied: Offset,
        log_start: Offset,
    ) -> Result<(Offset, Option<Time>)> {
        let (broker, max_future) = (&self.services.broker, self.stream.max_future);
        let needed = match claim.checkpoint.clock {
            Some(clock) => {
                let since = self.needed_since(analyzer, clock);
                broker.offsets(std::slice::from_ref(&claim.partition), Place::Time(since)).await?[0]
            }
            None => log_start,
        };
        let start = needed.max(applied).min(claim.committed);
        if applied >= log_start || needed > log_start {
            return Ok((start, None));
        }
        let by_stamp =
            broker.oldest_timestamp(&claim.partition).await?.unwrap_or_else(|| self.services.now()) + max_future;
        let by_events =
            if claim.checkpoint.ledger.lost > 0 { Some(Time::MAX) } else { claim.checkpoint.newest.map(Time::next) };
        Ok((start, by_events.map(|by_events| by_events.min(by_stamp))))
    }
}
