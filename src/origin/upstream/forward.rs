//! The head of a request as the origin sees it.

use axum::body::Body;
use http::header::{
    CONTENT_LENGTH, EXPECT, FORWARDED, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING, VIA,
};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderMap, Method, Version};
use http_body::Body as _;

use super::Upstream;
use crate::config::Route;
use crate::config::values::{OriginUrl, default_port};
use crate::origin::{CDN_LOOP, OriginError, REQUEST_ID, new_request_id};
use crate::policy::{fields, validators};
use crate::route::forwarded::{self, FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO};
use crate::route::{Request, Target};

const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

pub fn head(
    upstream: &Upstream,
    url: &OriginUrl,
    route: &Route,
    request: &Request,
    mut headers: HeaderMap,
    body: Body,
) -> Result<(http::request::Parts, Body), OriginError> {
    // Room for the headers added below, so that the map does not grow twice.
    headers.reserve(8);
    // Any forwarding headers here came from a trusted proxy. Others were removed on arrival.
    if upstream.preserve_host {
        headers.insert(HOST, request.target.host().clone());
        headers.entry(FORWARDED_HOST).or_insert_with(|| request.target.host().clone());
    } else {
        for name in [FORWARDED_HOST, FORWARDED_PORT, FORWARDED] {
            headers.remove(name);
        }
        headers.insert(HOST, own_host(url));
    }
    // Without this, hyper assumes that a GET of unknown length has no body.
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 needs no length for an empty body, and some servers answer 411 without one.
    let takes_body = matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
    if request.version == Version::HTTP_2 && takes_body && body.is_end_stream() {
        headers.entry(CONTENT_LENGTH).or_insert(0.into());
    }
    let scheme = if request.peer.tls { "https" } else { "http" };
    headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    if let Ok(address) = request.peer.ip.to_string().try_into() {
        fields::extend_list(&mut headers, FORWARDED_FOR, &address);
    }
    if headers.contains_key(FORWARDED)
        && let Some(element) = forwarded::element(request.peer.ip)
    {
        fields::extend_list(&mut headers, FORWARDED, &element);
    }
    fields::extend_list(&mut headers, VIA, &via(request.version));
    fields::extend_list(&mut headers, CDN_LOOP, &upstream.fleet_name);
    headers.entry(REQUEST_ID).or_insert_with(new_request_id);
    // hyper answers `Expect` itself, as soon as the body is read.
    headers.remove(EXPECT);
    validators::unmark(&mut headers);

    if let Some(prefix) = &route.strip_prefix {
        let earlier = headers.get(FORWARDED_PREFIX).map_or(&[][..], HeaderValue::as_bytes);
        let all = [earlier, prefix.as_bytes()].concat();
        fields::set(&mut headers, FORWARDED_PREFIX, all);
    }
    route.request_headers.apply(&mut headers);

    let (mut head, ()) = http::Request::new(()).into_parts();
    head.uri = resource(&request.target, route, url).ok_or(OriginError::Internal)?.into();
    head.method = request.method.clone();
    head.headers = headers;
    Ok((head, body))
}

fn resource(target: &Target, route: &Route, url: &OriginUrl) -> Option<PathAndQuery> {
    let is_mapped = !url.base.is_empty() || route.strip_prefix.is_some();
    if target.is_whole_server() || (!is_mapped && target.spelling().is_none()) {
        return Some(target.resource().clone());
    }
    let mut path = target.spelling().unwrap_or(target.path());
    if let Some(prefix) = &route.strip_prefix {
        // Count segments, not bytes: the client may have percent-encoded the prefix.
        let prefix_segments = prefix.matches('/').count();
        path = match path.match_indices('/').nth(prefix_segments) {
            Some((slash, _)) => &path[slash..],
            None => "/",
        };
    }
    let resource = match target.resource().query() {
        Some(query) => [&url.base, path, "?", query].concat(),
        None => [&url.base, path].concat(),
    };
    resource.try_into().ok()
}

/// The server's own name, as a client would send it in `Host`.
pub fn own_host(url: &OriginUrl) -> HeaderValue {
    let has_usual_port = url.port() == default_port(url.scheme == Scheme::HTTPS);
    let host = if has_usual_port { url.authority.host() } else { url.authority.as_str() };
    HeaderValue::from_str(host).unwrap_or(HeaderValue::from_static("localhost"))
}

pub fn via(received_over: Version) -> HeaderValue {
    HeaderValue::from_static(match received_over {
        Version::HTTP_10 => "1.0 herdgate",
        Version::HTTP_2 => "2 herdgate",
        _ => "1.1 herdgate",
    })
}
