//! Cuts sorted rows into requests. A request costs Cassandra as much as several rows do, so small ones are joined.

use std::hash::Hash;
use std::ops::Range;

use compact_str::CompactString;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::values::Values;
use crate::effect::{Layout, RowSummary, Rows};
use crate::format::FULL_BLOCK_BYTES;
use crate::series::packed;
use crate::series::parts::GRACE_SECONDS;
use crate::time::Time;

/// Small enough to stay in the processor's cache while it is copied about.
const MAX_BATCH_BYTES: usize = 100 << 10;
// Past either of these, Cassandra by default warns of a batch that has several partitions.
const MAX_SHARED_BYTES: usize = 5 << 10;
const MAX_SHARED_PARTITIONS: usize = 10;
/// No less than Cassandra counts for a row and its partition, beside the id and the item.
pub const ROW_OVERHEAD_BYTES: usize = 72;

/// The rows of one bucket of one index value.
pub struct BucketRows {
    pub key: (CompactString, Time),
    /// Which of the batches are its own.
    pub batches: Range<usize>,
    pub longest_ttl: Option<u32>,
    /// It counts only if the deletions become markers.
    pub longest_marker_ttl: Option<u32>,
    pub largest_row_bytes: usize,
}

/// Rows of one shard that are sent together. In a packed series they make one block.
pub struct RowBatch {
    pub rows: Range<usize>,
    pub bytes: usize,
}

/// Writes to one Cassandra partition.
pub struct PartitionWrite<'a> {
    pub statements: Statements<'a>,
    pub bytes: usize,
}

pub enum Statements<'a> {
    /// These rows go where their addresses say.
    Rows(&'a Rows, Range<usize>),
    Listed(Vec<Values<'a>>),
}

pub type Request<'a> = SmallVec<PartitionWrite<'a>, 1>;

pub fn cut(rows: &Rows, layout: Layout) -> (Vec<BucketRows>, Vec<RowBatch>) {
    let max_bytes = if layout.is_packed { FULL_BLOCK_BYTES } else { MAX_BATCH_BYTES };
    let (mut runs, mut batches, mut last) = (Vec::<BucketRows>::new(), Vec::<RowBatch>::new(), None);
    let mut slice = Time::MIN..Time::MIN;
    for (number, RowSummary { index, bucket, shard, time, bytes, is_deletion, ttl_seconds }) in
        rows.summaries().enumerate()
    {
        let more = ROW_OVERHEAD_BYTES + bytes;
        if layout.is_packed && !slice.contains(&time) {
            slice = packed::slice(layout, time);
        }
        let (key, place) = ((bucket, index), (shard, slice.start));
        let before = last.replace((key, place)).filter(|before| before.0 == key);
        if before.is_none() {
            let batches = batches.len()..batches.len();
            runs.push(BucketRows {
                key: (index.into(), bucket),
                batches,
                longest_ttl: None,
                longest_marker_ttl: None,
                largest_row_bytes: 0,
            });
        }
        let is_adjacent = before.is_some_and(|before| before.1 == place);
        match batches.last_mut() {
            Some(RowBatch { rows, bytes }) if is_adjacent && *bytes + more <= max_bytes => {
                (rows.end, *bytes) = (number + 1, *bytes + more)
            }
            _ => batches.push(RowBatch { rows: number..number + 1, bytes: more }),
        }
        let run = runs.last_mut().expect("the first row begins one");
        run.batches.end = batches.len();
        if is_deletion {
            run.longest_marker_ttl = longer(run.longest_marker_ttl, Some(marker_ttl(layout, ttl_seconds)));
        } else {
            run.largest_row_bytes = run.largest_row_bytes.max(bytes);
            run.longest_ttl = longer(run.longest_ttl, Some(ttl_seconds));
        }
    }
    (runs, batches)
}

/// A TTL of zero is for ever.
pub fn longer(one: Option<u32>, other: Option<u32>) -> Option<u32> {
    if one == Some(0) || other == Some(0) { Some(0) } else { one.max(other) }
}

/// A marker outlives any older row that comes while a tombstone would still be there.
pub fn marker_ttl(layout: Layout, row_ttl: u32) -> u32 {
    if layout.has_item_ttls || row_ttl == 0 { 0 } else { row_ttl.saturating_add(GRACE_SECONDS as u32) }
}

/// Makes pieces of the statements that follow one another in a partition.
pub fn gather<'a>(statements: impl IntoIterator<Item = Values<'a>>, pieces: &mut Vec<PartitionWrite<'a>>) {
    for values in statements {
        let more = ROW_OVERHEAD_BYTES + values.bytes();
        match pieces.last_mut() {
            Some(PartitionWrite { statements: Statements::Listed(listed), bytes })
                if listed[0].partition() == values.partition() && *bytes + more <= MAX_BATCH_BYTES =>
            {
                listed.push(values);
                *bytes += more;
            }
            _ => pieces.push(PartitionWrite { statements: Statements::Listed(vec![values]), bytes: more }),
        }
    }
}

/// Joins small pieces that have the same replicas, so that the node which gets them holds them all.
/// A piece whose `replicas` are not known goes alone.
pub fn join<'a, Replicas: Hash + Eq>(
    pieces: Vec<PartitionWrite<'a>>,
    mut replicas: impl FnMut(&PartitionWrite<'a>) -> Option<Replicas>,
) -> Vec<Request<'a>> {
    let mut requests = Vec::<Request<'a>>::new();
    // For each set of replicas, the request that has room, and its bytes.
    let mut open = HashMap::<Replicas, (usize, usize)>::default();
    for piece in pieces {
        let more = piece.bytes;
        let Some(replicas) = (more < MAX_SHARED_BYTES * 3 / 4).then(|| replicas(&piece)).flatten() else {
            requests.push([piece].into());
            continue;
        };
        match open.get_mut(&replicas) {
            Some((at, bytes)) if *bytes + more <= MAX_SHARED_BYTES && requests[*at].len() < MAX_SHARED_PARTITIONS => {
                requests[*at].push(piece);
                *bytes += more;
            }
            _ => {
                open.insert(replicas, (requests.len(), more));
                requests.push([piece].into());
            }
        }
    }
    requests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_is_sent_once_with_its_own_replicas_and_within_the_limits() {
        let random = &mut fastrand::Rng::with_seed(1);
        let sizes: Vec<usize> = (0..3000).map(|_| 100 << random.u8(..7).min(random.u8(..7))).collect();
        let rows = Rows::default();
        let piece = |(at, &bytes)| PartitionWrite { statements: Statements::Rows(&rows, at..at + 1), bytes };
        let pieces = sizes.iter().enumerate().map(piece).collect();
        let number = |piece: &PartitionWrite<'_>| {
            if let Statements::Rows(_, range) = &piece.statements { range.start } else { unreachable!() }
        };
        let replicas = |at: usize| Some(at % 4).filter(|set| *set > 0);

        let requests = join(pieces, |piece| replicas(number(piece)));
        let requests: Vec<Vec<usize>> = requests.iter().map(|request| request.iter().map(number).collect()).collect();
        for shared in requests.iter().filter(|request| request.len() > 1) {
            assert!(shared.len() <= 10 && shared.iter().map(|at| sizes[*at]).sum::<usize>() <= 5120);
            assert!(shared.iter().all(|at| replicas(*at).is_some() && replicas(*at) == replicas(shared[0])));
        }
        assert!(requests.len() < 1200, "{}", requests.len());
        let mut sent = requests.concat();
        sent.sort_unstable();
        assert!(sent.into_iter().eq(0..sizes.len()));
    }
}
