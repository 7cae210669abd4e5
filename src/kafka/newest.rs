//! Reads the newest records of some topics, outside any group.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::client::blocking;
use super::reader::Reader;
use super::{Broker, Cluster, OffsetSpec};
use crate::position::{Header, Offset, Partition, TopicMetadata};
use crate::time::Time;
use crate::{Error, Result};

pub struct SampledRecord {
    pub partition: Partition,
    pub offset: Offset,
    pub value: Vec<u8>,
    pub headers: Vec<Header>,
}

/// The newest records so far are kept in the order of their timestamps.
#[derive(Default)]
struct Newest {
    records: BTreeMap<(Option<Time>, Offset, String), SampledRecord>,
    bytes: usize,
    is_full: bool,
}

impl Cluster {
    /// Returns up to `limit` records that have a value, oldest first, and fewer if they would pass `max_bytes`.
    pub async fn newest(&self, topics: &[String], limit: usize, max_bytes: usize) -> Result<Vec<SampledRecord>> {
        let found = self.describe(topics).await?.into_iter().zip(topics).map(|(found, name)| {
            found.ok_or_else(|| {
                Error::Refused(format!("there is no topic {name} at {}; check its name", self.address()))
            })
        });
        let partitions = TopicMetadata::all_partitions(&found.collect::<Result<Vec<_>>>()?);
        let starts = self.offsets(&partitions, OffsetSpec::Start).await?;
        let ends = self.offsets(&partitions, OffsetSpec::End).await?;
        // Markers, tombstones and compaction take up offsets too, so a stretch may hold too few records.
        let mut stretch = 2 * limit as i64;
        loop {
            let from = starts.iter().zip(&ends).map(|(start, end)| Offset(end.0.saturating_sub(stretch)).max(*start));
            let (from, ends) = (from.collect::<Vec<_>>(), ends.clone());
            let (is_all, settings, partitions) = (from == starts, self.settings.clone(), partitions.clone());
            let read = move || Newest::of(Reader::new(&settings, partitions, &from, &ends)?, limit, max_bytes);
            let newest = blocking(read).await?;
            if is_all || newest.is_full {
                return Ok(newest.records.into_values().collect());
            }
            stretch = stretch.saturating_mul(16);
        }
    }
}

impl Newest {
    fn of(reader: Reader, limit: usize, max_bytes: usize) -> Result<Newest> {
        let mut newest = Newest::default();
        reader.until_open_transaction().read_all(|partition, record| {
            if let Some(value) = record.value.filter(|value| !value.trim_ascii().is_empty()) {
                let sampled = SampledRecord {
                    partition: partition.clone(),
                    offset: record.offset,
                    value: value.into(),
                    headers: record.headers.all(),
                };
                newest.records.insert((record.timestamp, record.offset, partition.to_string()), sampled);
                newest.bytes += value.len();
                newest.is_full |= newest.records.len() >= limit || newest.bytes > max_bytes;
            }
            while newest.records.len() > limit || (newest.bytes > max_bytes && newest.records.len() > 1) {
                newest.bytes -= newest.records.pop_first().map_or(0, |(_, oldest)| oldest.value.len());
            }
            ControlFlow::Continue(())
        })?;
        Ok(newest)
    }
}
