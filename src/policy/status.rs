//! What statuses mean to a cache.

use http::StatusCode;

/// The origin is failing (RFC 5861, section 4) or rate limiting.
pub fn is_failure(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 500 | 502 | 503 | 504)
}

/// The resource does not exist.
pub fn is_negative(status: StatusCode) -> bool {
    matches!(status.as_u16(), 404 | 410)
}

/// It may be about the caller, whatever lifetime the origin gives it.
pub(super) fn may_be_personal(status: StatusCode) -> bool {
    matches!(status.as_u16(), 302 | 303 | 307 | 400..) && !is_negative(status)
}

/// It answers something that is in the request and not in its key, such as a range or a bad header.
pub(super) fn answers_one_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 206 | 304 | 400 | 406 | 408 | 415 | 416 | 431)
}

/// A cache may guess a lifetime for it (RFC 9110, section 15.1).
pub(super) fn is_heuristically_cacheable(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}
