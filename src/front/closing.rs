//! Tells HTTP/1 clients to close their connections while the instance stops.

use axum::response::Response;
use http::Version;
use http::header::{CONNECTION, HeaderValue};

use crate::service::{Arrival, Next};

pub async fn layer(arrival: Box<Arrival>, next: impl Next) -> Response {
    let is_http1 = arrival.head.version < Version::HTTP_2;
    let pipeline = arrival.pipeline.clone();
    let mut response = next.run(arrival).await;
    if is_http1 && pipeline.environment.is_stopping() {
        response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    response
}
