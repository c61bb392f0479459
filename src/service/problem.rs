//! The proxy's own errors, as `application/problem+json` (RFC 9457).

use std::borrow::Cow;

use axum::body::Body;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::{Response, StatusCode};

use crate::cache::CacheError;
use crate::origin::OriginError;
use crate::policy::ProblemCode;
use crate::route::RequestError;

/// An error that herdgate answers with itself.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub code: ProblemCode,
    pub detail: Cow<'static, str>,
    /// It rests on a stored response that a confirmed purge may have removed.
    pub degraded: bool,
    retry_after: Option<u32>,
    allow: Option<&'static str>,
    challenges: Vec<HeaderValue>,
}

impl Problem {
    pub fn new(
        status: StatusCode,
        code: ProblemCode,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            status,
            code,
            detail: detail.into(),
            degraded: false,
            retry_after: None,
            allow: None,
            challenges: Vec::new(),
        }
    }

    /// For `WWW-Authenticate`.
    pub fn with_challenges(self, challenges: Vec<HeaderValue>) -> Self {
        Self { challenges, ..self }
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, ProblemCode::NoRoute, "No route matches this request.")
    }

    pub fn only_get() -> Self {
        Self {
            allow: Some("GET, HEAD"),
            ..Self::new(
                StatusCode::METHOD_NOT_ALLOWED,
                ProblemCode::Method,
                "A composed page can only be read.",
            )
        }
    }

    pub fn response(&self) -> Response<Body> {
        if self.status.is_success() {
            return Response::new(Body::empty());
        }
        let body = serde_json::json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
            "code": <&str>::from(self.code),
        });
        let mut response = Response::new(Body::from(format!("{body}\n")));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(seconds) = self.retry_after {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        if let Some(methods) = self.allow {
            headers.insert(ALLOW, HeaderValue::from_static(methods));
        }
        for challenge in &self.challenges {
            headers.append(WWW_AUTHENTICATE, challenge.clone());
        }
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
        let (status, code) = match error {
            OriginError::Unreachable => (StatusCode::BAD_GATEWAY, ProblemCode::OriginUnreachable),
            OriginError::Timeout => (StatusCode::GATEWAY_TIMEOUT, ProblemCode::OriginTimeout),
            OriginError::Broken => (StatusCode::BAD_GATEWAY, ProblemCode::OriginClosed),
            OriginError::Malformed => (StatusCode::BAD_GATEWAY, ProblemCode::OriginMalformed),
            OriginError::Internal => (StatusCode::BAD_GATEWAY, ProblemCode::FetchFailed),
            OriginError::UploadTooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, ProblemCode::BodyTooLarge)
            }
            OriginError::UploadTooSlow => (StatusCode::REQUEST_TIMEOUT, ProblemCode::BodyTooSlow),
            OriginError::UploadBroken => (StatusCode::BAD_REQUEST, ProblemCode::BadBody),
            OriginError::BreakerOpen { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, ProblemCode::BreakerOpen)
            }
            OriginError::Busy => (StatusCode::SERVICE_UNAVAILABLE, ProblemCode::OriginBusy),
            OriginError::OverQuota { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, ProblemCode::OriginQuota)
            }
            OriginError::NoDescriptor => {
                (StatusCode::SERVICE_UNAVAILABLE, ProblemCode::OutOfDescriptors)
            }
        };
        Self { retry_after: error.retry_after(), ..Self::new(status, code, error.to_string()) }
    }
}

impl From<CacheError> for Problem {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::Origin(error) => error.into(),
            CacheError::NotCached => Self::new(
                StatusCode::GATEWAY_TIMEOUT,
                ProblemCode::OnlyIfCached,
                "Nothing suitable is stored.",
            ),
            CacheError::RateLimited { retry_after } => Self {
                retry_after: Some(retry_after),
                ..Self::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    ProblemCode::RateLimited,
                    "Too many requests have missed the cache.",
                )
            },
            CacheError::Throttled { retry_after } => Self {
                retry_after: Some(retry_after),
                ..Self::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    ProblemCode::OriginThrottled,
                    "The origin has asked for a pause in requests like this one.",
                )
            },
            CacheError::MemoryBusy => Self {
                retry_after: Some(1),
                ..Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    ProblemCode::MemoryBusy,
                    "There is no memory for this reply just now.",
                )
            },
            CacheError::NoClaims(reason) => Self::new(
                StatusCode::BAD_GATEWAY,
                ProblemCode::OriginError,
                reason.meaning_and_hint().0,
            ),
            CacheError::Status(status) => Self::new(
                status,
                ProblemCode::OriginError,
                "The origin failed the fetch that this request waited for.",
            ),
        }
    }
}

impl From<RequestError> for Problem {
    fn from(error: RequestError) -> Self {
        let bad = StatusCode::BAD_REQUEST;
        match error {
            RequestError::Host => {
                Self::new(bad, ProblemCode::BadHost, "A request needs exactly one valid Host.")
            }
            RequestError::Path => Self::new(
                bad,
                ProblemCode::BadPath,
                "A path starts with a slash, and each % in it starts an escape.",
            ),
            RequestError::TooLong => Self::new(
                StatusCode::URI_TOO_LONG,
                ProblemCode::UrlTooLong,
                "The URL is longer than 8192 bytes.",
            ),
        }
    }
}
