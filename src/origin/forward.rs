//! The head of a request as the origin sees it.

use axum::body::Body;
use http::header::{FORWARDED, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING, VIA};
use http::{Uri, Version};
use http_body::Body as _;

use super::{Fault, Outgoing, Upstream};
use crate::policy::fields;
use crate::route::Request;

pub const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

pub fn head(
    upstream: &Upstream,
    request: &Request,
    outgoing: Outgoing,
) -> Result<(http::request::Parts, Body), Fault> {
    let Outgoing { method, mut headers, body } = outgoing;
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
    extend_list(&mut headers, FORWARDED_FOR, request.peer.ip.to_string().as_bytes());
    extend_list(&mut headers, VIA, via(request.version).as_bytes());
    extend_list(&mut headers, CDN_LOOP, upstream.fleet_name.as_bytes());

    let mut resource = format!("{}{}", upstream.url.base, request.target.path());
    if let Some(query) = request.target.query() {
        resource.extend(["?", query]);
    }
    let uri = Uri::builder()
        .scheme(upstream.url.scheme.clone())
        .authority(upstream.url.authority.clone());
    let (mut head, ()) = http::Request::new(()).into_parts();
    head.uri = uri.path_and_query(resource).build().map_err(|_| Fault::Internal)?;
    head.method = method;
    head.headers = headers;
    Ok((head, body))
}

/// Keeps the field on one line, because many frameworks read only the first.
fn extend_list(headers: &mut HeaderMap, name: HeaderName, member: &[u8]) {
    let mut line = fields::joined(headers, &name, ", ");
    if !line.is_empty() {
        line.extend_from_slice(b", ");
    }
    line.extend_from_slice(member);
    if let Ok(line) = HeaderValue::from_bytes(&line) {
        headers.insert(name, line);
    }
}

pub fn via(received_over: Version) -> HeaderValue {
    HeaderValue::from_static(match received_over {
        Version::HTTP_10 => "1.0 herdgate",
        Version::HTTP_2 => "2 herdgate",
        _ => "1.1 herdgate",
    })
}
