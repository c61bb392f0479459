//! One request, from its head to its response.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{CONTENT_LENGTH, HeaderName};
use http::{Method, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;

use super::{Problem, Runtime};
use crate::cache::{LiveRoute, Read, Served};
use crate::metrics::RouteMeter;
use crate::origin::{CDN_LOOP, Fault, Paced};
use crate::policy::{CacheStatus, Forward, Forwarded, Reason, fields};
use crate::route::{Peer, Request, key_read};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// The longest silence within a request body.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);

impl Runtime {
    pub async fn handle(&self, request: http::Request<Incoming>, peer: Peer) -> Response<Body> {
        let (head, body) = request.into_parts();
        let head_only = head.method == Method::HEAD;
        let mut response = match self.route(head, peer) {
            Ok((route, request)) => match self.serve(route, request, body).await {
                Ok(served) => respond(served, &route.meter),
                Err(problem) => refuse(problem, &route.meter),
            },
            Err(problem) => refuse(problem, &self.unrouted),
        };
        if head_only {
            drop_body(&mut response);
        }
        response
    }

    fn route(
        &self,
        head: http::request::Parts,
        peer: Peer,
    ) -> Result<(&Arc<LiveRoute>, Request), Problem> {
        if head.method == Method::CONNECT {
            return Err(Problem::new(
                StatusCode::NOT_IMPLEMENTED,
                "connect",
                "This is not a forward proxy.",
            ));
        }
        let trusted =
            self.settings.server.trusted_proxies.iter().any(|network| network.0.contains(&peer.ip));
        let request = Request::new(head, peer, trusted)?;
        let index = self.settings.routes.find(request.target.host_name(), request.target.path());
        let no_route =
            || Problem::new(StatusCode::NOT_FOUND, "no-route", "No route matches this request.");
        Ok((index.and_then(|index| self.routes.get(index)).ok_or_else(no_route)?, request))
    }

    async fn serve(
        &self,
        route: &Arc<LiveRoute>,
        mut request: Request,
        body: Incoming,
    ) -> Result<Served, Problem> {
        // Otherwise it would wait for the lease that it holds itself.
        let own_name = self.cache.fleet.name.as_bytes();
        if fields::list(&request.headers, CDN_LOOP).any(|hop| fields::bare(hop) == own_name) {
            let detail = "This request has been here before. If the upstream is another herdgate fleet, give each its own redis.namespace.";
            return Err(Problem::new(StatusCode::LOOP_DETECTED, "loop", detail));
        }
        let forwarded = match request.method {
            Method::GET | Method::HEAD if !body.is_end_stream() => {
                Forwarded::bypass(Reason::RequestBody)
            }
            Method::GET | Method::HEAD => match key_read(&route.settings, &mut request) {
                Ok(keyed) => {
                    return Ok(self.cache.read(Read::new(route.clone(), request, keyed)).await);
                }
                Err(reason) => Forwarded::bypass(reason),
            },
            _ => Forwarded::because(Forward::Method),
        };
        let limit = self.settings.server.max_request_body.0;
        if body.size_hint().lower() > limit {
            return Err(Fault::UploadTooLarge.into());
        }
        let body = Body::new(Paced::upload(body, UPLOAD_PATIENCE, limit));
        Ok(if request.method.is_safe() {
            self.cache.forward(route, request, body, forwarded).await
        } else {
            self.cache.write(route.clone(), request, body).await
        })
    }
}

fn respond(Served { answer, mut status }: Served, meter: &RouteMeter) -> Response<Body> {
    let response = answer.unwrap_or_else(|trouble| {
        let problem = Problem::from(trouble);
        if let CacheStatus::Forwarded(forwarded) = &mut status {
            forwarded.detail.get_or_insert(problem.name);
        }
        problem.response()
    });
    with_status(response, status, meter)
}

fn refuse(problem: Problem, meter: &RouteMeter) -> Response<Body> {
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
fn drop_body(response: &mut Response<Body>) {
    let body = std::mem::take(response.body_mut());
    if let Some(length @ 1..) = body.size_hint().exact() {
        response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
    }
}
