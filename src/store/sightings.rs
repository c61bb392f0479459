//! Remembers roughly which values have been seen, in a fixed amount of memory.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering};

use xxhash_rust::xxh3::Xxh3DefaultBuilder;

const SLOTS: usize = 1 << 16;

/// Each slot holds a value's fingerprint. A value may take another's slot, which then counts as new.
pub struct Sightings(Box<[AtomicU32]>);

impl Sightings {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| AtomicU32::new(0)).collect())
    }

    pub fn note(&self, value: impl Hash) {
        self.is_new(value);
    }

    /// Records the value. True if it had not been seen.
    pub fn is_new(&self, value: impl Hash) -> bool {
        let bits = Xxh3DefaultBuilder.hash_one(value);
        let fingerprint = (bits >> 32) as u32 | 1;
        self.0[bits as usize % SLOTS].swap(fingerprint, Ordering::Relaxed) != fingerprint
    }
}
