//! A request's side of a flight: join, wait, and decide whether the result is for it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::failure::Failure;
use super::flight::{Leader, Outcome, Progress, Source};
use super::lead::Flight;
use super::{Cache, CacheError, CacheResponse, Lookup, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::GaugeGuard;
use crate::origin::OriginError;
use crate::policy::{ForwardReason, Forwarded, Reason, Vary};
use crate::purge::Validity;

/// After this many flights whose results were for others, a request fetches for itself.
const MAX_ROUNDS: usize = 4;

pub struct Waiter<'a> {
    cache: &'a Arc<Cache>,
    read: Arc<ReadRequest>,
    why: ForwardReason,
    vary: Vary,
    /// What to fall back on if the origin fails.
    stale: Option<Arc<Entry>>,
    on_its_own: bool,
}

impl<'a> Waiter<'a> {
    pub fn new(
        cache: &'a Arc<Cache>,
        read: ReadRequest,
        why: ForwardReason,
        vary: Vary,
        stale: Option<Arc<Entry>>,
    ) -> Self {
        Self { cache, on_its_own: read.only_if_cached(), read: Arc::new(read), why, vary, stale }
    }

    pub async fn fill_once(mut self) -> CacheResponse {
        let _waiting = GaugeGuard::within(&self.cache.metrics.waiting_requests);
        for round in 0..=MAX_ROUNDS {
            self.on_its_own |= round == MAX_ROUNDS;
            let (progress, own) = self.join();
            if let Break(served) = self.follow(progress, own).await {
                return self.or_stale(served).await;
            }
        }
        self.abandoned()
    }

    /// The request that starts the flight also gets a channel for a response that is its alone.
    fn join(&self) -> (watch::Receiver<Progress>, Option<oneshot::Receiver<CacheResponse>>) {
        let variant_key = self.read.variant_key(self.vary.clone());
        let (progress, leader) = if self.on_its_own
            || self.cache.hit_for_miss.holds(&variant_key.keyed, variant_key.variant)
        {
            let (progress, leader) = Leader::solo();
            (progress, Some(leader))
        } else {
            self.cache
                .flights
                .join((variant_key.keyed.key, variant_key.variant), &self.read.request.target)
        };
        let own = leader.map(|leader| {
            let (sender, own) = oneshot::channel();
            Flight::start(
                self.cache,
                self.read.clone(),
                variant_key,
                self.why,
                leader,
                Some(sender),
            );
            own
        });
        (progress, own)
    }

    async fn follow(
        &mut self,
        mut progress: watch::Receiver<Progress>,
        mut own: Option<oneshot::Receiver<CacheResponse>>,
    ) -> ControlFlow<CacheResponse> {
        let leads = own.is_some();
        loop {
            let now = progress.borrow_and_update().clone();
            match now {
                Progress::Streaming(head, spool)
                    if self.accepts(&head, leads) && self.read.range().is_none() =>
                {
                    if let Some(body) = spool.reader() {
                        let source = Source::Origin { status: head.status, stored: Ok(()) };
                        let response = self.read.present_arriving(&head, body, spool.length);
                        return Break(CacheResponse::new(
                            Ok(response),
                            self.forwarded(source, leads),
                        ));
                    }
                }
                // Other variants wait for the commit too. Were one of them stored first, later
                // requests for this one would look for it under another lease.
                Progress::Pending | Progress::Streaming(..) => {}
                Progress::Landed(outcome) => {
                    if let Outcome::Failed(_, Some(stale)) = &outcome
                        && self.read.may_have(stale)
                    {
                        self.stale = Some(stale.clone());
                    }
                    return match own.as_mut().and_then(|own| own.try_recv().ok()) {
                        Some(served) => Break(served),
                        None => self.take(outcome, leads).await,
                    };
                }
            }
            if progress.changed().await.is_err() {
                return Break(self.abandoned());
            }
        }
    }

    async fn take(&mut self, outcome: Outcome, leads: bool) -> ControlFlow<CacheResponse> {
        match outcome {
            Outcome::Entry(entry, _) if !self.read.may_have(&entry) => {
                (self.why, self.vary) = (ForwardReason::VaryMiss, entry.vary.clone());
            }
            Outcome::Entry(entry, Source::Stored(tier)) => {
                match self.cache.judge(entry.clone(), &self.read, Moment::now()) {
                    Lookup::Fresh(entry) => {
                        return Break(self.cache.hit(&entry, &self.read, tier).await);
                    }
                    Lookup::NeedsRefresh(entry) => {
                        return Break(
                            self.cache.hit_and_refresh(&entry, self.read.clone(), tier).await,
                        );
                    }
                    _ => self.vary = entry.vary.clone(),
                }
            }
            Outcome::Entry(entry, source) if self.accepts(&entry, leads) => {
                return Break(
                    self.cache.present(&entry, &self.read, self.forwarded(source, leads)).await,
                );
            }
            Outcome::Entry(entry, _) => {
                self.on_its_own |= !entry.meta.is_reusable();
                self.vary = entry.vary.clone();
            }
            Outcome::Regroup(vary) => self.vary = vary,
            Outcome::Unshareable { reason, credentials } => {
                // An anonymous request may fare better than one with credentials did.
                self.on_its_own |=
                    !credentials || reason == Reason::TooLarge || self.read.keyed.credentials;
                self.stale = self.stale.take().filter(|_| credentials);
            }
            Outcome::Failed(failure, _) => {
                let status = Forwarded { collapsed: !leads, ..Forwarded::because(self.why) };
                return Break(match failure {
                    Failure::Page(page)
                        if self.read.may_have(&page)
                            && self.cache.validity(&page, &self.read) == Validity::Valid =>
                    {
                        self.cache.present(&page, &self.read, status).await
                    }
                    Failure::Page(page) => {
                        CacheResponse::new(Err(CacheError::Status(page.status)), status)
                    }
                    Failure::CacheError(error) => CacheResponse::new(Err(error), status),
                });
            }
        }
        Continue(())
    }

    /// A result that was purged in flight is still good for those who came before the purge.
    fn accepts(&self, entry: &Entry, leads: bool) -> bool {
        (leads || entry.meta.is_reusable())
            && self.read.may_have(entry)
            && self.cache.validity(entry, &self.read) == Validity::Valid
    }

    async fn or_stale(&self, served: CacheResponse) -> CacheResponse {
        match &self.stale {
            Some(stale)
                if (served.is_origin_failure()
                    || matches!(served.answer, Err(CacheError::RateLimited { .. })))
                    && self.cache.may_serve_on_error(stale, &self.read, Moment::now()) =>
            {
                self.cache.hit(stale, &self.read, "stale-if-error").await
            }
            _ => served,
        }
    }

    fn forwarded(&self, source: Source, leads: bool) -> Forwarded {
        match source {
            Source::Origin { status, stored } if leads => {
                Forwarded::fetched(self.why, status, stored)
            }
            _ => Forwarded::collapsed(self.why),
        }
    }

    fn abandoned(&self) -> CacheResponse {
        CacheResponse::new(
            Err(CacheError::OriginError(OriginError::Internal)),
            Forwarded::because(self.why),
        )
    }
}
