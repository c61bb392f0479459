//! A bounded map of markers, each of which is in force for a limited time.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::clock::Moment;

const MAX_MARKERS: usize = 10_000;

/// An expired marker stays until it is replaced or evicted, so `explain` can still show it.
#[derive(Clone)]
pub struct ExpiringMap<K, V>(Arc<Mutex<LruCache<K, Expiring<V>>>>);

#[derive(Clone, Copy)]
pub struct Expiring<V> {
    pub value: V,
    pub made: Moment,
    expires: Moment,
}

impl<K: Hash + Eq, V: Copy> ExpiringMap<K, V> {
    pub fn new() -> Self {
        Self(Arc::new(LruCache::new(MAX_MARKERS).into()))
    }

    pub fn insert(&self, key: K, value: V, lifetime: Duration) {
        let made = Moment::now();
        self.0.lock().insert(key, Expiring { value, made, expires: made + lifetime });
    }

    /// The key's marker, even if it has expired.
    pub fn last(&self, key: &K) -> Option<Expiring<V>> {
        self.0.lock().get(key).copied()
    }

    pub fn remove(&self, key: &K) {
        self.0.lock().remove(key);
    }
}

impl<V> Expiring<V> {
    /// `None` once it has expired.
    pub fn remaining(&self) -> Option<Duration> {
        let remaining = self.expires.since(Moment::now());
        if remaining.is_zero() { None } else { Some(remaining) }
    }
}
