//! Keeps the `Router` from giving an empty reply `Content-Length: 0`, which is false for HEAD and
//! 304, and forbidden for 204. It adds none where a body's length is unknown.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http_body::{Body as _, Frame};

pub fn hide_length(response: Response<Body>) -> Response<Body> {
    response.map(|body| if body.is_end_stream() { Body::new(Ended) } else { body })
}

/// hyper asks `is_end_stream` first, so it still frames the reply as an empty one.
struct Ended;

impl http_body::Body for Ended {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        true
    }
}
