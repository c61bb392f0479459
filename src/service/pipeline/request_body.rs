//! A request's body: its limits, and whether it can go into the key.

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::Method;
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::config::file::Server;
use crate::origin::{OriginError, TimedBody};

/// A POST or QUERY with a larger body is not cached.
const MAX_KEYED_BODY: usize = 256 << 10;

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

pub async fn read_body(method: &Method, mut body: Body) -> Result<ReadBody, OriginError> {
    if matches!(*method, Method::GET | Method::HEAD) {
        return Ok(if body.is_end_stream() {
            ReadBody::Keyed(None)
        } else {
            ReadBody::Unkeyable(body)
        });
    }
    if body.size_hint().lower() > MAX_KEYED_BODY as u64 {
        return Ok(ReadBody::Unkeyable(body));
    }
    let mut held = BytesMut::new();
    while let Some(frame) = body.frame().await {
        held.extend_from_slice(
            &frame.map_err(|error| OriginError::of(&error))?.into_data().unwrap_or_default(),
        );
        if held.len() > MAX_KEYED_BODY {
            return Ok(ReadBody::Unkeyable(Body::from_stream(
                stream::iter([Ok(held.freeze())]).chain(body.into_data_stream()),
            )));
        }
    }
    Ok(ReadBody::Keyed(Some(held.freeze())))
}
