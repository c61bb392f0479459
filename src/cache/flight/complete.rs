//! A flight's last step: the one place that stores a response, unlocks and wakes the waiters.

use std::sync::Arc;

use http::StatusCode;

use super::fill::{Consequence, Fill, FillResult};
use super::{Flight, FlightMode};
use crate::cache::CacheResponse;
use crate::cache::failure::Failure;
use crate::cache::flights::{Completion, Leader};
use crate::cache::outcome::{EntrySource, Outcome};
use crate::config::file::Scope;
use crate::entry::Entry;
use crate::policy::{Forwarded, Reason, is_negative};
use crate::purge::{Change, Label, Validity};
use crate::redis::{FetchLock, LockLost, Unlock};

impl Flight {
    /// The order matters:
    ///
    /// 1. Store and unlock. A request that follows this response then finds the entry, and never a
    ///    lock whose failure it would inherit.
    /// 2. Wake the waiters.
    /// 3. Let out the last byte of a body that is streaming, so that whoever has all of it finds it stored.
    pub(super) async fn complete(self, fill: Fill, lock: FetchLock, leader: Leader) {
        let Fill { result, mut leader_response, open_body, throttled_for } = fill;
        let has_failed =
            matches!(
                result,
                FillResult::Failed(..) | FillResult::NotFetched(_) | FillResult::NoTurn(_)
            ) || leader_response.as_ref().is_some_and(CacheResponse::is_origin_failure);
        if let Some(time) = throttled_for {
            self.cache.throttled.insert(self.read.throttle_key(), time);
            self.cache.fleet.throttle(self.read.throttle_key(), time).await;
        }
        let credentials = self.read.keyed.credentials;
        let outcome = match result {
            FillResult::Found(entry, source) => Outcome::Entry(entry, source),
            FillResult::NotFetched(failure) => Outcome::Failed(failure),
            FillResult::Retry(vary, reason) => {
                reason.into_iter().for_each(|reason| self.note_for_explain(reason));
                lock.unlock(reason.map_or(Unlock::Plain, |_| Unlock::Unshared)).await;
                Outcome::Retry(vary)
            }
            FillResult::NoTurn(error) => {
                lock.unlock(Unlock::Plain).await;
                Outcome::NoTurn(error)
            }
            FillResult::Fetched { entry, status, withheld } => {
                let stored = self.store(&entry, lock).await;
                if !withheld.is_empty() {
                    let mut private = Entry::clone(&entry);
                    private.headers.extend(withheld);
                    let status = Forwarded::fetched(self.forward_reason, status, stored);
                    leader_response = Some(self.cache.present(&private, &self.read, status).await);
                }
                Outcome::Entry(entry, EntrySource::Origin { status, stored })
            }
            FillResult::Uncacheable(reason, consequence) => {
                lock.unlock(self.mark_uncacheable(reason, consequence).await).await;
                Outcome::Uncacheable { reason, credentials }
            }
            FillResult::Failed(failure, reason) => {
                reason.into_iter().for_each(|reason| self.note_for_explain(reason));
                match failure {
                    // One user's fetch may fail for being that user's, so the others try for themselves.
                    Failure::Error(error) if credentials && self.mode.is_joinable() => {
                        lock.unlock(Unlock::Unshared).await;
                        leader_response
                            .get_or_insert(CacheResponse::failed(error, self.forward_reason));
                        Outcome::Uncacheable { reason: Reason::Credentials, credentials }
                    }
                    failure => {
                        lock.unlock(failure.for_peers().map_or(Unlock::Unshared, Unlock::Failed))
                            .await;
                        Outcome::Failed(failure)
                    }
                }
            }
        };

        let stale = has_failed.then(|| self.stale_entry().cloned()).flatten();
        let leader_response = leader_response.filter(|_| self.mode != FlightMode::Refresh).into();
        leader.wake(Completion { outcome, stale, leader_response });

        if let Some(body) = open_body {
            body.finish().await;
        }
    }

    /// Into L2, which also unlocks, and then into L1.
    async fn store(&self, entry: &Arc<Entry>, lock: FetchLock) -> Result<(), Reason> {
        let (keyed, variant) = (&self.variant_key.keyed, self.variant_key.variant);
        let in_l2 = if self.has_seen_newer_version(entry) {
            lock.unlock(Unlock::Plain).await;
            Err(Reason::OlderVersion)
        } else if entry.meta().is_reusable() {
            self.cache.hit_for_miss.clear(keyed, variant);
            // Without the lock, what we fetched may be older than what L2 now holds.
            lock.commit(entry).await.map_err(|LockLost| Reason::LockLost)
        } else {
            // Each request must revalidate it, so none should queue. It is of use in L1 alone.
            for variant in [variant, entry.variant] {
                self.cache.hit_for_miss.mark(keyed, variant, Reason::Expired);
            }
            lock.unlock(Unlock::Replaced(Reason::Expired, variant)).await;
            Ok(false)
        };
        let stored = in_l2.and_then(|in_l2| {
            let in_l1 = self.cache.store.insert(keyed.key, entry, self.read.demand());
            (in_l1 || in_l2).then_some(()).ok_or(Reason::MemoryBusy)
        });
        stored.inspect_err(|&reason| self.note_for_explain(reason))
    }

    /// A replica of the origin that lags behind must not replace what a better one has told us.
    fn has_seen_newer_version(&self, entry: &Entry) -> bool {
        let (purges, path) = (&self.cache.fleet.purges, self.read.request.target.path());
        let is_newer = |seen: &Arc<Entry>| {
            let stored = seen.purge_meta.checkpoint.sequence;
            seen.version > entry.version && !purges.is_purged_since(Label::deleted(path), stored)
        };
        entry.version.is_some() && self.previous.iter().any(is_newer)
    }

    /// Applies the consequence here, and returns what the other instances are to be told.
    async fn mark_uncacheable(&self, reason: Reason, consequence: Consequence) -> Unlock {
        let (keyed, variant) = (&self.variant_key.keyed, self.variant_key.variant);
        let unlock = match consequence {
            Consequence::None => {
                self.note_for_explain(reason);
                return Unlock::Unshared;
            }
            Consequence::HitForMiss => Unlock::HitForMiss(reason),
            Consequence::Replaces(status) => {
                self.purge_if_access_revoked(status).await;
                // What one user is told does not speak for the entry that everyone shares.
                if !keyed.credentials && !self.previous.is_empty() {
                    self.previous.iter().for_each(|old| self.cache.store.remove(keyed.key, old.id));
                    Unlock::Replaced(reason, variant)
                } else if status.is_some_and(is_negative) {
                    Unlock::NegativeHitForMiss(reason)
                } else {
                    Unlock::HitForMiss(reason)
                }
            }
        };
        self.cache.hit_for_miss.mark(keyed, variant, reason);
        unlock
    }

    /// No instance may go on serving a user whom the origin now turns away.
    async fn purge_if_access_revoked(&self, status: Option<StatusCode>) {
        let is_revoked = self.read.route.settings.scope == Scope::User
            && matches!(status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN));
        let is_live =
            |entry: &Arc<Entry>| self.cache.validity(entry, &self.read) != Validity::Purged;
        if is_revoked && self.previous.iter().any(is_live) {
            self.cache.fleet.purge(&[Change::Purge(Label::key(&self.variant_key.keyed.key))]).await;
        }
    }

    fn note_for_explain(&self, reason: Reason) {
        self.cache.hit_for_miss.note(&self.variant_key.keyed, self.variant_key.variant, reason);
    }
}
