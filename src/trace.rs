//! Joins herdgate's spans to those of its callers and origins (W3C Trace Context).
//!
//! While a span is off, each function here costs one comparison.

pub use exported::*;

#[cfg(feature = "cli")]
mod exported {
    use http::request::Parts;
    use http::{HeaderMap, Method, Response, StatusCode};
    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::{Status, TraceContextExt};
    use opentelemetry_http::{HeaderExtractor, HeaderInjector};
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    /// The trace that the caller names.
    pub fn id_of_caller(headers: &HeaderMap) -> Option<String> {
        let id = headers.get("traceparent")?.to_str().ok()?.split('-').nth(1)?;
        (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
    }

    /// The trace that a span is exported in.
    pub fn id_of(span: &Span) -> Option<String> {
        if span.is_disabled() {
            return None;
        }
        let id = span.context().span().span_context().trace_id();
        (id != opentelemetry::TraceId::INVALID).then(|| id.to_string())
    }

    /// Makes a span that is not yet entered a child of the caller's.
    pub fn adopt(span: &Span, method: &Method, headers: &HeaderMap) {
        if !span.is_disabled() {
            let caller = TraceContextPropagator::new().extract(&HeaderExtractor(headers));
            span.set_parent(caller).ok();
            span.set_attribute("http.request.method", method.to_string());
        }
    }

    pub fn note_route(span: &Span, method: &Method, route: &str) {
        if !span.is_disabled() {
            span.record("route", route);
            span.set_attribute("http.route", route.to_owned());
            span.context().span().update_name(format!("{method} {route}"));
        }
    }

    /// Makes the origin's spans children of this one.
    pub fn pass_on(span: &Span, request: &mut Parts) {
        if !span.is_disabled() {
            let headers = &mut HeaderInjector(&mut request.headers);
            TraceContextPropagator::new().inject_context(&span.context(), headers);
        }
    }

    pub fn note_status(span: &Span, status: StatusCode) {
        if !span.is_disabled() {
            span.set_attribute("http.response.status_code", i64::from(status.as_u16()));
            if status.is_server_error() {
                span.set_status(Status::error(""));
            }
        }
    }

    pub fn note_response<B>(span: &Span, response: &Response<B>) {
        if !span.is_disabled() {
            note_status(span, response.status());
            let ours = response.headers().get_all("cache-status").iter().next_back();
            if let Some(Ok(ours)) = ours.map(|value| value.to_str()) {
                span.set_attribute("herdgate.cache_status", ours.to_owned());
            }
        }
    }
}

/// An application's own subscriber decides where its spans go.
#[cfg(not(feature = "cli"))]
mod exported {
    use http::{Method, Response};
    use tracing::Span;

    pub fn note_route(span: &Span, _: &Method, route: &str) {
        span.record("route", route);
    }

    pub fn note_response<B>(_: &Span, _: &Response<B>) {}
}
