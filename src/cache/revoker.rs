//! Ends what the fleet holds for a credential, once the origin has answered it with 401.

use std::num::NonZeroU32;
use std::time::SystemTime;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::HeaderMap;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio_util::task::TaskTracker;

use crate::config::Globals;
use crate::purge::{Change, Label};
use crate::redis::Fleet;
use crate::route::credentials;

const MAX_REMEMBERED: u64 = 100_000;

/// For credentials that this instance has never seen accepted. Anyone can make those up, and each
/// purge takes a place in the log.
const BUDGET: Quota =
    Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(200).unwrap());

/// Turns 401s into purges.
pub struct Revoker {
    fleet: Fleet,
    tasks: TaskTracker,
    /// Credentials with an entry or a verified token here. A 401 to one of these always purges.
    accepted: Cache<Label, ()>,
    purged: Cache<Label, ()>,
    /// Apart, so that a client that keeps sending a dead token cannot delay the end of another.
    for_strangers: DefaultDirectRateLimiter,
    for_repeats: DefaultDirectRateLimiter,
}

impl Revoker {
    pub fn new(fleet: Fleet, tasks: TaskTracker) -> Self {
        let set = |size| {
            Cache::builder().max_capacity(size).eviction_policy(EvictionPolicy::lru()).build()
        };
        Self {
            fleet,
            tasks,
            accepted: set(MAX_REMEMBERED),
            purged: set(MAX_REMEMBERED / 10),
            for_strangers: RateLimiter::direct(BUDGET),
            for_repeats: RateLimiter::direct(BUDGET),
        }
    }

    pub fn note_accepted(&self, labels: &[Label]) {
        labels.iter().for_each(|&label| self.accepted.insert(label, ()));
    }

    /// Returns once the fleet has confirmed, so that whoever has seen the 401 gets no hit after it.
    pub async fn revoke(&self, globals: &Globals, request: &HeaderMap) {
        let now = SystemTime::now();
        let mut values = credentials::identifying(globals, request);
        // An expired token has nothing left to lose, and is the usual cause of a 401.
        values.retain(|value| credentials::expiry_of(value).is_none_or(|expiry| now < expiry));
        let labels: Vec<_> = values.iter().map(|value| Label::credential(value)).collect();
        if labels.is_empty() || !self.may_purge(&labels) {
            return;
        }
        labels.iter().for_each(|&label| self.purged.insert(label, ()));
        let (fleet, changes) =
            (self.fleet.clone(), Vec::from_iter(labels.into_iter().map(Change::Purge)));
        // Detached, because a purge that is dropped halfway may not be applied here.
        self.tasks.spawn(async move { fleet.purge(&changes).await }).await.ok();
    }

    fn may_purge(&self, labels: &[Label]) -> bool {
        let accepted = labels.iter().filter_map(|label| self.accepted.remove(label)).count();
        // It may have been accepted again since, on another instance.
        let is_repeat = labels.iter().all(|label| self.purged.contains_key(label));
        let budget = if is_repeat { &self.for_repeats } else { &self.for_strangers };
        accepted > 0 || budget.check().is_ok()
    }
}
