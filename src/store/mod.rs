//! L1: entries in this process's memory, weighed in bytes.
//!
//! While there is room, an entry goes to the main segment. After that a new key starts on probation,
//! and moves up when it is asked for again. So a scan pushes out only other newcomers.

mod expiring;
mod markers;
mod past_keys;
mod recent_keys;
mod segment;
mod sightings;
mod throttled;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

pub use markers::Markers;
pub use past_keys::{Fate, PastKeys};
pub use sightings::Sightings;
pub use throttled::{ThrottleKey, Throttled};

use crate::entry::Entry;
use crate::memory::{Memory, SMALL_BODY};
use crate::policy::is_negative;
use crate::route::Key;
use recent_keys::RecentKeys;
use segment::{StoreSegment, Variants};

/// Per key, here and in Redis. Beyond that the oldest variant is dropped.
pub const MAX_VARIANTS: usize = 32;

const WRITE_LOCKS: usize = 64;

pub struct Store {
    pub max_size: u64,
    main: StoreSegment,
    /// Keys that have only ever been 404s are never promoted, since anyone can make those up.
    probation: StoreSegment,
    /// Whoever changes a key, in either segment, holds one of these. A read takes one only to promote.
    write_locks: [Mutex<()>; WRITE_LOCKS],
    recent: RecentKeys,
    /// The free bytes in `main`. moka's own count lags behind its inserts.
    room: AtomicU64,
    memory: Arc<Memory>,
}

/// Whether an entry has to prove that it is in demand, before it may push out another.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    Unknown,
    /// The operator has asked for it, or it has been hit.
    Proven,
}

impl Store {
    pub fn new(max_size: u64, memory: Arc<Memory>) -> Self {
        let on_probation = max_size / 16;
        Self {
            max_size,
            main: segment::new(max_size - on_probation),
            probation: segment::new(on_probation),
            write_locks: [const { Mutex::new(()) }; WRITE_LOCKS],
            recent: RecentKeys::new(max_size),
            room: (max_size - on_probation).into(),
            memory,
        }
    }

    /// moka cannot change its capacity, so for another size the entries are moved.
    pub fn resized(&self, max_size: u64) -> Self {
        let resized = Self::new(max_size, self.memory.clone());
        for (key, entry) in self.entries() {
            resized.insert(key, &entry, Demand::Unknown);
        }
        resized
    }

    pub fn entries(&self) -> impl Iterator<Item = (Key, Arc<Entry>)> {
        self.main.iter().chain(&self.probation).flat_map(|(key, variants)| {
            (0..variants.len()).rev().map(move |index| (*key, variants[index].clone()))
        })
    }

    pub fn keys(&self) -> u64 {
        self.main.entry_count() + self.probation.entry_count()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Variants>> {
        if let Some(variants) = self.main.get(key) {
            return Some(variants);
        }
        let variants = self.probation.get(key)?;
        if !variants.iter().all(|entry| is_negative(entry.status)) {
            let _writing = self.lock(key);
            // It may have changed before we had the lock.
            if let Some(latest) = self.probation.get(key) {
                self.promote(*key, latest);
            }
        }
        Some(variants)
    }

    /// False if the entry is too large for its segment. Even after true it may be evicted at once, so
    /// never rely on reading it back.
    pub fn insert(&self, key: Key, entry: &Arc<Entry>, demand: Demand) -> bool {
        let weight = segment::weight(std::slice::from_ref(entry));
        let writing = self.lock(&key);
        let mut home = &self.main;
        let mut earlier = self.main.get(&key);
        if earlier.is_none() {
            earlier = self.probation.get(&key);
            if is_negative(entry.status) || !self.admits(&key, weight, demand, earlier.is_some()) {
                home = &self.probation;
            } else if let Some(earlier) = &earlier {
                self.promote(key, earlier.clone());
            }
        }
        if weight > capacity(home) {
            return false;
        }
        if let Some(merged) = self.merge(earlier.as_deref().map_or(&[], |held| held), entry) {
            home.insert(key, merged);
        }
        drop(writing);
        // moka otherwise evicts after 64 inserts, whatever their size.
        if weight > SMALL_BODY as u64 {
            self.run_maintenance();
        }
        true
    }

    /// True if a new key may go straight to the main segment.
    fn admits(&self, key: &Key, weight: u64, demand: Demand, is_on_probation: bool) -> bool {
        // A key on probation does not count as a repeat, because one request may insert twice: what it
        // found in L2, and then what it fetched.
        self.take_room(weight)
            || demand == Demand::Proven
            || (!is_on_probation && self.recent.repeats(key, weight))
    }

    fn take_room(&self, weight: u64) -> bool {
        let take = |room: u64| room.checked_sub(weight);
        self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    fn lock(&self, key: &Key) -> MutexGuard<'_, ()> {
        self.write_locks[usize::from(key.0[0]) % WRITE_LOCKS].lock()
    }

    fn promote(&self, key: Key, variants: Arc<Variants>) {
        self.take_room(segment::weight(&variants));
        // In this order, so that the key is always in one of the two.
        self.main.insert(key, variants);
        self.probation.invalidate(&key);
    }

    /// `None` if the entry must not replace the one that is held for its variant.
    fn merge(&self, earlier: &[Arc<Entry>], entry: &Arc<Entry>) -> Option<Arc<Variants>> {
        if earlier.iter().any(|held| held.variant == entry.variant && outranks(held, entry)) {
            return None;
        }
        let others = earlier.iter().filter(|other| other.variant != entry.variant);
        let entries = std::iter::once(entry).chain(others).take(MAX_VARIANTS);
        Some(Variants::new(entries, &self.memory))
    }

    fn find(&self, key: &Key) -> Option<(&StoreSegment, Arc<Variants>)> {
        [&self.main, &self.probation].into_iter().find_map(|home| Some((home, home.get(key)?)))
    }

    pub fn remove(&self, key: Key, id: u64) {
        let _writing = self.lock(&key);
        let Some((home, variants)) = self.find(&key) else { return };
        let others = Variants::new(variants.iter().filter(|entry| entry.id != id), &self.memory);
        if others.is_empty() { home.invalidate(&key) } else { home.insert(key, others) }
    }

    /// Call it when an entry has gained a coding. moka weighs a value only when it is put.
    pub fn reweigh(&self, key: Key) {
        let writing = self.lock(&key);
        if let Some((home, variants)) = self.find(&key) {
            home.insert(key, variants);
        }
        drop(writing);
        self.run_maintenance();
    }

    /// moka has no thread of its own: without this an idle cache frees nothing.
    pub fn run_maintenance(&self) {
        // Each run advances moka's garbage collector by a step, and what is evicted is freed two steps later.
        for segment in [&self.main, &self.probation, &self.main, &self.probation] {
            segment.run_pending_tasks();
        }
        let room = capacity(&self.main).saturating_sub(self.main.weighted_size());
        self.room.store(room, Ordering::Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.main.weighted_size() + self.probation.weighted_size()
    }
}

/// True if `held` must not be replaced by `new`. Copies from L2 and fetches without the lock can
/// arrive out of order.
fn outranks(held: &Entry, new: &Entry) -> bool {
    let held_checkpoint = held.purge_meta.checkpoint;
    let new_checkpoint = new.purge_meta.checkpoint;
    // The later epoch wins, since the other entry may be unproven or lost.
    if held_checkpoint.position.epoch != new_checkpoint.position.epoch {
        return held_checkpoint.sequence > new_checkpoint.sequence;
    }
    (held.received() > new.received() || new.purge_meta.is_from_lost_epoch())
        && held.purge_meta.checked() >= new.purge_meta.checked()
}

fn capacity(segment: &StoreSegment) -> u64 {
    segment.policy().max_capacity().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests;
