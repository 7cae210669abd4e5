//! What the five kinds have in common.

use async_trait::async_trait;
use compact_str::{CompactString, ToCompactString};
use redis::Cmd;

use super::counter::Counter;
use super::pv::PageViews;
use super::quantile::Quantile;
use super::topk::TopK;
use super::uv::Visitors;
use super::{Question, Redis, Value};
use crate::config::{Analyzer, AnalyzerKind};
use crate::stage::Change;
use crate::time::Time;
use crate::{Error, Result};

/// Makes every bucket's start positive and 15 digits long, so that cells sort by time.
const STAMP_SHIFT: i64 = 100_000_000_000_000;
/// Keeps any one command or pipeline of a query short.
pub const MOST_AT_ONCE: usize = 2000;

#[async_trait]
pub trait Kind: Send + Sync {
    /// Defines `TYPES`, the type that each of a new cell's Redis keys may already have; `apply(name, change,
    /// is_new)`, where `name` indexes ARGV; and `trim(name, finish, most)` if a cell has more than its first key.
    fn lua(&self) -> &'static str;

    /// The set of all keys that hold data, where the layout has one.
    fn key_index(&self) -> Option<String> {
        None
    }

    /// The Redis keys of one cell.
    fn names(&self, key: &str, bucket: Time) -> Vec<String>;

    /// Appends the change that `apply` gets. Many values go as MessagePack, which costs Redis half of what so many
    /// arguments would.
    fn encode(&self, change: &Change, to: &mut Vec<u8>);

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
    pub fn names(&self, kind: &dyn Kind) -> Vec<String> {
        self.cells.iter().map(|(bucket, key)| kind.names(key, *bucket).swap_remove(0)).collect()
    }

    /// For each key, how many members of its sorted set are scored with a time in the range.
    pub async fn count_by_time(&self, redis: &Redis, name: impl Fn(&str) -> String) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        for keys in self.keys().chunks(MOST_AT_ONCE) {
            let mut commands = redis::pipe();
            for key in keys {
                commands.zcount(name(key), self.from.millis(), self.to.millis() - 1);
            }
            counts.extend(redis.pipeline::<u64>(&commands).await?);
        }
        Ok(counts)
    }
}

pub fn of(settings: &Analyzer) -> Box<dyn Kind> {
    match settings.kind {
        AnalyzerKind::Counter => Box::new(Counter::new(settings)),
        AnalyzerKind::Pv => Box::new(PageViews { root: settings.root() }),
        AnalyzerKind::Uv => Box::new(Visitors { root: settings.root() }),
        AnalyzerKind::Topk => Box::new(TopK {
            root: settings.root(),
            bucket: settings.bucket,
            k: settings.k as usize,
            is_weighted: settings.weight.is_some(),
        }),
        AnalyzerKind::Quantile => Box::new(Quantile::new(settings)),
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

/// So many values that follow become one Lua table.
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

pub fn push_cell(call: &mut Cmd, kind: &dyn Kind, bucket: Time, key: &str) {
    call.arg(cell_id(bucket, key)).arg(kind.names(key, bucket));
}

/// Unlike the crate's own, a call to this is one buffer, not an allocation for each of its many thousand arguments.
pub struct Script {
    pub source: String,
    hash: String,
}

impl Script {
    pub fn call(&self, keys: &[String]) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.hash).arg(keys.len()).arg(keys);
        call
    }
}

pub struct Scripts {
    pub open: Script,
    pub adopt: Script,
    pub write: Script,
    pub sweep: Script,
    pub state: Script,
    pub reset: Script,
    pub distrust: Script,
}

impl Scripts {
    pub fn new(kind: &dyn Kind) -> Scripts {
        // With a shebang, a script is refused before it starts when memory is full, unless its flags say otherwise.
        let script = |flags: &str, body: &str| {
            let (shared, own) = (include_str!("lua/shared.lua"), kind.lua());
            let writable = if flags.contains("no-writes") { "" } else { include_str!("lua/writable.lua") };
            let source = format!(
                "#!lua {flags}\nlocal STAMP_SHIFT, TYPES, apply, trim = {STAMP_SHIFT}\n{shared}\n{writable}\n{own}\n{body}"
            );
            Script { hash: redis::Script::new(&source).get_hash().to_owned(), source }
        };
        Scripts {
            open: script("flags=allow-oom", include_str!("lua/open.lua")),
            adopt: script("flags=allow-oom", include_str!("lua/adopt.lua")),
            write: script("", include_str!("lua/write.lua")),
            sweep: script("flags=allow-oom", include_str!("lua/sweep.lua")),
            state: script("flags=no-writes", include_str!("lua/state.lua")),
            distrust: script("flags=allow-oom", include_str!("lua/distrust.lua")),
            reset: script("flags=allow-oom", include_str!("lua/reset.lua")),
        }
    }
}
