//! A line for each request. Queries and headers are left out, since they may hold credentials.

use std::io::Write;
use std::net::IpAddr;
use std::time::SystemTime;

use axum::body::Body;
use http::header::{HOST, HeaderValue};
use http::{Method, Response};
use http_body::Body as _;
use serde_json::{Value, json};
use tracing_appender::non_blocking::NonBlocking;

use super::Pipeline;
use super::respond::CACHE_STATUS;
use crate::clock::Moment;
use crate::config::values::AccessLog;
use crate::origin::{REQUEST_ID, new_request_id};

/// By nginx's custom, for a client that left before its response.
const CLIENT_LEFT: u16 = 499;
const MAX_FIELD: usize = 1024;

/// Written when it is dropped. If the log's reader is too slow, the line is lost and counted.
pub struct AccessLogLine {
    out: NonBlocking,
    format: AccessLog,
    began: Moment,
    client: IpAddr,
    method: Method,
    host: String,
    path: String,
    id: String,
    trace_id: Option<String>,
    pub route: String,
    status: u16,
    bytes: Option<u64>,
    cache: String,
}

impl Pipeline {
    pub(super) fn begin_line(
        &self,
        head: &mut http::request::Parts,
        client: IpAddr,
        trace_id: Option<String>,
    ) -> Option<Box<AccessLogLine>> {
        let format =
            Some(self.settings.server.access_log).filter(|format| *format != AccessLog::Off)?;
        let host = head.uri.authority().map(|authority| authority.host().as_bytes());
        Some(Box::new(AccessLogLine {
            out: self.environment.access_log.clone()?,
            format,
            began: Moment::now(),
            client,
            method: head.method.clone(),
            host: text(
                host.or(head.headers.get(HOST).map(HeaderValue::as_bytes)).unwrap_or_default(),
            ),
            path: text(head.uri.path().as_bytes()),
            id: text(head.headers.entry(REQUEST_ID).or_insert_with(new_request_id).as_bytes()),
            trace_id: trace_id.or_else(|| crate::trace::id_of_caller(&head.headers)),
            route: "none".into(),
            status: CLIENT_LEFT,
            bytes: None,
            cache: String::new(),
        }))
    }
}

impl AccessLogLine {
    pub fn end(mut self, response: &Response<Body>) {
        let ours = response.headers().get_all(CACHE_STATUS).iter().next_back();
        self.cache = ours.map(|value| text(value.as_bytes())).unwrap_or_default();
        (self.status, self.bytes) =
            (response.status().as_u16(), response.body().size_hint().exact());
    }
}

impl Drop for AccessLogLine {
    fn drop(&mut self) {
        let Self { client, host, path, id, trace_id, route, status, bytes, cache, .. } = &*self;
        let (time, method) = (
            humantime::format_rfc3339_millis(SystemTime::now()),
            text(self.method.as_str().as_bytes()),
        );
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
