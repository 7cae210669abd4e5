//! `topk`: a sorted set of scores for each category and bucket, at `<prefix>:topk:<category>:b:<bucket number>`.
//!
//! A query is exact without reading whole buckets (Fagin's threshold algorithm): it reads each from the top, and stops
//! once no item that it has not met could rank among those it needs.

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;

use crate::Result;
use crate::analyzer::backend::{AnalyzerBackend, MAX_AT_ONCE, Scope, cell_names, pack, pack_bytes, pack_list};
use crate::analyzer::batches::side_by_side;
use crate::analyzer::question::{Ranked, Value};
use crate::effect::Increment;
use crate::event::Decimal;
use crate::redis::Redis;
use crate::time::{Span, Time};

/// The most entries that one round trip asks for.
const MAX_ENTRIES: usize = 20_000;

pub struct TopK {
    pub root: String,
    pub bucket: Span,
    pub k: usize,
    pub is_weighted: bool,
}

/// The buckets of a query, read to some depth.
struct ThresholdScan<'a> {
    redis: &'a Redis,
    /// These buckets have more entries. Each comes with the entries read so far and the last score.
    open: Vec<(String, HashMap<String, Decimal>, Decimal)>,
    depth: usize,
    /// Each item's score in the buckets that are read to their end.
    closed: HashMap<String, Decimal>,
    /// The whole score of each item that has been met.
    totals: HashMap<String, Decimal>,
}

impl ThresholdScan<'_> {
    /// No item that has not been met scores more. There is none once every bucket is read to its end.
    fn threshold(&self) -> Option<Decimal> {
        self.open.iter().map(|(_, _, last)| Decimal::ZERO.max(*last)).reduce(|a, b| a + b)
    }

    /// `wanted` is looked up even if no bucket has come to it yet.
    async fn deepen(&mut self, entries: usize, wanted: Option<&str>) -> Result<()> {
        let mut met: HashSet<String> = wanted.map(String::from).into_iter().collect();
        let mut buckets = std::mem::take(&mut self.open).into_iter().peekable();
        while buckets.peek().is_some() {
            let part: Vec<_> = buckets.by_ref().take(MAX_ENTRIES.div_ceil(entries)).collect();
            let mut commands = redis::pipe();
            for (name, ..) in &part {
                commands.zrevrange_withscores(name, self.depth as isize, (self.depth + entries - 1) as isize);
            }
            for ((name, mut scores, _), page) in
                part.into_iter().zip(self.redis.pipeline::<Vec<(String, f64)>>(&commands).await?)
            {
                let page: Vec<_> = page.into_iter().map(|(item, score)| (item, Decimal::of_float(score))).collect();
                let last = page.get(entries - 1).map(|(_, score)| *score);
                met.extend(page.iter().map(|(item, _)| item).filter(|item| !self.totals.contains_key(*item)).cloned());
                scores.extend(page);
                match last {
                    Some(last) => self.open.push((name, scores, last)),
                    None => scores.into_iter().for_each(|(item, score)| *self.closed.entry(item).or_default() += score),
                }
            }
        }
        self.depth += entries;
        self.total(met.into_iter().collect()).await
    }

    async fn total(&mut self, items: Vec<String>) -> Result<()> {
        for items in items.chunks((MAX_ENTRIES / self.open.len().max(1)).clamp(1, MAX_AT_ONCE)) {
            let mut totals: Vec<Option<Decimal>> = items.iter().map(|item| self.closed.get(item).copied()).collect();
            let (mut commands, mut asked) = (redis::pipe(), Vec::new());
            for (name, scores, _) in &self.open {
                let mut unknown = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    match scores.get(item) {
                        Some(score) => *totals[index].get_or_insert_default() += *score,
                        None => unknown.push(index),
                    }
                }
                if !unknown.is_empty() {
                    commands
                        .cmd("ZMSCORE")
                        .arg(name)
                        .arg(unknown.iter().map(|index| &items[*index]).collect::<Vec<_>>());
                    asked.extend(unknown);
                }
            }
            let answers = self.redis.pipeline::<Vec<Option<f64>>>(&commands).await?.into_iter().flatten();
            for (index, score) in asked.into_iter().zip(answers).filter_map(|(index, score)| Some((index, score?))) {
                *totals[index].get_or_insert_default() += Decimal::of_float(score);
            }
            self.totals.extend(items.iter().zip(totals).filter_map(|(item, total)| Some((item.clone(), total?))));
        }
        Ok(())
    }
}

impl TopK {
    async fn rank(&self, redis: &Redis, scope: &Scope<'_>) -> Result<Value> {
        let open = cell_names(self, std::slice::from_ref(scope))
            .map(|name| (name, HashMap::default(), Decimal::ZERO))
            .collect();
        let mut scan = ThresholdScan { redis, open, depth: 0, closed: HashMap::default(), totals: HashMap::default() };
        let wanted = scope.question.item.as_deref();
        loop {
            scan.deepen((2 * scan.depth).clamp(self.k + 5, MAX_AT_ONCE), wanted).await?;
            if wanted.is_some_and(|item| !scan.totals.contains_key(item)) {
                return Ok(Value::Top(Vec::new()));
            }
            // An item that has not been met could tie with one at the threshold, and come first by name.
            let threshold = scan.threshold();
            let mut sure: Vec<_> = scan.totals.iter().filter(|(_, total)| Some(**total) > threshold).collect();
            let is_enough = wanted.map_or(sure.len() >= self.k, |item| Some(scan.totals[item]) > threshold);
            if is_enough || scan.open.is_empty() {
                sure.sort_unstable_by(|a, b| b.1.cmp(a.1).then(a.0.cmp(b.0)));
                let ranked =
                    sure.into_iter().zip(1..).filter(|((item, _), _)| wanted.is_none_or(|wanted| wanted == *item));
                let top = ranked.take(self.k).map(|((item, score), rank)| Ranked {
                    item: item.clone(),
                    score: (*score).into(),
                    rank,
                });
                return Ok(Value::Top(top.collect()));
            }
        }
    }
}

#[async_trait]
impl AnalyzerBackend for TopK {
    fn lua(&self) -> &'static str {
        if !self.is_weighted {
            return "TYPES = { 'none' }
                    apply = function(name, packed)
                      local scores = cmsgpack.unpack(packed)
                      for at = 1, #scores, 2 do call('ZINCRBY', ARGV[name], scores[at], scores[at + 1]) end
                    end";
        }
        concat!(
            include_str!("../lua/decimal.lua"),
            "TYPES = { 'none' }
             apply = function(name, packed)
               local scores, items = cmsgpack.unpack(packed), {}
               for at = 2, #scores, 2 do items[at / 2] = scores[at] end
               call_in_parts('ZMSCORE', ARGV[name], items, 1, #items, function(known, first)
                 for index = 1, #known do
                   local at = 2 * (first + index - 1) - 1
                   if known[index] then scores[at] = add_decimals(score_as_decimal(known[index]), scores[at]) end
                 end
               end)
               call_in_parts('ZADD', ARGV[name], scores, 1, #scores)
             end"
        )
    }

    fn names(&self, key: &str, bucket: Time) -> Vec<String> {
        vec![format!("{}{key}:b:{}", self.root, bucket.millis() / self.bucket.millis())]
    }

    fn encode(&self, change: &Increment, to: &mut Vec<u8>) {
        let Increment::Topk(scores) = change else { unreachable!("a cell is of its analyzer's kind") };
        pack_list(2 * scores.len(), to);
        for (item, score) in scores {
            match score.parts() {
                (whole, 0) => pack(whole, to),
                _ => pack(score, to),
            }
            pack_bytes(item.as_bytes(), to);
        }
    }

    async fn read(&self, redis: &Redis, scopes: &[Scope<'_>]) -> Result<Vec<Value>> {
        let rankings = Vec::from_iter(scopes.iter().map(|scope| self.rank(redis, scope)));
        side_by_side(rankings).try_collect().await
    }
}
