//! The cache's answer to one request.

use axum::body::Body;
use http::header::{AGE, CONTENT_LENGTH};
use http::{Response, StatusCode};

use crate::clock::Moment;
use crate::entry::Entry;
use crate::origin::Fault;
use crate::policy::CacheStatus;

pub struct Served {
    pub answer: Result<Response<Body>, Trouble>,
    pub status: CacheStatus,
}

/// Why there is no response. It becomes one at the edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Fault(Fault),
    /// The origin failed another request, with a page that is not ours to see.
    Status(StatusCode),
}

impl Served {
    pub fn new(answer: Result<Response<Body>, Trouble>, status: impl Into<CacheStatus>) -> Self {
        Self { answer, status: status.into() }
    }

    pub fn hit(entry: &Entry, detail: &'static str, now: Moment) -> Self {
        let ttl =
            entry.terms.lifetime.as_secs().cast_signed() - entry.age(now).as_secs().cast_signed();
        Self::entry(entry, CacheStatus::Hit { ttl, detail }, now)
    }

    pub fn entry(entry: &Entry, status: impl Into<CacheStatus>, now: Moment) -> Self {
        Self::new(Ok(response(entry, entry.body.clone().into(), now)), status)
    }

    /// For an entry whose body is still arriving.
    pub fn streaming(
        head: &Entry,
        body: Body,
        length: Option<u64>,
        status: impl Into<CacheStatus>,
    ) -> Self {
        let mut response = response(head, body, Moment::now());
        response.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length.into())));
        Self::new(Ok(response), status)
    }
}

fn response(entry: &Entry, body: Body, now: Moment) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = entry.status;
    *response.headers_mut() = entry.headers.clone();
    response.headers_mut().insert(AGE, entry.age(now).as_secs().into());
    response
}
