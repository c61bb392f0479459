//! Requests that the operator has asked for, made as a plain client would make them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use http::header::{ACCEPT, HeaderMap, HeaderValue};
use http::{Method, Version};
use serde::Serialize;

use super::{Problem, Runtime};
use crate::cache::{Bypass, LiveRoute, Read};
use crate::config::values::Url;
use crate::policy::{CacheStatus, Forwarded, Reason};
use crate::route::{Peer, Request, Target};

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
            if let Ok(Ok(read)) =
                self.request_for(url, route).map(|request| Read::new(route, request, None))
            {
                tokio::spawn(self.cache.clone().keep_warm(read));
            }
        }
    }

    pub async fn warm(&self, url: &Url) -> Warmed {
        let read = match self.read_for(url) {
            Ok(read) => read,
            Err(status) => {
                return Warmed { status: None, warm: false, cache_status: status.text() };
            }
        };
        let served = self.cache.read(read).await;
        let (status, outcome) = match &served.answer {
            Ok(response) => (response.status(), served.status),
            Err(trouble) => {
                let problem = Problem::from(*trouble);
                (problem.status, served.status.or_detail(problem.name))
            }
        };
        let usable = !served.is_origin_failure()
            && !matches!(outcome, CacheStatus::Hit { detail: "stale-if-error", .. });
        Warmed {
            status: Some(status.as_u16()),
            warm: served.until_stored().await && usable,
            cache_status: outcome.text(),
        }
    }

    fn read_for(&self, url: &Url) -> Result<Read, CacheStatus> {
        let refused = |problem: Problem| CacheStatus::Refused { detail: problem.name };
        let route =
            self.settings.routes.find_url(url).ok_or_else(Problem::no_route).map_err(refused)?;
        let route = &self.routes[route];
        if !route.settings.cache_methods.contains(&Method::GET) {
            return Err(Forwarded::bypass(Reason::CacheOff).into());
        }
        let request = self.request_for(url, route).map_err(refused)?;
        Read::new(route, request, None)
            .map_err(|Bypass(reason, _)| Forwarded::bypass(reason).into())
    }

    fn request_for(&self, Url(url): &Url, route: &Arc<LiveRoute>) -> Result<Request, Problem> {
        let host = match (url.authority(), &route.settings.host) {
            (Some(authority), _) => authority.to_string(),
            (None, Some(host)) => host.clone(),
            (None, None) => reachable(self.settings.server.listen.0).to_string(),
        };
        let host = host.try_into().map_err(|_| crate::route::Malformed::Host)?;
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("*/*"))]);
        // As the balancer that ends TLS would say.
        if url.scheme_str() == Some("https") {
            headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
        }
        route.settings.request_headers.remove_from(&mut headers);
        Ok(Request {
            method: Method::GET,
            version: Version::HTTP_11,
            target: Target::new(host, url.clone())?,
            headers,
            peer: Peer { ip: Ipv4Addr::LOCALHOST.into(), tls: false },
        })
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
