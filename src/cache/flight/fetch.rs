//! A flight's second step: ask the origin, and get the verdict on its response.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use http::header::{CACHE_CONTROL, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, PRAGMA, RANGE};
use http::{Response, StatusCode};
use tokio::time::Instant;

use super::fill::Fill;
use super::{Flight, FlightMode};
use crate::boxed::boxed;
use crate::cache::failure::FetchFailure;
use crate::cache::flights::Leader;
use crate::cache::outcome::Outcome;
use crate::cache::{CacheError, CacheResponse, RequestSource};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::origin::{Lane, OriginError, OriginRequest, Turn};
use crate::policy::{
    Formats, Reason, RequestFacts, ResponseHead, ResponseTiming, Sent, Verdict, Waiters, decide,
    fields, validators,
};
use crate::purge::{Checkpoint, Validity};
use crate::route::MAX_TAGS;

/// The origin's response, with the verdict on its head.
pub(super) struct JudgedResponse {
    pub response: Response<Body>,
    /// The entry that a 304 has confirmed. The response then has their merged headers.
    pub revalidated: Option<Arc<Entry>>,
    pub facts: RequestFacts,
    pub verdict: Verdict,
}

impl Flight {
    pub(super) async fn fetch(&self, leader: &Leader) -> Fill {
        if let Some(refusal) = self.refuse_to_fetch() {
            return refusal;
        }
        let route = &self.read.route;
        if let Some(check) = &route.settings.check {
            return tokio::select! {
                biased;
                fill = Box::pin(self.fetch_claims(check)) => Fill { has_fetched: true, ..fill },
                () = self.until_dropped(leader) => self.one_more_tries().into(),
            };
        }
        let turn = tokio::select! {
            biased;
            turn = self.wait_for_turn() => turn,
            () = self.until_in_the_way(leader) => return self.one_more_tries().into(),
        };
        let turn = match turn {
            Ok(turn) => turn,
            Err(refusal) => return *refusal,
        };

        tokio::select! {
            biased;
            fill = boxed(|| self.ask_and_receive(turn, leader)) => Fill { has_fetched: true, ..fill },
            () = self.until_dropped(leader) => self.one_more_tries().into(),
        }
    }

    async fn ask_and_receive(&self, turn: Turn, leader: &Leader) -> Fill {
        let deadline = Instant::now() + self.read.route.origin.timeout;
        // Taken before the origin is asked, because its response may not reflect any later purge.
        let checkpoint = self.cache.fleet.purges.checkpoint();
        match self.ask_origin(checkpoint, turn).await {
            Ok(answer) => self.receive(answer, checkpoint, deadline, leader).await,
            Err(error) => self.failed(error),
        }
    }

    /// For a fetch that got no response, or only a part of one.
    pub(super) fn failed(&self, error: OriginError) -> Fill {
        match Waiters::after_error(self.read.keyed.credentials) {
            Waiters::EachAlone => Fill::from(self.each_alone(Reason::Credentials))
                .with_leader_response(CacheResponse::failed(error.into(), self.forward_reason)),
            _ => Outcome::Failed(error.into()).into(),
        }
    }

    fn refuse_to_fetch(&self) -> Option<Fill> {
        if self.mode == FlightMode::CacheOnly {
            return Some(self.refuse_leader(CacheError::NotCached));
        }
        if let Some(time) = self.cache.throttled.remaining(&self.throttle_key) {
            return Some(self.throttled(time));
        }
        if self.mode != FlightMode::Refresh
            && let Err(error) = self.read.charge_miss()
        {
            return Some(self.refuse_leader(error));
        }
        None
    }

    /// `time` is what remains of the origin's `Retry-After` for the leader's caller.
    pub(super) fn throttled(&self, time: Duration) -> Fill {
        let failure = FetchFailure::Error(CacheError::throttled(time));
        Outcome::Throttled { caller: self.throttle_key.caller, failure }.into()
    }

    /// Only the leader gets the error, since another waiter may be within its own limits.
    fn refuse_leader(&self, error: CacheError) -> Fill {
        Fill::from(self.one_more_tries())
            .with_leader_response(CacheResponse::failed(error, self.forward_reason))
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
        if let Some(time) = self.cache.throttled.remaining(&self.throttle_key) {
            return Err(self.throttled(time).into());
        }
        turn.map_err(|error| match lane {
            None if self.mode.is_joinable() => Box::new(Outcome::NoTurn(error).into()),
            _ => Box::new(self.failed(error)),
        })
    }

    /// Revalidates the previous entry if it can, and otherwise asks for the whole response.
    async fn ask_origin(
        &self,
        checkpoint: Checkpoint,
        turn: Turn,
    ) -> Result<JudgedResponse, OriginError> {
        if self.sent != Sent::ForEveryone {
            let request = OriginRequest { turn: Some(turn), ..self.read.as_it_came() };
            let (response, timing) = self.send(request).await?;
            return Ok(self.judge(response, timing, None));
        }

        let mut request = OriginRequest { turn: Some(turn), ..self.read.shared_fetch() };
        if let Some(stored) = self.entry_to_revalidate(checkpoint)
            && let headers = stored.headers.unpack()
            && validators::add_conditions(&mut request.head.headers, &headers)
        {
            let (mut response, timing) = self.send(request).await?;
            if response.status() != StatusCode::NOT_MODIFIED {
                return Ok(self.judge(response, timing, None));
            }
            let updates = std::mem::take(response.headers_mut());
            if let Some(merged) = validators::freshened(&headers, updates) {
                *response.headers_mut() = merged;
                *response.status_mut() = stored.status;
                return Ok(self.judge(response, timing, Some(stored.clone())));
            }
            request = self.read.shared_fetch();
        }

        // An unshared fetch keeps its client's own range and conditions.
        if self.mode == FlightMode::Unshared {
            for name in [RANGE, IF_RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE, CACHE_CONTROL, PRAGMA] {
                request.head.headers.remove(&name);
                for value in self.read.request.headers.get_all(&name) {
                    request.head.headers.append(&name, value.clone());
                }
            }
        }
        let (response, timing) = self.send(request).await?;
        Ok(self.judge(response, timing, None))
    }

    /// Once the origin has sent some clients another format, its JSON must not take that one's place.
    fn formats(&self) -> Formats {
        let is_json = |entry: &Arc<Entry>| fields::is_plain_json(&entry.headers.unpack());
        if self.variant_key.vary.by_format && self.previous.iter().all(is_json) {
            return Formats::Negotiated;
        }
        self.read.keyed.formats
    }

    /// An entry that may be purged is not revalidated: the origin's validators may have missed the change.
    fn entry_to_revalidate(&self, checkpoint: Checkpoint) -> Option<&Arc<Entry>> {
        let entry = self.previous.last()?;
        let is_unchanged = match self.cache.validity_at(entry, &self.read, checkpoint.sequence) {
            Validity::Valid => true,
            Validity::Expired => !self.cache.fleet.purges.is_expired_by_write(&entry.purge_meta),
            Validity::Unproven | Validity::Purged => false,
        };
        let may_revalidate = is_unchanged
            && entry.status == StatusCode::OK
            // Each 304 can add tags to those that the entry has.
            && entry.tags.len() <= 2 * MAX_TAGS
            && self.read.body.is_none()
            && self.cache.fleet.holds_read_lease(Moment::now());
        may_revalidate.then_some(entry)
    }

    async fn send(
        &self,
        request: OriginRequest,
    ) -> Result<(Response<Body>, ResponseTiming), OriginError> {
        let sent = Instant::now();
        let response = self.read.route.send(request).await?;
        Ok((response, ResponseTiming { received: SystemTime::now(), delay: sent.elapsed() }))
    }

    fn judge(
        &self,
        response: Response<Body>,
        timing: ResponseTiming,
        revalidated: Option<Arc<Entry>>,
    ) -> JudgedResponse {
        let facts = RequestFacts {
            credentials: self.read.keyed.credentials,
            has_stale_entry: self.stale_entry().is_some(),
            claims_changed: self.read.has_outdated_claims(&self.cache.fleet.purges),
            sent: self.sent,
            formats: self.formats(),
            chance: fastrand::f64(),
        };
        let headers = response.headers();
        let length = fields::content_length(headers);
        let head = ResponseHead { status: response.status(), headers, length, timing };
        let verdict = decide(&facts, &head, &self.read.route.settings.rules);
        JudgedResponse { response, revalidated, facts, verdict }
    }
}
