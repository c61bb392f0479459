//! The steps of a read: who is asking, the key, and then the cache. Clients' requests, a page's
//! parts, warming, `explain` and `show` all take them here.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;

use super::Pipeline;
use crate::boxed::boxed;
use crate::cache::{
    Bypass, CacheResponse, Caller, LiveRoute, ReadRequest, RequestSource, pass_through,
};
use crate::policy::{ForwardReason, Forwarded, Reason};
use crate::route::Request;

impl Pipeline {
    pub async fn key_read(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Option<Bytes>,
        source: RequestSource,
    ) -> Result<ReadRequest, Bypass> {
        let caller = if !route.settings.cache {
            Caller::UNKNOWN
        } else if let Some(known) = self.cache.identify_at_once(route, &request) {
            known
        } else {
            Box::pin(self.cache.identify(route, &request, &source)).await
        };
        ReadRequest::new(route, request, caller, body, source)
    }

    pub(super) async fn read(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Option<Bytes>,
        source: RequestSource,
    ) -> CacheResponse {
        match self.key_read(route, request, body.clone(), source.clone()).await {
            Ok(read) => {
                boxed(|| self.cache.read(read)).await.or_fallback(route.settings.fallback.as_ref())
            }
            Err(Bypass(reason, request)) => {
                let body = body.map(Body::from).unwrap_or_default();
                boxed(|| self.bypass(route, *request, body, reason, &source)).await
            }
        }
    }

    /// For a read that the cache turns down.
    pub(super) async fn bypass(
        &self,
        route: &LiveRoute,
        request: Request,
        body: Body,
        reason: Reason,
        source: &RequestSource,
    ) -> CacheResponse {
        if let Err(limited) = source.charge_miss(route, &request) {
            return CacheResponse::failed(limited, ForwardReason::Bypass);
        }
        let response = pass_through(route, request, body, Forwarded::bypass(reason)).await;
        response.or_fallback(route.settings.fallback.as_ref())
    }
}
