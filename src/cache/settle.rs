//! The ways in which a fetch ends. Each settles the lease and lands the flight.

use std::sync::Arc;

use axum::body::Body;
use http::{Response, StatusCode};

use super::failure::Failure;
use super::flight::{Outcome, Source};
use super::intake::peek;
use super::lead::Flight;
use super::{CacheError, CacheResponse};
use crate::clock::Moment;
use crate::config::file::Scope;
use crate::entry::Entry;
use crate::policy::{Forwarded, Reason, is_failure, is_negative};
use crate::purge::{Change, Label, Validity};
use crate::redis::{FetchLock, LockLost};

/// Waiters get a larger or slower error page as its status only.
const MAX_ERROR_PAGE: u64 = 16 << 10;

impl Flight {
    /// `status` is the origin's own, which for a renewed entry is 304.
    pub(super) async fn commit(&mut self, mut lease: FetchLock, entry: Entry, status: StatusCode) {
        let (entry, variant_key) = (Arc::new(entry), self.variant_key.clone());
        let stored = if self.has_seen_newer(&entry) {
            lease.release().await;
            Err(Reason::OlderVersion)
        } else if entry.meta.is_reusable() {
            self.cache.hit_for_miss.revoke(&variant_key.keyed, variant_key.variant);
            // Without the lease, what we fetched may be older than what L2 now holds.
            lease.commit(&entry).await.map_err(|LockLost| Reason::LockLost)
        } else {
            // Each request must revalidate it, so none should queue. It is of use in L1 alone.
            for variant in [variant_key.variant, entry.variant] {
                self.cache.hit_for_miss.grant(&variant_key.keyed, variant, Reason::Expired);
            }
            lease.supersede(Reason::Expired, variant_key.variant).await;
            Ok(())
        };
        match stored {
            Ok(()) => self.cache.store.insert(variant_key.keyed.key, &entry),
            Err(reason) => self.note(reason),
        }
        if !self.withheld.is_empty() {
            let mut own = Entry::clone(&entry);
            own.headers.extend(std::mem::take(&mut self.withheld));
            let served = self
                .cache
                .present(&own, &self.read, Forwarded::fetched(self.why, status, stored))
                .await;
            self.give_to_leader(served);
        }
        self.leader.land(Outcome::Entry(entry, Source::Origin { status, stored }));
    }

    /// A replica that lags behind must not replace what a better one has told us.
    fn has_seen_newer(&self, entry: &Entry) -> bool {
        let (purges, path) = (&self.cache.fleet.purges, self.read.request.target.path());
        let is_newer = |seen: &Arc<Entry>| {
            seen.version > entry.version && !purges.was_deleted_since(path, &seen.purge_meta)
        };
        entry.version.is_some() && self.retained.iter().any(is_newer)
    }

    pub(super) async fn keep_private(
        &mut self,
        lease: FetchLock,
        mut response: Response<Body>,
        reason: Reason,
    ) {
        let status = response.status();
        // Asking again is cheaper than sending all of a large body to one who wants a part.
        let asks_again =
            reason == Reason::TooLarge && self.read.range().is_some() && !self.leader.is_solo();
        if !asks_again {
            self.read.apply_conditions(&mut response);
            self.give_to_leader(CacheResponse::new(
                Ok(response),
                Forwarded::fetched(self.why, status, Err(reason)),
            ));
        }
        self.give_up_sharing(lease, status, reason).await;
    }

    pub(super) async fn give_up_sharing(
        &mut self,
        mut lease: FetchLock,
        status: StatusCode,
        reason: Reason,
    ) {
        // These answer something in this one request, and say nothing about what the next would get.
        let concerns_one = match status.as_u16() {
            401 | 403 => self.read.route.settings.scope != Scope::User,
            code => {
                reason == Reason::Status
                    && matches!(code, 206 | 304 | 400 | 406 | 408 | 415 | 416 | 429 | 431)
            }
        };
        if concerns_one {
            self.note(reason);
            lease.release().await;
            return self
                .leader
                .land(Outcome::Unshareable { reason, credentials: self.read.keyed.credentials });
        }
        self.evict_if_revoked(status).await;
        let supersedes = !is_failure(status) && self.drop_retained();
        let outcome = self.unshareable(reason);
        if supersedes {
            lease.supersede(reason, self.variant_key.variant).await;
        }
        self.leader.land(outcome);
        if is_negative(status) {
            lease.pass_negative(reason).await
        } else {
            lease.pass(reason).await
        }
    }

    /// No instance may go on serving a user whom the origin now turns away.
    async fn evict_if_revoked(&self, status: StatusCode) {
        let revoked =
            self.read.route.settings.scope == Scope::User && matches!(status.as_u16(), 401 | 403);
        if revoked
            && self
                .retained
                .iter()
                .any(|entry| self.cache.validity(entry, &self.read) != Validity::Purged)
        {
            self.cache.fleet.purge(&[Change::Purge(Label::key(&self.variant_key.keyed.key))]).await;
        }
    }

    /// What the origin has replaced must not be served stale. Returns whether there was any.
    pub(super) fn drop_retained(&self) -> bool {
        // What one user is told does not speak for the entry that everyone shares.
        let retained = self.retained.iter().filter(|_| !self.read.keyed.credentials);
        retained
            .inspect(|entry| self.cache.store.remove(self.variant_key.keyed.key, entry.id))
            .count()
            > 0
    }

    pub(super) fn note(&self, reason: Reason) {
        self.cache.hit_for_miss.note(&self.variant_key.keyed, self.variant_key.variant, reason);
    }

    pub(super) fn unshareable(&self, reason: Reason) -> Outcome {
        self.cache.hit_for_miss.grant(&self.variant_key.keyed, self.variant_key.variant, reason);
        Outcome::Unshareable { reason, credentials: self.read.keyed.credentials }
    }

    pub(super) async fn share_error(
        &mut self,
        lease: FetchLock,
        page: Option<Entry>,
        response: Response<Body>,
        reason: Reason,
    ) {
        let (head, body) = response.into_parts();
        let (whole, body) = match peek(body, MAX_ERROR_PAGE).await {
            Ok(peeked) => peeked,
            Err(error) => return self.fail(lease, error.into()).await,
        };
        let status = head.status;
        self.note(reason);
        let failure = match page.zip(whole) {
            Some((page, whole)) => {
                Failure::Page(self.read.complete(page, whole, &self.cache.metrics).await.into())
            }
            None => Failure::CacheError(CacheError::Status(status)),
        };
        let own = Response::from_parts(head, body);
        self.give_to_leader(CacheResponse::new(
            Ok(own),
            Forwarded::fetched(self.why, status, Err(reason)),
        ));
        self.fail(lease, failure).await;
    }

    pub(super) async fn fail(&mut self, mut lease: FetchLock, failure: Failure) {
        // Released first: a request that follows this failure must not find the lease and inherit it.
        match failure {
            // One user's fetch may fail for being that user's, so the others try for themselves.
            Failure::CacheError(error) if self.read.keyed.credentials && !self.leader.is_solo() => {
                lease.release().await;
                let served = match self.stale_for_errors() {
                    Some(stale) => self.cache.hit(&stale, &self.read, "stale-if-error").await,
                    None => CacheResponse::new(Err(error), Forwarded::because(self.why)),
                };
                self.give_to_leader(served);
                let reason = Reason::Credentials;
                return self.leader.land(Outcome::Unshareable { reason, credentials: true });
            }
            // This instance's breaker and queue are its own: another may get through.
            Failure::CacheError(CacheError::OriginError(error))
                if error.retry_after().is_some() =>
            {
                lease.release().await
            }
            _ => lease.fail(&failure.encode()).await,
        }
        self.leader.land(Outcome::Failed(failure, self.stale_for_errors()));
    }

    pub(super) fn stale_for_errors(&self) -> Option<Arc<Entry>> {
        self.retained
            .last()
            .filter(|entry| self.cache.may_serve_on_error(entry, &self.read, Moment::now()))
            .cloned()
    }

    pub(super) fn give_to_leader(&mut self, served: CacheResponse) {
        // If that request has gone, or streams already, this drops the response.
        self.own.take().and_then(|own| own.send(served).ok());
    }
}
