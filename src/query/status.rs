//! Where a deployment stands, as its committed offsets tell. It needs no worker to be running.

use serde::Serialize;

use super::Queries;
use super::past::{DedupeStatus, TableStatus};
use crate::Result;
use crate::config::Stream;
use crate::effect::Topic;
use crate::format::{Checkpoint, Committed, FindingsDelta, Journal, Ledger, PublishState};
use crate::ingest::{Ingest, Notice, Report, by_offset};
use crate::kafka::{Broker, OffsetSpec};
use crate::position::{Offset, Partition, TopicMetadata};
use crate::time::Time;
use crate::window::{Among, PartitionWatermark, Silence};
use crate::worker::{ingest_group, partial_partitions, publish_group};

#[derive(Default, Serialize)]
pub struct Status {
    pub partitions: Vec<PartitionStatus>,
    pub streams: Vec<StreamStatus>,
    pub problems: Vec<ProblemStatus>,
    pub windows: Vec<TableStatus>,
    pub series: Vec<TableStatus>,
    pub publisher: Option<PublisherStatus>,
    pub analyzers: Vec<AnalyzerStatus>,
}

#[derive(Serialize)]
pub struct PartitionStatus {
    pub stream: String,
    pub topic: String,
    pub partition: i32,
    pub committed: Option<Offset>,
    pub end: Offset,
    pub lag: i64,
    pub watermark: Option<Time>,
    pub silence: Silence,
    /// Since its last event was read. It is unknown while records wait.
    pub silent_seconds: Option<i64>,
    /// Whether its clock is more than `max_skew` behind, so that its events come as corrections.
    pub is_slow: bool,
    pub ledger: Ledger,
    #[serde(skip)]
    partition_watermark: PartitionWatermark,
    #[serde(skip)]
    findings: FindingsDelta,
}

#[derive(Serialize)]
pub struct StreamStatus {
    pub stream: String,
    /// Whether any worker is in its group. It is unknown if a broker does not answer.
    pub is_running: Option<bool>,
    pub lag: i64,
    /// The shortest silence of its partitions.
    pub silent_seconds: Option<i64>,
    pub slow: Vec<SlowPartition>,
    /// The lowest partition that is not idle. There is none when the whole stream is idle.
    pub publishing_held_by: Option<WatermarkHolder>,
    /// The lowest partition that is not dormant.
    pub finality_held_by: Option<WatermarkHolder>,
    pub dedupe: Option<DedupeStatus>,
}

#[derive(Serialize)]
pub struct SlowPartition {
    pub topic: String,
    pub partition: i32,
    /// The partition's watermark is this far behind the highest.
    pub behind_seconds: i64,
}

#[derive(Serialize)]
pub struct ProblemStatus {
    pub stream: String,
    #[serde(flatten)]
    pub notice: Notice,
}

#[derive(Serialize)]
pub struct WatermarkHolder {
    pub topic: String,
    pub partition: i32,
    pub watermark: Option<Time>,
    pub reason: &'static str,
}

#[derive(Serialize)]
pub struct PublisherStatus {
    /// The lag counts messages of the internal topic.
    pub lag: i64,
    pub state_bytes: usize,
    pub scratch_bytes: u64,
    pub is_crowded: bool,
}

#[derive(Serialize)]
pub struct AnalyzerStatus {
    pub analyzer: String,
    pub newest: Option<Time>,
    pub kept_from: Option<Time>,
    /// Events that were older than `keep` when they came.
    pub left_out: Option<u64>,
    /// The problem says why the analyzer cannot answer now, or not for all that it keeps.
    pub problem: Option<String>,
    /// A rebuild has yet to replay this many records.
    pub records_to_rebuild: Option<i64>,
}

impl PartitionStatus {
    fn holder(&self) -> WatermarkHolder {
        let reason = match self {
            PartitionStatus { committed: None, .. } => "no worker has read it yet",
            PartitionStatus { is_slow: true, .. } => "its clock runs slow",
            PartitionStatus { lag: 1.., .. } => "it has records still to be read",
            PartitionStatus { ledger: Ledger { read: 0, .. }, .. } => "it has had no records",
            PartitionStatus { ledger: Ledger { accepted: 0, .. }, .. } => "it has had only unusable records",
            PartitionStatus { watermark: None, .. } => "its clock waits for a second event",
            _ => "its events are the oldest",
        };
        WatermarkHolder { topic: self.topic.clone(), partition: self.partition, watermark: self.watermark, reason }
    }
}

impl Queries {
    pub async fn status(&self) -> Result<Status> {
        let mut status = Status::default();
        for stream in self.config.streams.values() {
            let partitions = self.partitions(stream).await?;
            status.streams.push(self.stream(stream, &partitions).await);
            status.partitions.extend(partitions);
        }
        // Read after the checkpoints, so that it has every entry that they add to.
        if status.partitions.iter().any(|one| one.committed.is_some()) {
            let journal = Journal::new(self.kafka.settled_journal().await?)?;
            let problems = |stream| self.problems(stream, &status.partitions, &journal);
            status.problems = self.config.streams.values().flat_map(problems).collect();
            for (place, stream) in self.config.streams.values().enumerate() {
                status.streams[place].dedupe = self.dedupe(stream, &journal).await?;
                let (windows, series) = self.tables(stream, &journal).await?;
                status.windows.extend(windows);
                status.series.extend(series);
            }
        }
        if !self.config.windows.is_empty() {
            status.publisher = self.publisher().await?;
        }
        for (name, analyzer) in &self.analyzers {
            let state = analyzer.state().await;
            let records_to_rebuild = match state {
                Err(crate::Error::Incomplete(_)) => analyzer.records_to_rebuild().await.ok().filter(|left| *left > 0),
                _ => None,
            };
            let (problem, state) = (state.as_ref().err().map(ToString::to_string), state.ok());
            let problem = problem.or_else(|| Some(format!("it {}", state?.gap()?)));
            status.analyzers.push(AnalyzerStatus {
                analyzer: name.clone(),
                newest: state.and_then(|state| state.newest),
                kept_from: state.and_then(|state| state.kept_from),
                left_out: state.map(|state| state.left_out),
                problem,
                records_to_rebuild,
            });
        }
        Ok(status)
    }

    async fn stream(&self, stream: &Stream, partitions: &[PartitionStatus]) -> StreamStatus {
        let members = self.kafka.members(&ingest_group(&self.config, &stream.name)).await;
        let watermarks = || partitions.iter().map(|one| one.partition_watermark);
        let holder = |among: Among| among.lowest(watermarks()).map(|lowest| partitions[lowest.index].holder());
        let lead = Among::NotDormant.highest(watermarks());
        let slow = |one: &PartitionStatus| {
            let behind_seconds = (lead? - one.watermark?).millis() / 1000;
            Some(SlowPartition { topic: one.topic.clone(), partition: one.partition, behind_seconds })
        };
        StreamStatus {
            stream: stream.name.clone(),
            is_running: members.ok().map(|members| members.iter().any(|member| !member.is_foreign)),
            lag: partitions.iter().map(|one| one.lag).sum(),
            silent_seconds: partitions.iter().map(|one| one.silent_seconds).min().flatten(),
            slow: partitions.iter().filter(|one| one.is_slow).filter_map(slow).collect(),
            publishing_held_by: holder(Among::Publishing),
            finality_held_by: holder(Among::NotDormant),
            dedupe: None,
        }
    }

    fn problems(&self, stream: &Stream, partitions: &[PartitionStatus], journal: &Journal) -> Vec<ProblemStatus> {
        let mut report = Report::default();
        for one in partitions.iter().filter(|one| one.stream == stream.name) {
            let partition = Partition::new(&one.topic, one.partition);
            report.add_committed(&partition, journal.findings(&stream.name, &partition), &one.findings);
        }
        let configured = Ingest::fields_of(&self.config, stream);
        report.fields.unseen.retain(|field, _| configured.contains(field));
        report.notices(by_offset).map(|notice| ProblemStatus { stream: stream.name.clone(), notice }).collect()
    }

    async fn partitions(&self, stream: &Stream) -> Result<Vec<PartitionStatus>> {
        let partitions = TopicMetadata::all_partitions(&self.kafka.topics(&stream.topics).await?);
        let found = self.progress::<Checkpoint>(&ingest_group(&self.config, &stream.name), &partitions).await?;
        let status =
            |(Partition { topic, number }, (committed, end, lag)): (_, (Option<Committed<Checkpoint>>, _, _))| {
                let next = committed.as_ref().map(|committed| committed.next);
                let checkpoint = committed.map(|committed| committed.state).unwrap_or_default();
                let partition_watermark = checkpoint.partition_watermark();
                let Checkpoint { watermark, silence, ledger, findings, heard_at, .. } = checkpoint;
                let silent_since = heard_at.filter(|_| lag == 0);
                PartitionStatus {
                    stream: stream.name.clone(),
                    topic,
                    partition: number,
                    committed: next,
                    end,
                    lag,
                    watermark,
                    silence,
                    silent_seconds: silent_since.map(|since| (Time::now() - since).millis().max(0) / 1000),
                    is_slow: partition_watermark.is_slow(),
                    partition_watermark,
                    ledger,
                    findings,
                }
            };
        Ok(partitions.into_iter().zip(found).map(status).collect())
    }

    async fn publisher(&self) -> Result<Option<PublisherStatus>> {
        let Some(topic) = self.kafka.describe(&[Topic::Partials(0).name(&self.config.name)]).await?.remove(0) else {
            return Ok(None);
        };
        let partitions = partial_partitions(&self.config, topic.partitions);
        let found = self.progress::<PublishState>(&publish_group(&self.config), &partitions).await?;
        let states = || found.iter().filter_map(|(committed, ..)| Some(committed.as_ref()?.state));
        Ok(Some(PublisherStatus {
            lag: found.iter().map(|(.., lag)| lag).sum(),
            state_bytes: states().map(|state| state.state_bytes).sum(),
            scratch_bytes: states().map(|state| state.scratch_bytes).sum(),
            is_crowded: states().any(|state| state.is_crowded),
        }))
    }

    /// Each partition's commit, end and lag.
    async fn progress<State>(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<Vec<(Option<Committed<State>>, Offset, i64)>>
    where
        State: Serialize + serde::de::DeserializeOwned,
    {
        let commits = self.kafka.committed(group, partitions).await?;
        let (starts, ends) = tokio::try_join!(
            self.kafka.offsets(partitions, OffsetSpec::Start),
            self.kafka.offsets(partitions, OffsetSpec::End)
        )?;
        let progress = Committed::<State>::decode_all(partitions, &commits)?.into_iter().zip(starts).zip(ends).map(
            |((committed, start), end)| {
                let lag = end.0 - committed.as_ref().map_or(start, |committed| committed.next).0;
                (committed, end, lag)
            },
        );
        Ok(progress.collect())
    }
}
