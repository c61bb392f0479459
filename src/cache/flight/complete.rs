//! A flight's last step: the one place that stores a response, unlocks and wakes the waiters.
//! It applies the verdict, and decides nothing.

use std::sync::Arc;

use super::fill::Fill;
use super::{Flight, FlightMode};
use crate::cache::failure::FetchFailure;
use crate::cache::flights::{Completion, Leader};
use crate::cache::outcome::{EntrySource, Outcome};
use crate::cache::{CacheError, CacheResponse};
use crate::entry::Entry;
use crate::metrics::MissCause;
use crate::policy::{Entries, Forwarded, HitForMiss, Marker, Reason, Verdict};
use crate::purge::{Change, Label, Validity};
use crate::redis::{FetchLock, LockLost, Unlock};
use crate::store::Fate;

impl Flight {
    /// The order matters:
    ///
    /// 1. Store and unlock. A request that follows this response then finds the entry, and never a
    ///    lock whose failure it would inherit.
    /// 2. Wake the waiters.
    /// 3. Let out the last byte of a body that is streaming, so that whoever has all of it finds it stored.
    pub(super) async fn complete(self, fill: Fill, lock: FetchLock, leader: Leader) {
        let Fill { verdict, mut outcome, mut leader_response, withheld, open_body, has_fetched } =
            fill;
        let has_failed =
            matches!(outcome, Outcome::Failed(_) | Outcome::Throttled { .. } | Outcome::NoTurn(_))
                || leader_response.as_ref().is_some_and(CacheResponse::is_origin_failure);

        let mut refusal = verdict.as_ref().and_then(Verdict::refusal);
        if let Some(verdict) = &verdict
            && let Outcome::Entry(entry, EntrySource::Origin { status, stored }) = &mut outcome
        {
            *stored = self.store(entry, verdict.marker, lock).await;
            if let Err(reason) = *stored {
                self.note_for_explain(reason);
                refusal = Some(reason);
            }
            if !withheld.is_empty() {
                let mut private = Entry::clone(entry);
                private.headers.extend(withheld);
                let status = Forwarded::fetched(self.forward_reason, *status, *stored);
                leader_response = Some(self.cache.present(&private, &self.read, status).await);
            }
        } else {
            if let Some(verdict) = &verdict {
                self.leave_marker(verdict).await;
            }
            lock.unlock(self.for_peers(verdict.as_ref(), &outcome)).await;
        }

        if has_fetched {
            self.count_miss(&outcome, has_failed, refusal);
        }
        let stale = if has_failed { self.stale_entry().cloned() } else { None };
        if self.mode == FlightMode::Refresh {
            leader_response = None;
        }
        leader.wake(Completion { outcome, stale, leader_response: leader_response.into() });
        if let Some(body) = open_body {
            body.finish().await;
        }
    }

    fn count_miss(&self, outcome: &Outcome, has_failed: bool, refusal: Option<Reason>) {
        let meter = &self.read.route.meter;
        if has_failed {
            return meter.count_miss(MissCause::Failure, "");
        }
        if let Some(reason) = refusal {
            return meter.count_miss(MissCause::NotStored, reason.name());
        }
        let (cause, subject) = self.cache.cause_of_miss(
            &self.read,
            self.previous.last(),
            &self.variant_key,
            self.asked,
        );
        meter.count_miss(cause, &subject);
        if let Outcome::Entry(entry, _) = outcome {
            self.note_stored(entry);
        }
    }

    pub(super) fn note_stored(&self, entry: &Entry) {
        let key = &self.read.keyed.key;
        self.cache.past_keys.note(key, Fate::Stored { expires: entry.expires() });
        if !entry.vary.names().is_empty() {
            self.cache.sightings.note((key, entry.variant));
        }
    }

    /// Stores the entry in L2, which also releases the lock, and then in L1.
    async fn store(
        &self,
        entry: &Arc<Entry>,
        marker: Marker,
        lock: FetchLock,
    ) -> Result<(), Reason> {
        let keyed = &self.variant_key.keyed;
        let variant = self.variant_key.variant;
        if self.has_seen_newer_version(entry) {
            lock.unlock(Unlock::Plain).await;
            return Err(Reason::OlderVersion);
        }
        let in_l2 = if let Marker::HitForMiss(marker) = marker {
            // It is kept only to be revalidated, which is of use in L1 alone.
            self.cache.markers.mark(keyed, variant, marker.reason);
            self.cache.markers.mark(keyed, entry.variant, marker.reason);
            lock.unlock(self.marked(marker)).await;
            false
        } else {
            self.cache.markers.clear(keyed, variant);
            // Without the lock, what we fetched may be older than what L2 now holds.
            lock.commit(entry).await.map_err(|LockLost| Reason::LockLost)?
        };
        let in_l1 = self.cache.store.insert(keyed.key, entry, self.read.demand());
        if in_l1 || in_l2 { Ok(()) } else { Err(Reason::MemoryBusy) }
    }

    /// A response from a lagging replica of the origin must not replace a newer version.
    fn has_seen_newer_version(&self, entry: &Entry) -> bool {
        let is_newer = |seen: &Arc<Entry>| {
            let deleted = Label::deleted(self.read.request.target.path());
            let stored = seen.purge_meta.checkpoint.sequence;
            seen.version > entry.version
                && !self.cache.fleet.purges.is_purged_since(deleted, stored)
        };
        entry.version.is_some() && self.previous.iter().any(is_newer)
    }

    /// For a response that is not stored.
    async fn leave_marker(&self, verdict: &Verdict) {
        match verdict.marker {
            Marker::None => {}
            Marker::Pause(time) => {
                self.cache.throttled.insert(self.throttle_key, time);
                self.cache.fleet.throttle(self.throttle_key, time).await;
            }
            Marker::HitForMiss(marker) => {
                self.drop_previous(marker).await;
                let key = &self.variant_key;
                self.cache.markers.mark(&key.keyed, key.variant, marker.reason);
            }
        }
        if let Err(reason) = verdict.store {
            self.note_for_explain(reason);
        }
    }

    async fn drop_previous(&self, marker: HitForMiss) {
        let key = self.variant_key.keyed.key;
        let is_live =
            |entry: &Arc<Entry>| self.cache.validity(entry, &self.read) != Validity::Purged;
        if marker.entries == Entries::Revoked && self.previous.iter().any(is_live) {
            self.cache.fleet.purge(&[Change::Purge(Label::key(&key))]).await;
        }
        for old in &self.previous {
            if marker.outdates(&old.meta()) {
                self.cache.store.remove(key, old.id);
            }
        }
    }

    /// The verdict, or the failure, as the waiters on other instances get it.
    fn for_peers(&self, verdict: Option<&Verdict>, outcome: &Outcome) -> Unlock {
        let shared = |failure: &FetchFailure, caller| {
            failure.for_peers(caller).map_or(Unlock::Unshared, Unlock::Failed)
        };
        match (verdict.map(|verdict| verdict.marker), outcome) {
            (Some(Marker::HitForMiss(marker)), _) => self.marked(marker),
            (Some(_), Outcome::Failed(failure))
            | (None, Outcome::Failed(failure @ FetchFailure::Error(CacheError::Origin(_)))) => {
                shared(failure, None)
            }
            (Some(_), Outcome::Throttled { caller, failure }) => shared(failure, Some(*caller)),
            (Some(_), _) | (None, Outcome::Uncacheable { .. }) => Unlock::Unshared,
            // The origin was not asked.
            (None, _) => Unlock::Plain,
        }
    }

    /// The unlock that leaves a hit-for-miss marker in Redis.
    fn marked(&self, marker: HitForMiss) -> Unlock {
        let replaces = marker.entries != Entries::Stay && !self.previous.is_empty();
        Unlock::HitForMiss { marker, replaced: replaces.then_some(self.variant_key.variant) }
    }

    fn note_for_explain(&self, reason: Reason) {
        self.cache.markers.note(&self.variant_key.keyed, self.variant_key.variant, reason);
    }
}
