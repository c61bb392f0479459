//! The pipeline as the proxy's listener calls it.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use tower::Service;

use super::Instance;
use super::ResponseFuture;
use crate::route::Peer;

/// Serves one client's connection, each request with the configuration that is then in force.
#[derive(Clone)]
pub struct ProxyService {
    pub instance: Arc<Instance>,
    pub peer: Peer,
}

/// On a reference, so that a request need not clone it.
impl<B> Service<Request<B>> for &ProxyService
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        self.instance.pipeline.load().handle(request, self.peer)
    }
}
