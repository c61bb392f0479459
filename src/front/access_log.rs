//! A line for each request. Queries and headers are left out, since they may hold credentials.

use std::io::Write;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::response::Response;
use http::Method;
use http::header::{HOST, HeaderValue};
use http::request::Parts;
use http_body::Body as _;
use serde_json::{Value, json};
use tracing_appender::non_blocking::NonBlocking;

use crate::clock::Moment;
use crate::config::values::AccessLog;
use crate::origin::{REQUEST_ID, new_request_id};
use crate::route::Peer;
use crate::service::{Arrival, CACHE_STATUS, Next, Pipeline};
use crate::trace;

/// By nginx's custom, for a client that left before its response.
const CLIENT_LEFT: u16 = 499;
const MAX_FIELD: usize = 1024;

pub async fn layer(mut arrival: Box<Arrival>, next: impl Next) -> Response {
    let Some(mut line) = LogLine::begin(&arrival.pipeline, &mut arrival.head, arrival.peer) else {
        return next.run(arrival).await;
    };
    if let Some(own_trace) = trace::id_of(&arrival.span) {
        line.trace_id = Some(own_trace);
    }
    let mut pending = PendingLine { line, route_name: Arc::default() };
    arrival.route_name = Some(pending.route_name.clone());
    let response = next.run(arrival).await;
    pending.line.note_response(&response);
    response
}

/// Written when it is dropped, so also if the client leaves before its response.
struct PendingLine {
    line: Box<LogLine>,
    route_name: Arc<OnceLock<String>>,
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        self.line.write(self.route_name.get().map_or("none", String::as_str));
    }
}

pub struct LogLine {
    out: NonBlocking,
    format: AccessLog,
    began: Moment,
    client: IpAddr,
    method: Method,
    host: String,
    path: String,
    id: String,
    trace_id: Option<String>,
    status: u16,
    bytes: Option<u64>,
    cache: String,
}

impl LogLine {
    /// `None` if the log is off. The request gets an id if it has none, so that the origin can log the same.
    pub fn begin(pipeline: &Pipeline, head: &mut Parts, peer: Peer) -> Option<Box<Self>> {
        let format = pipeline.settings.server.access_log;
        if format == AccessLog::Off {
            return None;
        }
        let host = match head.uri.authority() {
            Some(authority) => authority.host().as_bytes(),
            None => head.headers.get(HOST).map(HeaderValue::as_bytes).unwrap_or_default(),
        };
        Some(Box::new(Self {
            out: pipeline.environment.access_log.clone()?,
            format,
            began: Moment::now(),
            client: peer.ip,
            method: head.method.clone(),
            host: text(host),
            path: text(head.uri.path().as_bytes()),
            id: text(head.headers.entry(REQUEST_ID).or_insert_with(new_request_id).as_bytes()),
            trace_id: trace::id_of_caller(&head.headers),
            status: CLIENT_LEFT,
            bytes: None,
            cache: String::new(),
        }))
    }

    pub fn note_response(&mut self, response: &Response) {
        if let Some(ours) = response.headers().get_all(CACHE_STATUS).iter().next_back() {
            self.cache = text(ours.as_bytes());
        }
        self.status = response.status().as_u16();
        self.bytes =
            if self.method == Method::HEAD { Some(0) } else { response.body().size_hint().exact() };
    }

    /// If the log's reader is too slow, the line is lost and counted.
    pub fn write(&mut self, route: &str) {
        let Self { client, host, path, id, trace_id, status, bytes, cache, .. } = &*self;
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let method = text(self.method.as_str().as_bytes());
        let ms = Moment::now().since(self.began).as_micros() as f64 / 1000.0;
        let line = if self.format == AccessLog::Json {
            let mut line = json!({
                "time": time.to_string(), "client": client, "method": method, "host": host, "path": path,
                "status": status, "bytes": bytes, "ms": ms, "route": route, "cache": cache, "id": id,
            });
            if let Some(trace_id) = trace_id {
                line["trace_id"] = trace_id.as_str().into();
            }
            format!("{line}\n")
        } else {
            let bytes = Value::from(*bytes);
            let trace = trace_id.as_ref().map(|id| format!(" trace_id={id}")).unwrap_or_default();
            format!(
                "{time} {client} {method} {host:?} {path:?} {status} bytes={bytes} ms={ms} route={route:?} cache={cache:?} id={id:?}{trace}\n"
            )
        };
        self.out.write_all(line.as_bytes()).ok();
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_FIELD)]).into()
}
