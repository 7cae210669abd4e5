//! What every kind of analyzer must provide, and the helpers that they share.

use async_trait::async_trait;
use compact_str::{CompactString, ToCompactString};
use futures::TryStreamExt;
use redis::Cmd;

use super::batches::{Replies, pipelined};
use super::question::{Question, Value};
use crate::effect::Increment;
use crate::redis::Redis;
use crate::time::Time;
use crate::{Error, Result};

/// The shift makes every bucket's start positive and 15 digits long, so that cells sort by time.
pub const STAMP_SHIFT: i64 = 100_000_000_000_000;
/// This limit keeps any one command or pipeline of a query short.
pub const MAX_AT_ONCE: usize = 2000;

#[async_trait]
pub trait AnalyzerBackend: Send + Sync {
    /// Defines `TYPES`, the type that each of a new cell's Redis keys may already have; `apply(name, change,
    /// is_new)`, where `name` indexes ARGV; `trim(name, finish, most)` if a cell has more than its first key;
    /// and perhaps `create(name, change, deadline)`, which makes a new cell with its first key's TTL, or returns false.
    fn lua(&self) -> &'static str;

    /// The set of all keys that hold data, where the layout has one.
    fn key_index(&self) -> Option<String> {
        None
    }

    /// The Redis keys of one cell.
    fn names(&self, key: &str, bucket: Time) -> Vec<String>;

    /// Appends the change that `apply` gets. Many values go as MessagePack, which costs Redis half of what so many
    /// arguments would.
    fn encode(&self, change: &Increment, to: &mut Vec<u8>);

    /// Gives one value for each scope, so that a question about many keys or steps can share its round trips.
    async fn read(&self, redis: &Redis, scopes: &[Scope<'_>]) -> Result<Vec<Value>>;

    /// A kind that counts to the millisecond has a sorted set for each key, which is scored with its events' times.
    fn set_by_time(&self, _key: &str) -> Option<String> {
        None
    }
}

/// What one answer covers.
pub struct Scope<'a> {
    pub question: &'a Question,
    pub from: Time,
    pub to: Time,
    /// The buckets and keys that may hold data in the range.
    pub cells: &'a [(Time, CompactString)],
}

impl<'a> Scope<'a> {
    /// The keys come in order.
    pub fn keys(&self) -> Vec<&'a str> {
        let mut keys: Vec<&str> = self.cells.iter().map(|(_, key)| key.as_str()).collect();
        // Each bucket's keys are in order already, and the stable sort only merges such runs.
        keys.sort();
        keys.dedup();
        keys
    }

    /// A kind that counts to the millisecond may have a key's bucket, and none of its events, in the range.
    pub async fn keys_with_data(&self, redis: &Redis, kind: &dyn AnalyzerBackend) -> Result<Vec<&'a str>> {
        let keys = self.keys();
        if keys.first().and_then(|key| kind.set_by_time(key)).is_none() {
            return Ok(keys);
        }
        let counts: Vec<u64> = count_by_time(redis, kind, std::slice::from_ref(self)).try_collect().await?;
        Ok(keys.into_iter().zip(counts).filter(|(_, count)| *count > 0).map(|(key, _)| key).collect())
    }
}

/// Gives the first Redis key of each cell of each scope.
pub fn cell_names<'a>(kind: &'a dyn AnalyzerBackend, scopes: &'a [Scope<'a>]) -> impl Iterator<Item = String> + 'a {
    scopes.iter().flat_map(|scope| scope.cells).map(|(bucket, key)| kind.names(key, *bucket).swap_remove(0))
}

/// Counts the events in the range, for each key of each scope.
pub fn count_by_time<'a>(redis: &'a Redis, kind: &'a dyn AnalyzerBackend, scopes: &'a [Scope<'a>]) -> Replies<'a, u64> {
    let commands = scopes.iter().flat_map(move |scope| {
        let sets = scope.keys().into_iter().filter_map(move |key| kind.set_by_time(key));
        sets.map(|name| Cmd::zcount(name, scope.from.millis(), scope.to.millis() - 1))
    });
    pipelined(redis, commands, MAX_AT_ONCE)
}

pub fn foreign_key(root: &str) -> Error {
    Error::Refused(format!("another program wrote a key under {root}"))
}

pub fn pack_bytes(text: &[u8], to: &mut Vec<u8>) {
    rmp::encode::write_str_len(to, text.len() as u32).expect("a vector takes any bytes");
    to.extend_from_slice(text);
}

/// As text, even if it is a number, which Lua would round.
pub fn pack(value: impl ToCompactString, to: &mut Vec<u8>) {
    pack_bytes(value.to_compact_string().as_bytes(), to);
}

/// Makes one Lua table of the next `values` values.
pub fn pack_list(values: usize, to: &mut Vec<u8>) {
    rmp::encode::write_array_len(to, values as u32).expect("a vector takes any bytes");
}

/// A cell's entry in the index of cells.
pub fn cell_id(bucket: Time, key: &str) -> String {
    let mut digits = itoa::Buffer::new();
    let stamp = digits.format(bucket.millis() + STAMP_SHIFT);
    [&"000000000000000"[stamp.len().min(15)..], stamp, ":", key].concat()
}

pub fn parse_cell_id(id: &str) -> Option<(Time, CompactString)> {
    let (stamp, key) = id.split_once(':')?;
    Some((Time::from_millis(stamp.parse::<i64>().ok()? - STAMP_SHIFT), key.into()))
}

pub fn push_cell(call: &mut Cmd, kind: &dyn AnalyzerBackend, bucket: Time, key: &str) {
    call.arg(cell_id(bucket, key)).arg(kind.names(key, bucket));
}
