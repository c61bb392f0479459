//! Reads an HTTP/1 request head before hyper does.
//!
//! hyper answers what it dislikes with an empty 400, dislikes some things that other servers take, and
//! lets `Content-Length` pass beside `Transfer-Encoding`. So it gets only heads that have passed here.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode, Uri};
use httparse::{Error, Status};
use percent_encoding::percent_encode_byte;

use super::body_framing::BodyFraming;
use crate::policy::{ProblemCode, fields};

pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_FIELDS: usize = 1000;
/// A request with more is left to hyper.
const MAX_PLAIN_FIELDS: usize = 64;

/// What the start of the unread bytes is.
#[derive(Debug, PartialEq)]
pub enum Head {
    Partial,
    Whole {
        length: usize,
        /// To be passed on in its place.
        mended: Option<Vec<u8>>,
        body: BodyFraming,
    },
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: ProblemCode,
    pub detail: &'static str,
}

impl Refusal {
    pub const TOO_SLOW: Self = Self {
        status: StatusCode::REQUEST_TIMEOUT,
        code: ProblemCode::HeadTooSlow,
        detail: "The request's head arrived too slowly.",
    };
    const TOO_LARGE: Self = Self {
        status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        code: ProblemCode::HeadTooLarge,
        detail: "A request's head has at most 64 KiB and 1,000 fields.",
    };
    const URL_TOO_LONG: Self = Self {
        status: StatusCode::URI_TOO_LONG,
        code: ProblemCode::UrlTooLong,
        detail: "The URL is longer than 8192 bytes.",
    };
    const BAD_URL: Self =
        Self::bad(ProblemCode::BadPath, "The request's target is not a path or a URL.");

    const fn bad(code: ProblemCode, detail: &'static str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, detail }
    }

    fn of(error: Error) -> Self {
        let detail = match error {
            Error::TooManyHeaders => return Self::TOO_LARGE,
            Error::HeaderName => {
                "A header's name has a space or a control character in it, or no colon after it."
            }
            Error::HeaderValue => "A header's value has a control character in it.",
            Error::NewLine => "A line has a carriage return in it, or text after the HTTP version.",
            _ => {
                "The first line must be like `GET /path HTTP/1.1`, with no space or control character in the path."
            }
        };
        Self::bad(ProblemCode::BadHead, detail)
    }
}

pub fn parse(bytes: &[u8]) -> Head {
    let bytes = &bytes[..bytes.len().min(MAX_HEAD)];
    match (parse_as_it_is(bytes), bytes.first()) {
        (Ok(Some((length, body))), _) => Head::Whole { length, mended: None, body },
        // As when a client speaks TLS to a plain port.
        (Err(refusal), Some(first)) if !first.is_ascii_graphic() => Head::Refused(refusal),
        // Only the whole head shows whether it can be mended.
        (Err(_), _) if let Some(length) = end_of_head(bytes) => parse_mended(&bytes[..length]),
        _ if bytes.len() < MAX_HEAD => Head::Partial,
        _ if bytes.contains(&b'\n') => Head::Refused(Refusal::TOO_LARGE),
        _ => Head::Refused(Refusal::URL_TOO_LONG),
    }
}

fn parse_mended(head: &[u8]) -> Head {
    let mended = mend(head);
    match parse_as_it_is(&mended) {
        Ok(Some((length, body))) if length == mended.len() && length <= MAX_HEAD => {
            Head::Whole { length: head.len(), mended: Some(mended), body }
        }
        Ok(_) => Head::Refused(Refusal::TOO_LARGE),
        Err(refusal) => Head::Refused(refusal),
    }
}

/// Room for a head's fields, which httparse fills in.
type FieldRoom<'a> = [MaybeUninit<httparse::Header<'a>>];

/// The head at the start of `bytes` and its length, or `None` if it is not whole yet.
fn tokenize<'f, 'b>(
    bytes: &'b [u8],
    room: &'f mut FieldRoom<'b>,
) -> Result<Option<(httparse::Request<'f, 'b>, usize)>, Refusal> {
    let mut request = httparse::Request::new(&mut []);
    match request.parse_with_uninit_headers(bytes, room).map_err(Refusal::of)? {
        Status::Complete(length) => Ok(Some((request, length))),
        Status::Partial => Ok(None),
    }
}

/// For the short way: the HTTP/1.1 GET or HEAD at the start of `bytes`, and its length. `None` if it
/// is anything else, or has a header that bears on its connection.
pub fn plain_read(bytes: &[u8]) -> Option<(Parts, usize)> {
    let method = match bytes {
        [b'G', b'E', b'T', b' ', ..] => Method::GET,
        [b'H', b'E', b'A', b'D', b' ', ..] => Method::HEAD,
        _ => return None,
    };
    let mut room = [MaybeUninit::uninit(); MAX_PLAIN_FIELDS];
    let (parsed, length) = tokenize(bytes, &mut room).ok()??;
    let target = parsed.path?;
    if length >= MAX_HEAD || parsed.version != Some(1) || !target.starts_with('/') {
        return None;
    }
    // One copy, of which the target and each value are slices.
    let copy = Bytes::copy_from_slice(&bytes[..length]);
    let slice = |piece: &[u8]| {
        let start = piece.as_ptr().addr().saturating_sub(bytes.as_ptr().addr());
        (start + piece.len() <= length).then(|| copy.slice(start..start + piece.len()))
    };
    let (mut head, ()) = http::Request::new(()).into_parts();
    head.method = method;
    head.uri = Uri::from_maybe_shared(slice(target.as_bytes())?).ok()?;
    head.headers.reserve(parsed.headers.len());
    for line in parsed.headers.iter() {
        match HeaderName::from_bytes(line.name.as_bytes()).ok()? {
            CONNECTION if line.value.eq_ignore_ascii_case(b"keep-alive") => {}
            CONNECTION | CONTENT_LENGTH | TRANSFER_ENCODING | EXPECT | UPGRADE | TE => return None,
            name => {
                head.headers.append(name, HeaderValue::from_maybe_shared(slice(line.value)?).ok()?);
            }
        }
    }
    Some((head, length))
}

fn parse_as_it_is(bytes: &[u8]) -> Result<Option<(usize, BodyFraming)>, Refusal> {
    let mut room = [MaybeUninit::uninit(); MAX_FIELDS];
    let Some((request, length)) = tokenize(bytes, &mut room)? else { return Ok(None) };
    let target = request.path.unwrap_or_default();
    let is_plain = target.starts_with('/') && !target.bytes().any(may_need_escape);
    if !is_plain && Uri::try_from(target).is_err() {
        return Err(Refusal::BAD_URL);
    }
    Ok(Some((length, framing(&request)?)))
}

/// RFC 9112, section 6.3.
fn framing(request: &httparse::Request) -> Result<BodyFraming, Refusal> {
    let named = |name: &'static str| {
        let lines = request.headers.iter().filter(move |line| line.name.eq_ignore_ascii_case(name));
        lines.map(|line| line.value)
    };
    let mut lengths =
        named("content-length").map(|value| fields::number(value).filter(|it| *it < 1 << 62));
    let is_chunked = |codings: &[u8]| {
        codings
            .rsplit(|&byte| byte == b',')
            .next()
            .is_some_and(|last| last.trim_ascii().eq_ignore_ascii_case(b"chunked"))
    };
    let detail = match (lengths.next(), named("transfer-encoding").next_back()) {
        (None, None) => return Ok(BodyFraming::Length(0)),
        (Some(Some(length)), None) if lengths.all(|other| other == Some(length)) => {
            return Ok(BodyFraming::Length(length));
        }
        (None, Some(codings)) if request.version == Some(1) && is_chunked(codings) => {
            return Ok(BodyFraming::CHUNKED);
        }
        (Some(_), None) => "Content-Length must be one number.",
        (None, Some(_)) => "The only transfer coding is chunked, and HTTP/1.0 has none.",
        (Some(_), Some(_)) => "A request has Content-Length or Transfer-Encoding, not both.",
    };
    Err(Refusal::bad(ProblemCode::BadFraming, detail))
}

fn end_of_head(bytes: &[u8]) -> Option<usize> {
    let mut after_newline = memchr::memchr_iter(b'\n', bytes).map(|index| index + 1);
    after_newline.find_map(|start| match bytes[start..] {
        [b'\n', ..] => Some(start + 1),
        [b'\r', b'\n', ..] => Some(start + 2),
        _ => None,
    })
}

/// The `http` crate takes some of these in a path and others in a query, and only as UTF-8.
fn may_need_escape(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x7f..)
}

/// Does what nginx does: takes extra spaces and unescaped characters in the first line, and leaves
/// out a field whose name has odd punctuation in it. Nothing here can change where the body ends.
fn mend(head: &[u8]) -> Vec<u8> {
    let mut lines = head.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let first = first.strip_suffix(b"\r\n").or(first.strip_suffix(b"\n")).unwrap_or(first);
    let mut mended = Vec::with_capacity(head.len());
    for (index, word) in
        first.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).enumerate()
    {
        if index > 0 {
            mended.push(b' ');
        }
        for &byte in word {
            if index == 1 && may_need_escape(byte) {
                mended.extend(percent_encode_byte(byte).bytes());
            } else {
                mended.push(byte);
            }
        }
    }
    mended.extend(b"\r\n");
    let has_odd_name = |line: &[u8]| {
        let name = memchr::memchr(b':', line).map(|colon| &line[..colon]).unwrap_or_default();
        name.iter().all(u8::is_ascii_graphic)
            && name.iter().any(|byte| b"\"(),/;<=>?@[\\]{}".contains(byte))
            && !line.trim_ascii_end().contains(&b'\r')
    };
    for line in lines.filter(|line| !has_odd_name(line)) {
        mended.extend(line);
    }
    mended
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mended(head: &[u8]) -> String {
        match parse(head) {
            Head::Whole { mended, .. } => String::from_utf8(mended.unwrap_or(head.into())).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn only_what_hyper_would_refuse_is_changed() {
        let plain = "GET /a\"é?{b}`|é HTTP/1.1\r\na: b\r\n\r\n";
        assert_eq!(mended(plain.as_bytes()), plain);
        assert_eq!(
            mended(b"GET  /a?b={\"c\":1}&d>\xe9 HTTP/1.1 \nx[0]: 1\ny: <2>\n\n"),
            "GET /a?b={%22c%22:1}&d%3E%E9 HTTP/1.1\r\ny: <2>\n\n"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_verdict_does_not_change_with_what_follows(
            head in "(GET|x\\() {1,2}(/|<|a| )+ HTTP/1\\.[012]\r?\n((content-length|transfer-encoding|a/b| ):(5|chunked|\r)\r?\n){0,3}\r?\n",
            next: Vec<u8>,
            cut: prop::sample::Index,
        ) {
            let verdict = parse(head.as_bytes());
            prop_assert_ne!(&verdict, &Head::Partial);
            prop_assert_eq!(&parse(&[head.as_bytes(), &next].concat()), &verdict);
            prop_assert_eq!(parse(&head.as_bytes()[..cut.index(head.len())]), Head::Partial);
        }
    }
}
