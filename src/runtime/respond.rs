//! The last touches to every response.

use axum::body::Body;
use http::Response;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, HeaderName, HeaderValue};
use http_body::Body as _;

use super::Problem;
use crate::cache::{LiveRoute, Served};
use crate::config::file::Scope;
use crate::metrics::RouteMeter;
use crate::policy::{CacheStatus, make_private};

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub fn on_route(served: Result<Served, Problem>, route: &LiveRoute) -> Response<Body> {
    let is_ours = served.as_ref().map_or(true, Served::is_substitute);
    let mut response = match served {
        Err(problem) => refusal(&problem, &route.meter),
        Ok(Served { answer: Ok(response), status }) => with_status(response, status, &route.meter),
        Ok(Served { answer: Err(trouble), status }) => {
            let problem = Problem::from(trouble);
            route.meter.count_problem(problem.name);
            with_status(problem.response(), status.or_detail(problem.name), &route.meter)
        }
    };
    route.settings.response_headers.apply(response.headers_mut());
    if is_ours {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    } else if route.settings.scope == Scope::User {
        make_private(response.headers_mut());
    }
    response
}

pub fn refusal(problem: &Problem, meter: &RouteMeter) -> Response<Body> {
    meter.count_problem(problem.name);
    with_status(problem.response(), CacheStatus::Refused { detail: problem.name }, meter)
}

fn with_status(
    mut response: Response<Body>,
    status: CacheStatus,
    meter: &RouteMeter,
) -> Response<Body> {
    meter.count(&status);
    if let Ok(value) = status.text().try_into() {
        response.headers_mut().append(CACHE_STATUS, value);
    }
    response
}

/// Keeps the length that a GET would have had, where that is known.
pub fn drop_body(response: &mut Response<Body>) {
    let body = std::mem::take(response.body_mut());
    if let Some(length @ 1..) = body.size_hint().exact() {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    }
}
