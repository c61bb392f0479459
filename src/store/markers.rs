//! Why each key's last response was not stored.
//!
//! For ten seconds such a marker means hit-for-miss: the key's requests fetch side by side, and do
//! not wait for each other. After that it only serves `explain`.

use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::clock::Moment;
use crate::policy::{Reason, Variant};
use crate::route::{Key, RequestKey};

const MAX_MARKERS: u64 = 10_000;

/// Requests with credentials have markers of their own: theirs say nothing about anonymous ones.
#[derive(Clone)]
pub struct Markers(Cache<(Key, Variant, bool), Note>);

/// The reason for one key, and when it was given.
#[derive(Clone, Copy)]
pub struct Note {
    pub reason: Reason,
    pub made: Moment,
    is_hit_for_miss: bool,
}

impl Markers {
    /// Here and in Redis.
    pub const LIFETIME: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        Self(
            Cache::builder()
                .max_capacity(MAX_MARKERS)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
        )
    }

    pub fn last(&self, keyed: &RequestKey, variant: Variant) -> Option<Note> {
        self.0.get(&(keyed.key, variant, keyed.credentials.are_unkeyed()))
    }

    /// That of a marker which is in force.
    pub fn reason(&self, keyed: &RequestKey, variant: Variant) -> Option<Reason> {
        let marker = self.last(keyed, variant)?;
        (marker.is_hit_for_miss && Moment::now() < marker.made + Self::LIFETIME)
            .then_some(marker.reason)
    }

    pub fn mark(&self, keyed: &RequestKey, variant: Variant, reason: Reason) {
        self.write(keyed, variant, reason, true);
    }

    /// For a reason that says nothing about the next response.
    pub fn note(&self, keyed: &RequestKey, variant: Variant, reason: Reason) {
        if self.reason(keyed, variant).is_none() {
            self.write(keyed, variant, reason, false);
        }
    }

    fn write(&self, keyed: &RequestKey, variant: Variant, reason: Reason, is_hit_for_miss: bool) {
        self.0.insert(
            (keyed.key, variant, keyed.credentials.are_unkeyed()),
            Note { reason, made: Moment::now(), is_hit_for_miss },
        );
    }

    pub fn clear(&self, keyed: &RequestKey, variant: Variant) {
        self.0.invalidate(&(keyed.key, variant, keyed.credentials.are_unkeyed()));
    }

    pub fn run_maintenance(&self) {
        self.0.run_pending_tasks();
    }
}
