//! Finds the partial or cell that takes further events, among those of a batch.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use smallvec::SmallVec;

/// How many events are looked up together.
pub const LOOKUP_GROUP_SIZE: usize = 64;

pub type Hashes = SmallVec<u32, LOOKUP_GROUP_SIZE>;

/// An entry is small, so that the table stays in the processor's cache.
pub struct IndexEntry {
    hash: u32,
    index: u32,
}

impl IndexEntry {
    pub fn new(hash: u32, index: usize) -> IndexEntry {
        IndexEntry { hash, index: index as u32 }
    }

    pub fn index(&self) -> usize {
        self.index as usize
    }
}

#[derive(Default)]
pub struct BatchIndex(HashTable<IndexEntry>);

/// The table looks at both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl BatchIndex {
    /// The index that each hash probably has. Each look-up waits for memory, and so does the first read at its index.
    /// In loops that do nothing else, those waits overlap.
    #[inline]
    pub fn guess(&self, hashes: &[u32]) -> [Option<u32>; LOOKUP_GROUP_SIZE] {
        let mut guesses = [None; LOOKUP_GROUP_SIZE];
        for (guess, &hash) in guesses.iter_mut().zip(hashes) {
            *guess = self.0.find(spread(hash), |open| open.hash == hash).map(|open| open.index);
        }
        guesses
    }

    #[inline]
    pub fn entry(&mut self, hash: u32, is_own: impl Fn(usize) -> bool) -> Entry<'_, IndexEntry> {
        self.0.entry(spread(hash), |open| open.hash == hash && is_own(open.index()), |open| spread(open.hash))
    }

    /// Clearing costs the table's capacity, which one large batch must not add to all the small ones after it.
    pub fn clear(&mut self) {
        if self.0.capacity() > 64 + 16 * self.0.len() {
            self.0 = HashTable::with_capacity(self.0.capacity() / 4);
        }
        self.0.clear();
    }
}

/// Most keys are so short that a call to `memcmp` would cost more than the comparison.
#[inline]
pub fn is_same(a: &str, b: &str) -> bool {
    let ends = |key: &str| Some((*key.as_bytes().first_chunk::<8>()?, *key.as_bytes().last_chunk::<8>()?));
    a.len() == b.len() && if (8..=16).contains(&a.len()) { ends(a) == ends(b) } else { a == b }
}
