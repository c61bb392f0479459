//! Gives a routed request to the part of the cache that serves its kind.

use std::sync::Arc;

use axum::body::Body;
use http_body::Body as _;

use super::Pipeline;
use super::request_body::{ReadBody, read_body};
use super::routing::{Dispatch, Upgrade};
use crate::boxed::boxed;
use crate::cache::{CacheResponse, LiveRoute, RequestSource, pass_through, tunnel};
use crate::policy::{CacheStatus, ForwardReason, Forwarded, Reason};
use crate::route::Request;
use crate::service::problem::Problem;

impl Pipeline {
    /// Each kind's future is boxed, so that a request has room for its own kind only.
    pub(in crate::service) async fn serve(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Body,
        upgrade: Option<Upgrade>,
    ) -> Result<CacheResponse, Problem> {
        let upgrade = upgrade.filter(|_| body.is_end_stream());
        let response = match (self.dispatch(route, &request)?, upgrade) {
            (Dispatch::Compose, _) => {
                boxed(|| self.page(route, request, RequestSource::Client)).await?
            }
            (_, Some(Upgrade { protocol, client })) => {
                boxed(|| tunnel(route, request, protocol, client)).await
            }
            (Dispatch::PassThrough, None) => {
                let status = Forwarded::because(ForwardReason::Method);
                boxed(|| pass_through(route, request, body, status)).await
            }
            (Dispatch::Write, None) => {
                boxed(|| self.cache.write(route.clone(), request, body)).await
            }
            (Dispatch::Read, None) => match read_body(&request, body, &self.cache.memory).await? {
                ReadBody::Keyed(body) => {
                    self.read(route, request, body, RequestSource::Client).await
                }
                ReadBody::Uncached(body, reason) => {
                    boxed(|| self.bypass(route, request, body, reason, &RequestSource::Client))
                        .await
                }
                ReadBody::Mutation(body) => {
                    boxed(|| self.cache.write(route.clone(), request, body)).await
                }
                ReadBody::PossibleWrite(body, reason) => {
                    boxed(|| self.possible_write(route, request, body, reason)).await
                }
            },
        };
        Ok(response)
    }

    /// It purges like a write, and counts against `rate_limit` like a read.
    async fn possible_write(
        &self,
        route: &Arc<LiveRoute>,
        request: Request,
        body: Body,
        reason: Reason,
    ) -> CacheResponse {
        if let Err(limited) = RequestSource::Client.charge_miss(route, &request) {
            return CacheResponse::failed(limited, ForwardReason::Bypass);
        }
        let mut response = self.cache.write(route.clone(), request, body).await;
        // `purge-unconfirmed` is the more important detail, so it stays.
        if matches!(response.status, CacheStatus::Forwarded(Forwarded { detail: None, .. })) {
            response.status = Forwarded::bypass(reason).into();
        }
        response
    }
}
