//! `quantile`: a histogram for each metric and bucket, at `<prefix>:quantile:<metric>:b:<bucket number>`.
//!
//! A sketched one has nothing more. An exact one also keeps every sample, by time in `…:ts` and by value in `…:v`. Its
//! histograms lead a query to the one bin that holds the answer, so only that bin and the range's ragged ends are read.

use std::collections::BTreeMap;

use async_trait::async_trait;
use compact_str::ToCompactString;
use futures::{StreamExt, TryStreamExt};

use super::samples::{sample, scan};
use crate::Result;
use crate::aggregate::Bins;
use crate::analyzer::backend::{AnalyzerBackend, MAX_AT_ONCE, Scope, pack, pack_bytes, pack_list};
use crate::analyzer::batches::{Replies, pipelined, side_by_side};
use crate::analyzer::question::Value;
use crate::config::{Analyzer, Fraction};
use crate::effect::{Increment, Sample};
use crate::event::Number;
use crate::redis::Redis;
use crate::time::{Span, Time};

const HISTOGRAMS_AT_ONCE: usize = 64;
const SCANS_AT_ONCE: usize = 32;
// A member is `time:value:record`.
const TIME_PART: usize = 0;
const VALUE_PART: usize = 1;

/// How many samples each bin has.
type Histogram = BTreeMap<i32, u64>;

pub struct Quantile {
    root: String,
    bucket: Span,
    bins: Bins,
    is_exact: bool,
}

impl Quantile {
    pub fn new(settings: &Analyzer) -> Quantile {
        Quantile {
            root: settings.root(),
            bucket: settings.bucket,
            bins: Bins::new(settings.sketch),
            is_exact: settings.sketch.is_none(),
        }
    }

    fn set(&self, metric: &str, suffix: &str) -> String {
        format!("{}{metric}:{suffix}", self.root)
    }

    fn is_whole(&self, bucket: Time, scope: &Scope<'_>) -> bool {
        scope.from <= bucket && bucket + self.bucket <= scope.to
    }

    /// Gives the bins of each cell whose bucket lies wholly within its scope.
    fn whole_buckets<'a>(&'a self, redis: &'a Redis, scopes: &'a [Scope<'a>]) -> Replies<'a, Vec<(i32, u64)>> {
        let cells = scopes.iter().flat_map(|scope| scope.cells.iter().filter(|cell| self.is_whole(cell.0, scope)));
        let commands = cells.map(|(bucket, metric)| redis::Cmd::hgetall(&self.names(metric, *bucket)[0]));
        pipelined(redis, commands, HISTOGRAMS_AT_ONCE)
    }

    /// `histogram` has the scope's whole buckets, and lacks its ragged ends.
    async fn quantile(&self, redis: &Redis, scope: &Scope<'_>, mut histogram: Histogram) -> Result<Value> {
        let scans: Vec<_> = (scope.cells.iter().filter(|(bucket, _)| !self.is_whole(*bucket, scope)))
            .map(|(bucket, metric)| {
                let (from, to) = (scope.from.max(*bucket), scope.to.min(*bucket + self.bucket));
                scan(redis, self.set(metric, "ts"), (from.millis() as f64, (to.millis() - 1) as f64), |sample| {
                    sample.0 as f64
                })
            })
            .collect();
        let mut scans = futures::stream::iter(scans).buffer_unordered(SCANS_AT_ONCE);
        while let Some(samples) = scans.try_next().await? {
            samples.iter().for_each(|(_, value)| *histogram.entry(self.bins.of(*value)).or_default() += 1);
        }
        let Some(mut rank) = Fraction::new(scope.question.q.unwrap_or(0.5)).rank(histogram.values().sum()) else {
            return Ok(Value::None);
        };
        for (bin, count) in histogram {
            if rank < count {
                let value =
                    if self.is_exact { self.pick(redis, scope, bin, rank).await? } else { self.bins.middle(bin) };
                return Ok(Value::Number(Number::from(value).into()));
            }
            rank -= count;
        }
        unreachable!("the rank is below the sum of the counts")
    }

    /// The value of this rank among the bin's samples in the range.
    async fn pick(&self, redis: &Redis, scope: &Scope<'_>, bin: i32, rank: u64) -> Result<f64> {
        let (least, most) = self.bins.bounds(bin);
        let (mut present, mut extremes) = (Vec::new(), Vec::new());
        for metrics in scope.keys().chunks(MAX_AT_ONCE / 2) {
            let mut commands = redis::pipe();
            for name in metrics.iter().map(|metric| self.set(metric, "v")) {
                commands.zrangebyscore_limit(&name, least, most, 0, 1).zrevrangebyscore_limit(&name, most, least, 0, 1);
            }
            let ends = redis.pipeline::<Vec<String>>(&commands).await?;
            present.extend(
                metrics.iter().zip(ends.chunks(2)).filter(|(_, ends)| !ends[0].is_empty()).map(|(metric, _)| *metric),
            );
            extremes.extend(ends.iter().flatten().filter_map(|member| Some(sample(member)?.1)));
        }
        // Whole numbers put very many samples in a bin, but all alike.
        if extremes.iter().all(|value| *value == extremes[0]) {
            return Ok(extremes.first().copied().unwrap_or(self.bins.middle(bin)));
        }
        let scans: Vec<_> =
            present.iter().map(|metric| scan(redis, self.set(metric, "v"), (least, most), |sample| sample.1)).collect();
        let samples = futures::stream::iter(scans).buffer_unordered(SCANS_AT_ONCE).try_concat().await?;
        let range = scope.from.millis()..scope.to.millis();
        let mut values: Vec<f64> =
            samples.into_iter().filter(|(time, _)| range.contains(time)).map(|(_, value)| value).collect();
        values.sort_unstable_by(f64::total_cmp);
        // A reset between two reads can leave the bin with fewer samples than were counted.
        Ok(values.get(rank as usize).or(values.last()).copied().unwrap_or(extremes[0]))
    }
}

/// Appends the arguments of a `ZADD`. Each member's score is one of its own parts.
fn pack_members(members: &[(Time, f64, String)], part: usize, to: &mut Vec<u8>) {
    pack_list(2 * members.len(), to);
    for (.., member) in members {
        pack_bytes(member.split(':').nth(part).expect("it was just written").as_bytes(), to);
        pack_bytes(member.as_bytes(), to);
    }
}

#[async_trait]
impl AnalyzerBackend for Quantile {
    fn lua(&self) -> &'static str {
        "TYPES = keys and { 'none', 'zset', 'zset' } or { 'none' }
         apply = function(name, packed)
           local bins, by_value, by_time = cmsgpack.unpack(packed)
           for at = 1, #bins, 2 do call('HINCRBY', ARGV[name], bins[at], bins[at + 1]) end
           if #by_value == 0 then return end
           call('ZADD', ARGV[name + 1], unpack(by_value))
           call('ZADD', ARGV[name + 2], unpack(by_time))
         end
         trim = keys and function(name, finish, most) return trim_samples(ARGV[name + 2], ARGV[name + 1], finish, most) end"
    }

    fn key_index(&self) -> Option<String> {
        self.is_exact.then(|| format!("{}metrics", self.root))
    }

    fn names(&self, key: &str, bucket: Time) -> Vec<String> {
        let histogram = self.set(key, &format!("b:{}", bucket.millis() / self.bucket.millis()));
        if self.is_exact { vec![histogram, self.set(key, "v"), self.set(key, "ts")] } else { vec![histogram] }
    }

    fn encode(&self, change: &Increment, to: &mut Vec<u8>) {
        let Increment::Quantile(parts) = change else { unreachable!("a cell is of its analyzer's kind") };
        let (bins, samples) = &**parts;
        pack_list(2 * bins.len(), to);
        for (bin, count) in bins {
            pack(bin, to);
            pack(count, to);
        }
        let mut members = Vec::from_iter(samples.iter().map(|Sample { time, value, record }| {
            (*time, *value, format!("{}:{}:{record}", time.millis(), value.to_compact_string()))
        }));
        // In order, each member's place is near the last one's, which is then in Redis's cache.
        members.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        pack_members(&members, VALUE_PART, to);
        members.sort_unstable_by_key(|(time, ..)| *time);
        pack_members(&members, TIME_PART, to);
    }

    async fn read(&self, redis: &Redis, scopes: &[Scope<'_>]) -> Result<Vec<Value>> {
        let (mut buckets, mut quantiles) = (self.whole_buckets(redis, scopes), Vec::new());
        for scope in scopes {
            let whole = scope.cells.iter().filter(|(bucket, _)| self.is_whole(*bucket, scope)).count();
            let (mut own, mut histogram) = (buckets.by_ref().take(whole), Histogram::new());
            while let Some(bins) = own.try_next().await? {
                bins.into_iter().for_each(|(bin, count)| *histogram.entry(bin).or_default() += count);
            }
            quantiles.push(self.quantile(redis, scope, histogram));
        }
        side_by_side(quantiles).try_collect().await
    }

    fn set_by_time(&self, metric: &str) -> Option<String> {
        self.is_exact.then(|| self.set(metric, "ts"))
    }
}
