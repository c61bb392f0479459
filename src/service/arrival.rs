//! A request's way into the pipeline: what passes through the layers, and the service at their end.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, Version};
use tower::Service;
use tracing::field::Empty;
use tracing::{Instrument, Span, debug_span};

use super::client_link::ClientLink;
use super::middleware::Next;
use super::pipeline::{Pipeline, Routed, drop_body};
use super::problem::Problem;
use crate::boxed::boxed;
use crate::route::Peer;
use crate::trace;

/// A request, as one layer hands it to the next. It is boxed, so that this moves only a pointer.
pub struct Arrival {
    pub head: Parts,
    pub body: Body,
    /// The request keeps this configuration, also through a reload.
    pub pipeline: Arc<Pipeline>,
    pub peer: Peer,
    /// `None` in an application, whose connections are not ours.
    pub client: Option<Arc<ClientLink>>,
    pub span: Span,
    /// For the access log, which needs the name even if no response comes.
    pub route_name: Option<Arc<OnceLock<String>>>,
}

impl Arrival {
    pub fn new(request: Request, pipeline: Arc<Pipeline>, peer: Peer) -> Box<Self> {
        let (head, body) = request.into_parts();
        let method = &head.method;
        // Paths and queries stay out of it, since they may hold credentials.
        let span = debug_span!("request", otel.kind = "server", %method, route = Empty);
        Box::new(Self { head, body, pipeline, peer, client: None, span, route_name: None })
    }

    /// The steps of a request: route, serve, respond.
    pub async fn handle(self: Box<Self>) -> Response {
        let Self { head, body, pipeline, peer, client, span, route_name } = *self;
        let is_head = head.method == Method::HEAD;
        let is_http2 = head.version == Version::HTTP_2;
        let mut response = match route(&pipeline, head, peer, &span, route_name) {
            Ok(Routed { route, request, public, upgrade }) => {
                let is_read = request.method.is_safe() && !request.is_write_on(&route.settings);
                if is_read && let Some(client) = &client {
                    client.note_read(route);
                }
                let mut served = pipeline.serve(route, request, body, upgrade).await;
                if is_http2
                    && !is_head
                    && let Some(client) = &client
                    && let Ok(response) = &mut served
                {
                    client.backlog.admit(response, is_read, &pipeline.cache.memory).await;
                }
                pipeline.respond(served, route, &public)
            }
            Err(problem) => pipeline.refuse(&problem),
        };
        if is_head {
            drop_body(&mut response);
        }
        response
    }

    /// For a layer's refusal that should count for the request's route.
    #[cfg(feature = "cli")]
    pub fn refuse_on_its_route(self, problem: Problem) -> Response {
        let pipeline = &self.pipeline;
        match route(pipeline, self.head, self.peer, &self.span, self.route_name) {
            Ok(routed) => pipeline.respond(Err(problem), routed.route, &routed.public),
            Err(no_route) => pipeline.refuse(&no_route),
        }
    }
}

/// Finds the route, and tells its name to the span and the access log.
fn route<'a>(
    pipeline: &'a Pipeline,
    head: Parts,
    peer: Peer,
    span: &Span,
    route_name: Option<Arc<OnceLock<String>>>,
) -> Result<Routed<'a>, Problem> {
    let routed = pipeline.route(head, peer, pipeline.trusts(peer))?;
    let name = &routed.route.settings.name;
    trace::note_route(span, &routed.request.method, name, routed.route.settings.template());
    if let Some(route_name) = route_name {
        route_name.get_or_init(|| name.clone());
    }
    Ok(routed)
}

/// The cache itself. It is the innermost service, in the proxy and in `CacheLayer`.
#[derive(Clone, Copy)]
pub struct PipelineService;

impl Service<Box<Arrival>> for PipelineService {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, arrival: Box<Arrival>) -> Self::Future {
        boxed(|| async move { Ok(arrival.handle().await) })
    }
}

/// A layer that runs all below it in the request's span.
pub async fn request_span(arrival: Box<Arrival>, next: impl Next) -> Response {
    let span = arrival.span.clone();
    let response = next.run(arrival).instrument(span.clone()).await;
    trace::note_response(&span, &response);
    response
}
