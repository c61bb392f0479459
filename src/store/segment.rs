//! One of L1's two parts: a moka cache that drops what was used least recently.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::DefaultHashBuilder;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use smallvec::SmallVec;

use crate::clock::Moment;
use crate::entry::Entry;
use crate::memory::{Charge, Memory};
use crate::route::Key;

/// Measured bytes per key: moka's bookkeeping, and the allocator's rounding.
const SLOT_OVERHEAD: usize = 550;

/// A key is a digest already, so a fast hasher with a random seed will do.
pub type StoreSegment = Cache<Key, Arc<Variants>, DefaultHashBuilder>;

/// The entries of one key, newest first.
pub struct Variants {
    entries: SmallVec<[Arc<Entry>; 1]>,
    /// Covers everything but the bodies, which carry their own charges.
    _charge: Charge,
}

pub fn new(capacity: u64) -> StoreSegment {
    let weigh =
        |_: &Key, variants: &Arc<Variants>| u32::try_from(weight(variants)).unwrap_or(u32::MAX);
    // moka's usual policy weighs a newcomer against all that it would push out, so a large one never wins.
    let builder = Cache::builder().eviction_policy(EvictionPolicy::lru());
    let builder = builder.max_capacity(capacity).weigher(weigh).expire_after(Retention);
    builder.build_with_hasher(DefaultHashBuilder::default())
}

pub fn weight(entries: &[Arc<Entry>]) -> u64 {
    (SLOT_OVERHEAD + entries.iter().map(|entry| entry.weight()).sum::<usize>()) as u64
}

impl Variants {
    pub fn new<'a>(
        entries: impl Iterator<Item = &'a Arc<Entry>>,
        memory: &Arc<Memory>,
    ) -> Arc<Self> {
        let entries: SmallVec<_> = entries.cloned().collect();
        let heads: usize = entries.iter().map(|entry: &Arc<Entry>| entry.head_weight()).sum();
        Arc::new(Self { entries, _charge: memory.charge(SLOT_OVERHEAD + heads) })
    }
}

impl Deref for Variants {
    type Target = [Arc<Entry>];

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

struct Retention;

impl moka::Expiry<Key, Arc<Variants>> for Retention {
    fn expire_after_create(
        &self,
        _: &Key,
        variants: &Arc<Variants>,
        _: Instant,
    ) -> Option<Duration> {
        let now = Moment::now();
        variants.iter().map(|entry| entry.retention(now)).max()
    }

    // The default would keep the replaced entry's deadline.
    fn expire_after_update(
        &self,
        key: &Key,
        variants: &Arc<Variants>,
        at: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, variants, at)
    }
}
