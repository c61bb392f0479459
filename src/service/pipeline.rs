//! One request, from its head to the cache or the origin.

use std::future::{Ready, ready};
use std::sync::Arc;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::future::BoxFuture;
use futures_util::future::Either::{self, Left, Right};
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Method, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::respond::{self, Finisher};
use super::{Pipeline, Problem};
use crate::cache::{Bypass, CacheResponse, LiveRoute, ReadRequest, RequestSource};
use crate::config::values::Network;
use crate::origin::{CDN_LOOP, OriginError, TimedBody};
use crate::policy::{ForwardReason, Forwarded, Reason, fields};
use crate::purge::Label;
use crate::route::{Peer, Request, Target, params};

/// A POST or QUERY with a larger body is not cached.
const MAX_KEYED_BODY: usize = 256 << 10;

type Upgrade = (HeaderValue, OnUpgrade);

/// A body that goes into the key, or else one that cannot.
pub type KeyedBody = Result<Option<Bytes>, Body>;

type Work = Either<
    Ready<Result<CacheResponse, Problem>>,
    BoxFuture<'static, Result<CacheResponse, Problem>>,
>;

fn later(work: impl Future<Output = Result<CacheResponse, Problem>> + Send + 'static) -> Work {
    Right(Box::pin(work))
}

pub enum Dispatch {
    ReadRequest,
    Compose,
    Pass,
    Write,
}

impl Pipeline {
    /// A hit is answered within this call. Anything else has a future of its own size, on the heap.
    pub fn handle(
        self: &Arc<Self>,
        request: http::Request<Incoming>,
        peer: Peer,
    ) -> impl Future<Output = Response<Body>> + use<> {
        let (mut head, body) = request.into_parts();
        let mut finisher = Finisher::new(self.begin_line(&mut head, peer.ip), &head);
        let tunnel = head
            .extensions
            .remove::<OnUpgrade>()
            .and_then(|client| Some((protocol_wanted(&head, body.is_end_stream())?, client)));
        let trusted = Network::any_holds(&self.settings.server.trusted_proxies, peer.ip);
        let (route, request) = match self.route(head, peer, trusted) {
            Ok(routed) => routed,
            Err(problem) => return Left(ready(finisher.apply(self.refuse(problem), self))),
        };
        finisher.name_route(route);
        let served = match self.serve(route, request, body, tunnel) {
            Ok(Left(done)) => done.into_inner(),
            Err(problem) => Err(problem),
            Ok(Right(work)) => {
                let (pipeline, route) = (self.clone(), route.clone());
                return Right(work.map(move |served| {
                    finisher.apply(respond::on_route(served, &route), &pipeline)
                }));
            }
        };
        Left(ready(finisher.apply(respond::on_route(served, route), self)))
    }

    pub fn refuse(&self, problem: Problem) -> Response<Body> {
        respond::refusal(&problem, &self.unrouted)
    }

    pub(super) fn route(
        &self,
        head: http::request::Parts,
        peer: Peer,
        trusted: bool,
    ) -> Result<(&Arc<LiveRoute>, Request), Problem> {
        if head.method == Method::CONNECT {
            return Err(Problem::new(
                StatusCode::NOT_IMPLEMENTED,
                "connect",
                "This is not a forward proxy.",
            ));
        }
        // hyper undoes `chunked` alone, so the origin would get any other coding without its label.
        if fields::list(&head.headers, TRANSFER_ENCODING).nth(1).is_some() {
            return Err(Problem::new(
                StatusCode::NOT_IMPLEMENTED,
                "bad-framing",
                "The only transfer coding is chunked.",
            ));
        }
        let mut request = Request::new(head, peer, trusted)?;
        // Otherwise it would wait for the lease that it holds itself.
        if fields::list(&request.headers, CDN_LOOP)
            .any(|hop| fields::bare(hop) == self.cache.fleet.name.as_bytes())
        {
            let detail = "This request has been here before. If the upstream is another herdgate fleet, \
                          give each its own redis.namespace.";
            return Err(Problem::new(StatusCode::LOOP_DETECTED, "loop", detail));
        }
        let route = self.route_of(&request.target).ok_or_else(Problem::no_route)?;
        route.settings.request_headers.remove_from(&mut request.headers);
        Ok((route, request))
    }

    pub(super) fn route_of(&self, target: &Target) -> Option<&Arc<LiveRoute>> {
        self.routes.get(self.settings.routes.find(target.host_name(), target.path())?)
    }

    /// Turns away a read that cannot succeed, before any cache or origin is touched.
    pub(super) fn screen(&self, route: &LiveRoute, request: &Request) -> Result<(), Problem> {
        params::check(&route.settings, &request.target)
            .map_err(|rule| Problem::new(StatusCode::BAD_REQUEST, "bad-parameter", rule))?;
        if let Some(filter) = &route.filter
            && let Some(id) = Label::id_in(&route.settings, request.target.path())
            && !filter.admits(id, &self.cache.fleet)
        {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                "not-in-filter",
                "There is nothing with this id.",
            ));
        }
        Ok(())
    }

    pub(super) fn dispatch(
        &self,
        route: &LiveRoute,
        request: &Request,
    ) -> Result<Dispatch, Problem> {
        let is_get = matches!(request.method, Method::GET | Method::HEAD);
        let is_read = route.settings.cache_methods.contains(&request.method);
        if is_get || is_read {
            self.screen(route, request)?;
        }
        match route.settings.parts.is_empty() {
            false if is_get => Ok(Dispatch::Compose),
            false => Err(Problem::only_get()),
            true if is_read => Ok(Dispatch::ReadRequest),
            true if request.method.is_safe() => Ok(Dispatch::Pass),
            true => Ok(Dispatch::Write),
        }
    }

    fn serve(
        self: &Arc<Self>,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Incoming,
        tunnel: Option<Upgrade>,
    ) -> Result<Work, Problem> {
        let (dispatch, body) = (self.dispatch(route, &request)?, self.limited(body)?);
        let is_get = matches!(request.method, Method::GET | Method::HEAD);
        if let (Dispatch::ReadRequest, true, None, None) = (&dispatch, is_get, &body, &tunnel) {
            return Ok(self.read(route, request, Ok(None), RequestSource::Client));
        }
        let (pipeline, route, body) = (self.clone(), route.clone(), body.unwrap_or_default());
        Ok(match (dispatch, tunnel) {
            (Dispatch::Compose, _) => {
                later(async move { pipeline.page(&route, request, RequestSource::Client).await })
            }
            (_, Some((protocol, client))) => {
                later(async move { Ok(route.upgrade(request, protocol, client).await) })
            }
            (Dispatch::Pass, _) => later(async move {
                Ok(route.forward(request, body, Forwarded::because(ForwardReason::Method)).await)
            }),
            (Dispatch::Write, _) => {
                later(async move { Ok(pipeline.cache.write(route, request, body).await) })
            }
            (Dispatch::ReadRequest, _) => later(async move {
                let body = keyed_body(&request.method, body).await?;
                pipeline.read(&route, request, body, RequestSource::Client).await
            }),
        })
    }

    pub(super) fn read(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: KeyedBody,
        source: RequestSource,
    ) -> Work {
        let (reason, request, body) = match body {
            Ok(body) => match ReadRequest::new(route, request, body.clone(), source.clone()) {
                Ok(mut read) => {
                    if let Some(hit) = self.cache.hit_at_once(&mut read) {
                        return Left(ready(Ok(hit)));
                    }
                    let (cache, route) = (self.cache.clone(), route.clone());
                    return later(async move {
                        Ok(cache.read(read).await.or_fallback(route.settings.fallback.as_ref()))
                    });
                }
                Err(Bypass(reason, request)) => {
                    (reason, request, body.map(Body::from).unwrap_or_default())
                }
            },
            Err(body) => (Reason::RequestBody, request.into(), body),
        };
        if let Err(limited) = source.charge_miss(route, &request) {
            return Left(ready(Ok(CacheResponse::new(
                Err(limited),
                Forwarded::because(ForwardReason::Bypass),
            ))));
        }
        let route = route.clone();
        later(async move {
            Ok(route
                .forward(*request, body, Forwarded::bypass(reason))
                .await
                .or_fallback(route.settings.fallback.as_ref()))
        })
    }

    fn limited(&self, body: Incoming) -> Result<Option<Body>, OriginError> {
        let server = &self.settings.server;
        match body.size_hint().lower() {
            0 if body.is_end_stream() => Ok(None),
            declared if declared > server.max_request_body.0 => Err(OriginError::UploadTooLarge),
            _ => Ok(Some(Body::new(TimedBody::upload(
                body,
                server.client_timeout.0,
                server.max_request_body.0,
            )))),
        }
    }
}

/// A tunnel that spoke HTTP/2 would carry requests past every route's rules, so `h2c` is declined.
pub fn protocol_wanted(head: &http::request::Parts, is_bodyless: bool) -> Option<HeaderValue> {
    let is_http = |protocol: &[u8]| protocol.to_ascii_lowercase().starts_with(b"h2");
    let asked = fields::list(&head.headers, http::header::CONNECTION)
        .any(|option| option.eq_ignore_ascii_case(b"upgrade"));
    let wanted = asked
        && head.method == Method::GET
        && is_bodyless
        && !fields::list(&head.headers, UPGRADE).any(is_http);
    head.headers.get(UPGRADE).filter(|_| wanted).cloned()
}

pub async fn keyed_body(method: &Method, mut body: Body) -> Result<KeyedBody, OriginError> {
    if matches!(*method, Method::GET | Method::HEAD) {
        return Ok(if body.is_end_stream() { Ok(None) } else { Err(body) });
    }
    if body.size_hint().lower() > MAX_KEYED_BODY as u64 {
        return Ok(Err(body));
    }
    let mut held = BytesMut::new();
    while let Some(frame) = body.frame().await {
        held.extend_from_slice(
            &frame.map_err(|error| OriginError::of(&error))?.into_data().unwrap_or_default(),
        );
        if held.len() > MAX_KEYED_BODY {
            return Ok(Err(Body::from_stream(
                stream::iter([Ok(held.freeze())]).chain(body.into_data_stream()),
            )));
        }
    }
    Ok(Ok(Some(held.freeze())))
}
