//! L1: entries in this process's memory, weighed in bytes.

mod hit_for_miss;

use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::ops::compute::Op;
use moka::sync::Cache;

use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::is_negative;
use crate::route::Key;

pub use hit_for_miss::HitForMiss;

/// Per key, here and in Redis. The oldest makes way.
pub const MAX_VARIANTS: usize = 32;

/// What moka itself spends on a key.
const SLOT_OVERHEAD: usize = 400;

/// moka otherwise evicts after 64 inserts, whatever their size.
const EVICT_AT_ONCE_ABOVE: usize = 64 << 10;

/// The entries of one key, newest first.
pub type Variants = Arc<[Arc<Entry>]>;

#[derive(Clone)]
pub struct Store {
    pub max_size: u64,
    slots: Cache<Key, Variants>,
    /// Keys that have only ever been 404s, apart so that a scan cannot push out the others.
    negative_slots: Cache<Key, Variants>,
}

impl Store {
    pub fn new(max_size: u64) -> Self {
        let weigh = |_: &Key, variants: &Variants| {
            let bytes: usize = variants.iter().map(|entry| entry.weight()).sum();
            u32::try_from(SLOT_OVERHEAD + bytes).unwrap_or(u32::MAX)
        };
        let slots = |size| {
            Cache::builder().max_capacity(size).weigher(weigh).expire_after(Retention).build()
        };
        let negative_share = max_size / 16;
        Self {
            max_size,
            slots: slots(max_size - negative_share),
            negative_slots: slots(negative_share),
        }
    }

    /// moka cannot change its capacity, so for another size the entries are moved.
    pub fn resized(&self, max_size: u64) -> Self {
        let resized = Self::new(max_size);
        self.entries().for_each(|(key, entry)| resized.insert(key, &entry));
        resized
    }

    pub fn entries(&self) -> impl Iterator<Item = (Key, Arc<Entry>)> {
        let slots = self.slots.iter().chain(&self.negative_slots);
        slots.flat_map(|(key, variants)| {
            (0..variants.len()).rev().map(move |index| (*key, variants[index].clone()))
        })
    }

    pub fn keys(&self) -> u64 {
        self.slots.entry_count() + self.negative_slots.entry_count()
    }

    pub fn get(&self, key: &Key) -> Option<Variants> {
        self.slots.get(key).or_else(|| self.negative_slots.get(key))
    }

    fn home_of(&self, key: &Key) -> &Cache<Key, Variants> {
        if self.slots.contains_key(key) { &self.slots } else { &self.negative_slots }
    }

    /// moka may decline it, so never rely on reading it back.
    pub fn insert(&self, key: Key, entry: &Arc<Entry>) {
        let home = if is_negative(entry.status) {
            self.home_of(&key)
        } else {
            if self.negative_slots.contains_key(&key) {
                self.negative_slots.invalidate(&key);
            }
            &self.slots
        };
        home.entry(key).and_compute_with(|slot| {
            let earlier = slot.as_ref().map_or(&[][..], |slot| slot.value());
            // Copies from L2 and fetches made on a pass can arrive out of order. Across epochs
            // the later epoch wins, since the other entry may be unproven or lost.
            let is_better = |other: &Arc<Entry>| {
                let (theirs, ours) = (other.purge_meta.checkpoint, entry.purge_meta.checkpoint);
                if theirs.position.epoch != ours.position.epoch {
                    return theirs.sequence > ours.sequence;
                }
                (other.received() > entry.received() || entry.purge_meta.is_from_lost_epoch())
                    && other.purge_meta.checked() >= entry.purge_meta.checked()
            };
            if earlier.iter().any(|other| other.variant == entry.variant && is_better(other)) {
                return Op::Nop;
            }
            let others = earlier.iter().filter(|other| other.variant != entry.variant);
            Op::Put(std::iter::once(entry).chain(others).take(MAX_VARIANTS).cloned().collect())
        });
        if entry.content.bytes.len() > EVICT_AT_ONCE_ABOVE {
            self.run_maintenance();
        }
    }

    pub fn remove(&self, key: Key, id: u64) {
        self.home_of(&key).entry(key).and_compute_with(|slot| {
            let others: Variants = slot
                .iter()
                .flat_map(|slot| slot.value().iter())
                .filter(|entry| entry.id != id)
                .cloned()
                .collect();
            if others.is_empty() { Op::Remove } else { Op::Put(others) }
        });
    }

    /// For when an entry has gained a coding.
    pub fn reweigh(&self, key: Key) {
        self.home_of(&key)
            .entry(key)
            .and_compute_with(|slot| slot.map_or(Op::Nop, |slot| Op::Put(slot.into_value())));
    }

    /// moka has no thread of its own: without this an idle cache frees nothing.
    pub fn run_maintenance(&self) {
        self.slots.run_pending_tasks();
        self.negative_slots.run_pending_tasks();
    }

    pub fn bytes(&self) -> u64 {
        self.slots.weighted_size() + self.negative_slots.weighted_size()
    }
}

struct Retention;

impl moka::Expiry<Key, Variants> for Retention {
    fn expire_after_create(&self, _: &Key, variants: &Variants, _: Instant) -> Option<Duration> {
        let now = Moment::now();
        variants.iter().map(|entry| entry.retention(now)).max()
    }

    // The default would keep the replaced entry's deadline.
    fn expire_after_update(
        &self,
        key: &Key,
        variants: &Variants,
        at: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(key, variants, at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fields;

    #[test]
    fn size_is_bounded_in_bytes() {
        let store = Store::new(100_000);
        for number in 0..200 {
            let entry = Entry::example("", &[0; 10_000], Moment::now());
            store.insert(Key([number; 32]), &Arc::new(entry));
        }
        store.run_maintenance();
        assert!((50_000..=100_000).contains(&store.bytes()));
    }

    #[test]
    fn an_entry_of_a_later_epoch_replaces_one_that_arrived_later() {
        let (store, key, table) =
            (Store::new(1 << 20), Key([0; 32]), crate::purge::PurgeTable::new());
        let entry = |id, seconds_old| {
            let entry = Entry::example("", b"", Moment::now() - Duration::from_secs(seconds_old));
            let purge_meta = crate::purge::PurgeMeta::new([].into(), table.checkpoint());
            Arc::new(Entry { id, purge_meta, ..entry })
        };
        let alone = entry(1, 0);
        table.change(|tombstones| tombstones.begin_epoch(1));
        table.validity(&alone.purge_meta, table.now(), Default::default());
        for entry in [&alone, &entry(2, 5), &alone] {
            store.insert(key, entry);
        }
        assert_eq!(store.get(&key).unwrap()[0].id, 2);
    }

    #[test]
    fn variants_are_capped_and_the_newest_stay() {
        let (store, key) = (Store::new(1 << 20), Key([0; 32]));
        for id in 0..100 {
            let mut entry = Entry::example("vary: a", b"", Moment::now());
            entry.id = id;
            entry.variant = entry.vary.variant(&key.0, &fields::parse(&format!("a: {id}")));
            store.insert(key, &Arc::new(entry));
        }
        let variants = store.get(&key).unwrap();
        assert_eq!((variants.len(), variants[0].id), (MAX_VARIANTS, 99));
    }
}
