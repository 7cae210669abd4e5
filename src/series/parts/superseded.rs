//! Finds the versions of rows that a write has made out of date in the other parts of their buckets.
//!
//! Readers pass over those anyway. But a deleted row must leave the disk, and an older version must not outlive the row
//! that replaced it. Each of two writers looks after it has written, so at least one of them sees both writes.

use std::collections::BTreeMap;

use super::router::{Placement, Routed};
use super::{BucketWrites, Catalog, PartStore, some_at_once};
use crate::Result;
use crate::format::parts::{Part, marker_shard};

/// A version that needs a tombstone.
pub struct Superseded {
    pub bucket: usize,
    pub at: Placement,
    pub written_micros: i64,
}

/// Where one of the writes is, or was found, with the write timestamp that it has there.
type Found = (Placement, i64);

/// The writes have just been made as `routed` says. With `overwrites`, it looks for what the puts replace as well.
pub async fn superseded(
    store: &impl PartStore,
    buckets: &[BucketWrites<'_>],
    routed: &Routed,
    overwrites: bool,
) -> Result<Vec<Superseded>> {
    let last_deletion = if routed.is_empty() { None } else { store.last_deletion().await? };
    let mut searches = Vec::new();
    for (bucket, rows) in buckets.iter().enumerate() {
        let placements = routed.get(&bucket);
        let last_deletion = placements.and(last_deletion);
        if !overwrites && last_deletion.is_none_or(|last| rows.writes.iter().all(|write| write.written_micros > last)) {
            continue;
        }
        searches.push(async move {
            let catalog = Catalog::read(store, rows.index, rows.bucket).await?;
            let search = Search { store, rows, catalog };
            let placements = placements.cloned().unwrap_or_else(|| Placement::unsplit(rows).collect());
            let mut found = search.deleted(&placements, last_deletion).await?;
            if overwrites {
                found.extend(search.overwritten(&placements).await?);
            }
            Ok(Vec::from_iter(found.into_iter().map(|(at, written_micros)| Superseded { bucket, at, written_micros })))
        });
    }
    Ok(some_at_once(searches).await?.into_iter().flatten().collect())
}

struct Search<'a, Store> {
    store: &'a Store,
    rows: &'a BucketWrites<'a>,
    catalog: Catalog,
}

impl<Store: PartStore> Search<'_, Store> {
    fn written_micros(&self, placement: Placement) -> i64 {
        self.rows.writes[placement.write].written_micros
    }

    fn puts(&self, placements: &[Placement]) -> impl Iterator<Item = Placement> {
        placements.iter().copied().filter(|own| !self.rows.writes[own.write].is_deletion)
    }

    fn homes(&self, own: Placement) -> impl Iterator<Item = Placement> {
        let write = &self.rows.writes[own.write];
        self.catalog.homes(write.time, write.hash).into_iter().map(move |part| Placement::of_row(part, own.write))
    }

    /// Returns the rows that these markers delete, and those that a marker had deleted before these puts came.
    async fn deleted(&self, placements: &[Placement], last_deletion: Option<i64>) -> Result<Vec<Found>> {
        let old_puts = self.puts(placements).filter(|own| Some(self.written_micros(*own)) <= last_deletion);
        let marker_homes = old_puts.flat_map(|own| self.homes(own)).filter(|home| home.part > 0);
        let mut markers = self.look(marker_homes.map(|home| Placement { is_marker: true, ..home }).collect()).await?;
        markers.retain(|(at, micros)| *micros >= self.written_micros(*at));
        markers.extend(placements.iter().filter(|own| own.is_marker).map(|own| (*own, self.written_micros(*own))));
        markers.sort_unstable_by_key(|(_, micros)| *micros);
        let deleted_at = BTreeMap::from_iter(markers.iter().map(|(at, micros)| (at.write, *micros)));
        let mut found = self.look(markers.iter().flat_map(|(at, _)| self.homes(*at)).collect()).await?;
        found.retain(|(at, micros)| *micros <= deleted_at[&at.write]);
        Ok(found)
    }

    /// Of each put and another version of its row, returns the older.
    async fn overwritten(&self, placements: &[Placement]) -> Result<Vec<Found>> {
        let own = BTreeMap::from_iter(self.puts(placements).map(|own| (own.write, own)));
        let others = own.values().flat_map(|own| self.homes(*own).filter(move |home| home != own));
        let older = |(at, other): Found| {
            let written = self.written_micros(at);
            (other != written).then(|| if other < written { (at, other) } else { (own[&at.write], written) })
        };
        Ok(self.look(others.collect()).await?.into_iter().filter_map(older).collect())
    }

    /// Returns those of the places that have a row.
    async fn look(&self, mut places: Vec<Placement>) -> Result<Vec<Found>> {
        let BucketWrites { index, bucket, writes, .. } = *self.rows;
        let partition = |at: &Placement| -> (Part, u16) {
            let shard = writes[at.write].shard;
            (at.part, if at.is_marker { marker_shard(shard) } else { shard })
        };
        places.sort_unstable();
        places.dedup();
        let mut looks = Vec::new();
        for places in places.chunk_by(|a, b| partition(a) == partition(b)) {
            let ((part, shard), rows) =
                (partition(&places[0]), Vec::from_iter(places.iter().map(|at| writes[at.write])));
            looks.push(async move {
                let times = self.store.write_times(index, bucket.place_of(part), shard, &rows).await?;
                Ok(Vec::from_iter(places.iter().zip(times).filter_map(|(at, micros)| Some((*at, micros?)))))
            });
        }
        Ok(some_at_once(looks).await?.concat())
    }
}
