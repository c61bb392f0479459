//! A request's last step: from the cache's answer or a problem to the response that leaves.

use axum::body::Body;
use http::Response;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, HeaderName, HeaderValue};
use http_body::Body as _;

use super::Pipeline;
use super::links::PublicAddress;
use crate::cache::{CacheResponse, LiveRoute};
use crate::config::file::Scope;
use crate::metrics::RouteMeter;
use crate::policy::{CacheStatus, ForwardDetail, fields, make_private};
use crate::service::problem::Problem;

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// A response extension: herdgate has made this reply, and not the origin.
#[derive(Clone)]
pub struct OwnReply;

impl Pipeline {
    /// For a request that has no route.
    pub fn refuse(&self, problem: &Problem) -> Response<Body> {
        let mut response = refusal(problem, &self.unrouted);
        response.extensions_mut().insert(OwnReply);
        response
    }

    pub(in crate::service) fn respond(
        &self,
        served: Result<CacheResponse, Problem>,
        route: &LiveRoute,
        public: &PublicAddress,
    ) -> Response<Body> {
        let is_substitute = served.as_ref().map_or(true, CacheResponse::is_substitute);
        let mut response = match served {
            Ok(CacheResponse { result: Ok(mut response), status, degraded }) => {
                self.map_links(response.headers_mut(), route, public);
                counted(response, status, degraded, &route.meter)
            }
            Ok(CacheResponse { result: Err(error), status, degraded }) => {
                let problem = Problem::from(error);
                route.meter.count_problem(problem.code);
                let status = status.or_detail(ForwardDetail::Problem(problem.code));
                counted(problem.response(), status, degraded, &route.meter)
            }
            Err(problem) => refusal(&problem, &route.meter),
        };
        edit_headers(&mut response, is_substitute, route);
        if is_substitute || !route.settings.parts.is_empty() {
            response.extensions_mut().insert(OwnReply);
        }
        response
    }
}

fn refusal(problem: &Problem, meter: &RouteMeter) -> Response<Body> {
    meter.count_problem(problem.code);
    let status = CacheStatus::Refused { detail: problem.code };
    counted(problem.response(), status, problem.degraded, meter)
}

fn counted(
    mut response: Response<Body>,
    status: CacheStatus,
    degraded: bool,
    meter: &RouteMeter,
) -> Response<Body> {
    meter.count_reply(response.status(), &status, degraded);
    add_cache_status(&mut response, &status, degraded);
    response
}

pub(super) fn add_cache_status(
    response: &mut Response<Body>,
    status: &CacheStatus,
    degraded: bool,
) {
    if let Some(value) = status.value(degraded) {
        response.headers_mut().append(CACHE_STATUS, value);
    }
}

/// Applies the route's `response_headers`, which must not offer one user's reply to others.
pub(super) fn edit_headers(response: &mut Response<Body>, is_substitute: bool, route: &LiveRoute) {
    let is_page = !route.settings.parts.is_empty();
    let page_says = |directive: &[u8]| {
        is_page && fields::list(response.headers(), CACHE_CONTROL).any(|said| said == directive)
    };
    let is_private = route.settings.scope == Scope::User || page_says(b"private");
    let no_store = is_substitute || page_says(b"no-store");

    route.settings.response_headers.apply(response.headers_mut());
    if no_store {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    } else if is_private {
        make_private(response.headers_mut());
    }
}

/// For HEAD. Keeps the length that a GET would have had, where that is known.
pub fn drop_body(response: &mut Response<Body>) {
    let body = std::mem::take(response.body_mut());
    if let Some(length @ 1..) = body.size_hint().exact() {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    }
}
