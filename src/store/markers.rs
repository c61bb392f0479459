//! Why each key's last response was not stored.
//!
//! For ten seconds such a marker means hit-for-miss: the key's requests fetch side by side, and do
//! not wait for each other. After that it only serves `explain`.

use std::time::Duration;

use super::expiring::{Expiring, ExpiringMap};
use crate::policy::{Reason, Variant};
use crate::route::{Key, RequestKey};

#[derive(Clone)]
pub struct Markers(ExpiringMap<MarkerKey, Reason>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct MarkerKey {
    key: Key,
    variant: Variant,
    /// A response to a request with credentials says nothing about anonymous requests.
    has_unkeyed_credentials: bool,
}

impl MarkerKey {
    fn new(keyed: &RequestKey, variant: Variant) -> Self {
        Self { key: keyed.key, variant, has_unkeyed_credentials: keyed.credentials.are_unkeyed() }
    }
}

impl Markers {
    /// How long hit-for-miss lasts, here and in Redis.
    pub const LIFETIME: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        Self(ExpiringMap::new())
    }

    /// The latest reason, even if it is no longer in force.
    pub fn last(&self, keyed: &RequestKey, variant: Variant) -> Option<Expiring<Reason>> {
        self.0.last(&MarkerKey::new(keyed, variant))
    }

    /// The reason for hit-for-miss, if that is in force.
    pub fn reason(&self, keyed: &RequestKey, variant: Variant) -> Option<Reason> {
        let marker = self.last(keyed, variant)?;
        marker.remaining().is_some().then_some(marker.value)
    }

    /// Starts hit-for-miss.
    pub fn mark(&self, keyed: &RequestKey, variant: Variant, reason: Reason) {
        self.0.insert(MarkerKey::new(keyed, variant), reason, Self::LIFETIME);
    }

    /// Records a reason for `explain` only. It neither starts nor ends hit-for-miss.
    pub fn note(&self, keyed: &RequestKey, variant: Variant, reason: Reason) {
        if self.reason(keyed, variant).is_none() {
            self.0.insert(MarkerKey::new(keyed, variant), reason, Duration::ZERO);
        }
    }

    pub fn clear(&self, keyed: &RequestKey, variant: Variant) {
        self.0.remove(&MarkerKey::new(keyed, variant));
    }
}
