//! Applies `max_request_body` and `client_timeout` to a request's body.

use axum::body::Body;
use axum::response::Response;
use http_body::Body as _;

use crate::origin::{OriginError, TimedBody};
use crate::service::{Arrival, Next};

pub async fn layer(mut arrival: Box<Arrival>, next: impl Next) -> Response {
    if !arrival.body.is_end_stream() {
        let server = &arrival.pipeline.settings.server;
        let max_size = server.max_request_body.0;
        if arrival.body.size_hint().lower() > max_size {
            return arrival.refuse_on_its_route(OriginError::UploadTooLarge.into());
        }
        let body = std::mem::take(&mut arrival.body);
        arrival.body = Body::new(TimedBody::upload(body, server.client_timeout.0, max_size));
    }
    next.run(arrival).await
}
