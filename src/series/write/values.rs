//! The values of one statement.

use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::value::CqlTimestamp;

use crate::effect::{Address, Row};
use crate::time::Time;

#[derive(Clone, Copy)]
pub enum Values<'a> {
    Row(Row<'a>),
    /// A packed row, with its block in place of the item.
    Block(Row<'a>, &'a [u8]),
    Entry {
        name: &'a str,
        index: &'a str,
        key: i64,
        expiry: i64,
        ttl_seconds: i32,
    },
}

impl<'a> Values<'a> {
    /// Tells the partitions of both tables apart.
    pub fn partition(&self) -> (&'a str, Result<(Time, u16), &'a str>) {
        match *self {
            Values::Row(Row { address, .. }) | Values::Block(Row { address, .. }, _) => {
                (address.index, Ok((address.bucket, address.shard)))
            }
            Values::Entry { name, index, .. } => (index, Err(name)),
        }
    }

    /// The size of the id and the item.
    pub fn bytes(&self) -> usize {
        match self {
            Values::Row(row) => row.address.id.len() + row.item.map_or(0, str::len),
            Values::Block(row, block) => row.address.id.len() + block.len(),
            Values::Entry { .. } => 0,
        }
    }
}

impl SerializeRow for Values<'_> {
    fn serialize(&self, context: &RowSerializationContext<'_>, to: &mut RowWriter) -> Result<(), SerializationError> {
        let stamp = |time: Time| CqlTimestamp(time.millis());
        let row = match *self {
            Values::Row(row) | Values::Block(row, _) => row,
            // The expiry is the write timestamp, so that of several writers the longest life wins.
            Values::Entry { name, index, key, expiry, ttl_seconds } => {
                return (name, index, CqlTimestamp(key), expiry, ttl_seconds).serialize(context, to);
            }
        };
        let Row { address: Address { index, bucket, shard, time, id }, item, written_micros, ttl_seconds } = row;
        let (ttl, bucket, shard, time) = (ttl_seconds as i32, stamp(bucket), shard as i16, stamp(time));
        match (self, item) {
            (Values::Block(_, block), _) => {
                (written_micros, ttl, block, index, bucket, shard, time, id).serialize(context, to)
            }
            (_, Some(item)) => (written_micros, ttl, item, index, bucket, shard, time, id).serialize(context, to),
            (_, None) => (written_micros, index, bucket, shard, time, id).serialize(context, to),
        }
    }

    fn is_empty(&self) -> bool {
        false
    }
}
