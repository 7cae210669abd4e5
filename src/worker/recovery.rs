//! Fetches what decides where ingest starts, from Kafka and Redis, and sets the analyzers' fences there.

use std::ops::Range;

use super::names::ingest_group;
use super::services::Services;
use super::stage::Assignment;
use super::verdicts::{VerdictFeed, verdict_offset};
use crate::analyzer::{FenceStart, RemovedPartitions};
use crate::backfill::{Table, Takeover};
use crate::config::{Analyzer, Stream};
use crate::format::{Checkpoint, Committed, Ending, Journal, JournalEntry};
use crate::ingest::{Arrival, PartitionStart, complete_without};
use crate::kafka::OffsetSpec;
use crate::position::{Offset, Partition, TopicMetadata};
use crate::time::Time;
use crate::window::Among;
use crate::{Error, Result};

pub struct Recovery<'a> {
    pub services: &'a Services,
    pub stream: &'a Stream,
    pub journal: &'a Journal,
}

impl Recovery<'_> {
    /// Also returns what the first commit must add to the journal.
    pub async fn starts(
        &self,
        assignment: Assignment<'_, Checkpoint>,
    ) -> Result<(Vec<PartitionStart>, Vec<JournalEntry>)> {
        let Assignment { topics, partitions, committed } = assignment;
        let (broker, group) = (&*self.services.broker, ingest_group(&self.services.config, &self.stream.name));
        let (log_starts, log_ends) = tokio::try_join!(
            broker.offsets(partitions, OffsetSpec::Start),
            broker.offsets(partitions, OffsetSpec::End)
        )?;
        let (first_counts, entry) = self.journal.first_partition_counts(&group, topics);
        self.services.write_journal(entry).await?;

        let mut starts = Vec::new();
        for (index, (partition, committed)) in partitions.iter().zip(committed).enumerate() {
            let log = log_starts[index]..log_ends[index];
            let start = match committed {
                Some(committed) => self.resume(partition, log, committed).await?,
                None => {
                    self.journal.ensure_never_begun(&group, topics, partition)?;
                    let arrival = if first_counts.get(&partition.topic) > Some(&(partition.number as u32)) {
                        Arrival::WithDeployment { start: self.start_by_time(partition).await? }
                    } else {
                        Arrival::AddedLater { lowest_watermark: self.lowest_watermark(&group, topics).await? }
                    };
                    let mut start = PartitionStart::fresh(partition.clone(), log, self.stream, arrival);
                    // No claim is made on a partition before its first commit.
                    if self.stream.dedupe.is_some() {
                        start.checkpoint.first_verdict =
                            Some(verdict_offset(self.services, &self.stream.name, OffsetSpec::End).await?);
                    }
                    start
                }
            };
            starts.push(PartitionStart { findings: self.journal.findings(&self.stream.name, partition), ..start });
        }
        let removed = self.removed(&group, topics).await?;
        for analyzer in self.services.config.analyzers_of(self.stream) {
            self.set_fences(analyzer, topics, &mut starts, &removed).await?;
        }
        self.recall_dead_letters(&mut starts).await?;
        let entries = self.take_over(&group, topics, &mut starts).await?;
        Ok((starts, entries))
    }

    async fn start_by_time(&self, partition: &Partition) -> Result<Option<(Time, Offset)>> {
        let (now, name) = (self.services.now(), &self.stream.name);
        let Some(time) = self.stream.start.time(now) else { return Ok(None) };
        if time > now {
            return Err(Error::Refused(format!(
                "the `start` of the stream `{name}` is {time}, which is in the future; write an earlier time, or \"latest\""
            )));
        }
        let offset = self.services.broker.offsets(std::slice::from_ref(partition), OffsetSpec::Time(time)).await?[0];
        tracing::info!("{partition} starts at offset {offset}, where its records' timestamps reach {time}");
        Ok(Some((time, offset)))
    }

    async fn take_over(
        &self,
        group: &str,
        topics: &[TopicMetadata],
        starts: &mut [PartitionStart],
    ) -> Result<Vec<JournalEntry>> {
        let Recovery { services, stream, journal } = *self;
        let mut stream_clock = None;
        if services.config.backfills_of(stream) > 0 {
            let commits = services.committed::<Checkpoint>(group, &TopicMetadata::all_partitions(topics)).await?;
            stream_clock = commits.iter().flatten().filter_map(|commit| commit.state.clock).max();
        }
        let tables = &Table::all(&services.config, stream, journal);
        for table in tables.iter().filter(|table| table.asks_too_late_for_backfill(stream, journal)) {
            let (kind, name) = (if table.is_window() { "window" } else { "series" }, &table.name);
            tracing::warn!(
                "`backfill` does nothing for the {kind} `{name}`, which was added without it; give it a new name, or run `tidemark drop {kind} {name}`"
            );
        }
        let takeover = Takeover { stream, journal, tables, stream_clock, now: services.now() };
        let entry = |start: &mut PartitionStart| {
            let (known, feeding) = (journal.feeding(&stream.name, &start.partition), takeover.feeding(start));
            if feeding.is_deduped()
                && feeding.deduped_since.is_some()
                && known.as_ref().is_none_or(|known| !known.is_deduped())
            {
                tracing::info!(
                    "`dedupe` holds for {} from offset {} on",
                    start.partition,
                    feeding.dedupe_switches[feeding.dedupe_switches.len() - 1]
                );
            }
            (known.as_ref() != Some(&feeding)).then(|| Journal::feeding_entry(&stream.name, &start.partition, &feeding))
        };
        Ok(starts.iter_mut().filter_map(entry).collect())
    }

    /// Starts to follow the verdicts from the first that any of these partitions needs.
    pub async fn verdicts(&self, starts: &[PartitionStart]) -> Result<Option<VerdictFeed>> {
        let (services, stream, mut firsts) = (self.services, &self.stream.name, Vec::new());
        for start in starts.iter().filter(|start| start.needs_verdicts()) {
            let known = start.checkpoint.first_verdict;
            firsts.push(match known.filter(|_| start.rebuilt().is_empty()) {
                Some(offset) => offset,
                None => {
                    let since = start.judged_since(self.stream).map_or(OffsetSpec::Start, OffsetSpec::Time);
                    verdict_offset(services, stream, since).await?.min(known.unwrap_or(Offset(i64::MAX)))
                }
            });
        }
        let Some(from) = firsts.into_iter().min() else { return Ok(None) };
        VerdictFeed::start(services, stream, from, starts.iter().map(|start| start.committed).collect()).await.map(Some)
    }

    async fn resume(
        &self,
        partition: &Partition,
        log: Range<Offset>,
        committed: Committed<Checkpoint>,
    ) -> Result<PartitionStart> {
        let horizon = self.stream.horizon(self.services.now());
        let mut start = PartitionStart::resumed(partition.clone(), log, (committed.next, committed.state), horizon)?;
        let lost = start.lost();
        if !lost.is_empty() {
            let loss = format!(
                "offsets {} to {} of {partition} were deleted before they were read",
                lost.start,
                lost.end.0 - 1
            );
            if !self.services.options.accept_loss {
                return Err(Error::Refused(format!("{loss}; to go on without them, run once with --accept-loss")));
            }
            tracing::warn!("{loss}; going on without them");
            let stamp = self.services.broker.oldest_timestamp(partition).await?.unwrap_or_else(|| self.services.now());
            start.accept_loss(stamp + self.stream.max_future);
        }
        Ok(start)
    }

    async fn lowest_watermark(&self, group: &str, topics: &[TopicMetadata]) -> Result<Option<Time>> {
        let commits = self.services.committed::<Checkpoint>(group, &TopicMetadata::all_partitions(topics)).await?;
        let lowest = Among::All.lowest(commits.iter().flatten().map(|commit| commit.state.partition_watermark()));
        Ok(lowest.and_then(|lowest| lowest.watermark))
    }

    /// Returns the partitions of topics that were taken out of the stream.
    async fn removed(&self, group: &str, topics: &[TopicMetadata]) -> Result<Vec<(Partition, Ending)>> {
        let (now, partitions) = (self.services.now(), self.journal.removed(group, topics));
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let commits = self.services.committed::<Checkpoint>(group, &partitions).await?;
        let (unknown, horizon) = ((Offset(i64::MAX), Some(now + self.stream.max_future)), self.stream.horizon(now));
        let mut removed = Vec::new();
        for (partition, committed) in partitions.into_iter().zip(commits) {
            let seen =
                committed.map(|Committed { next, state, .. }| (next, state.history_at(next, horizon).digest.newest));
            let (ending, entry) = self.journal.ending((group, &partition), seen, unknown);
            self.services.write_journal(entry).await?;
            removed.push((partition, ending));
        }
        Ok(removed)
    }

    async fn set_fences(
        &self,
        analyzer: &Analyzer,
        topics: &[TopicMetadata],
        starts: &mut [PartitionStart],
        removed: &[(Partition, Ending)],
    ) -> Result<()> {
        let (store, owned) = (&self.services.analyzers[&analyzer.name], starts.len());
        let own = starts.iter().map(|start| &start.partition);
        let partitions: Vec<_> = own.chain(removed.iter().map(|(partition, _)| partition)).cloned().collect();
        let fences = store.fences(topics, &partitions, self.journal.last_reset(&analyzer.name)).await?;
        let fence_start = |(start, &found): (&mut PartitionStart, _)| FenceStart {
            partition: start.partition.clone(),
            topic_id: TopicMetadata::id_of(topics, &start.partition).into(),
            found,
            start: start.add_analyzer(analyzer, found),
            committed: start.committed,
        };
        let fence_starts: Vec<_> = starts.iter_mut().zip(&fences).map(fence_start).collect();
        let complete_from =
            complete_without(removed.iter().map(|(_, ending)| *ending).zip(fences[owned..].iter().copied()));
        store
            .adopt(&fence_starts, &RemovedPartitions { partitions: partitions[owned..].to_vec(), complete_from })
            .await?;
        let behind: i64 = fence_starts.iter().map(|fence| (fence.committed.0 - fence.start.0).max(0)).sum();
        if behind > 0 {
            tracing::info!("rebuilding the analyzer `{}` from {behind} records", analyzer.name);
        }
        Ok(())
    }

    async fn recall_dead_letters(&self, starts: &mut [PartitionStart]) -> Result<()> {
        let mut starts: Vec<_> = starts.iter_mut().filter(|start| start.needs_dead_letters()).collect();
        let Some(since) = starts.iter().map(|start| start.judged_since(self.stream)).min() else { return Ok(()) };
        let (since, among) = (
            since.map_or(OffsetSpec::Start, OffsetSpec::Time),
            starts.iter().map(|start| (start.partition.clone(), start.rebuilt())),
        );
        let found = self.services.broker.dead_letters(&self.stream.name, among.collect(), since).await?;
        starts.iter_mut().zip(found).for_each(|(start, dead)| start.dead = dead);
        Ok(())
    }
}
