//! One request's line, from the moment that it leaves for the origin.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::body::Body;
use futures_util::StreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, IF_MODIFIED_SINCE, IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body as _;

use super::digester::text_of;
use super::line::{self, JournalExchange};
use super::recorder::Recorder;
use crate::body::{self, BodyReading, Tee};
use crate::config::Route;
use crate::origin::{OriginError, OriginRequest};
use crate::pattern::BodySide;
use crate::policy::graphql::{self, Operation};
use crate::policy::{fields, validators};
use crate::purge::Effect;
use crate::route::{BodyValues, Claims, Request, credentials};

/// Larger JSON bodies are compared only as a whole.
const MAX_COMPARED: usize = 256 << 10;

/// Limits how much is read of a body that is needed only for its digest.
const MAX_DRAINED_PIECES: usize = 4096;

/// The line is queued when this is dropped, so that a write whose outcome is unknown has one too.
pub struct Recording {
    recorder: Arc<Recorder>,
    route: Arc<Route>,
    /// As the client sent it.
    pub request: Request,
    exchange: JournalExchange,
    sent: Arc<OnceLock<SentFacts>>,
    /// The reply's headers, once it has come.
    response: Option<HeaderMap>,
    json: Option<Vec<u8>>,
}

/// What is known of the request's body once it has been sent.
struct SentFacts {
    digest: String,
    may_mutate: bool,
    values: BodyValues,
}

impl Recording {
    pub fn begin(recorder: &Arc<Recorder>, outgoing: &mut OriginRequest) -> Self {
        let request = outgoing.head.clone();
        let sent = Arc::new(OnceLock::new());
        // As the cache would, ask for a whole body that can be compared.
        outgoing.head.headers.remove(ACCEPT_ENCODING);
        if request.method == Method::GET {
            fields::remove_where(&mut outgoing.head.headers, |name| {
                name == IF_NONE_MATCH || name == IF_MODIFIED_SINCE
            });
        }
        let mut values = BodyValues::default();
        if !outgoing.body.is_end_stream() {
            watch_upload(recorder, outgoing, sent.clone());
        } else if request.is_write_on(&outgoing.route) {
            values = body::no_fields();
        }
        let expiry = credentials::expiry(&outgoing.route, &request);
        let exchange = JournalExchange {
            at: line::now(),
            expired: expiry.is_some_and(|expiry| expiry <= SystemTime::now()),
            status: StatusCode::BAD_GATEWAY.as_u16(),
            values,
            ..JournalExchange::default()
        };
        let recorder = recorder.clone();
        let route = outgoing.route.clone();
        Self { recorder, route, request, exchange, sent, response: None, json: None }
    }

    pub fn fail(mut self, error: OriginError) {
        if !error.may_have_reached_origin() {
            self.exchange.status = StatusCode::SERVICE_UNAVAILABLE.as_u16();
        }
    }

    /// `locations` are the paths that the response names.
    pub fn follow(mut self, response: Response<Body>, locations: Vec<String>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        self.exchange.us = line::now().saturating_sub(self.exchange.at);
        self.exchange.status = head.status.as_u16();
        self.exchange.locations = locations;
        self.response = Some(head.headers.clone());

        let is_get = self.request.method == Method::GET;
        let is_not_modified = is_get
            && head.status == StatusCode::OK
            && !fields::is_event_stream(&head.headers)
            && validators::is_not_modified(&self.request.headers, &head.headers);
        let shows_resource =
            self.request.method != Method::HEAD && head.status != StatusCode::PARTIAL_CONTENT;
        let is_json = is_get && fields::media_type(&head.headers).ends_with(b"json");
        let mut hasher = self.recorder.digester.hasher();
        // Two redirects may differ in nothing but their `Location`.
        hasher.update(&fields::joined(&head.headers, LOCATION, ","));
        let reading = self.reading_of_reply(head.status, &head.headers);
        let max_copied = if is_json || reading.is_some() { MAX_COMPARED } else { 0 };
        let memory = self.recorder.memory.clone();
        let mut body = Tee::around(body, hasher, (max_copied, &memory), move |seen| {
            let mut recording = self;
            recording.exchange.bytes = seen.bytes;
            if seen.is_whole && shows_resource {
                recording.exchange.body = Some(text_of(&seen.writer));
                let Some(copy) = &seen.copy else { return };
                if let Some(reading) = reading {
                    let found = reading.read_here(copy, &recording.recorder.memory).found;
                    recording.exchange.values.found = found;
                }
                recording.json = is_json.then(|| copy.to_vec());
            }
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

    fn reading_of_reply(&self, status: StatusCode, headers: &HeaderMap) -> Option<BodyReading> {
        if !self.request.is_write_on(&self.route) {
            return BodyReading::for_tags(status, headers, &self.route);
        }
        let reading =
            BodyReading::of_reply(headers, self.route.invalidates.queries(BodySide::Reply));
        reading.filter(|_| Effect::reply_names_what_changed(status))
    }
}

fn watch_upload(recorder: &Recorder, outgoing: &mut OriginRequest, sent: Arc<OnceLock<SentFacts>>) {
    let OriginRequest { route, head, body, .. } = outgoing;
    let is_post = head.method == Method::POST;
    let query = head.target.query().unwrap_or_default().to_owned();
    let reading = BodyReading::of_sent(&head.headers, route.invalidates.queries(BodySide::Sent));
    // It is read on the request's thread, and a small body may decode to a large one.
    let reading = reading.filter(|_| !head.headers.contains_key(CONTENT_ENCODING));
    let max_copied = if is_post || reading.is_some() { MAX_COMPARED } else { 0 };
    let memory = recorder.memory.clone();
    let hasher = recorder.digester.hasher();
    *body =
        Tee::around(std::mem::take(body), hasher, (max_copied, &recorder.memory), move |seen| {
            let copy = seen.copy.as_deref();
            let mutates = |body| graphql::in_body(&query, body) >= Some(Operation::Unknown);
            // A POST that was too large to copy may hold a mutation too.
            let may_mutate = is_post && copy.is_none_or(mutates);
            let values = match (reading, copy) {
                (Some(reading), Some(copy)) if seen.is_whole => reading.read_here(copy, &memory),
                _ => BodyValues::default(),
            };
            sent.get_or_init(|| SentFacts { digest: text_of(&seen.writer), may_mutate, values });
        });
}

impl Drop for Recording {
    fn drop(&mut self) {
        let mut exchange = std::mem::take(&mut self.exchange);
        let json = self.json.take();
        let Self { recorder, route, request, .. } = &*self;
        let digester = &recorder.digester;
        if self.response.is_none() {
            exchange.us = line::now().saturating_sub(exchange.at);
        }
        let sent = self.sent.get();
        if let Some(SentFacts { values, .. }) = sent {
            exchange.values.fields.clone_from(&values.fields);
            exchange.values.found.extend(values.found.clone());
        }
        let no_headers = HeaderMap::new();
        let response = self.response.as_ref().unwrap_or(&no_headers);
        let claims = request.extensions.get::<Arc<Claims>>().map(Arc::as_ref);
        let hide = |url: &str| digester.url(url, route, request);
        let exchange = JournalExchange {
            method: request.method.to_string(),
            host: request.target.host().to_str().unwrap_or_default().into(),
            url: hide(request.target.resource().as_str()),
            headers: digester.request_headers(route, &request.headers, response),
            sent: sent.map(|sent| sent.digest.clone()),
            mutates: sent.is_some_and(|sent| sent.may_mutate),
            claims: digester.claims(route, request, claims),
            reply: digester.response_headers(route, response),
            locations: exchange.locations.iter().map(|path| hide(path)).collect(),
            values: digester.body_values(exchange.values, route, request),
            ..exchange
        };
        recorder.queue(exchange, json);
    }
}
