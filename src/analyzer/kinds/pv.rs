//! `pv`: a sorted set of each page's views by time, at `<prefix>:pv:<page>`. It counts to the millisecond.

use async_trait::async_trait;
use futures::TryStreamExt;

use crate::Result;
use crate::analyzer::backend::{AnalyzerBackend, Scope, count_by_time, pack, pack_bytes};
use crate::analyzer::question::Value;
use crate::effect::Increment;
use crate::redis::Redis;
use crate::time::Time;

const INDEX: &str = "pages";

pub struct PageViews {
    pub root: String,
}

impl PageViews {
    /// The page `pages` would be the index, so it gets a backslash, and so does every name that it could then be.
    fn name(&self, page: &str) -> String {
        let escape = if page.trim_start_matches('\\') == INDEX { "\\" } else { "" };
        format!("{}{escape}{page}", self.root)
    }
}

#[async_trait]
impl AnalyzerBackend for PageViews {
    fn lua(&self) -> &'static str {
        "TYPES = { 'zset' }
         apply = function(name, views) call('ZADD', ARGV[name], cmsgpack.unpack(views)) end
         trim = function(name, finish, most) return trim_samples(ARGV[name], nil, finish, most) end"
    }

    fn key_index(&self) -> Option<String> {
        Some(format!("{}{INDEX}", self.root))
    }

    fn names(&self, key: &str, _: Time) -> Vec<String> {
        vec![self.name(key)]
    }

    fn encode(&self, change: &Increment, to: &mut Vec<u8>) {
        let Increment::Pv(views) = change else { unreachable!("a cell is of its analyzer's kind") };
        for view in views {
            pack(view.time.millis(), to);
            pack_bytes(view.record.as_bytes(), to);
        }
    }

    async fn read(&self, redis: &Redis, scopes: &[Scope<'_>]) -> Result<Vec<Value>> {
        let mut counts = count_by_time(redis, self, scopes).try_collect::<Vec<_>>().await?.into_iter();
        Ok(scopes
            .iter()
            .map(|scope| Value::Number(counts.by_ref().take(scope.keys().len()).sum::<u64>().into()))
            .collect())
    }

    fn set_by_time(&self, page: &str) -> Option<String> {
        Some(self.name(page))
    }
}
