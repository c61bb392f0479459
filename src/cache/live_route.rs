//! A route with what it needs at run time, and the requests that go past the cache.

use std::sync::Arc;

use axum::body::Body;
use http::header::{CONNECTION, HeaderValue, UPGRADE};
use http::{Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::{CacheError, CacheResponse};
use crate::config::{PurgeRules, Route};
use crate::guard::{Filter, RateLimiter};
use crate::metrics::RouteMeter;
use crate::origin::{OriginError, Outgoing, Upstream};
use crate::policy::{Forwarded, Reason};
use crate::route::Request;

pub struct LiveRoute {
    pub settings: Arc<Route>,
    /// Those of the configuration that it belongs to.
    pub purge_rules: PurgeRules,
    pub upstream: Arc<Upstream>,
    pub meter: RouteMeter,
    pub limiter: Option<Arc<RateLimiter>>,
    /// The one that its `exists` names.
    pub filter: Option<Arc<Filter>>,
    /// A write on any route may make an id for any of them.
    pub all_filters: Arc<[Arc<Filter>]>,
}

impl LiveRoute {
    pub(super) async fn send(
        &self,
        request: &Request,
        outgoing: Outgoing,
    ) -> Result<Response<Body>, OriginError> {
        self.upstream.send(&self.settings, &self.meter, request, outgoing).await
    }

    /// Sends a request to the origin as it came, and its response back as it comes.
    pub async fn forward(&self, mut request: Request, body: Body, why: Forwarded) -> CacheResponse {
        let headers = std::mem::take(&mut request.headers);
        let outgoing = Outgoing { method: request.method.clone(), headers, body };
        CacheResponse::new(
            self.send(&request, outgoing).await.map_err(CacheError::OriginError),
            why,
        )
    }

    /// If the origin agrees to switch protocols, joins the two connections until one of them ends.
    pub async fn upgrade(
        &self,
        mut request: Request,
        protocol: HeaderValue,
        client: OnUpgrade,
    ) -> CacheResponse {
        request.headers.insert(UPGRADE, protocol);
        request.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        let mut served =
            self.forward(request, Body::empty(), Forwarded::bypass(Reason::Upgrade)).await;
        if let Ok(response) = &mut served.answer
            && response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            let origin = hyper::upgrade::on(response);
            tokio::spawn(async move {
                let (client, origin) = tokio::try_join!(client, origin).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin))
                    .await
                    .ok()
            });
        }
        served
    }
}
