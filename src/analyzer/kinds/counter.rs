//! `counter`: one number for each key and bucket, at `<prefix>:<key>:<2026-09-30T10:07>`.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use jiff::fmt::temporal::DateTimePrinter;

use crate::Result;
use crate::analyzer::backend::{AnalyzerBackend, MAX_AT_ONCE, Scope, cell_names, foreign_key};
use crate::analyzer::batches;
use crate::analyzer::question::Value;
use crate::config::Analyzer;
use crate::effect::Increment;
use crate::event::Decimal;
use crate::redis::Redis;
use crate::time::Time;

const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

pub struct Counter {
    root: String,
    /// How much of a bucket's start it takes to tell buckets apart: to the minute, the second or the millisecond.
    stamp_length: usize,
}

impl Counter {
    pub fn new(settings: &Analyzer) -> Counter {
        let pattern = match settings.bucket.millis() {
            millis if millis % 60_000 == 0 => "2026-09-30T10:07",
            millis if millis % 1000 == 0 => "2026-09-30T10:07:30",
            _ => "2026-09-30T10:07:30.500",
        };
        Counter { root: settings.root(), stamp_length: pattern.len() }
    }
}

#[async_trait]
impl AnalyzerBackend for Counter {
    fn lua(&self) -> &'static str {
        concat!(
            include_str!("../lua/decimal.lua"),
            "TYPES = { 'none' }
             create = function(name, total, deadline) return call('SET', ARGV[name], total, 'NX', 'PXAT', deadline) end
             apply = function(name, total)
               -- INCRBY refuses fractions and overflow, and changes nothing when it does.
               if type(redis.pcall('INCRBY', ARGV[name], total)) == 'table' then
                 call('SET', ARGV[name], add_decimals(call('GET', ARGV[name]) or '0', total), 'KEEPTTL')
               end
             end"
        )
    }

    fn names(&self, key: &str, bucket: Time) -> Vec<String> {
        let mut name = String::with_capacity(self.root.len() + key.len() + 32);
        name.extend([&self.root, key, ":"]);
        let length = name.len() + self.stamp_length;
        PRINTER.print_timestamp(&bucket.timestamp(), &mut name).expect("a string takes any text");
        name.truncate(length);
        vec![name]
    }

    fn encode(&self, change: &Increment, to: &mut Vec<u8>) {
        let Increment::Counter(total) = change else { unreachable!("a cell is of its analyzer's kind") };
        let mut text = String::new();
        total.write(&mut text);
        to.extend(text.into_bytes());
    }

    async fn read(&self, redis: &Redis, scopes: &[Scope<'_>]) -> Result<Vec<Value>> {
        let (mut counts, mut values) =
            (batches::values::<String>(redis, cell_names(self, scopes), MAX_AT_ONCE), Vec::new());
        for scope in scopes {
            let (mut own, mut total) = (counts.by_ref().take(scope.cells.len()), Decimal::ZERO);
            while let Some(count) = own.try_next().await? {
                let Some(count) = count else { continue };
                let beyond_exact = || count.parse().ok().map(Decimal::of_float);
                let number = Decimal::parse(&count, Decimal::PLACES).or_else(beyond_exact);
                total += number.ok_or_else(|| foreign_key(&self.root))?;
            }
            values.push(Value::Number(total.into()));
        }
        Ok(values)
    }
}
