//! The service that `CacheLayer` wraps, as an origin.
//!
//! axum applies a layer to each handler separately, after routing. So there is no one service for the
//! whole application, and each request carries its own in its extensions.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use axum::body::Body;
use axum::extract::OriginalUri;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, HOST};
use http::uri::PathAndQuery;
use http::{Extensions, Method, Response, Uri};
use http_body::Body as _;
use tokio::time::timeout;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::headers::ensure_date;
use super::{OriginError, OriginRequest, Purpose, TimedBody};
use crate::clock::Moment;
use crate::pattern::normal;
use crate::policy::{fields, validators};
use crate::route::Request;

pub type InnerService = BoxCloneSyncService<http::Request<Body>, Response<Body>, Infallible>;

/// The handler that the application's router has chosen for one request.
#[derive(Clone)]
pub struct Application {
    service: InnerService,
    /// The URI that the handler expects. A nested router has removed its prefix.
    uri: Uri,
    /// True if the cache key, which is made from the client's normalised URL, also identifies `uri`.
    is_keyable: bool,
    /// The service does its own routing, so it can be asked for another path.
    is_router: bool,
}

impl Application {
    /// Puts the handler into the request, and gives the request the URL that its client sent.
    pub fn attach(service: InnerService, is_router: bool, head: &mut http::request::Parts) {
        let original = head.extensions.get::<OriginalUri>();
        // Only a router adds `OriginalUri`. Without it, routing has yet to happen.
        let is_router = is_router || original.is_none();
        let original = original.map_or(&head.uri, |original| &original.0);
        let is_normal = normal::path(original.path()).is_some_and(|path| path == original.path());
        // A middleware outside the layer may have rewritten the URL.
        let has_same_path = original.path().ends_with(head.uri.path()) || head.uri.path() == "/";
        let is_keyable = is_normal && has_same_path && original.query() == head.uri.query();
        let original = original.clone();
        let uri = std::mem::replace(&mut head.uri, original);
        head.extensions.insert(Self { service, uri, is_keyable, is_router });
    }

    /// Points a copy of a request's extensions at another path. A single handler would answer any
    /// path as if it were its own, so it is taken out, and the request then reaches nothing.
    pub fn redirect(extensions: &mut Extensions, path: &PathAndQuery) {
        extensions.remove::<OriginalUri>();
        if let Some(application) = extensions.remove::<Self>()
            && application.is_router
        {
            extensions.insert(Self { uri: path.clone().into(), ..application });
        }
    }

    /// Keys use the normalised path and treat HEAD as GET. The router does neither, so for such a
    /// request it may have chosen a handler that does not belong to the key.
    pub(super) fn can_fill(&self, request: &Request) -> bool {
        self.is_keyable && request.method != Method::HEAD
    }

    pub(super) async fn send(
        request: OriginRequest,
        time_limit: Duration,
    ) -> Result<Response<Body>, OriginError> {
        let meter = request.meter.clone();
        let purpose = request.purpose;
        let began = Moment::now();
        let (service, request) = Self::prepare(request).ok_or(OriginError::Unreachable)?;
        meter.count_origin_request();
        // Catch panics, so that waiters on every instance share the failure and a write still purges.
        let call = AssertUnwindSafe(service.oneshot(request)).catch_unwind();
        let result = match purpose {
            Purpose::Fill | Purpose::Sample => {
                timeout(time_limit, call).await.map_err(|_| OriginError::Timeout)?
            }
            Purpose::PassThrough | Purpose::Write => call.await,
        };
        meter.time_origin(Moment::now().since(began));
        let Ok(response) = result.map_err(|_| OriginError::Internal)?;
        Ok(if matches!(purpose, Purpose::Fill | Purpose::Sample) {
            as_received(response, time_limit)
        } else {
            response
        })
    }

    /// `None` for a request that has not come through the layer.
    fn prepare(request: OriginRequest) -> Option<(InnerService, http::Request<Body>)> {
        let OriginRequest { route, head, body, purpose, .. } = request;
        let Request { method, version, target, mut headers, mut extensions, .. } = head;
        let Self { service, mut uri, .. } = extensions.remove()?;
        if matches!(purpose, Purpose::Fill | Purpose::Sample) {
            // The handler must not see parameters that the key leaves out.
            uri = with_query(&uri, target.query())?;
            if let Some(OriginalUri(original)) = extensions.get_mut() {
                *original = with_query(original, target.query())?;
            }
        }
        headers.insert(HOST, target.host().clone());
        validators::unmark(&mut headers);
        route.request_headers.apply(&mut headers);

        let (mut head, ()) = http::Request::new(()).into_parts();
        head.method = method;
        head.version = version;
        head.uri = uri;
        head.headers = headers;
        head.extensions = extensions;
        Some((service, http::Request::from_parts(head, body)))
    }
}

fn with_query(uri: &Uri, query: Option<&str>) -> Option<Uri> {
    let mut parts = uri.clone().into_parts();
    let resource = query.map_or(uri.path().into(), |query| format!("{}?{query}", uri.path()));
    parts.path_and_query = Some(resource.try_into().ok()?);
    Uri::from_parts(parts).ok()
}

/// Makes a handler's response look like one that arrived over the network.
fn as_received(mut response: Response<Body>, time_limit: Duration) -> Response<Body> {
    let length = response.body().size_hint().exact().filter(|length| *length > 0);
    let headers = response.headers_mut();
    fields::remove_hop_by_hop(headers);
    ensure_date(headers);
    if let Some(length) = length {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    if fields::is_event_stream(headers) {
        return response;
    }
    response.map(|body| Body::new(TimedBody::download(body, time_limit, None)))
}
