//! Tells HTTP/1 clients to close their connections while the instance stops.

use axum::Extension;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::Version;
use http::header::{CONNECTION, HeaderValue};

use crate::service::Arrival;

pub async fn layer(
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Response {
    let is_http1 = request.version() < Version::HTTP_2;
    let mut response = next.run(request).await;
    if is_http1 && arrival.pipeline.environment.is_stopping() {
        response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    response
}
