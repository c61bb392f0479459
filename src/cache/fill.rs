//! Fetches from the origin under a lease, and takes in the response.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE, SET_COOKIE};
use http::{Response, StatusCode};
use tokio::time::Instant;

use super::CacheResponse;
use super::flight::Outcome;
use super::lead::Flight;
use super::spool::Spool;
use crate::clock::Moment;
use crate::config::file::SetCookie;
use crate::entry::{Entry, storable_headers};
use crate::origin::{OriginError, Outgoing};
use crate::policy::{
    Forwarded, Reason, ResponseHead, ResponseTiming, fields, is_failure, validators,
};
use crate::purge::{Checkpoint, Validity};
use crate::redis::FetchLock;

/// A body that comes this soon after its head is served whole, so that a cut one is a clean error.
const PROMPT: Duration = Duration::from_millis(20);

struct Fetched {
    response: Response<Body>,
    timing: ResponseTiming,
    /// The entry that a 304 has confirmed. The response then has their merged headers.
    confirmed: Option<Arc<Entry>>,
}

impl Flight {
    pub(super) async fn fill(mut self, lease: FetchLock) {
        let deadline = Instant::now() + self.read.route.upstream.timeout;
        // Before the origin is asked: a purge from here on may be one that its answer has missed.
        let checkpoint = self.cache.fleet.purges.checkpoint();
        let fetched = self.fetch(checkpoint).await;
        let Fetched { response, timing, confirmed } = match fetched {
            Ok(fetched) => fetched,
            Err(error) => return self.fail(lease, error.into()).await,
        };
        let (read, status) = (self.read.clone(), response.status());
        let settings = &read.route.settings;
        let reply = ResponseHead::new(
            status,
            response.headers(),
            timing,
            &settings.rules,
            read.keyed.credentials,
        );
        let length = fields::content_length(response.headers());
        let earlier_tags = confirmed.as_ref().map_or(&[][..], |entry| &entry.tags);
        let admitted = match reply.meta(fastrand::f64()) {
            // A failure never replaces a good entry, whatever lifetime it claims.
            Ok(_) if is_failure(status) && self.stale_for_errors().is_some() => Err(Reason::Status),
            Ok(_) if length.is_some_and(|length| length > settings.max_object_size) => {
                Err(Reason::TooLarge)
            }
            meta => meta.and_then(|meta| read.entry(&reply, meta, checkpoint, earlier_tags)),
        };
        self.withheld.extend(reply.withheld().iter().flat_map(|name| {
            response.headers().get_all(name).iter().map(|value| (name.clone(), value.clone()))
        }));
        match (admitted, confirmed) {
            (Ok(entry), Some(earlier)) => {
                let entry = read.complete_from(entry, &earlier, &self.cache.metrics).await;
                self.commit(lease, entry, StatusCode::NOT_MODIFIED).await;
            }
            (Ok(entry), None) => {
                self.take_in(lease, entry, length, response.into_body(), deadline).await
            }
            (Err(reason), Some(earlier)) => {
                let own = Entry {
                    headers: storable_headers(response.headers(), &[]),
                    generated: Moment::now(),
                    ..Entry::clone(&earlier)
                };
                let served = self
                    .cache
                    .present(
                        &own,
                        &read,
                        Forwarded::fetched(self.why, StatusCode::NOT_MODIFIED, Err(reason)),
                    )
                    .await;
                self.give_to_leader(served);
                self.give_up_sharing(lease, status, reason).await;
            }
            // One user's error says nothing about what another would get.
            (Err(reason), None) if is_failure(status) && reason != Reason::Credentials => {
                let page = reply
                    .meta_for_waiters()
                    .and_then(|meta| read.entry(&reply, meta, checkpoint, &[]));
                self.share_error(lease, page.ok(), response, reason).await;
            }
            (Err(reason), None) => self.keep_private(lease, response, reason).await,
        }
    }

    /// Asks whether the retained entry still holds, if it can, and otherwise for the whole response.
    async fn fetch(&self, checkpoint: Checkpoint) -> Result<Fetched, OriginError> {
        let mut outgoing = self.read.plain_fetch();
        // One that may be purged is not revalidated: the origin's validators may be what missed the change.
        let may_revalidate = |entry: &&Arc<Entry>| {
            entry.status == StatusCode::OK
                && self.read.body.is_none()
                && self.cache.fleet.holds_read_lease(Moment::now())
                && self.cache.validity_at(entry, &self.read, checkpoint.sequence)
                    <= Validity::Expired
        };
        if let Some(stored) = self.retained.last().filter(may_revalidate)
            && validators::add_conditions(&mut outgoing.headers, &stored.headers)
        {
            let mut fetched = self.send(outgoing).await?;
            if fetched.response.status() != StatusCode::NOT_MODIFIED {
                return Ok(fetched);
            }
            if let Some(merged) = validators::freshened(
                &stored.headers,
                std::mem::take(fetched.response.headers_mut()),
            ) {
                *fetched.response.headers_mut() = merged;
                *fetched.response.status_mut() = stored.status;
                return Ok(Fetched { confirmed: Some(stored.clone()), ..fetched });
            }
            outgoing = self.read.plain_fetch();
        }
        // A fetch that is nobody else's may ask for just what its client wants.
        for name in [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE]
            .iter()
            .filter(|_| self.leader.is_solo() && self.own.is_some())
        {
            for value in self.read.request.headers.get_all(name) {
                outgoing.headers.append(name, value.clone());
            }
        }
        self.send(outgoing).await
    }

    async fn send(&self, outgoing: Outgoing) -> Result<Fetched, OriginError> {
        let sent = Instant::now();
        let mut response = self.read.route.send(&self.read.request, outgoing).await?;
        if self.read.route.settings.set_cookie == SetCookie::Strip {
            response.headers_mut().remove(SET_COOKIE);
        }
        Ok(Fetched {
            response,
            timing: ResponseTiming { received: SystemTime::now(), delay: sent.elapsed() },
            confirmed: None,
        })
    }

    async fn take_in(
        mut self,
        mut lease: FetchLock,
        entry: Entry,
        length: Option<u64>,
        mut body: Body,
        deadline: Instant,
    ) {
        let (mut reservation, status) = (self.cache.budget.reservation(), entry.status);
        let spool = Spool::open(length, status, self.read.clone());
        let mut stopped =
            spool.take_in(&mut body, &mut reservation, deadline.min(Instant::now() + PROMPT)).await;
        if stopped == Ok(Err(Reason::TooSlow)) {
            // Once part of a body has gone out, it is too late to fall back on a stale one.
            let has_stale = self.stale_for_errors().is_some();
            if !has_stale && self.withheld.is_empty() {
                self.leader.stream(Arc::new(entry.clone()), spool.share());
            }
            stopped = spool.take_in(&mut body, &mut reservation, deadline).await;
            if has_stale && stopped == Ok(Err(Reason::TooSlow)) {
                stopped = Err(OriginError::Timeout);
            }
        }
        match stopped {
            Ok(Ok(())) => {
                let entry = self
                    .read
                    .complete(entry, spool.whole(&self.cache.budget), &self.cache.metrics)
                    .await;
                // The last byte waits for the commit: whoever has the whole reply finds it stored.
                self.commit(lease, entry, status).await;
                spool.end(Ok(()));
            }
            Ok(Err(reason)) => {
                if let Some(reader) = spool.reader() {
                    let response = self.read.present_arriving(&entry, reader, length);
                    self.give_to_leader(CacheResponse::new(
                        Ok(response),
                        Forwarded::fetched(self.why, status, Err(reason)),
                    ));
                }
                spool.admit_no_more();
                if reason == Reason::MemoryBusy {
                    // It says nothing about this key, and another instance may have room.
                    self.note(reason);
                    let credentials = self.read.keyed.credentials;
                    self.leader.land(Outcome::Unshareable { reason, credentials });
                    tokio::join!(lease.release(), spool.stream_on(body));
                } else {
                    let outcome = self.unshareable(reason);
                    self.leader.land(outcome);
                    // By then most of what was taken in has gone to its readers.
                    let passed = async move {
                        lease.pass(reason).await;
                        drop(reservation);
                    };
                    tokio::join!(passed, spool.stream_on(body));
                }
            }
            Err(error) => {
                self.fail(lease, error.into()).await;
                spool.end(Err(error));
            }
        }
    }
}
