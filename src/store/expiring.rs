//! A bounded map of markers, each of which is in force for a limited time.

use std::hash::Hash;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::clock::Moment;

const MAX_MARKERS: u64 = 10_000;

/// An expired marker stays until it is replaced or evicted, so `explain` can still show it.
#[derive(Clone)]
pub struct ExpiringMap<K, V>(Cache<K, Expiring<V>>);

#[derive(Clone, Copy)]
pub struct Expiring<V> {
    pub value: V,
    pub made: Moment,
    expires: Moment,
}

impl<K, V> ExpiringMap<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new() -> Self {
        let builder = Cache::builder().eviction_policy(EvictionPolicy::lru());
        Self(builder.max_capacity(MAX_MARKERS).build())
    }

    pub fn insert(&self, key: K, value: V, lifetime: Duration) {
        let made = Moment::now();
        self.0.insert(key, Expiring { value, made, expires: made + lifetime });
    }

    /// The key's marker, even if it has expired.
    pub fn last(&self, key: &K) -> Option<Expiring<V>> {
        self.0.get(key)
    }

    pub fn remove(&self, key: &K) {
        self.0.invalidate(key);
    }

    pub fn run_maintenance(&self) {
        self.0.run_pending_tasks();
    }
}

impl<V> Expiring<V> {
    /// `None` once it has expired.
    pub fn remaining(&self) -> Option<Duration> {
        let remaining = self.expires.since(Moment::now());
        if remaining.is_zero() { None } else { Some(remaining) }
    }
}
