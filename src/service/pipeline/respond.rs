//! The last touches to every response.

use axum::body::Body;
use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_LENGTH, HeaderName, HeaderValue};
use http::{Method, Response, StatusCode, Version};
use http_body::Body as _;
use tracing::Span;

use super::access_log::AccessLogLine;
use super::cors::Cors;
use super::links::PublicAddress;
use super::{Pipeline, Problem};
use crate::cache::{CacheResponse, LiveRoute, PackedHead};
use crate::config::Route;
use crate::config::file::Scope;
use crate::metrics::RouteMeter;
use crate::policy::{CacheStatus, ForwardDetail, fields, make_private};
use crate::trace;

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// What is still needed of a request when its response is ready.
pub struct Finisher {
    span: Span,
    line: Option<Box<AccessLogLine>>,
    cors: Option<Box<Cors>>,
    public: Option<PublicAddress>,
    head_only: bool,
    is_http1: bool,
    is_packed: bool,
}

impl Finisher {
    pub fn new(
        line: Option<Box<AccessLogLine>>,
        span: Span,
        head: &http::request::Parts,
        pipeline: &Pipeline,
    ) -> Self {
        Self {
            line,
            span,
            cors: Cors::of(head, &pipeline.settings.server.cors_origins),
            public: None,
            head_only: head.method == Method::HEAD,
            is_http1: head.version < Version::HTTP_2,
            is_packed: false,
        }
    }

    pub fn note_route(&mut self, route: &LiveRoute, public: PublicAddress) {
        self.public = Some(public);
        if let Some(line) = &mut self.line {
            line.route.clone_from(&route.settings.name);
        }
    }

    /// Takes a hit's headers out as they are, if no later step would read or change them.
    pub fn take_final_headers(
        &mut self,
        served: &mut CacheResponse,
        route: &Route,
    ) -> Option<PackedHead> {
        let is_left_alone = route.response_headers.names().next().is_none()
            && served.result.as_ref().is_ok_and(|response| response.status() == StatusCode::OK);
        let is_private = route.scope == Scope::User;
        let packed = served.packed.take_if(|PackedHead { stored, .. }| {
            is_left_alone && stored.is_final() && stored.is_private() == is_private
        });
        self.is_packed = packed.is_some();
        packed
    }

    /// For a request that got as far as no route.
    pub fn answer(
        self,
        own: Result<Response<Body>, Problem>,
        pipeline: &Pipeline,
    ) -> Response<Body> {
        self.finish(own.unwrap_or_else(|problem| pipeline.refuse(problem)), true, pipeline)
    }

    pub fn respond(
        self,
        mut served: Result<CacheResponse, Problem>,
        route: &LiveRoute,
        pipeline: &Pipeline,
    ) -> Response<Body> {
        served.iter_mut().for_each(CacheResponse::unpack);
        let is_substitute = served.as_ref().map_or(true, CacheResponse::is_substitute);
        if let (Ok(CacheResponse { result: Ok(response), .. }), Some(public)) =
            (&mut served, &self.public)
        {
            pipeline.map_links(response.headers_mut(), route, public);
        }
        let is_ours = is_substitute || !route.settings.parts.is_empty();
        let mut response = counted(served, route);
        if !self.is_packed {
            edit_headers(&mut response, is_substitute, route);
        }
        self.finish(response, is_ours, pipeline)
    }

    fn finish(
        self,
        mut response: Response<Body>,
        is_ours: bool,
        pipeline: &Pipeline,
    ) -> Response<Body> {
        if is_ours && !pipeline.settings.server.cors_origins.is_empty() {
            Cors::announce(&mut response);
            self.cors.into_iter().for_each(|cors| cors.allow(&mut response));
        }
        if self.head_only {
            drop_body(&mut response);
        }
        if self.is_http1 && pipeline.environment.is_stopping() {
            response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
        }
        trace::note_response(&self.span, &response);
        if let Some(line) = self.line {
            line.end(&response);
        }
        response
    }
}

fn counted(served: Result<CacheResponse, Problem>, route: &LiveRoute) -> Response<Body> {
    match served {
        Err(problem) => refusal(&problem, &route.meter),
        Ok(CacheResponse { result: Ok(response), status, degraded, .. }) => {
            with_status(response, status, degraded, &route.meter)
        }
        Ok(CacheResponse { result: Err(error), status, degraded, .. }) => {
            let problem = Problem::from(error);
            route.meter.count_problem(problem.code);
            with_status(
                problem.response(),
                status.or_detail(ForwardDetail::Problem(problem.code)),
                degraded,
                &route.meter,
            )
        }
    }
}

fn edit_headers(response: &mut Response<Body>, is_substitute: bool, route: &LiveRoute) {
    // The operator's `Cache-Control` must not offer one user's page to others.
    let page_says = |directive: &[u8]| {
        !route.settings.parts.is_empty()
            && fields::list(response.headers(), CACHE_CONTROL).any(|said| said == directive)
    };
    let (is_private, no_store) =
        (route.settings.scope == Scope::User || page_says(b"private"), page_says(b"no-store"));
    route.settings.response_headers.apply(response.headers_mut());
    if is_substitute || no_store {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    } else if is_private {
        make_private(response.headers_mut());
    }
}

pub fn refusal(problem: &Problem, meter: &RouteMeter) -> Response<Body> {
    meter.count_problem(problem.code);
    with_status(
        problem.response(),
        CacheStatus::Refused { detail: problem.code },
        problem.degraded,
        meter,
    )
}

fn with_status(
    mut response: Response<Body>,
    status: CacheStatus,
    degraded: bool,
    meter: &RouteMeter,
) -> Response<Body> {
    meter.count_reply(response.status(), &status, degraded);
    if let Some(value) = status.value(degraded) {
        response.headers_mut().append(CACHE_STATUS, value);
    }
    response
}

/// Keeps the length that a GET would have had, where that is known.
fn drop_body(response: &mut Response<Body>) {
    let body = std::mem::take(response.body_mut());
    if let Some(length @ 1..) = body.size_hint().exact() {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    }
}
