//! Removes the hop-by-hop parts of an origin's response, so that it can go out on any connection.

use std::io;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder};
use axum::body::Body;
use futures_util::TryStreamExt;
use http::header::{CONNECTION, CONTENT_LENGTH, HeaderValue, TRANSFER_ENCODING, UPGRADE, VIA};
use http::{HeaderMap, Response, StatusCode};
use http_body::Body as _;
use tokio_util::io::{ReaderStream, StreamReader};

use super::client::OriginBody;
use super::failure::AttemptError;
use super::forward;
use crate::origin::OriginError;
use crate::origin::headers::ensure_date;
use crate::policy::fields;

pub fn end_to_end(response: Response<OriginBody>) -> Result<Response<Body>, AttemptError> {
    let (mut head, body) = response.into_parts();
    let body = without_transfer_coding(Body::new(body), &head.headers)?;
    let headers = &mut head.headers;
    state_length_once(headers, head.status);
    let names_protocol =
        matches!(head.status, StatusCode::SWITCHING_PROTOCOLS | StatusCode::UPGRADE_REQUIRED);
    let protocol = names_protocol.then(|| fields::joined(headers, UPGRADE, ", "));
    fields::remove_hop_by_hop(headers);
    if let Some(protocol) = protocol
        && !protocol.is_empty()
    {
        fields::set(headers, UPGRADE, protocol);
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
    let received_over = std::mem::take(&mut head.version);
    headers.append(VIA, forward::via(received_over));
    ensure_date(headers);
    Ok(Response::from_parts(head, body))
}

/// HTTP/2 clients refuse a length on a 204, and one that is repeated.
fn state_length_once(headers: &mut HeaderMap, status: StatusCode) {
    if matches!(status.as_u16(), ..200 | 204 | 304) {
        headers.remove(CONTENT_LENGTH);
        return;
    }
    let lengths = || fields::list(headers, CONTENT_LENGTH);
    let is_repeated = lengths().nth(1).is_some();
    if !is_repeated && fields::content_length(headers).is_some() {
        return;
    }
    let first = lengths().next().and_then(fields::number);
    match first {
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.remove(CONTENT_LENGTH),
    };
}

/// hyper decodes only `chunked`. Like curl, this ignores names that are not codings.
fn without_transfer_coding(body: Body, headers: &HeaderMap) -> Result<Body, AttemptError> {
    // hyper looks only at the last name, and would pass the chunk framing on as the body.
    let last_line = headers.get_all(TRANSFER_ENCODING).iter().next_back();
    let last = last_line.and_then(|line| line.as_bytes().rsplit(|&byte| byte == b',').next());
    let is_chunked = |name: &[u8]| name.trim_ascii().eq_ignore_ascii_case(b"chunked");
    if last.is_some_and(|last| !is_chunked(last))
        && fields::list(headers, TRANSFER_ENCODING).any(is_chunked)
    {
        return Err(AttemptError::because(
            OriginError::Malformed,
            "`chunked` is not its last Transfer-Encoding",
        ));
    }
    let is_coding = |name: &Vec<u8>| {
        matches!(
            &name[..],
            b"gzip" | b"x-gzip" | b"deflate" | b"br" | b"zstd" | b"compress" | b"x-compress"
        )
    };
    let names = fields::list(headers, TRANSFER_ENCODING).map(<[u8]>::to_ascii_lowercase);
    let mut codings = names.filter(is_coding);
    let Some(coding) = codings.next() else { return Ok(body) };
    if body.is_end_stream() {
        return Ok(body);
    }
    let coded = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    match (&coding[..], codings.next()) {
        (b"gzip" | b"x-gzip", None) => {
            let mut decoder = GzipDecoder::new(coded);
            decoder.multiple_members(true);
            Ok(Body::from_stream(ReaderStream::new(decoder)))
        }
        (b"deflate", None) => Ok(Body::from_stream(ReaderStream::new(ZlibDecoder::new(coded)))),
        _ => Err(AttemptError::because(
            OriginError::Malformed,
            "its Transfer-Encoding is not gzip, deflate or chunked",
        )),
    }
}
