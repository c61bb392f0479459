//! The keys that a full L1 has lately been offered. One that comes again is no part of a scan.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::route::Key;

/// About the smallest entry, so that there is a slot for each key that L1 could hold.
const BYTES_PER_SLOT: u64 = 4096;
const TIME_BITS: u32 = 40;

/// Each slot holds a key's fingerprint and a time. A key may take another's slot.
pub struct RecentKeys {
    slots: Box<[AtomicU64]>,
    /// Time is counted in KiB offered, so "lately" means "since an LRU would have dropped it".
    clock: AtomicU64,
    memory_span: u64,
}

impl RecentKeys {
    pub fn new(max_size: u64) -> Self {
        let slots = (max_size / BYTES_PER_SLOT).clamp(1 << 10, 1 << 22);
        let slots = (0..slots).map(|_| AtomicU64::new(0)).collect();
        Self { slots, clock: 0.into(), memory_span: max_size >> 10 }
    }

    /// Notes the key, and says whether it was known.
    pub fn repeats(&self, key: &Key, weight: u64) -> bool {
        // A key is a digest, so any of its bits will do.
        let bits = u64::from_le_bytes(std::array::from_fn(|index| key.0[index]));
        let (fingerprint, mask) = (bits >> TIME_BITS, (1 << TIME_BITS) - 1);
        let now = self.clock.fetch_add(weight.div_ceil(1 << 10), Ordering::Relaxed) & mask;
        let slot = &self.slots[(bits & mask) as usize % self.slots.len()];
        let earlier = slot.swap(fingerprint << TIME_BITS | now, Ordering::Relaxed);
        earlier >> TIME_BITS == fingerprint && now.wrapping_sub(earlier) & mask <= self.memory_span
    }
}
