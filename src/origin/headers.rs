//! Headers that are added whichever kind of origin a request goes to.

use std::time::SystemTime;

use http::header::{DATE, HeaderMap};
#[cfg(feature = "cli")]
use http::header::{HeaderName, HeaderValue};

use crate::policy::fields;

#[cfg(feature = "cli")]
pub const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
#[cfg(feature = "cli")]
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// RFC 9110, section 6.6.1: whoever stores or forwards a response without a date adds one.
pub fn ensure_date(headers: &mut HeaderMap) {
    if !headers.contains_key(DATE) {
        fields::set(headers, DATE, httpdate::fmt_http_date(SystemTime::now()));
    }
}

#[cfg(feature = "cli")]
pub fn new_request_id() -> HeaderValue {
    let id = uuid::Uuid::from_u128(fastrand::u128(..)).simple();
    HeaderValue::from_str(id.encode_lower(&mut uuid::Uuid::encode_buffer())).unwrap_or(0.into())
}
