//! The Cassandra rows that one write makes: one for each item, or in a packed series one for each batch.

use std::ops::Range;

use super::plan::{BucketRows, ROW_OVERHEAD_BYTES, RowBatch, marker_ttl};
use super::send::Sender;
use super::values::Values;
use crate::effect::{Address, Layout, Row, Rows};
use crate::format::parts::{BucketSpan, marker_shard, row_hash};
use crate::series::packed;
use crate::series::parts::{Placement, RowWrite};

/// Enough rows that their waits for memory overlap, and few enough to stay in the cache.
const ROWS_WARMED: usize = 64;

pub struct StoredRows<'a> {
    rows: &'a Rows,
    batches: &'a [RowBatch],
    layout: Layout,
    /// In a packed series, each batch has an id and a block here.
    blocks: Vec<(String, Vec<u8>)>,
}

impl<'a> StoredRows<'a> {
    pub fn new(rows: &'a Rows, batches: &'a [RowBatch], layout: Layout) -> StoredRows<'a> {
        let pack = |batch: &RowBatch| {
            rows.warm(batch.rows.clone());
            let (id, mut block) = packed::pack(rows.range(batch.rows.clone()));
            block.shrink_to_fit();
            (id, block)
        };
        let blocks = if layout.is_packed { batches.iter().map(pack).collect() } else { Vec::new() };
        StoredRows { rows, batches, layout, blocks }
    }

    /// Which of them belong to this run.
    pub fn numbers(&self, run: &BucketRows) -> Range<usize> {
        match self.layout.is_packed {
            true => run.batches.clone(),
            false => self.batches[run.batches.start].rows.start..self.batches[run.batches.end - 1].rows.end,
        }
    }

    fn item(&self, number: usize) -> Row<'a> {
        self.rows.range(number..number + 1).next().expect("the range has one row")
    }

    pub fn values(&self, number: usize, sender: &Sender<'_>) -> Values<'_> {
        let Some((id, block)) = self.blocks.get(number) else { return Values::Row(sender.capped(self.item(number))) };
        let first = sender.capped(self.item(self.batches[number].rows.start));
        let address = Address { time: packed::slice(self.layout, first.address.time).start, id, ..first.address };
        Values::Block(Row { address, ..first }, block)
    }

    /// Returns one of a bucket's writes as it goes to its part. `first` is the number of the bucket's first.
    pub fn placed(&self, first: usize, to: Placement, bucket: BucketSpan, sender: &Sender<'_>) -> Values<'_> {
        let mut values = self.values(first + to.write, sender);
        if let Values::Row(row) | Values::Block(row, _) = &mut values {
            row.address.bucket = bucket.place_of(to.part);
            if to.is_marker {
                row.address.shard = marker_shard(row.address.shard);
                *row = sender.capped(Row {
                    item: Some(""),
                    ttl_seconds: marker_ttl(self.layout, row.ttl_seconds),
                    ..*row
                });
            }
        }
        values
    }

    /// Describes each of them, in order.
    pub fn writes(&self) -> Vec<RowWrite<'_>> {
        fn of_row(Row { address: Address { shard, time, id, .. }, item, written_micros, .. }: Row<'_>) -> RowWrite<'_> {
            let (hash, bytes) = (row_hash(time, id), ROW_OVERHEAD_BYTES + id.len() + item.map_or(0, str::len));
            RowWrite { shard, time, last_time: time, id, hash, bytes, written_micros, is_deletion: item.is_none() }
        }
        if !self.layout.is_packed {
            let count = self.rows.iter().len();
            let mut writes = Vec::with_capacity(count);
            for range in (0..count).step_by(ROWS_WARMED).map(|start| start..count.min(start + ROWS_WARMED)) {
                self.rows.warm(range.clone());
                writes.extend(self.rows.range(range).map(of_row));
            }
            return writes;
        }
        let blocks = self.batches.iter().zip(&self.blocks).map(|(batch, (id, block))| {
            let [first, last] = [batch.rows.start, batch.rows.end - 1].map(|number| self.item(number).address);
            RowWrite {
                shard: first.shard,
                time: first.time,
                last_time: last.time,
                id,
                hash: row_hash(first.time, id),
                bytes: ROW_OVERHEAD_BYTES + id.len() + block.len(),
                // A block holds its deletions as entries, which readers see, so no tombstone concerns it.
                written_micros: i64::MAX,
                is_deletion: false,
            }
        });
        blocks.collect()
    }
}
