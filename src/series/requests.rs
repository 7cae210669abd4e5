//! The requests of one read: a page of the bucket index, and a page of one Cassandra partition.

use std::sync::Arc;

use scylla::response::PagingState;
use scylla::value::CqlTimestamp;

use super::items::OneId;
use super::{Cursor, Item, Range, Table, packed};
use crate::time::Time;
use crate::{Error, Result};

const BUCKETS_A_PAGE: i32 = 256;
const BLOCKS_A_PAGE: i32 = 16;

/// What every request of one read shares.
pub struct Query {
    pub table: Arc<Table>,
    index: String,
    /// Inclusive.
    pub lower: Cursor,
    /// Exclusive.
    pub upper: Cursor,
    pub is_reversed: bool,
    pub id: Option<OneId>,
}

pub struct Page {
    pub items: Vec<Item>,
    pub more: Option<Place>,
}

/// Where a partition's next page begins.
#[derive(Default)]
pub struct Place {
    paging: PagingState,
    /// In a packed series, the slice that the last page ended in, with its entries so far.
    slice: Option<(i64, Vec<packed::Entry<String>>)>,
}

impl Query {
    pub fn new(table: Arc<Table>, range: &Range) -> Query {
        let at = |time| Cursor { time, id: String::new() };
        let (mut lower, mut upper) = (at(range.from.unwrap_or(Time::MIN)), at(range.to.unwrap_or(Time::MAX)));
        match range.after.clone() {
            Some(after) if range.is_reversed => upper = upper.min(after),
            // No id lies between one and the same with a zero byte appended.
            Some(Cursor { time, id }) => lower = lower.max(Cursor { time, id: id + "\0" }),
            None => {}
        }
        Query {
            table,
            index: range.index.clone().unwrap_or_default(),
            lower,
            upper,
            is_reversed: range.is_reversed,
            id: range.id.clone(),
        }
    }

    pub async fn buckets(&self, paging: PagingState) -> Result<(Vec<Time>, Option<PagingState>)> {
        let Table { cassandra, list_buckets, layout, name, .. } = &*self.table;
        let mut statement = list_buckets[usize::from(self.is_reversed)].clone();
        statement.set_page_size(BUCKETS_A_PAGE);
        let values = (&name.rows, &self.index, stamp(self.lower.time.floor(layout.bucket)), stamp(self.upper.time));
        let (page, more) = cassandra
            .session
            .execute_single_page(&statement, values, paging)
            .await
            .map_err(|error| cassandra.failed(error))?;
        let buckets = cassandra.rows::<(CqlTimestamp,)>(page)?.into_iter().map(|(bucket,)| Time::from_millis(bucket.0));
        Ok((buckets.collect(), more.into_paging_control_flow().continue_value()))
    }

    pub async fn page(self: Arc<Self>, bucket: Time, shard: u16, rows: usize, place: Place) -> Result<Page> {
        if self.table.layout.is_packed {
            self.packed_page(bucket, shard, place).await
        } else {
            self.plain_page(bucket, shard, rows, place.paging).await
        }
    }

    /// It may be empty, because only a whole slice can be merged.
    async fn packed_page(&self, bucket: Time, shard: u16, Place { paging, mut slice }: Place) -> Result<Page> {
        let Query { table, index, lower, upper, is_reversed, .. } = self;
        let mut statement = table.list_rows[usize::from(*is_reversed)].clone();
        statement.set_page_size(BLOCKS_A_PAGE);
        let values = (
            index,
            stamp(bucket),
            shard as i16,
            stamp(packed::slice(table.layout, lower.time)),
            "",
            stamp(upper.time.next()),
            "",
        );
        let answer = table.cassandra.session.execute_single_page(&statement, values, paging).await;
        let (page, more) = answer.map_err(|error| table.cassandra.failed(error))?;
        let mut whole = Vec::new();
        for (start, _, block) in table.cassandra.rows::<(CqlTimestamp, String, Vec<u8>)>(page)? {
            whole.extend(slice.take_if(|(open, _)| *open != start.0).into_iter().flat_map(|(_, entries)| entries));
            packed::unpack(&block, &mut slice.get_or_insert((start.0, Vec::new())).1).map_err(Error::Refused)?;
        }
        let paging = more.into_paging_control_flow().continue_value();
        whole.extend(slice.take_if(|_| paging.is_none()).into_iter().flat_map(|(_, entries)| entries));
        let mut items = packed::merge(whole);
        items.retain(|item| ((lower.time, &lower.id)..(upper.time, &upper.id)).contains(&(item.time, &item.id)));
        if *is_reversed {
            items.reverse();
        }
        Ok(Page { items, more: paging.map(|paging| Place { paging, slice }) })
    }

    async fn plain_page(&self, bucket: Time, shard: u16, rows: usize, paging: PagingState) -> Result<Page> {
        let Query { table, index, lower, upper, .. } = self;
        let (session, start, shard) = (&table.cassandra.session, stamp(bucket), shard as i16);
        let sized = |statement: &scylla::statement::prepared::PreparedStatement| {
            let mut statement = statement.clone();
            statement.set_page_size(rows as i32);
            statement
        };
        // With one id, the lower bound's own id only decides whether its time is in.
        let earliest =
            if self.id.as_ref().is_some_and(|one| one.id < lower.id) { lower.time.next() } else { lower.time };
        let (from, to) = (stamp(earliest), stamp(upper.time));
        let answer = match &self.id {
            None => {
                let values = (index, start, shard, from, &lower.id, to, &upper.id);
                session
                    .execute_single_page(&sized(&table.list_rows[usize::from(self.is_reversed)]), values, paging)
                    .await
            }
            Some(OneId { id, step: None }) => {
                session
                    .execute_single_page(&sized(&table.rows_of_id), (index, start, shard, from, to, id), paging)
                    .await
            }
            Some(OneId { id, step: Some(step) }) => {
                let (first, end) = (bucket.max(earliest).ceil(*step), upper.time.min(bucket + table.layout.bucket));
                let times: Vec<_> =
                    (first.millis()..end.millis()).step_by(step.millis() as usize).map(CqlTimestamp).collect();
                session
                    .execute_single_page(&sized(&table.rows_of_id_at), (index, start, shard, times, id), paging)
                    .await
            }
        };
        let (page, more) = answer.map_err(|error| table.cassandra.failed(error))?;
        let rows = table.cassandra.rows::<(CqlTimestamp, String, String)>(page)?.into_iter();
        let items = rows.map(|(time, id, json)| Item { time: Time::from_millis(time.0), id, json }).collect();
        Ok(Page {
            items,
            more: more.into_paging_control_flow().continue_value().map(|paging| Place { paging, slice: None }),
        })
    }
}

fn stamp(time: Time) -> CqlTimestamp {
    CqlTimestamp(time.millis())
}
