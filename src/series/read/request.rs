//! Reads one Cassandra partition of a series, a page at a time.

use std::sync::Arc;

use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;

use super::buckets::Bucket;
use super::pager::{Bounds, RangePager};
use super::slice_merger::SliceMerger;
use crate::cassandra::is_invalid;
use crate::format::{Cursor, decode_block};
use crate::series::item::{Item, Version};
use crate::series::packed;
use crate::series::range::{OneId, Range};
use crate::series::table::Table;
use crate::time::Time;
use crate::{Error, Result};

/// What a read with a limit keeps of the packed slices that it is in. It is more than a page of HTTP.
const LIMITED_SLICE_BYTES: usize = 16 << 20;
/// A read that comes back for the rest of a slice keeps this many times more, so that it comes back rarely.
const SLICE_GROWTH: usize = 8;

/// The time, the id, the item or block, and the write timestamp.
type StoredRow<Value> = (CqlTimestamp, String, Value, i64);

/// What every request of one read shares.
pub struct ReadRequest {
    pub table: Arc<Table>,
    pub index: String,
    pub range: std::ops::Range<Cursor>,
    pub is_reversed: bool,
    pub id: Option<OneId>,
    has_limit: bool,
}

#[derive(Clone, Copy)]
pub struct Partition {
    pub bucket: Bucket,
    /// The value of the column `bucket`, which tells a bucket's parts apart.
    pub place: Time,
    pub shard: u16,
}

/// Where a partition's next page begins.
pub struct PagePosition {
    partition: Partition,
    walk: RangePager,
    /// Only a packed series has one.
    slice: Option<SliceMerger>,
    /// A guardrail can forbid ALLOW FILTERING. Then the rows of all ids come, and the one id is picked out here.
    filters_here: bool,
}

pub struct Page {
    /// A page may be empty although more follow.
    pub items: Vec<Version>,
    /// The size of the largest row that Cassandra sent.
    pub row_bytes: Option<usize>,
    pub more: Option<PagePosition>,
}

/// How much to ask for.
#[derive(Clone, Copy)]
pub struct PageSize {
    pub rows: usize,
    /// What the rows weigh if each is as large as it can be.
    pub max_bytes: usize,
}

impl ReadRequest {
    pub fn new(table: Arc<Table>, range: &Range) -> ReadRequest {
        let (mut lower, mut upper) =
            (Cursor::at(range.from.unwrap_or(Time::MIN)), Cursor::at(range.to.unwrap_or(Time::MAX)));
        match range.after.clone() {
            Some(after) if range.is_reversed => upper = upper.min(after),
            Some(after) => lower = lower.max(after.successor()),
            None => {}
        }
        ReadRequest {
            table,
            index: range.index.clone().unwrap_or_default(),
            range: lower..upper,
            is_reversed: range.is_reversed,
            id: range.id.clone(),
            has_limit: range.limit.is_some(),
        }
    }

    /// `sharers` is how many partitions are read side by side.
    pub fn first_place(&self, partition: Partition, sharers: usize) -> PagePosition {
        let (layout, bucket) = (self.table.layout, partition.bucket.start);
        let start = self.range.start.clone().max(Cursor::at(bucket));
        let end = self.range.end.clone().min(Cursor::at(bucket + layout.bucket));
        if layout.is_packed {
            let keep_bytes = if self.has_limit { LIMITED_SLICE_BYTES / sharers } else { usize::MAX };
            return self.packed_place(partition, start..end, keep_bytes);
        }
        let walk = match &self.id {
            None => RangePager::new(start..end, Bounds::TimesAndIds, self.is_reversed),
            Some(one) => {
                // With one id, the lower bound's own id only decides whether its time is in.
                let earliest = if one.id < start.id { start.time.next() } else { start.time };
                RangePager::new(Cursor::at(earliest)..Cursor::at(end.time), Bounds::Times, self.is_reversed)
            }
        };
        PagePosition { partition, walk, slice: None, filters_here: false }
    }

    fn packed_place(&self, partition: Partition, range: std::ops::Range<Cursor>, keep_bytes: usize) -> PagePosition {
        let blocks =
            Cursor::at(packed::slice(self.table.layout, range.start.time).start)..Cursor::at(range.end.time.next());
        let walk = RangePager::new(blocks, Bounds::TimesAndIds, self.is_reversed);
        PagePosition {
            partition,
            walk,
            slice: Some(SliceMerger::new(range, self.is_reversed, keep_bytes)),
            filters_here: false,
        }
    }

    pub async fn page(self: Arc<Self>, mut place: PagePosition, size: PageSize) -> Result<Page> {
        let _room = self.table.room_for_page(size.max_bytes).await;
        if let Some(slice) = place.slice.take() {
            let blocks = self.rows(&mut place, size.rows).await?;
            return self.unpack(blocks, slice, place);
        }
        let rows = self.rows::<String>(&mut place, size.rows).await?.into_iter();
        let version = |(time, id, json, written_micros): StoredRow<String>| Version {
            item: Item { time: Time::from_millis(time.0), id, json },
            written_micros,
        };
        let mut items: Vec<_> = rows.map(version).collect();
        let row_bytes = items.iter().map(|Version { item, .. }| item.id.len() + item.json.len()).max();
        if let Some(one) = self.id.as_ref().filter(|_| place.filters_here) {
            items.retain(|version| version.item.id == one.id);
        }
        Ok(Page { items, row_bytes, more: (!place.walk.is_done()).then_some(place) })
    }

    /// Gives the items of the slices that end with these blocks, because only a whole slice can be merged.
    fn unpack(&self, blocks: Vec<StoredRow<Vec<u8>>>, mut slice: SliceMerger, place: PagePosition) -> Result<Page> {
        let row_bytes = blocks.iter().map(|(_, _, block, _)| block.len()).max();
        let is_done = place.walk.is_done();
        let blocks = blocks.into_iter().map(|(start, _, block, _)| Some((Time::from_millis(start.0), block)));
        let mut items = Vec::new();
        for block in blocks.chain(is_done.then_some(None)) {
            if slice.start() != block.as_ref().map(|(start, _)| *start) {
                items.extend(slice.finish());
                if let Some(rest) = slice.left_out() {
                    let keep_bytes = slice.keep_bytes.saturating_mul(SLICE_GROWTH);
                    let more = Some(self.packed_place(place.partition, rest, keep_bytes));
                    return Ok(Page { items, row_bytes, more });
                }
            }
            if let Some((start, block)) = block {
                slice.add(start, decode_block(&block).map_err(Error::Refused)?);
            }
        }
        Ok(Page { items, row_bytes, more: (!is_done).then_some(PagePosition { slice: Some(slice), ..place }) })
    }

    async fn rows<Value>(&self, place: &mut PagePosition, rows: usize) -> Result<Vec<StoredRow<Value>>>
    where
        Value: for<'a, 'b> scylla::deserialize::value::DeserializeValue<'a, 'b>,
    {
        let Some((std::ops::Range { start, end }, paging)) = place.walk.next_request() else { return Ok(Vec::new()) };
        let ReadRequest { table, index, .. } = self;
        let (session, bucket, shard) =
            (&table.cassandra.session, stamp(place.partition.place), place.partition.shard as i16);
        // A block's entries have their own write timestamps.
        let with_write_times = place.partition.bucket.is_split && !table.layout.is_packed;
        let reads = table.reads(with_write_times).await?;
        let sized = |statement: &PreparedStatement| {
            let mut statement = statement.clone();
            statement.set_page_size(rows as i32);
            statement
        };
        let (from, to) = (stamp(start.time), stamp(end.time));
        let answer = match self.id.as_ref().filter(|_| !place.filters_here) {
            None => {
                let statement = sized(&reads.list_rows[usize::from(self.is_reversed)]);
                let values = (index, bucket, shard, from, &start.id, to, &end.id);
                session.execute_single_page(&statement, values, paging).await
            }
            Some(OneId { id, .. }) if table.name.is_by_id => {
                let statement = sized(&reads.list_rows[usize::from(self.is_reversed)]);
                session.execute_single_page(&statement, (index, bucket, shard, id, from, to), paging).await
            }
            // A filter would meet the tombstones of all other ids, which a single millisecond may have too many of.
            Some(OneId { id, step: None }) if end.time == start.time.next() => {
                let values = (index, bucket, shard, vec![from], id);
                session.execute_single_page(&sized(&reads.rows_of_id_at), values, paging).await
            }
            Some(OneId { id, step: None }) => {
                let values = (index, bucket, shard, from, to, id);
                let is_first_page = paging.as_bytes_slice().is_none();
                let answer = match reads.rows_of_id(&table.cassandra).await? {
                    Some(statement) => Some(session.execute_single_page(&sized(statement), values, paging).await),
                    None => None,
                };
                // The guardrail may also have been set since the statement was prepared.
                let Some(answer) = answer.filter(|answer| !(is_first_page && answer.as_ref().is_err_and(is_invalid)))
                else {
                    place.filters_here = true;
                    place.walk.bound_by_ids();
                    return Ok(Vec::new());
                };
                answer
            }
            Some(OneId { id, step: Some(step) }) => {
                let times = (start.time.ceil(*step).millis()..to.0).step_by(step.millis() as usize);
                let values = (index, bucket, shard, times.map(CqlTimestamp).collect::<Vec<_>>(), id);
                session.execute_single_page(&sized(&reads.rows_of_id_at), values, paging).await
            }
        };
        let key = |time: &CqlTimestamp, id: &String| Cursor { time: Time::from_millis(time.0), id: id.clone() };
        if with_write_times {
            return place.walk.advance(&table.cassandra, answer, |row: &StoredRow<Value>| key(&row.0, &row.1));
        }
        let rows = place.walk.advance(&table.cassandra, answer, |row: &(_, _, Value)| key(&row.0, &row.1))?;
        Ok(rows.into_iter().map(|(time, id, value)| (time, id, value, 0)).collect())
    }
}

pub fn stamp(time: Time) -> CqlTimestamp {
    CqlTimestamp(time.millis())
}
