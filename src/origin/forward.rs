//! The head of a request as the origin sees it.

use std::time::SystemTime;

use axum::body::Body;
use http::header::{
    DATE, EXPECT, FORWARDED, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING, VIA,
};
use http::{HeaderMap, Uri, Version};
use http_body::Body as _;

use super::{OriginError, Upstream};
use crate::config::Route;
use crate::config::values::OriginUrl;
use crate::policy::{fields, validators};
use crate::route::Request;

pub const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

pub fn head(
    upstream: &Upstream,
    url: &OriginUrl,
    route: &Route,
    request: &Request,
    mut headers: HeaderMap,
    body: Body,
) -> Result<(http::request::Parts, Body), OriginError> {
    // For those below, which would otherwise make it grow twice.
    headers.reserve(8);
    // What is already there came from a trusted proxy: anyone else's was removed on arrival.
    if upstream.preserve_host {
        headers.insert(HOST, request.target.host().clone());
        headers.entry(FORWARDED_HOST).or_insert_with(|| request.target.host().clone());
    } else {
        for name in [FORWARDED_HOST, FORWARDED_PORT, FORWARDED] {
            headers.remove(name);
        }
    }
    // hyper takes a GET of unknown length to have no body.
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let scheme = if request.peer.tls { "https" } else { "http" };
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    if let Ok(address) = request.peer.ip.to_string().try_into() {
        fields::extend_list(&mut headers, FORWARDED_FOR, &address);
    }
    fields::extend_list(&mut headers, VIA, &via(request.version));
    fields::extend_list(&mut headers, CDN_LOOP, &upstream.fleet_name);
    headers.entry(REQUEST_ID).or_insert_with(new_request_id);
    // hyper answers `Expect` itself, as soon as the body is read.
    headers.remove(EXPECT);
    validators::unmark(&mut headers);

    let mut path = request.target.path();
    if let Some(prefix) = &route.strip_prefix {
        path = path.strip_prefix(prefix).filter(|rest| !rest.is_empty()).unwrap_or("/");
        let earlier = headers.get(FORWARDED_PREFIX).map_or(&[][..], HeaderValue::as_bytes);
        let all = [earlier, prefix.as_bytes()].concat();
        fields::set(&mut headers, FORWARDED_PREFIX, all);
    }
    route.request_headers.apply(&mut headers);

    let resource = match request.target.query() {
        query
            if url.base.is_empty()
                && route.strip_prefix.is_none()
                && query == request.target.resource().query() =>
        {
            request.target.resource().clone()
        }
        Some(query) => {
            format!("{}{path}?{query}", url.base).try_into().map_err(|_| OriginError::Internal)?
        }
        None => format!("{}{path}", url.base).try_into().map_err(|_| OriginError::Internal)?,
    };
    let uri = Uri::builder().scheme(url.scheme.clone()).authority(url.authority.clone());
    let (mut head, ()) = http::Request::new(()).into_parts();
    head.uri = uri.path_and_query(resource).build().map_err(|_| OriginError::Internal)?;
    head.method = request.method.clone();
    head.headers = headers;
    Ok((head, body))
}

/// RFC 9110, section 6.6.1: whoever stores or forwards a response without a date adds one.
pub fn ensure_date(headers: &mut HeaderMap) {
    if !headers.contains_key(DATE) {
        fields::set(headers, DATE, httpdate::fmt_http_date(SystemTime::now()));
    }
}

pub fn new_request_id() -> HeaderValue {
    let id = uuid::Uuid::from_u128(fastrand::u128(..)).simple();
    HeaderValue::from_str(id.encode_lower(&mut uuid::Uuid::encode_buffer())).unwrap_or(0.into())
}

pub fn via(received_over: Version) -> HeaderValue {
    HeaderValue::from_static(match received_over {
        Version::HTTP_10 => "1.0 herdgate",
        Version::HTTP_2 => "2 herdgate",
        _ => "1.1 herdgate",
    })
}
