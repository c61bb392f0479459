//! A request's body: its limits, and whether it can go into the key.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http_body::Body as _;

use crate::cache::{Buffered, buffer};
use crate::config::file::Server;
use crate::memory::Memory;
use crate::origin::{OriginError, TimedBody};

/// A POST or QUERY with a larger body is not cached.
const MAX_KEYED_BODY: u64 = 256 << 10;

/// The body of a read.
pub enum ReadBody {
    /// It goes into the key. `None` for a GET or HEAD.
    Keyed(Option<Bytes>),
    Unkeyable(Body),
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
    method: &Method,
    body: Body,
    memory: &Arc<Memory>,
) -> Result<ReadBody, OriginError> {
    if matches!(*method, Method::GET | Method::HEAD) {
        return Ok(if body.is_end_stream() {
            ReadBody::Keyed(None)
        } else {
            ReadBody::Unkeyable(body)
        });
    }
    let Buffered { whole, body } = buffer(body, MAX_KEYED_BODY, None, memory).await?;
    Ok(whole.map_or(ReadBody::Unkeyable(body), |whole| ReadBody::Keyed(Some(whole))))
}
