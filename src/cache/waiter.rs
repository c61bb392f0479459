//! A request's side of a miss: join a flight, wait, and check that the result is for this request.

use std::sync::Arc;

use super::failure::FetchFailure;
use super::flight::{Flight, FlightMode, Subscription};
use super::flights::FlightProgress;
use super::outcome::{EntrySource, Outcome};
use super::{Cache, CacheError, CacheResponse, Lookup, ReadRequest};
use crate::boxed::boxed;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::GaugeGuard;
use crate::origin::OriginError;
use crate::policy::{ForwardReason, Forwarded, HitDetail, Reason, Vary};
use crate::purge::Validity;

/// A flight's result may be of no use to a request. After four tries, a client's request fetches alone.
const MAX_FLIGHTS: usize = 5;

/// One request that is waiting for an entry. The leader of a flight is one too.
pub struct Waiter<'a> {
    cache: &'a Arc<Cache>,
    read: Arc<ReadRequest>,
    forward_reason: ForwardReason,
    /// What the key is known to vary by.
    pub vary: Vary,
    /// What to fall back on if the origin fails.
    stale: Option<Arc<Entry>>,
    /// The mode of the next flight that it joins.
    mode: FlightMode,
    flights_joined: usize,
    began: Moment,
}

/// What a flight has brought for one waiter.
pub enum Delivery {
    /// A body that is still arriving, or the leader's private response.
    Response(CacheResponse),
    Outcome {
        outcome: Outcome,
        is_leader: bool,
    },
}

impl<'a> Waiter<'a> {
    pub fn for_miss(cache: &'a Arc<Cache>, read: Arc<ReadRequest>, found: Lookup) -> Self {
        let vary = found.vary();
        let (forward_reason, stale) = match found {
            Lookup::Expired(stale)
                if read.directives.is_some() && cache.is_fresh(&stale, &read) =>
            {
                (ForwardReason::Request, Some(stale))
            }
            Lookup::Expired(stale) => (ForwardReason::Stale, Some(stale)),
            Lookup::OtherVariant(_) => (ForwardReason::VaryMiss, None),
            _ => (ForwardReason::UriMiss, None),
        };
        let mode = if read.only_if_cached() {
            FlightMode::CacheOnly
        } else if read.cannot_share_a_fetch() {
            FlightMode::Unshared
        } else {
            FlightMode::Shared
        };
        Self {
            cache,
            read,
            forward_reason,
            vary,
            stale,
            mode,
            flights_joined: 0,
            began: Moment::now(),
        }
    }

    pub fn for_refresh(cache: &'a Arc<Cache>, read: Arc<ReadRequest>, vary: Vary) -> Self {
        Self {
            cache,
            read,
            forward_reason: ForwardReason::Stale,
            vary,
            stale: None,
            mode: FlightMode::Refresh,
            flights_joined: 0,
            began: Moment::now(),
        }
    }

    pub async fn respond(mut self) -> CacheResponse {
        let _waiting = GaugeGuard::within(&self.cache.metrics.waiting_requests);
        while let Some(delivery) = self.next_delivery().await {
            let response = match delivery {
                Delivery::Response(response) => Some(response),
                Delivery::Outcome { outcome, is_leader } => {
                    boxed(|| self.response_from(outcome, is_leader)).await
                }
            };
            if let Some(response) = response {
                return self.stale_if_error(response).await;
            }
        }
        CacheResponse::failed(OriginError::Internal.into(), self.forward_reason)
    }

    /// Joins flights until one is for this request's variant. A cold key's first flight may only
    /// tell what the key varies by.
    pub async fn next_delivery(&mut self) -> Option<Delivery> {
        while self.flights_joined < MAX_FLIGHTS {
            self.flights_joined += 1;
            if self.flights_joined == MAX_FLIGHTS {
                self.stop_sharing();
            }
            let vary = self.vary.clone();
            let reason = self.forward_reason;
            let flight = Flight::join(self.cache, &self.read, vary, reason, self.mode, self.began);
            match self.wait_for(flight).await? {
                Delivery::Outcome { outcome: Outcome::Retry(vary), .. } => self.vary = vary,
                Delivery::Outcome { outcome: Outcome::Entry(entry, _), .. }
                    if !self.read.may_have(&entry) =>
                {
                    self.forward_reason = ForwardReason::VaryMiss;
                    self.vary = entry.vary.clone();
                }
                delivery => return Some(delivery),
            }
        }
        None
    }

    async fn wait_for(&mut self, flight: Subscription) -> Option<Delivery> {
        let Subscription { mut progress, is_leader } = flight;
        let may_stream = self.mode != FlightMode::Refresh && self.read.range().is_none();
        loop {
            let current = progress.borrow_and_update().clone();
            match current {
                FlightProgress::Streaming(head, body)
                    if may_stream && self.accepts(&head, is_leader) =>
                {
                    if let Some(reader) = body.reader() {
                        let source = EntrySource::Origin { status: head.status, stored: Ok(()) };
                        let response = self.read.present_streaming(&head, reader, body.length);
                        let status = self.cache_status(source, is_leader);
                        return Some(Delivery::Response(CacheResponse::new(Ok(response), status)));
                    }
                }
                // Other variants wait for the commit too. Were one of them stored first, later
                // requests for this one would look for it under another lock.
                FlightProgress::Pending | FlightProgress::Streaming(..) => {}
                FlightProgress::Complete(completion) => {
                    if let Some(stale) = &completion.stale
                        && self.read.may_have(stale)
                    {
                        self.stale = Some(stale.clone());
                    }
                    if is_leader && let Some(response) = completion.leader_response.lock().take() {
                        return Some(Delivery::Response(response));
                    }
                    return Some(Delivery::Outcome {
                        outcome: completion.outcome.clone(),
                        is_leader,
                    });
                }
            }
            progress.changed().await.ok()?;
        }
    }

    /// `None` if the request has to join another flight.
    async fn response_from(&mut self, outcome: Outcome, is_leader: bool) -> Option<CacheResponse> {
        let cache = self.cache;
        let read = &self.read;
        match outcome {
            Outcome::Entry(entry, EntrySource::Stored(tier)) => {
                self.vary = entry.vary.clone();
                match cache.classify(entry, read, Moment::now()) {
                    Lookup::Fresh(entry) => Some(cache.fresh_hit(&entry, read, tier).await),
                    Lookup::NeedsRefresh(entry) => {
                        Some(cache.hit_and_refresh(&entry, read.clone(), tier).await)
                    }
                    _ => None,
                }
            }
            Outcome::Entry(entry, source) if self.accepts(&entry, is_leader) => {
                Some(cache.present(&entry, read, self.cache_status(source, is_leader)).await)
            }
            Outcome::Entry(entry, _) => {
                self.vary = entry.vary.clone();
                if !entry.meta().is_reusable() {
                    self.stop_sharing();
                }
                None
            }
            Outcome::Uncacheable { reason, credentials } => {
                // An anonymous request may fare better than one with credentials did.
                if !credentials
                    || read.keyed.credentials.are_unkeyed()
                    || reason == Reason::TooLarge
                {
                    self.stop_sharing();
                }
                if !credentials {
                    self.stale = None;
                }
                None
            }
            // Another caller has an allowance of its own.
            Outcome::Throttled { caller, .. } if !read.is_caller(caller) => None,
            // `stale_if_error` turns this error into the stale entry.
            Outcome::NoTurn(error) if self.usable_stale().is_some() => {
                Some(CacheResponse::failed(error.into(), self.forward_reason))
            }
            Outcome::Failed(failure) | Outcome::Throttled { failure, .. } => {
                Some(self.response_from_failure(failure, is_leader).await)
            }
            Outcome::NoTurn(_) | Outcome::Retry(_) => None,
        }
    }

    async fn response_from_failure(&self, failure: FetchFailure, is_leader: bool) -> CacheResponse {
        let status = Forwarded { collapsed: !is_leader, ..Forwarded::because(self.forward_reason) };
        match failure {
            FetchFailure::Page(page) if self.is_current_for_request(&page) => {
                self.cache.present(&page, &self.read, status).await
            }
            FetchFailure::Page(page) => {
                CacheResponse::new(Err(CacheError::Status(page.status)), status)
            }
            FetchFailure::Error(error) => CacheResponse::new(Err(error), status),
        }
    }

    /// The one place where a stale entry is served in place of an error.
    async fn stale_if_error(&self, response: CacheResponse) -> CacheResponse {
        let has_failed = response.is_origin_failure()
            || matches!(response.result, Err(CacheError::RateLimited { .. }));
        if has_failed && let Some(stale) = self.usable_stale() {
            return Box::pin(self.cache.hit(stale, &self.read, HitDetail::StaleIfError)).await;
        }
        response
    }

    fn usable_stale(&self) -> Option<&Arc<Entry>> {
        self.stale.as_ref().filter(|stale| self.cache.may_serve_on_error(stale, &self.read))
    }

    fn stop_sharing(&mut self) {
        if self.mode == FlightMode::Shared {
            self.mode = FlightMode::Unshared;
        }
    }

    fn accepts(&self, entry: &Entry, is_leader: bool) -> bool {
        (is_leader || entry.meta().is_reusable()) && self.is_current_for_request(entry)
    }

    /// A response that was purged during its fetch is still good for those who came before the purge.
    fn is_current_for_request(&self, entry: &Entry) -> bool {
        self.read.may_have(entry) && self.cache.validity(entry, &self.read) == Validity::Valid
    }

    fn cache_status(&self, source: EntrySource, is_leader: bool) -> Forwarded {
        match source {
            EntrySource::Origin { status, stored } if is_leader => {
                Forwarded::fetched(self.forward_reason, status, stored)
            }
            _ => Forwarded::collapsed(self.forward_reason),
        }
    }
}
