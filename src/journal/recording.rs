//! Watches one request, from the moment that it leaves for the origin.

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT_ENCODING, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body as _;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::line::{self, JournalExchange};
use super::recorder::Recorder;
use super::writer::Message;
use crate::body::Tee;
use crate::config::Route;
use crate::origin::{OriginError, OriginRequest, Purpose};
use crate::policy::{Coding, fields, validators};
use crate::route::{Request, credentials};

/// Of a larger body there is only a digest.
const MAX_COPIED: usize = 256 << 10;

/// Limits how much is read of a body that is needed only for its digest.
const MAX_DRAINED_PIECES: usize = 4096;

/// It is queued when it is dropped, so that a write whose outcome is unknown has a line too.
pub struct Recording {
    recorder: Arc<Recorder>,
    route: Arc<Route>,
    request: Request,
    line: JournalExchange,
    /// `None` if the request has no body. Otherwise it is filled when the upload ends.
    sent: Option<Arc<Mutex<Option<SeenBody>>>>,
    response: Option<HeaderMap>,
    reply: Option<SeenBody>,
}

/// All that a line is made of. It still has secrets.
pub struct SeenExchange {
    /// The members that need no hiding, and `locations`.
    pub line: JournalExchange,
    pub route: Arc<Route>,
    pub request: Request,
    pub has_body: bool,
    pub sent: Option<SeenBody>,
    pub response: HeaderMap,
    pub reply: Option<SeenBody>,
}

/// A body that has passed whole.
pub struct SeenBody {
    pub hasher: blake3::Hasher,
    pub copy: Option<Bytes>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Recording {
    pub fn begin(recorder: &Arc<Recorder>, outgoing: &mut OriginRequest) -> Self {
        let request = outgoing.head.clone();
        if recorder.sees_every_read {
            // As the cache would, ask for a whole body that can be compared.
            outgoing.head.headers.remove(ACCEPT_ENCODING);
            if request.method == Method::GET {
                fields::remove_where(&mut outgoing.head.headers, |name| {
                    name == IF_NONE_MATCH || name == IF_MODIFIED_SINCE
                });
            }
        }
        let mut sent = None;
        if !outgoing.body.is_end_stream() {
            let slot = sent.insert(Arc::new(Mutex::new(None))).clone();
            let body = std::mem::take(&mut outgoing.body);
            outgoing.body = watch(recorder, body, true, move |seen, _| *slot.lock() = seen);
        }
        let expiry = credentials::expiry(&outgoing.route, &request);
        let line = JournalExchange {
            at: line::now(),
            expired: expiry.is_some_and(|expiry| expiry <= SystemTime::now()),
            sample: outgoing.purpose == Purpose::Sample,
            status: StatusCode::BAD_GATEWAY.as_u16(),
            ..JournalExchange::default()
        };
        let recorder = recorder.clone();
        let route = outgoing.route.clone();
        Self { recorder, route, request, line, sent, response: None, reply: None }
    }

    /// As the client sent it.
    pub fn request(&self) -> &Request {
        &self.request
    }

    pub fn fail(mut self, error: OriginError) {
        if !error.may_have_reached_origin() {
            self.line.status = StatusCode::SERVICE_UNAVAILABLE.as_u16();
        }
    }

    /// `locations` are the paths that the response names.
    pub fn follow(mut self, response: Response<Body>, locations: Vec<String>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        self.line.us = line::now().saturating_sub(self.line.at);
        self.line.status = head.status.as_u16();
        self.line.locations = locations;
        self.response = Some(head.headers.clone());

        let recorder = self.recorder.clone();
        let is_not_modified = recorder.sees_every_read
            && self.request.method == Method::GET
            && head.status == StatusCode::OK
            && !fields::is_event_stream(&head.headers)
            && validators::is_not_modified(&self.request.headers, &head.headers);
        let is_coded = Coding::of_response(&head.headers) != Some(Coding::Identity);
        let needs_copy = is_coded || fields::is_json(&head.headers);
        let mut body = watch(&recorder, body, needs_copy, move |seen, bytes| {
            let mut recording = self;
            recording.line.bytes = bytes;
            recording.reply = seen;
        });
        if is_not_modified {
            head.status = StatusCode::NOT_MODIFIED;
            validators::make_not_modified(&mut head.headers);
            // The client gets no body, but the journal still needs its digest.
            let unsent = std::mem::take(&mut body).into_data_stream();
            tokio::spawn(unsent.take(MAX_DRAINED_PIECES).count());
        }
        Response::from_parts(head, body)
    }
}

/// `on_end` gets the body if all of it has passed, and how many bytes have.
fn watch(
    recorder: &Arc<Recorder>,
    body: Body,
    needs_copy: bool,
    on_end: impl FnOnce(Option<SeenBody>, u64) + Send + 'static,
) -> Body {
    let limit = (if needs_copy { MAX_COPIED } else { 0 }, &recorder.memory);
    let queue = recorder.clone();
    Tee::around(body, recorder.digester.hasher(), limit, move |seen| {
        let copy = seen.copy.as_deref();
        let room = copy.and_then(|copy| queue.room_for(copy.len()));
        let copy = copy.filter(|_| room.is_some()).map(Bytes::copy_from_slice);
        let body = SeenBody { hasher: seen.writer.clone(), copy, _room: room };
        on_end(seen.is_whole.then_some(body), seen.bytes);
    })
}

impl Drop for Recording {
    fn drop(&mut self) {
        let mut line = std::mem::take(&mut self.line);
        if self.response.is_none() {
            line.us = line::now().saturating_sub(line.at);
        }
        self.recorder.queue(Message::Exchange(Box::new(SeenExchange {
            line,
            route: self.route.clone(),
            request: self.request.clone(),
            has_body: self.sent.is_some(),
            sent: self.sent.as_ref().and_then(|slot| slot.lock().take()),
            response: self.response.take().unwrap_or_default(),
            reply: self.reply.take(),
        })));
    }
}
