//! Finds the partial or cell that takes further events, among those of a batch.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::time::Time;

/// How many events are looked up together.
pub const LOOKUP_GROUP_SIZE: usize = 64;

/// The hash of a key and a time, and the index that they probably have. It is small, so that a table of them stays in the
/// processor's cache.
#[derive(Clone, Copy)]
pub struct Guess {
    hash: u32,
    index: u32,
}

impl Guess {
    /// The index is one that no batch reaches.
    pub const NONE: Guess = Guess { hash: 0, index: u32::MAX };

    /// The table looks at both ends of a hash.
    fn spread(self) -> u64 {
        u64::from(self.hash) << 32 | u64::from(self.hash)
    }

    #[inline(always)]
    pub fn among<T>(self, all: &[T]) -> Option<&T> {
        all.get(self.index as usize)
    }
}

#[derive(Default)]
pub struct BatchIndex {
    table: HashTable<Guess>,
    hasher: RandomState,
}

impl BatchIndex {
    /// Only hashes them.
    #[inline(always)]
    pub fn blind_guess(&self, key: &[u8], time: Time) -> Guess {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.write_i64(time.millis());
        Guess { hash: hasher.finish() as u32, ..Guess::NONE }
    }

    /// Each look-up waits for memory, and so does the first read at its index. In loops that do nothing else, those waits overlap.
    #[inline(always)]
    pub fn guess<'a>(&self, wanted: impl ExactSizeIterator<Item = (&'a [u8], Time)>) -> [Guess; LOOKUP_GROUP_SIZE] {
        let (mut guesses, count) = ([Guess::NONE; LOOKUP_GROUP_SIZE], wanted.len());
        for (guess, (key, time)) in guesses.iter_mut().zip(wanted) {
            *guess = self.blind_guess(key, time);
        }
        for guess in &mut guesses[..count] {
            if let Some(found) = self.table.find(guess.spread(), |open| open.hash == guess.hash) {
                *guess = *found;
            }
        }
        guesses
    }

    /// Returns the index of the one that `is_own` accepts, or else `all.len()`, where the caller must add it.
    /// `is_own` must refuse one that was removed since the guess.
    #[inline(always)]
    pub fn find_or_add<T>(&mut self, guess: Guess, all: &[T], is_own: impl Fn(&T, usize) -> bool) -> usize {
        match guess.among(all) {
            Some(guessed) if is_own(guessed, guess.index as usize) => guess.index as usize,
            _ => self.search_or_add(guess, all, is_own),
        }
    }

    #[inline(never)]
    fn search_or_add<T>(&mut self, guess: Guess, all: &[T], is_own: impl Fn(&T, usize) -> bool) -> usize {
        let is_it = |open: &Guess| open.hash == guess.hash && is_own(&all[open.index as usize], open.index as usize);
        let entry = self.table.entry(guess.spread(), is_it, |open| open.spread());
        entry.or_insert(Guess { index: all.len() as u32, ..guess }).get().index as usize
    }

    pub fn remove(&mut self, guess: Guess, index: usize) {
        if let Ok(entry) = self.table.find_entry(guess.spread(), |open| open.index as usize == index) {
            entry.remove();
        }
    }

    /// Clearing costs the table's capacity, which one large batch must not add to all the small ones after it.
    pub fn clear(&mut self) {
        if self.table.capacity() > 64 + 16 * self.table.len() {
            self.table = HashTable::with_capacity(self.table.capacity() / 4);
        }
        self.table.clear();
    }
}

/// Most keys are so short that a call to `memcmp` would cost more than the comparison.
#[inline(always)]
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(key: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (key.first_chunk(), key.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            8..=16 => ends::<8>(a) == ends(b),
            17..=32 => ends::<16>(a) == ends(b),
            _ => a == b,
        }
}
