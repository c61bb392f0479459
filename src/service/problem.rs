//! The proxy's own errors, as `application/problem+json` (RFC 9457).

use std::borrow::Cow;

use axum::body::Body;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use http::{Response, StatusCode};

use crate::cache::CacheError;
use crate::origin::OriginError;
use crate::route::Malformed;

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    /// The `detail` in `Cache-Status`, and `code` in the body.
    pub name: &'static str,
    pub detail: Cow<'static, str>,
    /// It rests on a stored response that a confirmed purge may have removed.
    pub degraded: bool,
    retry_after: Option<u32>,
    allow: Option<&'static str>,
}

impl Problem {
    pub fn new(
        status: StatusCode,
        name: &'static str,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            status,
            name,
            detail: detail.into(),
            degraded: false,
            retry_after: None,
            allow: None,
        }
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no-route", "No route matches this request.")
    }

    pub fn only_get() -> Self {
        Self {
            allow: Some("GET, HEAD"),
            ..Self::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method",
                "A composed page can only be read.",
            )
        }
    }

    pub fn response(&self) -> Response<Body> {
        let body = serde_json::json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
            "code": self.name,
        });
        let mut response = Response::new(Body::from(format!("{body}\n")));
        *response.status_mut() = self.status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
            .headers_mut()
            .extend(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        response
            .headers_mut()
            .extend(self.allow.map(|methods| (ALLOW, HeaderValue::from_static(methods))));
        response
    }
}

impl axum::response::IntoResponse for Problem {
    fn into_response(self) -> Response<Body> {
        self.response()
    }
}

impl From<OriginError> for Problem {
    fn from(error: OriginError) -> Self {
        let (status, name) = match error {
            OriginError::Unreachable => (StatusCode::BAD_GATEWAY, "origin-unreachable"),
            OriginError::Timeout => (StatusCode::GATEWAY_TIMEOUT, "origin-timeout"),
            OriginError::Broken => (StatusCode::BAD_GATEWAY, "origin-closed"),
            OriginError::Malformed => (StatusCode::BAD_GATEWAY, "origin-malformed"),
            OriginError::Internal => (StatusCode::BAD_GATEWAY, "fetch-failed"),
            OriginError::UploadTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "body-too-large"),
            OriginError::UploadTooSlow => (StatusCode::REQUEST_TIMEOUT, "body-too-slow"),
            OriginError::UploadBroken => (StatusCode::BAD_REQUEST, "bad-body"),
            OriginError::BreakerOpen { .. } => (StatusCode::SERVICE_UNAVAILABLE, "breaker-open"),
            OriginError::Busy => (StatusCode::SERVICE_UNAVAILABLE, "origin-busy"),
        };
        Self { retry_after: error.retry_after(), ..Self::new(status, name, error.to_string()) }
    }
}

impl From<CacheError> for Problem {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::OriginError(error) => error.into(),
            CacheError::NotCached => Self::new(
                StatusCode::GATEWAY_TIMEOUT,
                "only-if-cached",
                "Nothing suitable is stored.",
            ),
            CacheError::RateLimited { retry_after } => Self {
                retry_after: Some(retry_after),
                ..Self::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "rate-limited",
                    "Too many requests have missed the cache.",
                )
            },
            CacheError::Status(status) => Self::new(
                status,
                "origin-error",
                "The origin failed the fetch that this request waited for.",
            ),
        }
    }
}

impl From<Malformed> for Problem {
    fn from(malformed: Malformed) -> Self {
        let bad = StatusCode::BAD_REQUEST;
        match malformed {
            Malformed::Host => {
                Self::new(bad, "bad-host", "A request needs exactly one valid Host.")
            }
            Malformed::Path => Self::new(
                bad,
                "bad-path",
                "A path starts with a slash, and each % in it starts an escape.",
            ),
            Malformed::TooLong => Self::new(
                StatusCode::URI_TOO_LONG,
                "url-too-long",
                "The URL is longer than 8192 bytes.",
            ),
        }
    }
}
