//! Requests that the operator has asked for, made as a plain client would make them.

use std::sync::Arc;

use http::header::{ACCEPT, HeaderValue};
use serde::Serialize;

use super::handle::Dispatch;
use super::{Pipeline, Problem};
use crate::cache::{Bypass, CacheResponse, Caller, LiveRoute, ReadRequest, RequestSource};
use crate::config::values::{Address, HostName, Url};
use crate::policy::{CacheStatus, ForwardDetail, Forwarded, HitDetail, Reason};
use crate::route::Request;

#[derive(Serialize)]
pub struct WarmResult {
    /// Absent where the origin was not asked.
    status: Option<u16>,
    pub warm: bool,
    cache_status: String,
}

impl Pipeline {
    pub(super) fn keep_warm(&self) {
        for (route, url) in &self.settings.routes.keep_warm {
            let route = &self.routes[*route];
            if let Ok(Ok(read)) =
                self.request_for(url, route).map(|request| anonymous_read(route, request))
            {
                self.in_background(self.cache.clone().keep_warm(read));
            }
        }
    }

    pub async fn warm(&self, url: &Url) -> WarmResult {
        let served = match self.fetch(url).await {
            Ok(served) => served,
            Err(cache_status) => return WarmResult { status: None, warm: false, cache_status },
        };
        let (status, outcome) = match &served.result {
            Ok(response) => (response.status(), served.status),
            Err(error) => {
                let problem = Problem::from(*error);
                (problem.status, served.status.or_detail(ForwardDetail::Problem(problem.code)))
            }
        };
        let usable = !served.is_origin_failure()
            && !matches!(outcome, CacheStatus::Hit { detail: HitDetail::StaleIfError, .. });
        let cache_status = outcome.text(served.degraded);
        WarmResult {
            status: Some(status.as_u16()),
            warm: (outcome.is_composed() || served.until_stored().await) && usable,
            cache_status,
        }
    }

    async fn fetch(&self, url: &Url) -> Result<CacheResponse, String> {
        let refused =
            |problem: Problem| CacheStatus::Refused { detail: problem.code }.text(problem.degraded);
        let route =
            self.settings.routes.find_url(url).ok_or_else(Problem::no_route).map_err(refused)?;
        let route = &self.routes[route];
        let request = self.request_for(url, route).map_err(refused)?;
        let uncached = |reason| CacheStatus::from(Forwarded::bypass(reason)).text(false);
        match self.dispatch(route, &request).map_err(refused)? {
            Dispatch::Compose => {
                self.page(route, request, RequestSource::Warming).await.map_err(refused)
            }
            Dispatch::Read => match anonymous_read(route, request) {
                Ok(read) => Ok(self.cache.read(read).await),
                Err(Bypass(reason, _)) => Err(uncached(reason)),
            },
            Dispatch::PassThrough | Dispatch::Write => Err(uncached(Reason::CacheOff)),
        }
    }

    pub(super) fn request_for(
        &self,
        url: &Url,
        route: &Arc<LiveRoute>,
    ) -> Result<Request, Problem> {
        let host = route.settings.hosts.first().map(HostName::example).unwrap_or_else(|| {
            self.environment
                .address
                .map_or("localhost".into(), |address| Address(address).reachable().to_string())
        });
        let mut request = Request::own(url, &host)?;
        request.headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        request.peer.tls = self.settings.tls.is_some();
        // As the balancer that ends TLS would say.
        if url.0.scheme_str() == Some("https") && !request.peer.tls {
            request.headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
        }
        route.settings.request_headers.remove_from(&mut request.headers);
        Ok(request)
    }
}

fn anonymous_read(route: &Arc<LiveRoute>, request: Request) -> Result<ReadRequest, Bypass> {
    ReadRequest::new(route, request, Caller::UNKNOWN, None, RequestSource::Warming)
}
