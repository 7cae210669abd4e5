//! The list of the buckets that hold large rows.
//!
//! Cassandra counts a page in rows, and holds all of it on its heap, so a reader has to know beforehand how large rows
//! can be. The list is a second partition of the bucket index, so that it needs no table or column of its own.

use crate::effect::Layout;
use crate::format::FULL_BLOCK_BYTES;
use crate::time::Time;

const UNLISTED_ROW_BYTES: usize = 4 << 10;
/// The count is more than the base-2 logarithm of any row's size.
const CLASSES: i64 = 32;

/// Says that a bucket has a row of up to `1 << class` bytes. A bucket can have several, of which the largest counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeEntry {
    pub bucket: Time,
    pub class: u8,
}

/// The size up to which a row is not listed.
pub fn unlisted_row_bytes(layout: Layout) -> usize {
    if layout.is_packed { FULL_BLOCK_BYTES } else { UNLISTED_ROW_BYTES }
}

impl SizeEntry {
    pub fn of_row(layout: Layout, bucket: Time, bytes: usize) -> Option<SizeEntry> {
        (bytes > unlisted_row_bytes(layout))
            .then(|| SizeEntry { bucket, class: bytes.next_power_of_two().ilog2() as u8 })
    }

    /// No large row has the class 0, so it says that the bucket has parts. A reader learns that at no cost.
    pub fn of_split(bucket: Time) -> SizeEntry {
        SizeEntry { bucket, class: 0 }
    }

    /// Likewise, the class 1 says that its parts have markers of deletions.
    pub fn of_markers(bucket: Time) -> SizeEntry {
        SizeEntry { bucket, class: 1 }
    }

    pub fn row_bytes(self) -> usize {
        1 << self.class
    }

    /// The value of the column `bucket`, which sorts as the buckets do.
    pub fn key(self) -> Time {
        Time::from_millis(self.bucket.millis() * CLASSES + i64::from(self.class))
    }

    pub fn from_key(key: Time) -> SizeEntry {
        let (bucket, class) = (key.millis().div_euclid(CLASSES), key.millis().rem_euclid(CLASSES));
        SizeEntry { bucket: Time::from_millis(bucket), class: class as u8 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_keys_keep_their_meaning_on_both_sides_of_1970() {
        for (bucket, class, key) in [(3_600_000, 22, 115_200_022), (-1000, 13, -31_987)] {
            let (entry, key) = (SizeEntry { bucket: Time::from_millis(bucket), class }, Time::from_millis(key));
            assert_eq!((entry.key(), SizeEntry::from_key(key)), (key, entry));
        }
    }
}
