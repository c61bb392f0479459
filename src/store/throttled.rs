//! The URLs that the origin has answered with 429, for as long as its `Retry-After` says.

use std::time::Duration;

use super::expiring::ExpiringMap;
use crate::route::Key;

/// One URL, for one caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThrottleKey {
    pub key: Key,
    /// A digest of the caller's credentials, or else of its address.
    pub caller: u64,
}

/// This instance's own list, which goes on working without Redis.
#[derive(Clone)]
pub struct Throttled(ExpiringMap<ThrottleKey, ()>);

impl Throttled {
    pub fn new() -> Self {
        Self(ExpiringMap::new())
    }

    pub fn insert(&self, key: ThrottleKey, time: Duration) {
        self.0.insert(key, (), time);
    }

    pub fn remaining(&self, key: &ThrottleKey) -> Option<Duration> {
        self.0.last(key)?.remaining()
    }
}
