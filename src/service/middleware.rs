//! Makes a tower layer of an `async fn(request, next)`.
//!
//! axum's `from_fn` does the same, but boxes each call several times. With our layers that made a
//! pass-through a third dearer.

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::NeverError;
use tower::{Service, ServiceExt};

use super::Arrival;

/// The layers below, and the cache at their end.
pub trait Next:
    Service<Box<Arrival>, Response = Response, Error = Infallible, Future: Send + 'static>
    + Copy
    + Send
    + Sync
    + 'static
{
    fn run(self, arrival: Box<Arrival>) -> impl Future<Output = Response> + Send + 'static {
        self.oneshot(arrival).map(|Ok(response)| response)
    }
}

impl<S> Next for S where
    S: Service<Box<Arrival>, Response = Response, Error = Infallible, Future: Send + 'static>
        + Copy
        + Send
        + Sync
        + 'static
{
}

/// For `ServiceBuilder::layer`.
#[derive(Clone, Copy)]
pub struct Middleware<F>(pub F);

#[derive(Clone, Copy)]
pub struct MiddlewareService<F, S> {
    function: F,
    next: S,
}

impl<F, S, Answer> tower::Layer<S> for Middleware<F>
where
    F: Fn(Box<Arrival>, S) -> Answer + Copy,
{
    type Service = MiddlewareService<F, S>;

    fn layer(&self, next: S) -> Self::Service {
        MiddlewareService { function: self.0, next }
    }
}

impl<F, S, Answer> Service<Box<Arrival>> for MiddlewareService<F, S>
where
    F: Fn(Box<Arrival>, S) -> Answer,
    S: Copy,
    Answer: Future<Output = Response>,
{
    type Response = Response;
    type Error = Infallible;
    type Future = NeverError<Answer>;

    /// `Next::run` waits for the service below.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, arrival: Box<Arrival>) -> Self::Future {
        (self.function)(arrival, self.next).never_error()
    }
}
