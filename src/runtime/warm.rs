//! Requests that the operator has asked for, made as a plain client would make them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use http::Method;
use http::header::{ACCEPT, HeaderValue};
use serde::Serialize;

use super::{Problem, Runtime};
use crate::cache::{Asker, Bypass, LiveRoute, Read, Served};
use crate::config::values::Url;
use crate::policy::{COMPOSED, CacheStatus, Forwarded, Reason};
use crate::route::Request;

#[derive(Serialize)]
pub struct Warmed {
    /// Absent where the origin was not asked.
    status: Option<u16>,
    pub warm: bool,
    cache_status: String,
}

impl Runtime {
    pub(super) fn keep_warm(&self) {
        for (route, url) in &self.settings.routes.keep_warm {
            let route = &self.routes[*route];
            if let Ok(Ok(read)) = self
                .request_for(url, route)
                .map(|request| Read::new(route, request, None, Asker::Operator))
            {
                self.in_background(self.cache.clone().keep_warm(read));
            }
        }
    }

    pub async fn warm(&self, url: &Url) -> Warmed {
        let served = match self.fetch(url).await {
            Ok(served) => served,
            Err(cache_status) => return Warmed { status: None, warm: false, cache_status },
        };
        let (status, outcome) = match &served.answer {
            Ok(response) => (response.status(), served.status),
            Err(trouble) => {
                let problem = Problem::from(*trouble);
                (problem.status, served.status.or_detail(problem.name))
            }
        };
        let usable = !served.is_origin_failure()
            && !matches!(outcome, CacheStatus::Hit { detail: "stale-if-error", .. });
        let cache_status = outcome.text(served.degraded);
        Warmed {
            status: Some(status.as_u16()),
            warm: (outcome.detail() == Some(COMPOSED) || served.until_stored().await) && usable,
            cache_status,
        }
    }

    async fn fetch(&self, url: &Url) -> Result<Served, String> {
        let refused =
            |problem: Problem| CacheStatus::Refused { detail: problem.name }.text(problem.degraded);
        let route =
            self.settings.routes.find_url(url).ok_or_else(Problem::no_route).map_err(refused)?;
        let route = &self.routes[route];
        if !route.settings.cache_methods.contains(&Method::GET) {
            return Err(CacheStatus::from(Forwarded::bypass(Reason::CacheOff)).text(false));
        }
        let request = self.request_for(url, route).map_err(refused)?;
        self.screen(route, &request).map_err(refused)?;
        if !route.settings.parts.is_empty() {
            return self.page(route, request, Asker::Operator).await.map_err(refused);
        }
        match Read::new(route, request, None, Asker::Operator) {
            Ok(read) => Ok(self.cache.read(read).await),
            Err(Bypass(reason, _)) => Err(CacheStatus::from(Forwarded::bypass(reason)).text(false)),
        }
    }

    pub(super) fn request_for(
        &self,
        url: &Url,
        route: &Arc<LiveRoute>,
    ) -> Result<Request, Problem> {
        let host = route
            .settings
            .host
            .clone()
            .unwrap_or_else(|| reachable(self.surroundings.address).to_string());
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

/// No client asks for 0.0.0.0.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
