//! A request that the cache may answer.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT_ENCODING, HeaderValue};

use super::{CacheError, CacheResponse, LiveRoute};
use crate::clock::Moment;
use crate::config::file::WhenDegraded;
use crate::entry::Entry;
use crate::origin::Outgoing;
use crate::policy::{Accepted, ForwardReason, Forwarded, Reason, RequestDirectives, Vary, fields};
use crate::purge::Sequence;
use crate::redis::VariantKey;
use crate::route::{Request, RequestKey, Role, key_read, role};

#[derive(Clone)]
pub struct ReadRequest {
    pub(super) route: Arc<LiveRoute>,
    pub(super) request: Request,
    /// Of a POST or QUERY.
    pub(super) body: Option<Bytes>,
    pub(super) keyed: RequestKey,
    /// It has conditions, a range or directives of its own.
    pub(super) personal: bool,
    pub(super) directives: Option<Box<RequestDirectives>>,
    /// The purges that had been applied when it arrived. Every confirmed one is among them.
    pub(super) arrived: Sequence,
    /// An entry with less than this share of its lifetime left is due for a refresh.
    pub(super) refresh_ahead: f64,
    source: RequestSource,
}

/// Says whose `rate_limit` a miss counts against.
#[derive(Clone)]
pub enum RequestSource {
    Client,
    /// A client, by way of this composed route.
    Page(Arc<LiveRoute>),
    Operator,
}

impl RequestSource {
    pub fn charge_miss(&self, route: &LiveRoute, request: &Request) -> Result<(), CacheError> {
        let limiters = match self {
            Self::Client => [&route.limiter, &None],
            Self::Page(page) => [&page.limiter, &route.limiter],
            Self::Operator => return Ok(()),
        };
        let charged = limiters
            .into_iter()
            .flatten()
            .try_for_each(|limiter| limiter.charge(request, Moment::now()));
        charged.map_err(|retry_after| CacheError::RateLimited { retry_after })
    }
}

/// A request that must go to the origin as it came.
pub struct Bypass(pub Reason, pub Box<Request>);

impl ReadRequest {
    pub fn new(
        route: &Arc<LiveRoute>,
        mut request: Request,
        body: Option<Bytes>,
        source: RequestSource,
    ) -> Result<Self, Bypass> {
        let directives = route
            .settings
            .honor_client_cache_control
            .then(|| Box::new(RequestDirectives::of(&request.headers)));
        if directives.as_ref().is_some_and(|directives| directives.no_store()) {
            return Err(Bypass(Reason::ClientNoStore, request.into()));
        }
        match key_read(&route.settings, &mut request, body.as_deref()) {
            Ok((keyed, personal)) => Ok(Self {
                route: route.clone(),
                request,
                body,
                keyed,
                personal,
                directives,
                arrived: Sequence::default(),
                source,
                refresh_ahead: route.settings.refresh_ahead,
            }),
            Err(reason) => Err(Bypass(reason, request.into())),
        }
    }

    pub(super) fn charge_miss(&self) -> Result<(), CacheError> {
        self.source.charge_miss(&self.route, &self.request)
    }

    pub(super) fn may_have(&self, entry: &Entry) -> bool {
        entry.suits(&self.keyed, &self.request.headers)
    }

    pub(super) fn only_if_cached(&self) -> bool {
        self.directives.as_ref().is_some_and(|directives| directives.only_if_cached())
    }

    pub(super) fn bypasses_when_degraded(&self) -> bool {
        self.route.settings.when_degraded == WhenDegraded::Bypass
    }

    /// Asks the origin, and neither uses nor fills the cache.
    pub(super) async fn bypass(self, reason: Reason) -> CacheResponse {
        let allowed =
            if self.only_if_cached() { Err(CacheError::NotCached) } else { self.charge_miss() };
        if let Err(error) = allowed {
            return CacheResponse::new(Err(error), Forwarded::because(ForwardReason::Bypass));
        }
        let body = self.body.map(Body::from).unwrap_or_default();
        self.route.forward(self.request, body, Forwarded::bypass(reason)).await
    }

    pub(super) fn variant_key(&self, vary: Vary) -> VariantKey {
        let variant = vary.variant(&self.keyed.key.0, &self.request.headers);
        VariantKey { keyed: self.keyed, vary, variant }
    }

    /// The request without what concerns this client alone.
    pub(super) fn plain_fetch(&self) -> Outgoing {
        let mut headers = self.request.headers.clone();
        fields::remove_where(&mut headers, |name| role(name.as_str()) == Role::Personal);
        let coding = Accepted::of(&headers).for_origin();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(coding.name()));
        match &self.body {
            Some(body) => {
                Outgoing { method: self.request.method.clone(), headers, body: body.clone().into() }
            }
            None => Outgoing { method: Method::GET, headers, body: Body::empty() },
        }
    }
}
