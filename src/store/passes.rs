//! Short notes that a key's last response could not be shared, so that its next requests do not queue.

use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::policy::{Reason, Variant};
use crate::route::{Key, Keyed};

const MAX_PASSES: u64 = 10_000;

/// Requests with credentials have passes of their own: theirs say nothing about anonymous ones.
pub struct Passes(Cache<(Key, Variant, bool), Reason>);

impl Passes {
    /// Here and in Redis.
    pub const LIFETIME: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        let passes =
            Cache::builder().max_capacity(MAX_PASSES).eviction_policy(EvictionPolicy::lru());
        Self(passes.time_to_live(Self::LIFETIME).build())
    }

    pub fn get(&self, keyed: &Keyed, variant: Variant) -> Option<Reason> {
        self.0.get(&(keyed.key, variant, keyed.credentials))
    }

    pub fn grant(&self, keyed: &Keyed, variant: Variant, reason: Reason) {
        self.0.insert((keyed.key, variant, keyed.credentials), reason);
    }

    pub fn revoke(&self, keyed: &Keyed, variant: Variant) {
        self.0.invalidate(&(keyed.key, variant, keyed.credentials));
    }

    pub fn tidy(&self) {
        self.0.run_pending_tasks();
    }
}
