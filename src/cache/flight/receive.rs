//! The second half of a flight's fetch: read the response's body, if the verdict lets others have it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{HeaderMap, Response, StatusCode};
use tokio::time::Instant;

use super::Flight;
use super::fetch::JudgedResponse;
use super::fill::{Fill, OpenBody, Rest};
use crate::cache::failure::FetchFailure;
use crate::cache::flights::Leader;
use crate::cache::outcome::Outcome;
use crate::cache::read_body::{BodyRead, peek};
use crate::cache::read_request::Draft;
use crate::cache::shared_body::BodyWriter;
use crate::cache::{Buffered, CacheError, CacheResponse, graphql};
use crate::clock::Moment;
use crate::entry::{Entry, PackedHeaders, storable_headers};
use crate::origin::OriginError;
use crate::policy::{Forwarded, Marker, Reason, Sent, Terms, Verdict, Waiters, fields};
use crate::purge::Checkpoint;

/// A body that comes this soon after its head is served whole, so that a cut one is a clean error.
const STREAM_AFTER: Duration = Duration::from_millis(20);

/// Waiters get a larger or slower error page as its status only.
const MAX_ERROR_PAGE: u64 = 16 << 10;

const TOO_SLOW: Result<BodyRead, OriginError> = Ok(BodyRead::Stopped(Reason::TooSlow));

impl Flight {
    pub(super) async fn receive(
        &self,
        answer: JudgedResponse,
        checkpoint: Checkpoint,
        deadline: Instant,
        leader: &Leader,
    ) -> Fill {
        let terms = match &answer.verdict.store {
            Ok(terms) => terms,
            Err(reason) => return self.receive_unstored(*reason, answer, checkpoint).await,
        };
        let mut earlier_tags =
            answer.revalidated.as_ref().map_or(Vec::new(), |entry| entry.tags.clone());
        // An unfilled template is only shown there, and is worked out anew.
        earlier_tags.retain(|tag| !self.read.route.settings.globals.is_open_tag(tag));
        let draft = self.read.draft(&answer.response, terms, checkpoint, &earlier_tags);
        let withheld = withheld_fields(answer.response.headers(), terms);

        let Some(earlier) = &answer.revalidated else {
            return self.receive_body(draft, withheld, answer, deadline, leader).await;
        };
        let mut entry = self.read.with_body_of(draft, earlier, &self.cache).await;
        let head = (answer.response.headers(), terms);
        self.read.tag_by_body(&mut entry, head, &earlier_tags, &self.cache).await;
        let outcome = Outcome::fetched(entry, StatusCode::NOT_MODIFIED);
        Fill { withheld, ..Fill::new(answer.verdict, outcome) }
    }

    async fn receive_body(
        &self,
        draft: Draft,
        withheld: HeaderMap,
        answer: JudgedResponse,
        deadline: Instant,
        leader: &Leader,
    ) -> Fill {
        let status = answer.response.status();
        let length = fields::content_length(answer.response.headers());
        let (head, mut body) = answer.response.into_parts();
        let mut writer = BodyWriter::new(length, status, self.read.clone(), &self.cache);
        // Only the whole reply shows whether it reports errors.
        let is_graphql = self.read.is_graphql();

        let streams_at = deadline.min(Instant::now() + STREAM_AFTER);
        let mut read = writer.read_from(&mut body, streams_at).await;
        if read == TOO_SLOW {
            // Once part of a body has gone out, it is too late to fall back on a stale one.
            let has_stale = self.stale_entry().is_some();
            if !has_stale && !is_graphql && withheld.is_empty() {
                leader.stream(Arc::new(self.read.streaming_head(&draft, length)), writer.share());
            }
            read = writer.read_from(&mut body, deadline).await;
            if has_stale && read == TOO_SLOW {
                read = Err(OriginError::Timeout);
            }
        }

        let refuse = |reason| self.unshared(Verdict::refuse(&answer.facts, status, reason));
        let (fill, rest) = match read {
            Ok(BodyRead::Complete) => {
                let mut entry = self.read.with_body(draft, writer.whole(), &self.cache).await;
                if let Ok(terms) = &answer.verdict.store {
                    self.read
                        .tag_by_body(&mut entry, (&head.headers, terms), &[], &self.cache)
                        .await;
                }
                let fill = if is_graphql && graphql::has_errors(&entry) {
                    entry.headers.extend(withheld);
                    let reason = Reason::GraphqlErrors;
                    let status = Forwarded::fetched(self.forward_reason, status, Err(reason));
                    let response = self.cache.present(&entry, &self.read, status).await;
                    refuse(reason).with_leader_response(response)
                } else {
                    Fill { withheld, ..Fill::new(answer.verdict, Outcome::fetched(entry, status)) }
                };
                (fill, Rest::Ended(Ok(())))
            }
            Ok(BodyRead::Stopped(reason)) => {
                let leader_response = writer.last_reader().map(|reader| {
                    let head = self.read.streaming_head(&draft, length);
                    let response = self.read.present_streaming(&head, reader, length);
                    self.not_stored(status, response, reason)
                });
                (Fill { leader_response, ..refuse(reason) }, Rest::Relay(body))
            }
            Err(error) => (self.failed(error), Rest::Ended(Err(error))),
        };
        Fill { open_body: Some(OpenBody { writer, rest }), ..fill }
    }

    async fn receive_unstored(
        &self,
        reason: Reason,
        answer: JudgedResponse,
        checkpoint: Checkpoint,
    ) -> Fill {
        let JudgedResponse { mut response, revalidated, facts, verdict } = answer;
        let status = response.status();
        if let Some(earlier) = revalidated {
            let response = self.revalidated_for_leader(&earlier, response.headers(), reason).await;
            return self.unshared(verdict).with_leader_response(response);
        }
        if let Waiters::ShareFailure(terms) | Waiters::ShareWithCaller(terms) = &verdict.waiters {
            let page =
                terms.as_ref().map(|terms| self.read.draft(&response, terms, checkpoint, &[]));
            return self.receive_failure(reason, verdict, page, response).await;
        }
        if verdict.waiters == Waiters::EachAlone && self.leader_asks_again(reason, verdict.marker) {
            return self.unshared(verdict);
        }
        if facts.sent == Sent::ForEveryone {
            self.read.apply_conditions(&mut response);
        }
        self.unshared(verdict).with_leader_response(self.not_stored(status, response, reason))
    }

    /// True if the leader should fetch again for itself, and not take this response to a shared fetch.
    fn leader_asks_again(&self, reason: Reason, marker: Marker) -> bool {
        // Asking again is cheaper than sending all of a large body to a leader that wants a part.
        let wants_less = reason == Reason::TooLarge && self.read.range().is_some();
        // The key's next requests will keep their credentials, and get replies of their own.
        let lacks_credentials =
            self.read.left_out.has_credentials && matches!(marker, Marker::HitForMiss(_));
        let may_differ = lacks_credentials || self.read.request.target.spelling().is_some();
        (wants_less || may_differ) && self.mode.is_joinable()
    }

    /// A 304 has confirmed the body, with headers that forbid sharing it.
    async fn revalidated_for_leader(
        &self,
        earlier: &Entry,
        headers: &HeaderMap,
        reason: Reason,
    ) -> CacheResponse {
        let headers = PackedHeaders::of(&storable_headers(headers, &[]));
        let private = Entry { headers, generated: Moment::now(), ..earlier.clone() };
        let status = Forwarded::fetched(self.forward_reason, StatusCode::NOT_MODIFIED, Err(reason));
        self.cache.present(&private, &self.read, status).await
    }

    /// `page` is set if the waiters may see this error page.
    async fn receive_failure(
        &self,
        reason: Reason,
        verdict: Verdict,
        page: Option<Draft>,
        response: Response<Body>,
    ) -> Fill {
        let (head, body) = response.into_parts();
        let Buffered { whole, body } = match peek(body, MAX_ERROR_PAGE, &self.cache.memory).await {
            Ok(peeked) => peeked,
            Err(error) => return Fill { verdict: Some(verdict), ..self.failed(error) },
        };
        let failure = match (page.zip(whole.ok()), verdict.marker) {
            (Some((page, whole)), _) => {
                FetchFailure::Page(self.read.with_body(page, whole, &self.cache).await.into())
            }
            (None, Marker::Pause(time)) => FetchFailure::Error(CacheError::throttled(time)),
            (None, _) if head.status == StatusCode::TOO_MANY_REQUESTS => {
                FetchFailure::Error(CacheError::throttled(Duration::ZERO))
            }
            (None, _) => FetchFailure::Error(CacheError::Status(head.status)),
        };
        let response = self.not_stored(head.status, Response::from_parts(head, body), reason);
        let outcome = match verdict.waiters {
            Waiters::ShareWithCaller(_) => {
                Outcome::Throttled { caller: self.throttle_key.caller, failure }
            }
            _ => Outcome::Failed(failure),
        };
        Fill::new(verdict, outcome).with_leader_response(response)
    }

    /// `status` is the origin's, which the client's conditions may since have changed.
    fn not_stored(
        &self,
        status: StatusCode,
        response: Response<Body>,
        reason: Reason,
    ) -> CacheResponse {
        let status = Forwarded::fetched(self.forward_reason, status, Err(reason));
        CacheResponse::new(Ok(response), status)
    }
}

fn withheld_fields(headers: &HeaderMap, terms: &Terms) -> HeaderMap {
    let mut withheld = HeaderMap::new();
    for name in &terms.withheld {
        for value in headers.get_all(name) {
            withheld.append(name, value.clone());
        }
    }
    withheld
}
