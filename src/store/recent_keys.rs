//! The keys that were recently offered to a full L1. A key that comes again is not part of a scan.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::route::Key;

/// About the smallest entry, so that there is a slot for each key that L1 could hold.
const BYTES_PER_SLOT: u64 = 4096;
const TIME_BITS: u32 = 40;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

/// Each slot holds a key's fingerprint and a time. A key may take another's slot.
pub struct RecentKeys {
    slots: Box<[AtomicU64]>,
    /// Time is counted in KiB offered, so a key is recent while an LRU would still hold it.
    clock: AtomicU64,
    /// L1's size in KiB.
    max_age: u64,
}

impl RecentKeys {
    pub fn new(max_size: u64) -> Self {
        let slots = (max_size / BYTES_PER_SLOT).clamp(1 << 10, 1 << 22);
        let slots = (0..slots).map(|_| AtomicU64::new(0)).collect();
        Self { slots, clock: 0.into(), max_age: max_size >> 10 }
    }

    /// Records the key. True if it was also offered recently.
    pub fn repeats(&self, key: &Key, weight: u64) -> bool {
        // A key is a digest, so any of its bits will do.
        let bits = u64::from_le_bytes(std::array::from_fn(|index| key.0[index]));
        let fingerprint = bits >> TIME_BITS;
        let now = self.clock.fetch_add(weight.div_ceil(1 << 10), Ordering::Relaxed) & TIME_MASK;
        let slot = &self.slots[(bits & TIME_MASK) as usize % self.slots.len()];
        let earlier = slot.swap(fingerprint << TIME_BITS | now, Ordering::Relaxed);
        let age = now.wrapping_sub(earlier) & TIME_MASK;
        earlier >> TIME_BITS == fingerprint && age <= self.max_age
    }
}
