//! The URLs that the origin has answered with 429, for as long as its `Retry-After` says.

use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::clock::Moment;
use crate::route::Key;

const MAX_KEYS: u64 = 10_000;

/// One URL, for one caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThrottleKey {
    pub key: Key,
    /// A digest of the caller's credentials, or else of its address.
    pub caller: u64,
}

/// This instance's own list, which goes on working without Redis.
#[derive(Clone)]
pub struct Throttled(Cache<ThrottleKey, Moment>);

impl Throttled {
    pub fn new() -> Self {
        Self(Cache::builder().max_capacity(MAX_KEYS).eviction_policy(EvictionPolicy::lru()).build())
    }

    pub fn insert(&self, key: ThrottleKey, time: Duration) {
        self.0.insert(key, Moment::now() + time);
    }

    pub fn remaining(&self, key: &ThrottleKey) -> Option<Duration> {
        Some(self.0.get(key)?.since(Moment::now())).filter(|time| !time.is_zero())
    }
}
