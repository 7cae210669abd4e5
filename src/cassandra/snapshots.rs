//! Snapshots of a publisher's state, in chunks that never change, with the manifest last.

use futures::{StreamExt, TryStreamExt};

use super::Cassandra;
use crate::Result;
use crate::position::Offset;

const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS_IN_FLIGHT: usize = 8;

/// Two owners may save the same state in different bytes, so the checksum is part of the name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SnapshotId {
    pub offset: Offset,
    pub checksum: i64,
    pub chunks: i32,
}

impl SnapshotId {
    pub fn of(offset: Offset, bytes: &[u8]) -> SnapshotId {
        SnapshotId {
            offset,
            checksum: xxhash_rust::xxh3::xxh3_64(bytes) as i64,
            chunks: bytes.len().div_ceil(CHUNK_BYTES) as i32,
        }
    }
}

/// Manifests and chunks lie in two partitions of one table. `log` names the internal partition, by its topic's id.
impl Cassandra {
    /// Returns the newest snapshot first.
    pub async fn snapshots(&self, log: &str) -> Result<Vec<SnapshotId>> {
        let cql = format!(
            "SELECT next_offset, checksum, chunk FROM {} WHERE log = ? AND part = 'manifest'",
            self.qualified("snapshots")
        );
        let rows = self.select(cql, (log,)).await?.into_iter().rev();
        Ok(rows.map(|(offset, checksum, chunks)| SnapshotId { offset: Offset(offset), checksum, chunks }).collect())
    }

    /// Missing chunks are left out; the snapshot's own checksum tells.
    pub async fn load_snapshot(&self, log: &str, id: SnapshotId) -> Result<Vec<u8>> {
        let table = self.qualified("snapshots");
        let cql = format!(
            "SELECT data FROM {table} WHERE log = ? AND part = 'chunks' AND next_offset = ? AND checksum = ? AND chunk = ?"
        );
        let chunks = futures::stream::iter(0..id.chunks)
            .map(|chunk| self.select::<(Vec<u8>,)>(cql.clone(), (log, id.offset.0, id.checksum, chunk)));
        (chunks.buffered(CHUNKS_IN_FLIGHT))
            .try_fold(Vec::new(), async |mut bytes, rows| {
                rows.iter().for_each(|(data,)| bytes.extend_from_slice(data));
                Ok(bytes)
            })
            .await
    }

    pub async fn save_snapshot(&self, log: &str, offset: Offset, bytes: &[u8]) -> Result<()> {
        let (id, table) = (SnapshotId::of(offset, bytes), self.qualified("snapshots"));
        let insert = self
            .prepare(format!(
                "INSERT INTO {table} (log, part, next_offset, checksum, chunk, data) VALUES (?, ?, ?, ?, ?, ?)"
            ))
            .await?;
        let insert = &insert;
        let write = |part: &'static str, chunk: i32, range: std::ops::Range<usize>| async move {
            let values = (log, part, offset.0, id.checksum, chunk, &bytes[range]);
            self.session.execute_unpaged(insert, values).await.map(drop).map_err(|error| self.failed(error))
        };
        let chunks = futures::stream::iter(0..id.chunks).map(|chunk| {
            let start = chunk as usize * CHUNK_BYTES;
            write("chunks", chunk, start..bytes.len().min(start + CHUNK_BYTES))
        });
        chunks.buffer_unordered(CHUNKS_IN_FLIGHT).try_collect::<()>().await?;
        write("manifest", id.chunks, 0..0).await
    }

    /// Also removes the chunks of snapshots that were never finished.
    pub async fn drop_snapshots_before(&self, log: &str, offset: Offset) -> Result<()> {
        let cql = format!("DELETE FROM {} WHERE log = ? AND part = ? AND next_offset < ?", self.qualified("snapshots"));
        self.run(cql.clone(), (log, "manifest", offset.0)).await?;
        self.run(cql, (log, "chunks", offset.0)).await
    }
}
