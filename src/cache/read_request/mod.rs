//! A read, as the cache sees it.

mod credentials;
mod new_entry;
mod present;

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT_ENCODING, HeaderValue};

pub use new_entry::Draft;

use super::{CacheError, CacheResponse, Caller, LiveRoute, RequestSource, operation_in};
use crate::config::file::WhenDegraded;
use crate::entry::Entry;
use crate::metrics::MissCause;
use crate::origin::{OriginRequest, Purpose};
use crate::policy::{
    Accepted, Credentials, ForwardReason, Forwarded, Reason, RequestDirectives, Sent, Vary, fields,
    graphql, range,
};
use crate::purge::Sequence;
use crate::redis::VariantKey;
use crate::route::{Audience, KeyedRead, LeftOut, Request, RequestKey, Role, key_read, role};
use crate::store::Demand;

/// A request that the cache may answer, with its key.
#[derive(Clone)]
pub struct ReadRequest {
    pub(super) route: Arc<LiveRoute>,
    pub(super) request: Request,
    /// Who is asking, on a route with `auth`.
    pub(super) caller: Option<Caller>,
    /// The body of a POST or QUERY.
    pub(super) body: Option<Bytes>,
    pub(super) keyed: RequestKey,
    /// It has conditions, a range or directives of its own.
    pub(super) personal: bool,
    pub(super) left_out: LeftOut,
    pub(super) directives: Option<Box<RequestDirectives>>,
    /// The purges that had been applied when it arrived. Every confirmed one is among them.
    pub(super) arrived: Sequence,
    /// It arrived while this instance could miss purges.
    pub(super) lacks_read_lease: bool,
    /// An entry with less than this share of its lifetime left needs a refresh.
    pub(super) refresh_ahead: f64,
    pub(super) source: RequestSource,
}

/// A request that must go to the origin as it came.
pub struct Bypass(pub Reason, pub Box<Request>);

impl ReadRequest {
    pub fn new(
        route: &Arc<LiveRoute>,
        mut request: Request,
        caller: Result<Caller, Reason>,
        body: Option<Bytes>,
        source: RequestSource,
    ) -> Result<Self, Bypass> {
        if route.is_only_recording() {
            route.note_claims(&mut request, caller.as_ref().ok().map(|caller| &caller.claims));
            return Err(Bypass(Reason::Recording, request.into()));
        }
        let directives = route
            .settings
            .honor_client_cache_control
            .then(|| Box::new(RequestDirectives::of(&request.headers)));
        if directives.as_ref().is_some_and(|directives| directives.no_store()) {
            return Err(Bypass(Reason::ClientNoStore, request.into()));
        }
        let claims = caller.as_ref().map(|caller| &*caller.claims).map_err(|reason| *reason);
        let KeyedRead { mut keyed, personal, left_out } =
            match key_read(&route.settings, &mut request, claims, body.as_deref()) {
                Ok(keyed) => keyed,
                Err(reason) => return Err(Bypass(reason, request.into())),
            };
        if matches!(source, RequestSource::Warming) && route.settings.distrusts_vary() {
            keyed.audience = Audience::Everyone;
        }
        Ok(Self {
            route: route.clone(),
            request,
            caller: caller.ok(),
            body,
            keyed,
            personal,
            left_out,
            directives,
            arrived: Sequence::default(),
            lacks_read_lease: false,
            source,
            refresh_ahead: route.settings.refresh_ahead,
        })
    }

    pub fn key(&self) -> crate::route::Key {
        self.keyed.key
    }

    pub fn charge_miss(&self) -> Result<(), CacheError> {
        self.source.charge_miss(&self.route, &self.request)
    }

    pub fn demand(&self) -> Demand {
        if self.source.is_client() { Demand::Unknown } else { Demand::Proven }
    }

    pub fn may_have(&self, entry: &Entry) -> bool {
        entry.suits(&self.keyed, &self.request.headers)
    }

    pub fn only_if_cached(&self) -> bool {
        self.directives.as_ref().is_some_and(|directives| directives.only_if_cached())
    }

    pub fn bypasses_when_degraded(&self) -> bool {
        self.route.settings.when_degraded == WhenDegraded::Bypass
    }

    /// Asks the origin, and neither uses nor fills the cache.
    pub async fn bypass(self, reason: Reason) -> CacheResponse {
        let allowed =
            if self.only_if_cached() { Err(CacheError::NotCached) } else { self.charge_miss() };
        if let Err(error) = allowed {
            return CacheResponse::failed(error, ForwardReason::Bypass);
        }
        let response =
            self.route.send_uncached(self.as_it_came(), MissCause::NotStored, reason.name()).await;
        CacheResponse::new(response.map_err(CacheError::Origin), Forwarded::bypass(reason))
    }

    pub fn variant_key(&self, vary: Vary) -> VariantKey {
        let variant = self.keyed.variant(&vary, &self.request.headers);
        VariantKey { keyed: self.keyed, vary, variant }
    }

    /// True if a shared fetch for this request probably could not be shared, or would fetch a body
    /// that nobody has asked for.
    pub fn cannot_share_a_fetch(&self) -> bool {
        if self.request.method == Method::HEAD {
            return true;
        }
        match self.keyed.credentials {
            Credentials::Cookie => true,
            Credentials::Token => self.request.target.spelling().is_some(),
            _ => false,
        }
    }

    /// How the request goes to the origin if it fetches alone. An origin that checks signatures
    /// would reject another method or spelling as a forgery.
    pub fn sent_alone(&self, is_known_uncacheable: bool) -> Sent {
        let must_stay_unchanged = self.request.method == Method::HEAD
            || self.request.target.spelling().is_some()
            || self.keyed.credentials == Credentials::Cookie;
        if must_stay_unchanged {
            Sent::AsItCame
        } else if is_known_uncacheable && !self.left_out.is_empty() {
            Sent::WithLeftOut
        } else {
            Sent::ForEveryone
        }
    }

    pub fn may_trust(&self, entry: &Entry) -> bool {
        entry.is_safe_on(&self.route.settings)
    }

    pub fn is_graphql(&self) -> bool {
        let query = self.request.target.query().unwrap_or_default();
        match &self.body {
            Some(body) => operation_in(&self.request, body).is_some(),
            None if query.is_empty() => false,
            None => {
                graphql::is_endpoint(self.request.target.path()) || graphql::in_url(query).is_some()
            }
        }
    }

    pub fn as_it_came(&self) -> OriginRequest {
        let body = self.body.clone().map(Body::from).unwrap_or_default();
        self.route.origin_request(self.head_as_it_came(), body, Purpose::PassThrough)
    }

    fn head_as_it_came(&self) -> Request {
        let mut head = self.request.clone();
        self.left_out.restore(&mut head);
        self.route.note_claims(&mut head, self.caller.as_ref().map(|caller| &caller.claims));
        head
    }

    /// The request without what concerns this client alone.
    pub fn shared_fetch(&self) -> OriginRequest {
        let mut head = self.request.clone();
        self.route.note_claims(&mut head, self.caller.as_ref().map(|caller| &caller.claims));
        head.target.normalize();
        fields::remove_where(&mut head.headers, |name| {
            role(name.as_str()) == Role::Personal
                && !range::is_in_other_unit(name, &self.request.headers)
        });
        let coding = Accepted::of(&head.headers).for_origin();
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(coding.name()));
        if self.body.is_none() {
            head.method = Method::GET;
        }
        let body = self.body.clone().map(Body::from).unwrap_or_default();
        self.route.origin_request(head, body, Purpose::Fill)
    }
}
