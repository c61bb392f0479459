//! Applies `max_request_body` and `client_timeout` to a request's body.

use axum::Extension;
use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http_body::Body as _;

use crate::origin::{OriginError, TimedBody};
use crate::service::Arrival;

pub async fn layer(
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let server = &arrival.pipeline.settings.server;
    let max_size = server.max_request_body.0;
    let (head, body) = request.into_parts();
    if body.size_hint().lower() > max_size {
        return arrival.refuse_on_its_route(head, OriginError::UploadTooLarge.into());
    }
    let limited = TimedBody::upload(body, server.client_timeout.0, max_size);
    next.run(Request::from_parts(head, Body::new(limited))).await
}
