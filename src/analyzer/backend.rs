//! What every kind of analyzer must provide, and the helpers that they share.

use async_trait::async_trait;
use compact_str::{CompactString, ToCompactString};
use redis::Cmd;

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

    async fn read(&self, redis: &Redis, scope: &Scope<'_>) -> Result<Value>;

    /// How many of the scope's keys have data in its range.
    async fn count_keys(&self, _: &Redis, scope: &Scope<'_>) -> Result<usize> {
        Ok(scope.keys().len())
    }
}

/// What one query covers.
pub struct Scope<'a> {
    pub question: &'a Question,
    pub from: Time,
    pub to: Time,
    /// The buckets and keys that may hold data in the range.
    pub cells: Vec<(Time, CompactString)>,
}

impl Scope<'_> {
    pub fn keys(&self) -> Vec<&str> {
        let mut keys: Vec<&str> = self.cells.iter().map(|(_, key)| key.as_str()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The first Redis key of each cell.
    pub fn names(&self, kind: &dyn AnalyzerBackend) -> Vec<String> {
        self.cells.iter().map(|(bucket, key)| kind.names(key, *bucket).swap_remove(0)).collect()
    }

    /// For each key, how many members of its sorted set are scored with a time in the range.
    pub async fn count_by_time(&self, redis: &Redis, name: impl Fn(&str) -> String) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        for keys in self.keys().chunks(MAX_AT_ONCE) {
            let mut commands = redis::pipe();
            for key in keys {
                commands.zcount(name(key), self.from.millis(), self.to.millis() - 1);
            }
            counts.extend(redis.pipeline::<u64>(&commands).await?);
        }
        Ok(counts)
    }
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
