//! Purges what the fleet holds for a credential, once the origin has refused it or logged it out.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::auth::Verifier;
use crate::purge::{Change, Label};
use crate::redis::Fleet;
use crate::route::credentials;

const MAX_REMEMBERED: usize = 100_000;

/// Limits the purges for credentials that this instance has never seen accepted. Anyone can make those
/// up, and each purge takes a place in the log.
const BUDGET: Quota =
    Quota::per_second(NonZeroU32::new(20).unwrap()).allow_burst(NonZeroU32::new(200).unwrap());

/// Turns 401s and cleared session cookies into purges.
pub struct Revoker {
    fleet: Fleet,
    tasks: TaskTracker,
    /// The verifiers of the current configuration.
    verifiers: ArcSwap<Vec<Arc<Verifier>>>,
    /// Credentials with an entry or a verified token here. A 401 to one of these always purges.
    accepted: Mutex<LruCache<Label, ()>>,
    purged: Mutex<LruCache<Label, ()>>,
    /// Two budgets, so that a client that keeps sending a dead token cannot delay another's purge.
    for_strangers: DefaultDirectRateLimiter,
    for_repeats: DefaultDirectRateLimiter,
}

impl Revoker {
    pub fn new(fleet: Fleet, tasks: TaskTracker) -> Self {
        Self {
            fleet,
            tasks,
            verifiers: ArcSwap::default(),
            accepted: LruCache::new(MAX_REMEMBERED).into(),
            purged: LruCache::new(MAX_REMEMBERED / 10).into(),
            for_strangers: RateLimiter::direct(BUDGET),
            for_repeats: RateLimiter::direct(BUDGET),
        }
    }

    pub fn note_accepted(&self, labels: &[Label]) {
        for &label in labels {
            self.accepted.lock().insert(label, ());
        }
    }

    pub fn set_verifiers(&self, verifiers: Vec<Arc<Verifier>>) {
        self.verifiers.store(verifiers.into());
    }

    /// A tombstone may be forgotten, so the fleet also lists each JWT among these until its `exp`.
    /// Only one with a valid signature is listed, since anyone can make up others.
    pub async fn list_ended_tokens(&self, values: &[Cow<'_, [u8]>]) {
        for verifier in self.verifiers.load_full().iter() {
            for value in values {
                if let Ok(token) = verifier.verify(value).await {
                    self.fleet.end_token(Label::credential(value), token.expires).await;
                }
            }
        }
    }

    /// Returns once the fleet has confirmed, so that whoever has seen the reply gets no hit after it.
    pub async fn revoke(&self, mut values: Vec<Cow<'_, [u8]>>) {
        let now = SystemTime::now();
        // An expired token has nothing left to lose, and is the usual cause of a 401.
        values.retain(|value| credentials::expiry_of(value).is_none_or(|expiry| now < expiry));
        let labels: Vec<_> = values.iter().map(|value| Label::credential(value)).collect();
        if labels.is_empty() || !self.may_purge(&labels) {
            return;
        }
        for &label in &labels {
            self.purged.lock().insert(label, ());
        }
        self.list_ended_tokens(&values).await;
        let fleet = self.fleet.clone();
        let changes: Vec<_> = labels.into_iter().map(Change::Purge).collect();
        // Detached, because a purge that is dropped halfway may not be applied here.
        self.tasks.spawn(async move { fleet.purge(&changes).await }).await.ok();
    }

    fn may_purge(&self, labels: &[Label]) -> bool {
        let mut was_accepted = false;
        for label in labels {
            was_accepted |= self.accepted.lock().remove(label).is_some();
        }
        // A repeat purges too, since another instance may have accepted the credential again.
        let is_repeat = labels.iter().all(|label| self.purged.lock().contains_key(label));
        let budget = if is_repeat { &self.for_repeats } else { &self.for_strangers };
        was_accepted || budget.check().is_ok()
    }
}
