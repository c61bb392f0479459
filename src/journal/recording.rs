//! One request's line, from the moment that it leaves for the origin.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::body::Body;
use futures_util::StreamExt;
use http::header::{ACCEPT_ENCODING, IF_MODIFIED_SINCE, IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body as _;

use super::digester::text_of;
use super::line::{self, JournalExchange};
use super::recorder::Recorder;
use super::tee::Tee;
use crate::config::Route;
use crate::origin::{OriginError, OriginRequest};
use crate::policy::graphql::{self, Operation};
use crate::policy::{fields, validators};
use crate::route::{Claims, Request, credentials};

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
    /// The digest of the request's body, and whether that may hold a mutation.
    sent: Arc<OnceLock<(String, bool)>>,
    /// The reply's headers, once it has come.
    response: Option<HeaderMap>,
    json: Option<Vec<u8>>,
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
        if !outgoing.body.is_end_stream() {
            let body = std::mem::take(&mut outgoing.body);
            let sent = sent.clone();
            let is_post = request.method == Method::POST;
            let query = request.target.query().map(String::from);
            let max_copied = if is_post { MAX_COMPARED } else { 0 };
            outgoing.body =
                Tee::around(body, recorder.digester.hasher(), max_copied, move |seen| {
                    let mutates = |body: &Vec<u8>| {
                        graphql::in_body(&query.unwrap_or_default(), body)
                            >= Some(Operation::Unknown)
                    };
                    // A POST that was too large to copy may hold a mutation too.
                    let may_mutate = is_post && seen.copy.as_ref().is_none_or(mutates);
                    sent.get_or_init(|| (text_of(&seen.hasher), may_mutate));
                });
        }
        let expiry = credentials::expiry(&outgoing.route, &request);
        let exchange = JournalExchange {
            at: line::now(),
            expired: expiry.is_some_and(|expiry| expiry <= SystemTime::now()),
            status: StatusCode::BAD_GATEWAY.as_u16(),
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
        let max_copied = if is_json { MAX_COMPARED } else { 0 };
        let mut body = Tee::around(body, hasher, max_copied, move |seen| {
            let mut recording = self;
            recording.exchange.bytes = seen.bytes;
            if seen.is_whole && shows_resource {
                recording.exchange.body = Some(text_of(&seen.hasher));
                recording.json = seen.copy.take();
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
        let no_headers = HeaderMap::new();
        let response = self.response.as_ref().unwrap_or(&no_headers);
        let claims = request.extensions.get::<Arc<Claims>>().map(Arc::as_ref);
        let hide = |url: &str| digester.url(url, route, request);
        let exchange = JournalExchange {
            method: request.method.to_string(),
            host: request.target.host().to_str().unwrap_or_default().into(),
            url: hide(request.target.resource().as_str()),
            headers: digester.request_headers(route, &request.headers, response),
            sent: self.sent.get().map(|(digest, _)| digest.clone()),
            mutates: self.sent.get().is_some_and(|(_, mutates)| *mutates),
            claims: digester.claims(route, request, claims),
            reply: digester.response_headers(route, response),
            locations: exchange.locations.iter().map(|path| hide(path)).collect(),
            ..exchange
        };
        recorder.queue(exchange, json);
    }
}
