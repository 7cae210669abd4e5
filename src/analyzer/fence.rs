//! The fence: the next offset that an analyzer expects from every input partition. Each write compares and moves it
//! in the script that applies it, so a write that is repeated, or comes from an old owner, changes nothing.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use async_trait::async_trait;

use super::backend::{parse_cell_id, push_cell};
use super::{Analyzer, Inner};
use crate::config::ensure_unchanged;
use crate::effect::IncrementBatch;
use crate::position::{Offset, Partition, TopicMetadata};
use crate::time::Time;
use crate::{Error, Result};

/// The version covers the keys' layout and the fence's fields.
const FORMAT_VERSION: u32 = crate::format::REDIS_KEYS_VERSION;
const SWEEP_CELLS: usize = 2000;
const SWEEP_SAMPLES: usize = 10_000;

/// Where a worker starts an analyzer on one partition.
#[derive(Clone, Debug)]
pub struct FenceStart {
    pub partition: Partition,
    pub topic_id: String,
    pub found: Option<Offset>,
    pub start: Offset,
    /// While the fence is below this, the analyzer is being rebuilt.
    pub committed: Offset,
}

/// The partitions of topics that were taken out of the stream, and that no rebuild reads.
#[derive(Default)]
pub struct RemovedPartitions {
    pub partitions: Vec<Partition>,
    /// The time is set where the analyzer lacks events of these partitions.
    pub complete_from: Option<Time>,
}

/// An analyzer as the worker sees it. `resets` is the number of the last reset that the journal knows.
#[async_trait]
pub trait FencedStore: Send + Sync {
    /// The fence on each of `partitions`. If Redis holds data that cannot be trusted, it is deleted first.
    async fn fences(
        &self,
        topics: &[TopicMetadata],
        partitions: &[Partition],
        resets: u64,
    ) -> Result<Vec<Option<Offset>>>;

    async fn adopt(&self, starts: &[FenceStart], removed: &RemovedPartitions) -> Result<()>;

    /// A call is safe to repeat. It fails as stale if the fence is neither at the batch's start nor at its end.
    async fn apply(&self, batch: &IncrementBatch, resets: u64) -> Result<()>;

    /// Deletes what has expired.
    async fn sweep(&self) -> Result<()>;
}

impl Inner {
    pub(super) fn check_stored(&self, version: &str, definition: &str) -> Result<()> {
        let name = &self.settings.name;
        if version.parse() != Ok(FORMAT_VERSION) {
            return Err(Error::Refused(format!(
                "the analyzer `{name}` has format version {version} and this build reads {FORMAT_VERSION}; upgrade Tidemark"
            )));
        }
        if definition == self.definition_text {
            Ok(())
        } else {
            ensure_unchanged("analyzer", name, definition, &self.definition)
        }
    }

    fn moved(&self) -> Error {
        Error::Stale(format!(
            "Redis has restarted or evicted keys, or the fence of the analyzer `{}` is not where this worker left it",
            self.settings.name
        ))
    }
}

fn or_empty(time: Option<Time>) -> String {
    time.map(|time| time.millis().to_string()).unwrap_or_default()
}

#[async_trait]
impl FencedStore for Analyzer {
    async fn fences(
        &self,
        topics: &[TopicMetadata],
        partitions: &[Partition],
        resets: u64,
    ) -> Result<Vec<Option<Offset>>> {
        let Inner { redis, scripts, settings, keys, definition_text, has_opened, .. } = &*self.0;
        redis.check().await?;
        let mut call = scripts.open.call(keys);
        let count: u32 = topics.iter().map(|topic| topic.partitions).sum();
        call.arg(FORMAT_VERSION).arg(definition_text).arg(settings.bucket.millis()).arg(count).arg(resets);
        call.arg(settings.keep.millis()).arg(has_opened.load(Ordering::Relaxed));
        let fence = loop {
            match redis.run::<HashMap<String, String>>(&scripts.open, call.clone()).await? {
                fence if fence.is_empty() => self.sweep().await?,
                fence => break fence,
            }
        };
        has_opened.store(true, Ordering::Relaxed);
        let field = |name: &str| fence.get(name).map_or("", String::as_str);
        self.0.check_stored(field("version"), field("definition"))?;
        if let Some(topic) =
            topics.iter().find(|topic| !["", &topic.id].contains(&field(&format!("topic:{}", topic.name))))
        {
            return Err(Error::Refused(format!(
                "the analyzer `{0}` was filled from another topic named {1}, whose offsets mean nothing in this one; \
                 delete its data with `tidemark drop analyzer {0}`",
                settings.name, topic.name
            )));
        }
        Ok(partitions.iter().map(|partition| field(&format!("next:{partition}")).parse().ok().map(Offset)).collect())
    }

    async fn adopt(&self, starts: &[FenceStart], removed: &RemovedPartitions) -> Result<()> {
        let mut call = self.0.scripts.adopt.call(&self.0.keys);
        call.arg(or_empty(removed.complete_from)).arg(removed.partitions.len());
        call.arg(removed.partitions.iter().map(Partition::to_string).collect::<Vec<_>>());
        for FenceStart { partition, topic_id, found, start, committed } in starts {
            let [found, goal] =
                [*found, Some(*committed).filter(|goal| goal > start)].map(|at| at.map(|at| at.to_string()));
            call.arg(partition.to_string()).arg(&partition.topic).arg(topic_id);
            call.arg(found.unwrap_or_default()).arg(start.0).arg(goal.unwrap_or_default());
        }
        if self.0.redis.run(&self.0.scripts.adopt, call).await? { Ok(()) } else { Err(self.0.moved()) }
    }

    async fn apply(&self, batch: &IncrementBatch, resets: u64) -> Result<()> {
        let Inner { redis, scripts, settings, keys, kind, .. } = &*self.0;
        let oldest_kept = batch.clock.map(|clock| (clock - settings.keep).floor(settings.bucket));
        let (parts, mut change) = (batch.parts(settings.kind), Vec::new());
        for (number, cells) in parts.iter().enumerate() {
            let mut call = scripts.write.call(keys);
            call.arg(resets).arg(settings.keep.millis()).arg(or_empty(oldest_kept)).arg(or_empty(batch.newest));
            call.arg(number + 1 == parts.len()).arg(or_empty(batch.complete_from)).arg(batch.moves.len());
            for step in &batch.moves {
                call.arg(step.partition.to_string()).arg(step.from.0).arg(step.to.0);
            }
            for bucket in cells.chunk_by(|a, b| a.bucket == b.bucket) {
                let events: u64 = bucket.iter().map(|cell| cell.events).sum();
                call.arg(bucket[0].bucket.millis()).arg(bucket.len()).arg(events);
                for cell in bucket {
                    push_cell(&mut call, &**kind, cell.bucket, &cell.key);
                    change.clear();
                    kind.encode(&cell.change, &mut change);
                    call.arg(&change[..]);
                }
            }
            call.arg(or_empty(batch.latest)).arg(or_empty(batch.clock));
            if !redis.run::<bool>(&scripts.write, call).await? {
                return Err(self.0.moved());
            }
        }
        Ok(())
    }

    async fn sweep(&self) -> Result<()> {
        let Inner { redis, scripts, settings, keys, kind, .. } = &*self.0;
        let mut expired: Vec<String> = Vec::new();
        loop {
            let mut call = scripts.sweep.call(keys);
            call.arg(SWEEP_SAMPLES).arg(SWEEP_CELLS);
            for (bucket, key) in expired.iter().filter_map(|id| parse_cell_id(id)) {
                push_cell(&mut call, &**kind, bucket, &key);
                call.arg((bucket + settings.bucket).millis());
            }
            expired = redis.run(&scripts.sweep, call).await?;
            if expired.is_empty() {
                return Ok(());
            }
        }
    }
}
