//! Answers plain HTTP/1.1 hits without hyper, on a connection that is between requests.
//!
//! It decides nothing: the pipeline gets the same request as from hyper, and gets it once. If the
//! answer is not a whole 200 that is ready at once, hyper gets a stand-in request and sends it.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use axum::body::Body;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::Either::Left;
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, EXPECT, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Uri};
use http_body::Body as _;

use super::body_files::BodyFiles;
use super::head::MAX_HEAD;
use super::outbound::Outbound;
use crate::cache::PackedHead;
use crate::entry::write_lines;
use crate::service::{ProxyService, ResponseFuture};

/// A request with more is left to hyper.
const MAX_FIELDS: usize = 64;

pub struct ShortWay {
    pub service: ProxyService,
    pub files: Arc<BodyFiles>,
}

pub enum Taken {
    /// The response is in the `Outbound`.
    Answered,
    /// hyper is to read the stand-in, and answer it with this.
    Begun { stand_in: &'static [u8], response: ResponseFuture },
}

impl ShortWay {
    /// `None` leaves `unread` as it was.
    pub fn take(&self, unread: &mut BytesMut, outbound: &mut Outbound) -> Option<Taken> {
        let head = plain_request(unread)?;
        let (is_get, mut packed) = (head.method == Method::GET, None);
        let pipeline = self.service.instance.pipeline.load();
        let response = match pipeline.begin(head, None, self.service.peer, Some(&mut packed)) {
            Left(ready) => match ready.into_inner() {
                Ok(response) if is_whole(&response, packed.is_some()) => {
                    self.write(packed, response, is_get, outbound);
                    return Some(Taken::Answered);
                }
                Ok(mut response) => {
                    if let Some(packed) = packed {
                        let added = std::mem::replace(response.headers_mut(), packed.unpack());
                        response.headers_mut().extend(added);
                    }
                    Left(std::future::ready(Ok(response)))
                }
            },
            later => later,
        };
        let stand_in: &[u8] =
            if is_get { b"GET / HTTP/1.1\r\n\r\n" } else { b"HEAD / HTTP/1.1\r\n\r\n" };
        Some(Taken::Begun { stand_in, response })
    }

    /// The same bytes as hyper would send.
    fn write(
        &self,
        packed: Option<PackedHead>,
        response: Response<Body>,
        is_get: bool,
        outbound: &mut Outbound,
    ) {
        let ((head, mut body), mut number) = (response.into_parts(), itoa::Buffer::new());
        let body = match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            _ => Bytes::new(),
        };
        let out = &mut outbound.head;
        let mut add = |pieces: &[&[u8]]| pieces.iter().for_each(|it| out.extend_from_slice(it));
        add(&[b"HTTP/1.1 200 OK\r\n"]);
        if let Some(PackedHead { stored, age }) = packed {
            add(&[stored.lines(), b"age: ", number.format(age).as_bytes(), b"\r\n"]);
        }
        write_lines(&head.headers, out);
        if is_get {
            out.extend_from_slice(b"content-length: ");
            out.extend_from_slice(number.format(body.len()).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
        out.extend_from_slice(b"\r\n");
        let file = outbound.can_send_files.then(|| self.files.holding(&body)).flatten();
        outbound.set_body(body, file);
    }
}

/// A response that is ready at once has its body in one piece. hyper would add or act on these.
fn is_whole(response: &Response<Body>, is_packed: bool) -> bool {
    let headers = response.headers();
    response.status() == StatusCode::OK
        && response.body().size_hint().exact().is_some()
        && (is_packed || headers.contains_key(DATE))
        && !headers.contains_key(CONNECTION)
        && (response.body().is_end_stream() || !headers.contains_key(CONTENT_LENGTH))
}

/// Takes a whole GET or HEAD from the start, if it has nothing that bears on its connection.
fn plain_request(unread: &mut BytesMut) -> Option<Parts> {
    let method = [Method::GET, Method::HEAD]
        .into_iter()
        .find(|it| unread.starts_with(it.as_str().as_bytes()))?;
    let (mut parsed, mut room) =
        (httparse::Request::new(&mut []), [MaybeUninit::uninit(); MAX_FIELDS]);
    let httparse::Status::Complete(length @ ..MAX_HEAD) =
        parsed.parse_with_uninit_headers(unread, &mut room).ok()?
    else {
        return None;
    };
    let target = parsed.path.filter(|path| path.starts_with('/'))?;
    if parsed.version != Some(1) || parsed.method != Some(method.as_str()) {
        return None;
    }
    let copy = Bytes::copy_from_slice(&unread[..length]);
    let slice = |piece: &[u8]| {
        let start = piece.as_ptr().addr().saturating_sub(unread.as_ptr().addr());
        (start + piece.len() <= length).then(|| copy.slice(start..start + piece.len()))
    };
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.uri) = (method, Uri::from_maybe_shared(slice(target.as_bytes())?).ok()?);
    head.headers.reserve(parsed.headers.len());
    for line in parsed.headers.iter() {
        let name = HeaderName::from_bytes(line.name.as_bytes()).ok()?;
        match name {
            CONNECTION if line.value.eq_ignore_ascii_case(b"keep-alive") => {}
            CONNECTION | CONTENT_LENGTH | TRANSFER_ENCODING | EXPECT | UPGRADE | TE => return None,
            _ => {
                _ = head
                    .headers
                    .append(name, HeaderValue::from_maybe_shared(slice(line.value)?).ok()?)
            }
        }
    }
    unread.advance(length);
    Some(head)
}
