//! CORS for the replies that herdgate makes itself. Without it a browser shows a script only a network failure.
//!
//! tower-http's layer would answer every OPTIONS, and overwrite the origin's headers.

use axum::body::Body;
use axum::response::Response;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, CONTENT_TYPE, HeaderValue,
    ORIGIN, VARY,
};
use http::request::Parts;
use http::{Method, StatusCode};

use super::arrival::Arrival;
use super::middleware::Next;
use super::pipeline::OwnReply;
use crate::config::values::WebOrigin;
use crate::policy::fields;

pub async fn own_cors(arrival: Box<Arrival>, next: impl Next) -> Response {
    let listed = &arrival.pipeline.settings.server.cors_origins;
    let is_on = !listed.is_empty();
    let grant = Grant::of(&arrival.head, listed);
    let mut response = next.run(arrival).await;
    let is_ours = response.extensions_mut().remove::<OwnReply>().is_some();
    if is_ours && is_on {
        // Also without a grant, so that no cache gives this reply to a request that has one.
        fields::extend_list(response.headers_mut(), VARY, &HeaderValue::from_static("Origin"));
        if let Some(grant) = grant {
            grant.apply(&mut response);
        }
    }
    response
}

/// What a request from a listed origin is allowed.
struct Grant {
    /// `None` where only `*` is listed, which allows no credentials.
    origin: Option<HeaderValue>,
    preflight: Option<Preflight>,
}

/// What a preflight asks about.
struct Preflight {
    method: HeaderValue,
    headers: Option<HeaderValue>,
}

impl Grant {
    fn of(request: &Parts, listed: &[WebOrigin]) -> Option<Self> {
        if listed.is_empty() {
            return None;
        }
        let headers = &request.headers;
        let origin = headers.get(ORIGIN)?;
        let is_listed =
            |name: &[u8]| listed.iter().any(|known| known.0.as_bytes().eq_ignore_ascii_case(name));
        let is_named = is_listed(origin.as_bytes());
        if !is_named && !is_listed(b"*") {
            return None;
        }
        let mut grant = Self { origin: is_named.then(|| origin.clone()), preflight: None };
        // A granted preflight lets the real request through to the origin, so a stranger gets it only for reads.
        if request.method == Method::OPTIONS
            && let Some(method) = headers.get(ACCESS_CONTROL_REQUEST_METHOD)
            && (is_named || method == "GET" || method == "HEAD")
        {
            let headers = headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
            grant.preflight = Some(Preflight { method: method.clone(), headers });
        }
        Some(grant)
    }

    fn apply(self, response: &mut Response) {
        // A browser reads nothing of a failed preflight. So it succeeds, and the real request gets the error.
        if let Some(preflight) = self.preflight {
            *response.status_mut() = StatusCode::NO_CONTENT;
            *response.body_mut() = Body::empty();
            let headers = response.headers_mut();
            headers.remove(CONTENT_TYPE);
            headers.insert(ACCESS_CONTROL_ALLOW_METHODS, preflight.method);
            headers.insert(ACCESS_CONTROL_MAX_AGE, 0.into());
            if let Some(asked) = preflight.headers {
                headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, asked);
            }
        }
        let headers = response.headers_mut();
        if self.origin.is_some() {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        headers.insert(
            ACCESS_CONTROL_ALLOW_ORIGIN,
            self.origin.unwrap_or(HeaderValue::from_static("*")),
        );
        headers.insert(
            ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("Cache-Status, Retry-After"),
        );
    }
}
