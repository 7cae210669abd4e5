//! Writes rows, and lists their buckets. Every write is idempotent.
//!
//! `plan` cuts the rows into batches, `stored` makes Cassandra's rows of those, and `send` sends their `values`.

mod plan;
mod send;
mod stored;
mod values;

use bytesize::ByteSize;
use scylla::value::CqlValue;

use super::parts::{BucketWrites, Entries, Lifetime, superseded};
use super::sizes::SizeEntry;
use super::table::Table;
use crate::Result;
use crate::effect::{Row, Rows};
use crate::format::parts::BucketSpan;
use plan::{BucketRows, PartitionWrite, Statements};
use send::{NEVER, Sender};
use stored::StoredRows;
use values::Values;

/// Past this, Cassandra's own advice is to split a partition.
const LARGE_PARTITION: ByteSize = ByteSize::mib(100);
const MAX_KNOWN_BUCKETS: usize = 200_000;

/// What one run has to add to the index.
#[derive(Clone, Copy, Default)]
struct Additions {
    lifetime: Lifetime,
    /// Entries about parts also outlive the markers.
    parts_lifetime: Lifetime,
    lists_bucket: bool,
    is_new: bool,
    size: Option<SizeEntry>,
}

impl Table {
    /// Returns once all are acknowledged. `rows` must be sorted.
    pub async fn write(&self, rows: &Rows) -> Result<()> {
        let (sender, (runs, batches)) = (Sender::new(self), plan::cut(rows, self.layout));
        let (additions, stored) = (self.additions(&runs, &sender), StoredRows::new(rows, &batches, self.layout));
        let writes = stored.writes();
        let buckets = Vec::from_iter(runs.iter().zip(&additions).map(|(run, added)| BucketWrites {
            index: &run.key.0,
            bucket: BucketSpan { start: run.key.1, length: self.layout.bucket },
            writes: &writes[stored.numbers(run)],
            lifetime: added.parts_lifetime,
            unsplit_until: added.lifetime.given.max(sender.now_seconds),
            is_new: added.is_new,
        }));
        let routed = self.router.route(self, &buckets, sender.now_seconds).await?;

        let (mut sizes, mut pieces) = (Vec::new(), Vec::new());
        for (number, (run, added)) in runs.iter().zip(&additions).enumerate() {
            let (BucketWrites { index, bucket, .. }, own) = (buckets[number], stored.numbers(run));
            match routed.get(&number) {
                Some(placements) => {
                    plan::gather(
                        placements.iter().map(|to| stored.placed(own.start, *to, bucket, &sender)),
                        &mut pieces,
                    );
                }
                None if self.layout.is_packed => plan::gather(own.map(|row| stored.values(row, &sender)), &mut pieces),
                None => pieces.extend(batches[run.batches.clone()].iter().map(|batch| PartitionWrite {
                    statements: Statements::Rows(rows, batch.rows.clone()),
                    bytes: batch.bytes,
                })),
            }
            let entry = |name, key| sender.entry(name, index, key, added.lifetime.given);
            plan::gather(added.lists_bucket.then(|| entry(&self.name.rows, bucket.start.millis())), &mut pieces);
            sizes.extend(added.size.map(|size| entry(&self.name.sizes, size.key().millis())));
        }
        // Sizes go first, so that a large row is never there without its warning.
        sender.send_listed(sizes).await?;
        sender.send_all(pieces).await?;

        if !self.layout.is_packed {
            let overwrites = self.layout.has_item_ttls && self.router.is_split(self).await?;
            let mut tombstones = Vec::new();
            for old in superseded(self, &buckets, &routed, overwrites).await? {
                let (first, bucket) = (stored.numbers(&runs[old.bucket]).start, buckets[old.bucket].bucket);
                if let Values::Row(row) = stored.placed(first, old.at, bucket, &sender) {
                    tombstones.push(Values::Row(Row { item: None, written_micros: old.written_micros, ..row }));
                }
            }
            sender.send_listed(tombstones).await?;
        }
        self.remember(runs, &additions);
        Ok(())
    }

    pub(super) async fn add_entries(&self, entries: Vec<Entries<'_>>) -> Result<()> {
        let names: Vec<_> = entries.iter().map(|entries| entries.list.name(&self.name.rows)).collect();
        let (sender, mut statements) = (Sender::new(self), Vec::new());
        for (Entries { index, keys, expiry, .. }, name) in entries.iter().zip(&names) {
            statements.extend(keys.iter().map(|key| sender.entry(name, index, *key, *expiry)));
        }
        sender.send_listed(statements).await
    }

    /// An index entry is written again only when a row would outlive it, and then with time to spare.
    fn additions(&self, runs: &[BucketRows], sender: &Sender<'_>) -> Vec<Additions> {
        /// A row's TTL starts when Cassandra applies it, which is a little after now.
        const SLACK_SECONDS: i64 = 60;
        let (known, now) = (self.known.lock().expect("no holder panics"), sender.now_seconds);
        let lifetime = |ttl: Option<u32>| {
            let Some(ttl) = ttl.map(i64::from) else { return Lifetime::default() };
            let life = 2 * (ttl + SLACK_SECONDS);
            match ttl == 0 || life > sender.max_ttl.into() {
                true => Lifetime { needed: NEVER, given: NEVER },
                false => Lifetime { needed: now + ttl + SLACK_SECONDS, given: now + life },
            }
        };
        let additions = |run: &BucketRows| {
            let (rows, known) = (lifetime(run.longest_ttl), known.get(&run.key).copied());
            let (is_unknown, known) = (known.is_none(), known.unwrap_or_default());
            let size = SizeEntry::of_row(self.layout, run.key.1, run.largest_row_bytes);
            Additions {
                lifetime: rows,
                parts_lifetime: lifetime(plan::longer(run.longest_ttl, run.longest_marker_ttl)),
                lists_bucket: known.expiry < rows.needed,
                is_new: is_unknown || known.expiry < rows.needed,
                size: size.filter(|size| known.size.0 < size.class || known.size.1 < rows.needed),
            }
        };
        runs.iter().map(additions).collect()
    }

    fn remember(&self, runs: Vec<BucketRows>, additions: &[Additions]) {
        let mut known = self.known.lock().expect("no holder panics");
        if known.len() > MAX_KNOWN_BUCKETS {
            known.clear();
        }
        for (run, added) in runs.into_iter().zip(additions) {
            let (known, expiry) = (known.entry(run.key).or_default(), added.lifetime.given);
            known.expiry = known.expiry.max(if added.lists_bucket { expiry } else { 0 });
            known.size = added.size.map_or(known.size, |size| (size.class, expiry));
        }
    }

    /// Says so if the node that answers has a partition that is too large. It sees what all workers wrote, once flushed.
    pub async fn oversized(&self) -> Option<String> {
        let cql = "SELECT mebibytes FROM system_views.max_partition_size WHERE keyspace_name = ? AND table_name = ?";
        // Asked only once, because many users may not read this view.
        let answer = self.cassandra.session.query_unpaged(cql, (&self.cassandra.keyspace, &self.name.rows)).await;
        let (mebibytes,) = self.cassandra.rows::<(CqlValue,)>(answer.ok()?).ok()?.pop()?;
        // The column is a whole number in Cassandra 5.0, and other versions are free to differ.
        let size = ByteSize::mib(mebibytes.as_bigint().or(mebibytes.as_double().map(|size| size as i64))? as u64);
        (size > LARGE_PARTITION.max(self.cassandra.partition_size())).then(|| {
            format!(
                "the {} has a partition of {size}, and Cassandra handles them well up to {LARGE_PARTITION}; rows \
                 never move, so it stays until they expire, or the series gets a new name",
                self.name.label,
            )
        })
    }
}
