//! What `status` says of the past: from when each table is complete, how far backfills are, and since when `dedupe` holds.

use serde::Serialize;

use super::Queries;
use crate::Result;
use crate::backfill::Table;
use crate::config::Stream;
use crate::format::{Checkpoint, Committed, Coverage, Journal, JudgeState};
use crate::kafka::Broker;
use crate::position::Partition;
use crate::time::Time;
use crate::worker::{backfill_group, claim_partitions, judge_group};

#[derive(Serialize)]
pub struct TableStatus {
    pub name: String,
    pub stream: String,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// There is none for a table that never had one.
    pub backfill: Option<BackfillStatus>,
}

#[derive(Serialize)]
pub struct BackfillStatus {
    pub records: i64,
    pub records_left: i64,
    /// It is unknown until the backfill has read something.
    pub seconds_left: Option<u64>,
}

#[derive(Serialize)]
pub struct DedupeStatus {
    /// Whether every partition's worker has it.
    pub is_on: bool,
    /// Copies count once if they were produced after this. It is `None` where that holds for all.
    pub since: Option<Time>,
    pub ids: usize,
    pub state_bytes: usize,
    pub scratch_bytes: u64,
}

impl Queries {
    pub(super) async fn dedupe(&self, stream: &Stream, journal: &Journal) -> Result<Option<DedupeStatus>> {
        if stream.dedupe.is_none() {
            return Ok(None);
        }
        let (feedings, partitions) = (journal.feedings(stream), claim_partitions(&self.config, &stream.name));
        let (is_on, mut judges) =
            (!feedings.is_empty() && feedings.iter().all(|(_, one)| one.is_deduped()), Vec::new());
        if is_on {
            let commits = self.kafka.committed(&judge_group(&self.config, &stream.name), &partitions).await?;
            judges.extend(Committed::<JudgeState>::decode_all(&partitions, &commits)?.into_iter().flatten());
        }
        Ok(Some(DedupeStatus {
            is_on,
            since: feedings.iter().filter_map(|(_, feeding)| feeding.deduped_since).max().filter(|_| is_on),
            ids: judges.iter().map(|judge| judge.state.ids).sum(),
            state_bytes: judges.iter().map(|judge| judge.state.load.state_bytes).sum(),
            scratch_bytes: judges.iter().map(|judge| judge.state.load.scratch_bytes).sum(),
        }))
    }

    /// Returns the stream's windows, and its series.
    pub(super) async fn tables(
        &self,
        stream: &Stream,
        journal: &Journal,
    ) -> Result<(Vec<TableStatus>, Vec<TableStatus>)> {
        let tables = Table::all(&self.config, stream, journal);
        let partitions: Vec<Partition> = journal.feedings(stream).into_iter().map(|(partition, _)| partition).collect();
        let mut commits = Vec::new();
        if tables.iter().any(|table| table.progress(stream, journal, |_| None).left > 0) {
            let found = self.kafka.committed(&backfill_group(&self.config, &stream.name), &partitions).await?;
            commits = Committed::<Checkpoint>::decode_all(&partitions, &found)?;
        }
        let committed = |partition: &Partition| {
            let (_, commit) = partitions.iter().zip(&commits).find(|(own, _)| *own == partition)?;
            commit.as_ref()?.state.backfill.as_ref()
        };
        let status = |table: Table| {
            let progress = table.progress(stream, journal, committed);
            let (left, rate) = (progress.left as u64, progress.offsets_a_second);
            let seconds_left = (left == 0 || rate > 0).then(|| left.div_ceil(rate.max(1)));
            TableStatus {
                coverage: table.coverage(stream, journal),
                backfill: (progress.total > 0).then_some(BackfillStatus {
                    records: progress.total,
                    records_left: progress.left,
                    seconds_left,
                }),
                name: table.name,
                stream: stream.name.clone(),
            }
        };
        let (windows, series): (Vec<_>, Vec<_>) = tables.into_iter().partition(Table::is_window);
        Ok((windows.into_iter().map(status).collect(), series.into_iter().map(status).collect()))
    }
}
