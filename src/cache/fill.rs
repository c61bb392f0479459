//! Fetches from the origin under a lease, and settles the lease and the flight.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use http::Response;
use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE};
use http::response::Parts;
use tokio::time::{Instant, timeout_at};

use super::failure::Failure;
use super::flight::{Outcome, Source};
use super::lead::Flight;
use super::spool::{self, Spool};
use super::{Served, Trouble};

use crate::entry::Entry;
use crate::fleet::{Lease, LeaseLost};
use crate::origin::{Fault, Outgoing};
use crate::policy::{Forwarded, Reason, Reply, Timing, fields, is_failure};

/// A body that comes this soon after its head is served whole, so that a cut one is a clean error.
const PROMPT: Duration = Duration::from_millis(20);

/// Waiters get a larger or slower error page as its status only.
const MAX_ERROR_PAGE: u64 = 16 << 10;
const ERROR_PAGE_PATIENCE: Duration = Duration::from_secs(1);

impl Flight {
    pub(super) async fn fill(mut self, lease: Lease) {
        let (origin, sent) = (&self.read.route.upstream, Instant::now());
        let deadline = sent + origin.timeout;
        // Before the origin is asked: a purge from here on may be one that its answer has missed.
        let born = self.cache.fleet.purges.birth();
        let response = timeout_at(deadline, origin.send(&self.read.request, self.outgoing())).await;
        let (head, body) = match response.unwrap_or(Err(Fault::Timeout)) {
            Ok(response) => response.into_parts(),
            Err(fault) => return self.fail(lease, fault.into()).await,
        };
        let reply = Reply {
            status: head.status,
            headers: &head.headers,
            timing: Timing { received: SystemTime::now(), delay: sent.elapsed() },
            to_credentials: self.read.keyed.credentials,
        };
        let settings = &self.read.route.settings;
        let length = fields::content_length(&head.headers);
        let admitted = match reply.terms(&settings.rules, fastrand::f64()) {
            Ok(_) if length.is_some_and(|length| length > settings.max_object_size) => {
                Err(Reason::TooLarge)
            }
            terms => terms.and_then(|terms| self.read.entry(&head, terms, born)),
        };
        match admitted {
            Ok(entry) => self.take_in(lease, entry, length, body, deadline).await,
            // One user's error says nothing about what another would get.
            Err(reason) if is_failure(head.status) && reason != Reason::Credentials => {
                let page = reply
                    .terms_for_waiters(&settings.rules)
                    .and_then(|terms| self.read.entry(&head, terms, born));
                self.share_error(lease, page.ok(), head, body, reason).await;
            }
            Err(reason) => self.keep_private(lease, Response::from_parts(head, body), reason).await,
        }
    }

    /// A shared fetch is a plain GET. One that is nobody else's may ask for just what its client wants.
    fn outgoing(&self) -> Outgoing {
        let mut outgoing = self.read.plain_fetch();
        if self.pilot.is_solo() {
            for name in [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE] {
                for value in self.read.request.headers.get_all(&name) {
                    outgoing.headers.append(&name, value.clone());
                }
            }
        }
        outgoing
    }

    async fn take_in(
        mut self,
        mut lease: Lease,
        mut entry: Entry,
        length: Option<u64>,
        mut body: Body,
        deadline: Instant,
    ) {
        let limit = self.read.route.settings.max_object_size;
        let spool = Spool::open(length, entry.status, self.read.clone());
        let mut stopped =
            spool.take_in(&mut body, limit, deadline.min(Instant::now() + PROMPT)).await;
        if stopped == Ok(Err(Reason::TooSlow)) {
            self.pilot.stream(Arc::new(entry.clone()), spool.share());
            stopped = spool.take_in(&mut body, limit, deadline).await;
        }
        match stopped {
            Ok(Ok(())) => {
                entry.body = spool.whole();
                // The last byte waits for the commit: whoever has the whole reply finds it stored.
                self.commit(lease, Arc::new(entry)).await;
                spool.end(Ok(()));
            }
            Ok(Err(reason)) => {
                if let Some(reader) = spool.reader() {
                    let status = Forwarded::fetched(self.why, entry.status, Err(reason));
                    self.give_to_leader(Served::streaming(&entry, reader, length, status));
                }
                spool.admit_no_more();
                let outcome = self.unshareable(reason);
                self.pilot.land(outcome);
                tokio::join!(lease.pass(reason), spool.stream_on(body));
            }
            Err(fault) => {
                self.fail(lease, fault.into()).await;
                spool.end(Err(fault));
            }
        }
    }

    async fn commit(&mut self, mut lease: Lease, entry: Arc<Entry>) {
        let stored = if self.has_seen_newer(&entry) {
            lease.release().await;
            Err(Reason::OlderVersion)
        } else {
            // Without the lease, what we fetched may be older than what L2 now holds.
            lease.commit(&entry).await.map_err(|LeaseLost| Reason::LeaseLost)
        };
        if stored.is_ok() {
            self.cache.store.insert(self.subject.keyed.key, &entry);
        }
        if self.pilot.is_solo() {
            self.cache.passes.revoke(&self.subject.keyed, self.subject.variant);
        }
        let source = Source::Origin { status: entry.status, stored };
        self.pilot.land(Outcome::Entry(entry, source));
    }

    /// A replica that lags behind must not replace what a better one has told us.
    fn has_seen_newer(&self, entry: &Entry) -> bool {
        let (purges, path) = (&self.cache.fleet.purges, self.read.request.target.path());
        let is_newer = |seen: &Arc<Entry>| {
            seen.version > entry.version && !purges.was_deleted_since(path, &seen.pedigree)
        };
        entry.version.is_some() && self.retained.iter().any(is_newer)
    }

    async fn keep_private(&mut self, mut lease: Lease, response: Response<Body>, reason: Reason) {
        let (status, solo) = (response.status(), self.pilot.is_solo());
        // Asking again is cheaper than sending all of a large body to one who wants a part.
        let wants_less =
            reason == Reason::TooLarge && self.read.request.headers.contains_key(RANGE);
        if solo || !wants_less {
            self.give_to_leader(Served::new(
                Ok(response),
                Forwarded::fetched(self.why, status, Err(reason)),
            ));
        }
        // These answer something in this one request, and say nothing about what the next would get.
        if reason == Reason::Status
            && matches!(status.as_u16(), 206 | 304 | 400 | 406 | 408 | 415 | 416 | 429 | 431)
        {
            lease.release().await;
            return self
                .pilot
                .land(Outcome::Unshareable { reason, credentials: self.read.keyed.credentials });
        }
        let outcome = self.unshareable(reason);
        self.pilot.land(outcome);
        lease.pass(reason).await;
    }

    pub(super) fn unshareable(&self, reason: Reason) -> Outcome {
        self.cache.passes.grant(&self.subject.keyed, self.subject.variant, reason);
        Outcome::Unshareable { reason, credentials: self.read.keyed.credentials }
    }

    async fn share_error(
        &mut self,
        lease: Lease,
        page: Option<Entry>,
        head: Parts,
        mut body: Body,
        reason: Reason,
    ) {
        let (status, mut start) = (head.status, BytesMut::new());
        let deadline = Instant::now() + ERROR_PAGE_PATIENCE;
        let append = |data: &[u8]| {
            start.extend_from_slice(data);
            start.len()
        };
        let stopped = spool::read_until(&mut body, MAX_ERROR_PAGE, deadline, append).await;
        let start = start.freeze();
        let (body, page) = match stopped {
            Ok(Ok(())) => (start.clone().into(), page.map(|page| Entry { body: start, ..page })),
            Ok(Err(_)) => {
                (Body::from_stream(stream::iter([Ok(start)]).chain(body.into_data_stream())), None)
            }
            Err(fault) => return self.fail(lease, fault.into()).await,
        };
        let own = Response::from_parts(head, body);
        self.give_to_leader(Served::new(
            Ok(own),
            Forwarded::fetched(self.why, status, Err(reason)),
        ));
        let failure = page
            .map_or(Failure::Trouble(Trouble::Status(status)), |page| Failure::Page(page.into()));
        self.fail(lease, failure).await;
    }

    async fn fail(&mut self, mut lease: Lease, failure: Failure) {
        // Released first: a request that follows this failure must not find the lease and inherit it.
        lease.fail(&failure.encode()).await;
        self.pilot.land(Outcome::Failed(failure));
    }

    fn give_to_leader(&mut self, served: Served) {
        // If that request has gone, or streams already, this drops the response.
        self.own.take().and_then(|own| own.send(served).ok());
    }
}
