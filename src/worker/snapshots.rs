//! Saves and loads a publisher's state. A piece of what is on disk is saved once, however many snapshots need it.
//!
//! Each piece is stored as the only snapshot of a log of its own, and the lists of pieces as the snapshots of one more.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytesize::ByteSize;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::membership::off_thread;
use super::scratch::{ensure_no_fault, flush};
use super::services::{Services, TableStore};
use crate::cassandra::SnapshotId;
use crate::format::{PieceList, START_AFRESH, Unreadable, decode_piece, encode_piece};
use crate::position::Offset;
use crate::publish::{PublishPartition, Publisher, Snapshot};
use crate::spill::{Piece, PieceId, Scratch};
use crate::{Error, Result};

const PIECES_AT_ONCE: usize = 2;

/// One chunk of a snapshot takes about this much memory once it is restored.
const RESTORED_CHUNK: ByteSize = ByteSize::mib(2);

/// State can move to disk only once it is loaded. So a worker that takes over from several others loads a budget's worth at a time.
pub struct LoadingRoom {
    chunks: Semaphore,
    total: u32,
}

impl LoadingRoom {
    pub fn new(budget: ByteSize) -> LoadingRoom {
        let total = (budget.as_u64() / RESTORED_CHUNK.as_u64()).clamp(1, 1 << 20) as u32;
        LoadingRoom { chunks: Semaphore::new(total as usize), total }
    }

    /// A small snapshot waits for no other.
    async fn take(&self, id: SnapshotId) -> Option<SemaphorePermit<'_>> {
        if id.chunks > 1 { self.chunks.acquire_many(self.total.min(id.chunks as u32)).await.ok() } else { None }
    }
}

fn piece_log(log: &str, piece: PieceId) -> String {
    format!("{log}/{piece:016x}")
}

fn lists_log(log: &str) -> String {
    format!("{log}/pieces")
}

/// Gives the partition the state of its newest snapshot that is whole.
pub async fn load(
    services: &Services,
    room: &LoadingRoom,
    owned: PublishPartition,
    log_start: Offset,
) -> Result<PublishPartition> {
    let (tables, PublishPartition { partition, log, committed, scratch, .. }) = (services.tables(), &owned);
    let usable = log_start..=committed.offset;
    for id in services.retry(|| tables.snapshots(log)).await?.into_iter().filter(|id| usable.contains(&id.offset)) {
        let _room = room.take(id).await;
        let bytes = services.retry(|| tables.load_snapshot(log, id)).await?;
        let length = bytes.len();
        let restored = match off_thread(move || Publisher::restore(&bytes)).await {
            Ok(publisher) => fill(services, log, publisher.pieces(), scratch).await?.map(|()| publisher),
            Err(cause) => Err(cause),
        };
        match restored {
            Ok(publisher) => return Ok(owned.restored(publisher, id.offset, length)),
            Err(cause @ Unreadable::TooNew { .. }) => {
                return Err(Error::Refused(format!("the snapshot of {partition} cannot be read: {cause}")));
            }
            Err(cause) => tracing::warn!("passing over the snapshot of {partition} at offset {}: {cause}", id.offset),
        }
    }
    if log_start > Offset(0) {
        return Err(Error::Refused(format!(
            "Cassandra has no usable snapshot of {partition}, whose log starts at offset {log_start}, so its open windows are \
             lost; restore the table `snapshots`, or {START_AFRESH}"
        )));
    }
    Ok(owned)
}

async fn fill(
    services: &Services,
    log: &str,
    pieces: Vec<Arc<Piece>>,
    scratch: &Scratch,
) -> Result<Result<(), Unreadable>> {
    let fetch = async |piece: Arc<Piece>| {
        let (log, own) = (piece_log(log, piece.id), scratch.clone());
        let bytes = services.retry(|| load_only(services.tables(), &log)).await?;
        let filled = off_thread(move || decode_piece(&bytes).map(|contents| piece.fill(contents, &own))).await;
        services.retry(|| async { flush(scratch, services) }).await.map(|()| filled)
    };
    let mut filled = futures::stream::iter(pieces).map(fetch).buffer_unordered(PIECES_AT_ONCE);
    while let Some(outcome) = filled.try_next().await? {
        if outcome.is_err() {
            return Ok(outcome);
        }
    }
    Ok(Ok(()))
}

/// Returns no bytes if the log has no snapshot.
async fn load_only(tables: &dyn TableStore, log: &str) -> Result<Vec<u8>> {
    let Some(id) = tables.snapshots(log).await?.pop() else { return Ok(Vec::new()) };
    tables.load_snapshot(log, id).await
}

/// Returns the lists with their offsets. One that Cassandra has lost a part of is left out.
async fn piece_lists(tables: &dyn TableStore, log: &str) -> Result<Vec<(Offset, PieceList)>> {
    let log = lists_log(log);
    let ids = tables.snapshots(&log).await?;
    let stored = try_join_all(ids.iter().map(|id| tables.load_snapshot(&log, *id))).await?;
    Ok(ids.iter().zip(stored).filter_map(|(id, bytes)| Some((id.offset, PieceList::decode(&bytes).ok()?))).collect())
}

impl Snapshot {
    /// The one before it stays, with the log from there, in case a crashing Cassandra loses this one.
    pub(super) async fn save(&self, services: &Services) -> Result<()> {
        if !self.pieces.is_empty() {
            self.save_pieces(services).await?;
        }
        services.store("Cassandra", || services.tables().save_snapshot(&self.log, self.offset, &self.bytes)).await?;
        let Some(previous) = self.previous else { return Ok(()) };
        services.retry(|| services.broker.trim(&self.partition, previous)).await?;
        services.retry(|| self.drop_all_before(previous, services.tables())).await
    }

    /// The list goes first, so that the pieces of a snapshot that is never finished are found and dropped.
    async fn save_pieces(&self, services: &Services) -> Result<()> {
        let (tables, lists) = (services.tables(), lists_log(&self.log));
        let saved = services.retry(|| self.saved_pieces(tables)).await?;
        let snapshot_checksum = SnapshotId::of(self.offset, &self.bytes).checksum;
        let list = PieceList { snapshot_checksum, pieces: self.pieces.iter().map(|piece| piece.id).collect() }.encode();
        services.retry(|| tables.save_snapshot(&lists, self.offset, &list)).await?;
        let save = async |piece: Arc<Piece>| {
            let log = piece_log(&self.log, piece.id);
            let bytes = off_thread(move || encode_piece(&piece.contents().unwrap_or_default())).await;
            ensure_no_fault(&self.scratch, services)?;
            services.store("Cassandra", || tables.save_snapshot(&log, Offset(0), &bytes)).await
        };
        let new: Vec<_> = self.pieces.iter().filter(|piece| !saved.contains(&piece.id)).cloned().collect();
        futures::stream::iter(new).map(save).buffer_unordered(PIECES_AT_ONCE).try_collect().await
    }

    /// Only a snapshot that is finished vouches for its pieces. The next one looks for them once, in case a crashing Cassandra
    /// lost some while they were saved.
    async fn saved_pieces(&self, tables: &dyn TableStore) -> Result<BTreeSet<PieceId>> {
        let (finished, mut lists) = tokio::try_join!(tables.snapshots(&self.log), piece_lists(tables, &self.log))?;
        lists.retain(|(at, list)| finished.iter().any(|id| (id.offset, id.checksum) == (*at, list.snapshot_checksum)));
        let mut saved = BTreeSet::new();
        for (times, piece) in lists.into_iter().flat_map(|(_, list)| list.pieces).sorted_unstable().dedup_with_count() {
            if times > 1 || !tables.snapshots(&piece_log(&self.log, piece)).await?.is_empty() {
                saved.insert(piece);
            }
        }
        Ok(saved)
    }

    /// Another owner's snapshots keep their pieces too, since a later owner may have started from one of them.
    async fn drop_all_before(&self, offset: Offset, tables: &dyn TableStore) -> Result<()> {
        tables.drop_snapshots_before(&self.log, offset).await?;
        let (old, kept): (Vec<_>, _) =
            piece_lists(tables, &self.log).await?.into_iter().partition(|(at, _)| *at < offset);
        if old.is_empty() {
            return Ok(());
        }
        let [old, kept] =
            [old, kept].map(|lists| BTreeSet::from_iter(lists.into_iter().flat_map(|(_, list)| list.pieces)));
        for piece in old.difference(&kept) {
            tables.drop_snapshots_before(&piece_log(&self.log, *piece), Offset(1)).await?;
        }
        tables.drop_snapshots_before(&lists_log(&self.log), offset).await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn large_snapshots_load_a_budget_at_a_time_and_a_small_one_never_waits() {
        let room = LoadingRoom::new(ByteSize::mib(8));
        let take = |chunks| room.take(SnapshotId { chunks, ..SnapshotId::of(Offset(0), &[]) }).now_or_never();
        let halves = [take(2), take(2)];
        assert!(halves.iter().all(Option::is_some) && take(2).is_none() && take(1).is_some());
        drop(halves);
        assert!(take(100).is_some());
    }
}
