//! The end of a fetch: read the body of a response that may be stored.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{HeaderMap, Response};
use tokio::time::Instant;

use super::Flight;
use super::fill::{Consequence, Fill, FillResult, OpenBody, Rest};
use crate::cache::flights::Leader;
use crate::cache::graphql;
use crate::cache::read_body::BodyRead;
use crate::cache::shared_body::BodyWriter;
use crate::entry::Entry;
use crate::origin::OriginError;
use crate::policy::{Forwarded, Reason, fields};

/// A body that comes this soon after its head is served whole, so that a cut one is a clean error.
const STREAM_AFTER: Duration = Duration::from_millis(20);

const TOO_SLOW: Result<BodyRead, OriginError> = Ok(BodyRead::Stopped(Reason::TooSlow));

impl Flight {
    pub(super) async fn receive_body(
        &self,
        entry: Entry,
        withheld: HeaderMap,
        response: Response<Body>,
        deadline: Instant,
        leader: &Leader,
    ) -> Fill {
        let (status, length) = (entry.status, fields::content_length(response.headers()));
        let mut body = response.into_body();
        let mut writer = BodyWriter::new(length, status, self.read.clone(), &self.cache);

        // Only the whole reply shows whether it reports errors, which may be the leader's alone.
        let is_graphql = self.read.is_graphql();
        let soon = deadline.min(Instant::now() + STREAM_AFTER);
        let mut read = writer.read_from(&mut body, soon).await;
        if read == TOO_SLOW {
            // Once part of a body has gone out, it is too late to fall back on a stale one.
            let has_stale = self.stale_entry().is_some();
            if !has_stale && !is_graphql && withheld.is_empty() {
                leader.stream(Arc::new(entry.clone()), writer.share());
            }
            read = writer.read_from(&mut body, deadline).await;
            if has_stale && read == TOO_SLOW {
                read = Err(OriginError::Timeout);
            }
        }

        let (fill, rest) = match read {
            Ok(BodyRead::Complete) => {
                let whole = writer.whole();
                let mut entry = self.read.with_body(entry, whole, &self.cache).await;
                let fill = if is_graphql && graphql::has_errors(&entry) {
                    entry.headers.extend(withheld);
                    let reason = Reason::GraphqlErrors;
                    let status = Forwarded::fetched(self.forward_reason, status, Err(reason));
                    let response = self.cache.present(&entry, &self.read, status).await;
                    Fill::for_leader(FillResult::Uncacheable(reason, Consequence::None), response)
                } else {
                    FillResult::Fetched { entry: entry.into(), status, withheld }.into()
                };
                (fill, Rest::Ended(Ok(())))
            }
            Ok(BodyRead::Stopped(reason)) => {
                let leader_response = writer.last_reader().map(|reader| {
                    let response = self.read.present_streaming(&entry, reader, length);
                    self.not_stored(status, response, reason)
                });
                // A lack of memory says nothing about this key, and another instance may have room.
                let consequence = match reason {
                    Reason::MemoryBusy => Consequence::None,
                    _ => Consequence::HitForMiss,
                };
                let result = FillResult::Uncacheable(reason, consequence);
                (Fill { leader_response, ..result.into() }, Rest::Relay(body))
            }
            Err(error) => (error.into(), Rest::Ended(Err(error))),
        };
        Fill { open_body: Some(OpenBody { writer, rest }), ..fill }
    }
}
