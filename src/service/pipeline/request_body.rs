//! A request's body: its limits, and whether it makes the request a read or a write.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http_body::Body as _;

use crate::cache::{Buffered, MAX_KEYED_BODY, buffer, operation_in};
use crate::config::file::Server;
use crate::memory::Memory;
use crate::origin::{OriginError, TimedBody};
use crate::policy::Reason;
use crate::policy::graphql::Operation;
use crate::route::Request;

/// The body of a request whose method is cached.
pub enum ReadBody {
    /// It goes into the key. `None` for a GET or HEAD.
    Keyed(Option<Bytes>),
    Uncached(Body, Reason),
    /// It is a GraphQL mutation, or for this reason it may be one.
    Write(Body, Option<Reason>),
}

/// Applies `max_request_body` and `client_timeout`.
pub fn limited(body: Body, server: &Server) -> Result<Body, OriginError> {
    let (time_limit, most) = (server.client_timeout.0, server.max_request_body.0);
    match body.size_hint().lower() {
        declared if declared > most => Err(OriginError::UploadTooLarge),
        _ => Ok(Body::new(TimedBody::upload(body, time_limit, most))),
    }
}

pub async fn read_body(
    request: &Request,
    body: Body,
    memory: &Arc<Memory>,
) -> Result<ReadBody, OriginError> {
    if matches!(request.method, Method::GET | Method::HEAD) {
        return Ok(if body.is_end_stream() {
            ReadBody::Keyed(None)
        } else {
            ReadBody::Uncached(body, Reason::RequestBody)
        });
    }
    let Buffered { whole, body } = buffer(body, MAX_KEYED_BODY, None, memory).await?;
    let Ok(whole) = whole else {
        return Ok(match request.method {
            Method::POST => ReadBody::Write(body, Some(Reason::RequestBody)),
            _ => ReadBody::Uncached(body, Reason::RequestBody),
        });
    };
    Ok(match (request.method != Method::OPTIONS).then(|| operation_in(request, &whole)).flatten() {
        None | Some(Operation::Query) => ReadBody::Keyed(Some(whole)),
        Some(Operation::Uncacheable) => ReadBody::Uncached(body, Reason::GraphqlOperation),
        Some(Operation::Unknown) => ReadBody::Write(body, Some(Reason::GraphqlOperation)),
        Some(Operation::Mutation) => ReadBody::Write(body, None),
    })
}
