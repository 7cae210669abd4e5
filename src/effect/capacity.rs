//! How large the buffers of the next batch start out.

/// While the capacity stays the same, the allocator can hand the same memory back.
pub fn next_capacity(used: usize, capacity: usize) -> usize {
    if used > capacity / 8 { capacity } else { capacity / 2 }
}
