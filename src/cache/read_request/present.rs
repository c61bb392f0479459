//! Fits a stored response to one client: its coding, its conditions and its range.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, HeaderMap, HeaderValue, RANGE,
};
use http::{Response, StatusCode};

use super::ReadRequest;
use crate::cache::PackedHead;
use crate::clock::Moment;
use crate::entry::{Entry, Representation};
use crate::memory::Memory;
use crate::policy::range::{self, RangePart};
use crate::policy::{Accepted, Coding, coding, fields, validators};
use crate::route::Request;

impl ReadRequest {
    /// Fails with the coding that has to be made first.
    pub fn present(&self, entry: &Entry, now: Moment) -> Result<Response<Body>, Coding> {
        self.present_in(self.recoding(entry), entry, now)
    }

    /// True for the usual hit, which gets the stored status and body as they are.
    #[cfg(feature = "cli")]
    pub fn takes_as_stored(&self, entry: &Entry) -> bool {
        !self.personal && self.recoding(entry).is_none()
    }

    /// For when the coding that the client likes best cannot be made just now.
    pub fn present_at_once(&self, entry: &Entry, memory: &Arc<Memory>) -> Response<Body> {
        let now = Moment::now();
        let is_unfit = |form: &Representation| {
            form.coding != Coding::Identity
                && (self.range().is_some()
                    || !Accepted::of(&self.request.headers).allows(form.coding))
        };
        let unfit = entry.content.form.filter(is_unfit);
        match (self.present_in(unfit.map(|_| Coding::Identity), entry, now), unfit) {
            (Ok(response), _) => response,
            (Err(coding), Some(form)) => {
                let mut response =
                    respond(entry, now, entry.content.decode_while_sending(form, memory));
                relabel(response.headers_mut(), coding);
                response.headers_mut().insert(CONTENT_LENGTH, form.decoded_length.into());
                response
            }
            (Err(_), None) => respond(entry, now, entry.content.bytes.clone().into()),
        }
    }

    fn present_in(
        &self,
        recoding: Option<Coding>,
        entry: &Entry,
        now: Moment,
    ) -> Result<Response<Body>, Coding> {
        if recoding.is_none() && !self.personal {
            return Ok(respond(entry, now, entry.content.bytes.clone().into()));
        }
        let mut response = respond(entry, now, Body::empty());
        if let Some(coding) = recoding {
            relabel(response.headers_mut(), coding);
        }
        if self.apply_conditions(&mut response) {
            return Ok(response);
        }
        let mut body = match recoding {
            Some(coding) => entry.content.get(coding).flatten().ok_or(coding)?.clone(),
            None => entry.content.bytes.clone(),
        };
        self.apply_range(&mut response, &mut body);
        *response.body_mut() = body.into();
        Ok(response)
    }

    /// For an entry whose body is still arriving.
    pub fn present_streaming(
        &self,
        entry: &Entry,
        body: Body,
        length: Option<u64>,
    ) -> Response<Body> {
        let mut response = respond(entry, Moment::now(), body);
        if let Some(length) = length {
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        self.apply_conditions(&mut response);
        response
    }

    /// Turns the response into a 304 if the client has it already.
    pub fn apply_conditions(&self, response: &mut Response<Body>) -> bool {
        let applies = self.personal && self.body.is_none() && response.status().is_success();
        let not_modified =
            applies && validators::is_not_modified(&self.request.headers, response.headers());
        if not_modified {
            validators::make_not_modified(response.headers_mut());
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.body_mut() = Body::empty();
        }
        not_modified
    }

    /// The request's `Range`, if it is in bytes.
    pub fn range(&self) -> Option<&HeaderValue> {
        let Request { method, headers, .. } = &self.request;
        if !self.personal || method != http::Method::GET || range::is_in_other_unit(&RANGE, headers)
        {
            return None;
        }
        headers.get(RANGE)
    }

    /// The coding that this client is to get, if it is not the stored one.
    fn recoding(&self, entry: &Entry) -> Option<Coding> {
        let stored = entry.content.form?.coding;
        let accepted = Accepted::of(&self.request.headers);
        let chosen = match accepted.choose(stored) {
            // A range of our own compression would differ from one instance to the next.
            _ if self.range().is_some() => Coding::Identity,
            _ if self.personal
                && accepted.allows(stored)
                && !coding::may_transform(&self.request.headers) =>
            {
                stored
            }
            chosen => chosen,
        };
        (chosen != stored).then_some(chosen)
    }

    fn apply_range(&self, response: &mut Response<Body>, body: &mut Bytes) {
        let Some(range) = self.range().filter(|_| response.status() == StatusCode::OK) else {
            return;
        };
        if !validators::if_range_holds(&self.request.headers, response.headers()) {
            return;
        }
        let length = body.len();
        let (status, bytes, sent) = match range::part(range.as_bytes(), length) {
            RangePart::Whole => return,
            RangePart::Bytes(bytes) => (
                StatusCode::PARTIAL_CONTENT,
                bytes.clone(),
                format!("{}-{}", bytes.start, bytes.end - 1),
            ),
            RangePart::Unsatisfiable => {
                // The stored lifetime would let a cache downstream keep this for everyone.
                response.headers_mut().clear();
                (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, "*".into())
            }
        };
        *response.status_mut() = status;
        fields::set(response.headers_mut(), CONTENT_RANGE, format!("bytes {sent}/{length}"));
        *body = body.slice(bytes);
    }
}

fn respond(entry: &Entry, now: Moment, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = entry.status;
    *response.headers_mut() = PackedHead::of(entry, now).unpack();
    response
}

fn relabel(headers: &mut HeaderMap, coding: Coding) {
    match coding {
        Coding::Identity => headers.remove(CONTENT_ENCODING),
        _ => headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name())),
    };
    if let Some(tag) = headers.get(ETAG).and_then(|tag| validators::tag_for(tag, coding)) {
        headers.insert(ETAG, tag);
    }
}
