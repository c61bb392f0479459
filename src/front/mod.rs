//! The proxy's front end: an axum `Router` whose layers make a proxy of the cache.
//!
//! Each layer has one concern and one file. To add one, list it in `router`. If it can change the
//! reply to a hit, `try_hit` must call it too, or leave such requests to the router.

mod access_log;
mod body_limit;
mod closing;
mod empty_body;
mod proxy_headers;
mod purge_method;
mod try_hit;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::middleware::from_fn;
use axum::routing::future::RouteFuture;
use http::Request;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use tower::{Service, ServiceBuilder};

pub use try_hit::try_hit;

use crate::route::Peer;
use crate::service::{Arrival, Instance, PipelineService, own_cors, request_span};
use crate::trace;

/// A request passes the layers from top to bottom, and its response from bottom to top.
///
/// Configured paths stay out of the `Router`, which panics on some and matches the raw path.
fn router() -> Router {
    let service = ServiceBuilder::new()
        .map_response(empty_body::hide_length)
        .layer(from_fn(request_span))
        .layer(from_fn(access_log::layer))
        .layer(from_fn(closing::layer))
        .layer(from_fn(own_cors))
        .layer(from_fn(purge_method::layer))
        .layer(from_fn(proxy_headers::layer))
        .layer(from_fn(body_limit::layer))
        .map_request(drop_router_extensions)
        .service(PipelineService);
    Router::new().fallback_service(service)
}

/// What the proxy's listener hands its requests to.
#[derive(Clone)]
pub struct Front {
    instance: Arc<Instance>,
    router: Router,
}

impl Front {
    pub fn new(instance: Arc<Instance>) -> Self {
        Self { instance, router: router() }
    }

    pub fn call(&self, mut request: Request<Incoming>, peer: Peer) -> RouteFuture<Infallible> {
        let arrival = Arrival::new(self.instance.pipeline.load_full(), peer, request.method());
        trace::adopt(&arrival.span, request.method(), request.headers());
        request.extensions_mut().insert(arrival);
        self.router.clone().call(request)
    }
}

/// The cache clones a request's extensions with it, and has no use for the `Router`'s.
fn drop_router_extensions(mut request: Request<Body>) -> Request<Body> {
    let extensions = request.extensions_mut();
    let arrival = extensions.remove::<Arrival>();
    let upgrade = extensions.remove::<OnUpgrade>();
    extensions.clear();
    if let Some(arrival) = arrival {
        extensions.insert(arrival);
    }
    if let Some(upgrade) = upgrade {
        extensions.insert(upgrade);
    }
    request
}
