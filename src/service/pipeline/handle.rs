//! The steps of one request: route, dispatch, serve, respond.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::future::Either::{self, Left, Right};
use http::header::{MAX_FORWARDS, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use tracing::field::Empty;
use tracing::{Instrument, debug_span};

use super::links::PublicAddress;
use super::request_body::{self, ReadBody};
use super::respond::{self, Finisher};
use super::{Pipeline, Problem};
use crate::cache::{
    Bypass, Cache, CacheResponse, Caller, FirstLook, LiveRoute, PackedHead, ReadRequest,
    RequestSource, pass_through, tunnel,
};
use crate::config::values::Network;
use crate::origin::CDN_LOOP;
use crate::policy::graphql::{self, Operation};
use crate::policy::{CacheStatus, ForwardReason, Forwarded, ProblemCode, Reason, fields};
use crate::purge::Label;
use crate::route::{Peer, Request, Target, forwarded, params};
use crate::trace;

/// A hit is ready at once. Anything else has a future of its own size, on the heap.
type MaybeReady<T> = Either<Ready<T>, BoxFuture<'static, T>>;

pub type ResponseFuture = MaybeReady<Result<Response<Body>, Infallible>>;

fn later<T>(work: impl Future<Output = T> + Send + 'static) -> MaybeReady<T> {
    Right(Box::pin(work))
}

/// What kind of request it is on its route.
pub enum Dispatch {
    Read,
    Compose,
    PassThrough,
    Write,
}

impl Pipeline {
    pub fn handle<B>(self: &Arc<Self>, request: http::Request<B>, peer: Peer) -> ResponseFuture
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        self.begin(head, (!body.is_end_stream()).then(|| Body::new(body)), peer, None)
    }

    /// A caller that can send packed headers gives a place for them. If they are put there, the
    /// response is ready, and has only the headers that follow them.
    pub fn begin(
        self: &Arc<Self>,
        mut head: http::request::Parts,
        body: Option<Body>,
        peer: Peer,
        packed: Option<&mut Option<PackedHead>>,
    ) -> ResponseFuture {
        // Paths and queries stay out of it, since they may hold credentials.
        let span =
            debug_span!("request", otel.kind = "server", method = %head.method, route = Empty);
        // In an application, the parent is the span that is current there.
        let trace_id = if self.is_in_application { None } else { trace::adopt(&span, &head) };
        let _entered = span.enter();
        let line = self.begin_line(&mut head, peer.ip, trace_id);
        let mut finisher = Finisher::new(line, span.clone(), &head, self);
        let upgrade = (head.extensions.remove::<OnUpgrade>())
            .and_then(|client| Some((protocol_wanted(&head, body.is_none())?, client)));
        let is_from_proxy = Network::any_holds(&self.settings.server.trusted_proxies, peer.ip);
        if self.takes_as_purge(&head.method) {
            let pipeline = self.clone();
            return later(async move {
                let purged = pipeline.purge(head, peer, is_from_proxy).await;
                Ok(finisher.answer(purged, &pipeline))
            });
        }
        let (route, request) = match self.route(head, peer, is_from_proxy) {
            Ok(routed) => routed,
            Err(problem) => return Left(ready(Ok(finisher.answer(Err(problem), self)))),
        };
        finisher.note_route(route, PublicAddress::of(&request, is_from_proxy));
        trace::note_route(&span, &request.method, &route.settings.name);
        let mut result = match self.serve(route, request, body, upgrade) {
            Ok(Left(done)) => done.into_inner(),
            Err(problem) => Err(problem),
            Ok(Right(work)) => {
                let (pipeline, route) = (self.clone(), route.clone());
                let respond = async move { Ok(finisher.respond(work.await, &route, &pipeline)) };
                return later(respond.instrument(span.clone()));
            }
        };
        if let (Some(place), Ok(served)) = (packed, &mut result) {
            *place = finisher.take_final_headers(served, &route.settings);
        }
        Left(ready(Ok(finisher.respond(result, route, self))))
    }

    pub fn refuse(&self, problem: Problem) -> Response<Body> {
        respond::refusal(&problem, &self.unrouted)
    }

    pub(super) fn route(
        &self,
        head: http::request::Parts,
        peer: Peer,
        is_from_proxy: bool,
    ) -> Result<(&Arc<LiveRoute>, Request), Problem> {
        if head.method == Method::CONNECT {
            return Err(Problem::new(
                StatusCode::NOT_IMPLEMENTED,
                ProblemCode::Connect,
                "This is not a forward proxy.",
            ));
        }
        // hyper undoes `chunked` alone, so the origin would get any other coding without its label.
        if fields::list(&head.headers, TRANSFER_ENCODING).nth(1).is_some() {
            return Err(Problem::new(
                StatusCode::NOT_IMPLEMENTED,
                ProblemCode::BadFraming,
                "The only transfer coding is chunked.",
            ));
        }
        // An application decides for itself which of its proxies' headers to believe.
        let mut request = Request::new(head, peer, is_from_proxy || self.is_in_application)?;
        if is_from_proxy {
            forwarded::spell_out(&mut request.headers, &self.settings.server.trusted_proxies);
        }
        if !self.is_in_application {
            count_forward(&mut request)?;
        }
        // Otherwise it would wait for the fetch lock that it holds itself.
        if !self.is_in_application
            && fields::list(&request.headers, CDN_LOOP)
                .any(|hop| fields::bare(hop) == self.cache.fleet.name.as_bytes())
        {
            let detail = "This request has been here before. If the upstream is another herdgate fleet, \
                          give each its own redis.namespace.";
            return Err(Problem::new(StatusCode::LOOP_DETECTED, ProblemCode::Loop, detail));
        }
        let route = self.route_of(&request.target).ok_or_else(Problem::no_route)?;
        route.settings.request_headers.remove_from(&mut request.headers);
        Ok((route, request))
    }

    pub(super) fn route_of(&self, target: &Target) -> Option<&Arc<LiveRoute>> {
        let path = if target.is_whole_server() { "/" } else { target.path() };
        self.routes.get(self.settings.routes.find(target.host_name(), path)?)
    }

    /// Turns away a read that cannot succeed, before any cache or origin is touched.
    fn screen(&self, route: &LiveRoute, request: &Request) -> Result<(), Problem> {
        params::check(&route.settings, &request.target).map_err(|rule| {
            Problem::new(StatusCode::BAD_REQUEST, ProblemCode::BadParameter, rule)
        })?;
        if let Some(filter) = &route.filter
            && let Some(id) = Label::id_in(&route.settings, request.target.path())
            && !filter.admits(id, &self.cache.fleet)
        {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                ProblemCode::NotInFilter,
                "There is nothing with this id.",
            ));
        }
        Ok(())
    }

    /// The one routing decision. Clients' requests, a page's parts, warming and `explain` all ask here.
    pub(super) fn dispatch(
        &self,
        route: &LiveRoute,
        request: &Request,
    ) -> Result<Dispatch, Problem> {
        let is_get = matches!(request.method, Method::GET | Method::HEAD);
        let is_read = route.settings.cache_methods.contains(&request.method)
            && !request.target.is_whole_server();
        if is_get || (is_read && request.method != Method::OPTIONS) {
            self.screen(route, request)?;
        }
        let query =
            request.target.query().filter(|query| is_get && graphql::may_mutate_in_url(query));
        let operation = query.and_then(graphql::in_url);
        match route.settings.parts.is_empty() {
            false if is_get => Ok(Dispatch::Compose),
            false => Err(Problem::only_get()),
            true if request.is_write_on(&route.settings) => Ok(Dispatch::Write),
            true if operation == Some(Operation::Mutation) => Ok(Dispatch::Write),
            true if operation == Some(Operation::Uncacheable) => Ok(Dispatch::PassThrough),
            true if is_read && route.origin.can_fill(request) => Ok(Dispatch::Read),
            true => Ok(Dispatch::PassThrough),
        }
    }

    fn serve(
        self: &Arc<Self>,
        route: &Arc<LiveRoute>,
        request: Request,
        mut body: Option<Body>,
        upgrade: Option<(HeaderValue, OnUpgrade)>,
    ) -> Result<MaybeReady<Result<CacheResponse, Problem>>, Problem> {
        let dispatch = self.dispatch(route, &request)?;
        let is_get = matches!(request.method, Method::GET | Method::HEAD);
        if let (Dispatch::Read, true, None, None) = (&dispatch, is_get, &body, &upgrade) {
            return Ok(self.read(route, request, ReadBody::Keyed(None), RequestSource::Client));
        }
        // An application has its own limits.
        if !self.is_in_application {
            body =
                body.map(|body| request_body::limited(body, &self.settings.server)).transpose()?;
        }
        let (pipeline, route, body) = (self.clone(), route.clone(), body.unwrap_or_default());
        Ok(match (dispatch, upgrade) {
            (Dispatch::Compose, _) => {
                later(async move { pipeline.page(&route, request, RequestSource::Client).await })
            }
            (_, Some((protocol, client))) => {
                later(async move { Ok(tunnel(&route, request, protocol, client).await) })
            }
            (Dispatch::PassThrough, _) => later(async move {
                let status = Forwarded::because(ForwardReason::Method);
                Ok(pass_through(&route, request, body, status).await)
            }),
            (Dispatch::Write, _) => {
                later(async move { Ok(pipeline.cache.write(route, request, body).await) })
            }
            (Dispatch::Read, _) => later(async move {
                let body = request_body::read_body(&request, body, &pipeline.cache.memory).await?;
                pipeline.read(&route, request, body, RequestSource::Client).await
            }),
        })
    }

    /// Finds out who is asking, if the route wants to know, and then reads.
    pub(super) fn read(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: ReadBody,
        source: RequestSource,
    ) -> MaybeReady<Result<CacheResponse, Problem>> {
        let body = match body {
            ReadBody::Keyed(body) => body,
            ReadBody::Uncached(body, reason) => {
                return bypass(route, Bypass(reason, request.into()), body, &source);
            }
            ReadBody::Write(body, doubt) => {
                return write_in_place_of_read(&self.cache, route, request, body, doubt);
            }
        };
        let known = match route.settings.cache {
            true => self.cache.identify_at_once(route, &request),
            false => Some(Caller::UNKNOWN),
        };
        if let Some(caller) = known {
            return read_as(caller, &self.cache, route, request, body, source);
        }
        let (cache, route) = (self.cache.clone(), route.clone());
        later(async move {
            let caller = cache.identify(&route, &request, &source).await;
            read_as(caller, &cache, &route, request, body, source).await
        })
    }
}

/// Keys a read and gives it to the cache, unless it has to bypass that.
fn read_as(
    caller: Result<Caller, Reason>,
    cache: &Arc<Cache>,
    route: &Arc<LiveRoute>,
    request: Request,
    body: Option<Bytes>,
    source: RequestSource,
) -> MaybeReady<Result<CacheResponse, Problem>> {
    let mut read = match ReadRequest::new(route, request, caller, body.clone(), source.clone()) {
        Ok(read) => read,
        Err(refused) => {
            return bypass(route, refused, body.map(Body::from).unwrap_or_default(), &source);
        }
    };
    match cache.look(&mut read) {
        FirstLook::Hit(response) => Left(ready(Ok(response))),
        look => {
            let (cache, route) = (cache.clone(), route.clone());
            later(async move {
                let response = cache.finish_read(read, look).await;
                Ok(response.or_fallback(route.settings.fallback.as_ref()))
            })
        }
    }
}

/// `doubt` says why it could not be told from a read. It then counts against `rate_limit` like one.
fn write_in_place_of_read(
    cache: &Arc<Cache>,
    route: &Arc<LiveRoute>,
    request: Request,
    body: Body,
    doubt: Option<Reason>,
) -> MaybeReady<Result<CacheResponse, Problem>> {
    let (cache, route) = (cache.clone(), route.clone());
    later(async move {
        if let Some(Err(limited)) =
            doubt.map(|_| RequestSource::Client.charge_miss(&route, &request))
        {
            return Ok(CacheResponse::failed(limited, ForwardReason::Bypass));
        }
        let mut response = cache.write(route, request, body).await;
        // `purge-unconfirmed` is the more important detail.
        if let (CacheStatus::Forwarded(Forwarded { detail: None, .. }), Some(reason)) =
            (response.status, doubt)
        {
            response.status = Forwarded::bypass(reason).into();
        }
        Ok(response)
    })
}

/// RFC 9110, section 7.6.2.
fn count_forward(request: &mut Request) -> Result<(), Problem> {
    let applies = matches!(request.method, Method::OPTIONS | Method::TRACE);
    let left = applies.then(|| fields::number(request.headers.get(MAX_FORWARDS)?.as_bytes()));
    match left.flatten().map(|left| left.checked_sub(1)) {
        Some(None) => return Err(Problem::last_forward(&request.method)),
        Some(Some(left)) => request.headers.insert(MAX_FORWARDS, left.into()),
        None => None,
    };
    Ok(())
}

fn bypass(
    route: &Arc<LiveRoute>,
    Bypass(reason, request): Bypass,
    body: Body,
    source: &RequestSource,
) -> MaybeReady<Result<CacheResponse, Problem>> {
    if let Err(limited) = source.charge_miss(route, &request) {
        return Left(ready(Ok(CacheResponse::failed(limited, ForwardReason::Bypass))));
    }
    let route = route.clone();
    later(async move {
        let response = pass_through(&route, *request, body, Forwarded::bypass(reason)).await;
        Ok(response.or_fallback(route.settings.fallback.as_ref()))
    })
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
