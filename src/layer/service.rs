//! Hands an application's request to the pipeline.

use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::Body;
use axum::extract::ConnectInfo;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{HOST, HeaderValue};
use http::uri::Scheme;
use http::{Method, Request, Response};
use http_body::Body as _;
use tower::{Service, ServiceBuilder, ServiceExt};

use super::CacheLayer;
use crate::origin::{Application, InnerService};
use crate::route::Peer;
use crate::service::{
    Arrival, Middleware, PipelineService, own_cors, protocol_wanted, request_span,
};

/// A service with the cache in front of it. [`CacheLayer`] makes these.
#[derive(Clone)]
pub struct CacheService {
    cache: CacheLayer,
    inner: InnerService,
    wraps_router: bool,
}

/// Marks a request that has entered this cache, and keeps the cache running while its body is fetched.
#[derive(Clone)]
struct Inside(CacheLayer);

impl CacheService {
    pub(super) fn new(cache: CacheLayer, inner: InnerService, wraps_router: bool) -> Self {
        Self { cache, inner, wraps_router }
    }
}

impl<B> Service<Request<B>> for CacheService
where
    B: http_body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// Always ready, since a hit does not need the inner service. A fetch waits for that itself.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { cache, inner, wraps_router } = self.clone();
        let (mut head, body) = request.map(Body::new).into_parts();
        // The handler takes such a connection over, for which it needs the request as it came.
        let wants_connection = head.method == Method::CONNECT
            || (body.is_end_stream() && protocol_wanted(&head).is_some());
        // Applied twice, it would wait for the fetch that it is part of.
        let is_inside =
            head.extensions.get().is_some_and(|Inside(outer)| outer.is_one_with(&cache));
        if wants_connection || is_inside {
            return Box::pin(inner.oneshot(Request::from_parts(head, body)));
        }
        head.extensions.insert(Inside(cache.clone()));
        Application::attach(inner, wraps_router, &mut head);
        // A request that was made in the process, as in a test, need not name a host.
        head.headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
        let address = head.extensions.get::<ConnectInfo<SocketAddr>>();
        let peer = Peer {
            ip: address.map_or(Peer::UNKNOWN.ip, |address| address.ip().to_canonical()),
            tls: head.uri.scheme() == Some(&Scheme::HTTPS),
        };
        // It holds `cache`, so that dropping the service does not stop a request under way.
        Box::pin(async move {
            let pipeline = cache.instance.pipeline.load_full();
            let arrival = Arrival::new(Request::from_parts(head, body), pipeline, peer);
            let service = ServiceBuilder::new()
                .layer(Middleware(request_span))
                .layer(Middleware(own_cors))
                .service(PipelineService);
            service.oneshot(arrival).await
        })
    }
}

impl fmt::Debug for CacheService {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CacheService").finish_non_exhaustive()
    }
}
