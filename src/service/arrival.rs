//! A request's way into the pipeline: what it carries through the layers, and the service at their end.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use axum::Extension;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::future::BoxFuture;
use http::Method;
use http::request::Parts;
use tower::Service;
use tracing::field::Empty;
use tracing::{Instrument, Span, debug_span};

use super::pipeline::{Pipeline, Routed, drop_body};
use super::problem::Problem;
use crate::origin::OriginError;
use crate::route::Peer;
use crate::trace;

/// A request extension. The proxy's `Front` and the library's `CacheService` add it.
#[derive(Clone)]
pub struct Arrival {
    /// The request keeps this configuration, also through a reload.
    pub pipeline: Arc<Pipeline>,
    pub peer: Peer,
    pub span: Span,
    /// For the access log, which needs the name even if no response comes.
    pub route_name: Option<Arc<OnceLock<String>>>,
}

impl Arrival {
    pub fn new(pipeline: Arc<Pipeline>, peer: Peer, method: &Method) -> Self {
        // Paths and queries stay out of it, since they may hold credentials.
        let span = debug_span!("request", otel.kind = "server", %method, route = Empty);
        Self { pipeline, peer, span, route_name: None }
    }

    /// The steps of a request: route, serve, respond.
    pub async fn handle(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let is_head = head.method == Method::HEAD;
        let mut response = match self.route(head) {
            Ok(Routed { route, request, public, upgrade }) => {
                let served = self.pipeline.serve(route, request, body, upgrade).await;
                self.pipeline.respond(served, route, &public)
            }
            Err(problem) => self.pipeline.refuse(&problem),
        };
        if is_head {
            drop_body(&mut response);
        }
        response
    }

    /// For a layer's refusal that should count for the request's route.
    #[cfg(feature = "cli")]
    pub fn refuse_on_its_route(&self, head: Parts, problem: Problem) -> Response {
        match self.route(head) {
            Ok(routed) => self.pipeline.respond(Err(problem), routed.route, &routed.public),
            Err(no_route) => self.pipeline.refuse(&no_route),
        }
    }

    fn route(&self, head: Parts) -> Result<Routed<'_>, Problem> {
        let routed = self.pipeline.route(head, self.peer, self.pipeline.trusts(self.peer))?;
        let name = &routed.route.settings.name;
        trace::note_route(&self.span, &routed.request.method, name);
        if let Some(route_name) = &self.route_name {
            route_name.get_or_init(|| name.clone());
        }
        Ok(routed)
    }
}

/// The cache itself. It is the innermost service, in the proxy and in `CacheLayer`.
#[derive(Clone, Copy)]
pub struct PipelineService;

impl Service<Request> for PipelineService {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let arrival = request.extensions_mut().remove::<Arrival>();
        Box::pin(async move {
            Ok(match arrival {
                Some(arrival) => arrival.handle(request).await,
                None => Problem::from(OriginError::Internal).response(),
            })
        })
    }
}

/// A layer that runs all below it in the request's span.
pub async fn request_span(
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Response {
    let response = next.run(request).instrument(arrival.span.clone()).await;
    trace::note_response(&arrival.span, &response);
    response
}
