//! A flight's second step: ask the origin, and decide from the response's head who may have it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE, SET_COOKIE};
use http::{HeaderMap, Response, StatusCode};
use tokio::time::Instant;

use super::fill::{Consequence, Fill, FillResult};
use super::{Flight, FlightMode};
use crate::cache::failure::Failure;
use crate::cache::flights::Leader;
use crate::cache::read_body::peek;
use crate::cache::{Buffered, CacheError, CacheResponse, RequestSource};
use crate::clock::Moment;
use crate::config::file::{Scope, SetCookie};
use crate::entry::{Entry, PackedHeaders, storable_headers};
use crate::origin::{Lane, OriginError, OriginRequest, Turn};
use crate::policy::{
    Forwarded, Reason, ResponseHead, ResponseTiming, fields, is_failure, may_be_personal,
    throttles_for, validators,
};
use crate::purge::{Checkpoint, Validity};

/// Waiters get a larger or slower error page as its status only.
const MAX_ERROR_PAGE: u64 = 16 << 10;

struct OriginResponse {
    response: Response<Body>,
    timing: ResponseTiming,
    /// The entry that a 304 has confirmed. The response then has their merged headers.
    revalidated: Option<Arc<Entry>>,
}

impl Flight {
    pub(super) async fn fetch(&self, leader: &Leader) -> Fill {
        if let Some(refusal) = self.refuse_to_fetch() {
            return refusal;
        }
        let read = &self.read;
        if let Some(check) = &read.route.settings.check {
            return Box::pin(self.fetch_claims(check)).await;
        }
        let turn = match self.wait_for_turn().await {
            Ok(turn) => turn,
            Err(refusal) => return *refusal,
        };
        if self.mode == FlightMode::Unshared && read.is_changed_by_sharing() {
            return Box::pin(self.fetch_as_it_came(turn)).await;
        }
        let deadline = Instant::now() + read.route.origin.timeout;
        // Before the origin is asked: a purge from here on may be one that its answer has missed.
        let checkpoint = self.cache.fleet.purges.checkpoint();
        let OriginResponse { response, timing, revalidated } =
            match self.revalidate_or_get(checkpoint, turn).await {
                Ok(response) => response,
                Err(error) => return error.into(),
            };
        let (status, rules) = (response.status(), &read.route.settings.rules);
        let head =
            ResponseHead::new(status, response.headers(), timing, rules, read.keyed.credentials);
        let earlier_tags = revalidated.as_ref().map_or(&[][..], |entry| &entry.tags);
        let throttled_for = throttles_for(status, response.headers());

        let fill = match (self.admit(&head, checkpoint, earlier_tags), &revalidated) {
            (Ok(entry), Some(earlier)) => {
                let withheld = withheld_fields(&head);
                let entry = read.with_body_of(entry, earlier, &self.cache).await.into();
                FillResult::Fetched { entry, status: StatusCode::NOT_MODIFIED, withheld }.into()
            }
            (Ok(entry), None) => {
                let withheld = withheld_fields(&head);
                self.receive_body(entry, withheld, response, deadline, leader).await
            }
            (Err(reason), Some(earlier)) => {
                self.revalidated_for_leader(earlier, response.headers(), reason).await
            }
            (Err(reason), None) if self.fails_everyone(status, reason) => {
                let meta = head.meta_for_waiters();
                let page = meta.and_then(|meta| read.new_entry(&head, meta, checkpoint, &[]));
                // A framework's error page may show the request, and its token with it.
                let page = page.ok().filter(|_| read.route.settings.shared_credential().is_none());
                self.error_response(page, response, reason, throttled_for).await
            }
            (Err(reason), None) => self.private_response(response, reason),
        };
        Fill { throttled_for, ..fill }
    }

    /// One user's error says nothing about what another would get, and nor does one user's 429.
    fn fails_everyone(&self, status: StatusCode, reason: Reason) -> bool {
        let is_personal = reason == Reason::Credentials
            || (status == StatusCode::TOO_MANY_REQUESTS && self.read.has_unkeyed_credentials());
        is_failure(status) && !is_personal
    }

    fn refuse_to_fetch(&self) -> Option<Fill> {
        let throttled = self.cache.throttled.remaining(&self.read.throttle_key());
        let error = match (self.mode, throttled) {
            (FlightMode::CacheOnly, _) => CacheError::NotCached,
            (_, Some(time)) => return Some(self.throttled(time)),
            (FlightMode::Refresh, None) => return None,
            (FlightMode::Shared | FlightMode::Unshared, None) => self.read.charge_miss().err()?,
        };
        Some(self.refuse_leader(error))
    }

    /// The origin's `Retry-After` has this long to run, for the leader's credentials.
    pub(super) fn throttled(&self, time: Duration) -> Fill {
        let error = CacheError::throttled(time);
        if self.read.has_unkeyed_credentials() {
            return self.refuse_leader(error);
        }
        FillResult::NotFetched(Failure::Error(error)).into()
    }

    /// Another waiter may be within its own limits.
    fn refuse_leader(&self, error: CacheError) -> Fill {
        let retry = FillResult::Retry(self.variant_key.vary.clone(), None);
        Fill::for_leader(retry, CacheResponse::failed(error, self.forward_reason))
    }

    /// With a stale entry at hand, clients are not kept waiting in the origin's queue.
    async fn wait_for_turn(&self) -> Result<Turn, Box<Fill>> {
        let lane = match &self.read.source {
            RequestSource::Writer => Some(Lane::Writes),
            source if source.is_client() && self.stale_entry().is_some() => None,
            _ => Some(Lane::Reads),
        };
        let turn = self.read.route.origin.admit(&self.read.request, lane, self.asked).await;
        // A 429 may have come while it waited.
        if let Some(time) = self.cache.throttled.remaining(&self.read.throttle_key()) {
            return Err(self.throttled(time).into());
        }
        turn.map_err(|error| match lane {
            None if self.mode.is_joinable() => Box::new(FillResult::NoTurn(error).into()),
            _ => Box::new(error.into()),
        })
    }

    /// Its reply is not stored, since the origin may tell this request from those that share its key.
    async fn fetch_as_it_came(&self, turn: Turn) -> Fill {
        let read = &self.read;
        let response =
            match read.route.send(OriginRequest { turn: Some(turn), ..read.as_it_came() }).await {
                Ok(response) => response,
                Err(error) => return error.into(),
            };
        let reason = if read.keyed.credentials { Reason::Credentials } else { Reason::AsSent };
        let throttled_for = throttles_for(response.status(), response.headers());
        let response = self.not_stored(response.status(), response, reason);
        Fill {
            throttled_for,
            ..Fill::for_leader(FillResult::Uncacheable(reason, Consequence::None), response)
        }
    }

    /// Asks whether the previous entry still holds, if it can, and otherwise for the whole response.
    async fn revalidate_or_get(
        &self,
        checkpoint: Checkpoint,
        turn: Turn,
    ) -> Result<OriginResponse, OriginError> {
        let mut request = OriginRequest { turn: Some(turn), ..self.read.shared_fetch() };
        // One that may be purged is not revalidated: the origin's validators may have missed the change.
        let may_revalidate = |entry: &&Arc<Entry>| {
            entry.status == StatusCode::OK
                && self.read.body.is_none()
                && self.cache.fleet.holds_read_lease(Moment::now())
                && self.cache.validity_at(entry, &self.read, checkpoint.sequence)
                    <= Validity::Expired
        };
        if let Some(stored) = self.previous.last().filter(may_revalidate)
            && let headers = stored.headers.unpack()
            && validators::add_conditions(&mut request.head.headers, &headers)
        {
            let mut answer = self.send(request).await?;
            if answer.response.status() != StatusCode::NOT_MODIFIED {
                return Ok(answer);
            }
            let updates = std::mem::take(answer.response.headers_mut());
            if let Some(merged) = validators::freshened(&headers, updates) {
                *answer.response.headers_mut() = merged;
                *answer.response.status_mut() = stored.status;
                return Ok(OriginResponse { revalidated: Some(stored.clone()), ..answer });
            }
            request = self.read.shared_fetch();
        }
        // A fetch that is nobody else's may ask for just what its client wants.
        if self.mode == FlightMode::Unshared {
            for name in [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE] {
                for value in self.read.request.headers.get_all(&name) {
                    request.head.headers.append(&name, value.clone());
                }
            }
        }
        self.send(request).await
    }

    async fn send(&self, request: OriginRequest) -> Result<OriginResponse, OriginError> {
        let sent = Instant::now();
        let mut response = self.read.route.send(request).await?;
        if self.read.route.settings.set_cookie == SetCookie::Strip {
            response.headers_mut().remove(SET_COOKIE);
        }
        let timing = ResponseTiming { received: SystemTime::now(), delay: sent.elapsed() };
        Ok(OriginResponse { response, timing, revalidated: None })
    }

    /// An entry that still lacks its body, or the reason why the response cannot be stored.
    fn admit(
        &self,
        head: &ResponseHead,
        checkpoint: Checkpoint,
        earlier_tags: &[String],
    ) -> Result<Entry, Reason> {
        let meta = head.meta(fastrand::f64())?;
        if self.read.has_outdated_claims(&self.cache.fleet.purges) {
            return Err(Reason::ClaimsChanged);
        }
        // A failure never replaces a good entry, whatever lifetime it claims.
        if is_failure(head.status) && self.stale_entry().is_some() {
            return Err(Reason::Status);
        }
        self.read.route.settings.admits(head.status, fields::content_length(head.headers))?;
        self.read.new_entry(head, meta, checkpoint, earlier_tags)
    }

    /// A 304 has confirmed the body, with headers that forbid sharing it.
    async fn revalidated_for_leader(
        &self,
        earlier: &Entry,
        headers: &HeaderMap,
        reason: Reason,
    ) -> Fill {
        let (headers, generated) = (storable_headers(headers, &[]), Moment::now());
        let private = Entry { headers: PackedHeaders::of(&headers), generated, ..earlier.clone() };
        let status = Forwarded::fetched(self.forward_reason, StatusCode::NOT_MODIFIED, Err(reason));
        let response = self.cache.present(&private, &self.read, status).await;
        Fill::for_leader(self.uncacheable(earlier.status, reason), response)
    }

    /// `page` is an entry without a body, if the waiters may see this error page.
    async fn error_response(
        &self,
        page: Option<Entry>,
        response: Response<Body>,
        reason: Reason,
        throttled_for: Option<Duration>,
    ) -> Fill {
        let (head, body) = response.into_parts();
        let Buffered { whole, body } = match peek(body, MAX_ERROR_PAGE, &self.cache.memory).await {
            Ok(peeked) => peeked,
            Err(error) => return error.into(),
        };
        let failure = match page.zip(whole.ok()) {
            Some((page, whole)) => {
                Failure::Page(self.read.with_body(page, whole, &self.cache).await.into())
            }
            None if head.status == StatusCode::TOO_MANY_REQUESTS => {
                Failure::Error(CacheError::throttled(throttled_for.unwrap_or_default()))
            }
            None => Failure::Error(CacheError::Status(head.status)),
        };
        let response = self.not_stored(head.status, Response::from_parts(head, body), reason);
        Fill::for_leader(FillResult::Failed(failure, Some(reason)), response)
    }

    fn private_response(&self, mut response: Response<Body>, reason: Reason) -> Fill {
        let status = response.status();
        let result = self.uncacheable(status, reason);
        // Asking again is cheaper than sending all of a large body to a leader that wants a part.
        let wants_less = reason == Reason::TooLarge && self.read.range().is_some();
        // A GET's head answers a HEAD, unless the origin has objected to the GET.
        let may_differ = self.read.request.target.spelling().is_some()
            || (self.read.is_changed_by_sharing() && status.is_client_error());
        if (wants_less || may_differ)
            && self.mode.is_joinable()
            && matches!(result, FillResult::Uncacheable(..))
        {
            return result.into();
        }
        self.read.apply_conditions(&mut response);
        Fill::for_leader(result, self.not_stored(status, response, reason))
    }

    fn uncacheable(&self, status: StatusCode, reason: Reason) -> FillResult {
        let is_shared = self.read.route.settings.shared_credential().is_some();
        // The fault lay with the leader's credential, so another waiter should lead.
        let is_refusal = may_be_personal(status) && !status.is_server_error();
        if is_shared && (is_refusal || reason == Reason::ClaimsChanged) {
            return FillResult::Retry(self.variant_key.vary.clone(), Some(reason));
        }
        let answers_one_request = match status.as_u16() {
            401 | 403 => self.read.route.settings.scope != Scope::User,
            206 | 304 | 400 | 406 | 408 | 415 | 416 | 431 => reason == Reason::Status,
            429 => true,
            _ => false,
        };
        let consequence = match () {
            () if answers_one_request => Consequence::None,
            () if is_failure(status) => Consequence::HitForMiss,
            () => Consequence::Replaces(Some(status)),
        };
        FillResult::Uncacheable(reason, consequence)
    }

    /// `status` is the origin's, which the client's conditions may since have changed.
    pub(super) fn not_stored(
        &self,
        status: StatusCode,
        response: Response<Body>,
        reason: Reason,
    ) -> CacheResponse {
        CacheResponse::new(
            Ok(response),
            Forwarded::fetched(self.forward_reason, status, Err(reason)),
        )
    }
}

fn withheld_fields(head: &ResponseHead) -> HeaderMap {
    let lines = head.withheld().iter().flat_map(|name| {
        head.headers.get_all(name).iter().map(|value| (name.clone(), value.clone()))
    });
    lines.collect()
}
