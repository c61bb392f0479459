//! CORS for the replies that herdgate makes itself. Without it a browser shows a script only a network failure.

use axum::body::Body;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, CONTENT_TYPE, HeaderValue,
    ORIGIN, VARY,
};
use http::{Method, Response, StatusCode};

use crate::config::values::WebOrigin;
use crate::policy::fields;

/// What a request from a listed origin is allowed.
pub struct Cors {
    /// `None` where only `*` is listed, which allows no credentials.
    origin: Option<HeaderValue>,
    /// The method and the headers that a preflight asks about.
    preflight: Option<(HeaderValue, Option<HeaderValue>)>,
}

impl Cors {
    pub fn of(head: &http::request::Parts, listed: &[WebOrigin]) -> Option<Box<Self>> {
        let origin = listed.first().and_then(|_| head.headers.get(ORIGIN))?;
        let is_listed =
            |name: &[u8]| listed.iter().any(|it| it.0.as_bytes().eq_ignore_ascii_case(name));
        let origin = is_listed(origin.as_bytes()).then(|| origin.clone());
        // A granted preflight lets the real request through to the origin, so a stranger gets it only for reads.
        let method = head.headers.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|method| {
            head.method == Method::OPTIONS
                && (origin.is_some() || *method == "GET" || *method == "HEAD")
        });
        let headers = || head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let preflight = method.map(|method| (method.clone(), headers()));
        (origin.is_some() || is_listed(b"*")).then(|| Box::new(Self { origin, preflight }))
    }

    pub fn allow(self, response: &mut Response<Body>) {
        // A browser reads nothing of a failed preflight. So it succeeds, and the real request gets the error.
        if let Some((method, asked)) = self.preflight {
            (*response.status_mut(), *response.body_mut()) =
                (StatusCode::NO_CONTENT, Body::empty());
            let headers = response.headers_mut();
            headers.remove(CONTENT_TYPE);
            headers.extend([
                (ACCESS_CONTROL_ALLOW_METHODS, method),
                (ACCESS_CONTROL_MAX_AGE, 0.into()),
            ]);
            headers.extend(asked.map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked)));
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

    /// Also for a request that is allowed nothing, so that no cache gives its reply to one that is.
    pub fn announce(response: &mut Response<Body>) {
        fields::extend_list(response.headers_mut(), VARY, &HeaderValue::from_static("Origin"));
    }
}
