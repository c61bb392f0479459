//! Requests that herdgate makes for the operator, as a plain client would make them.

use std::sync::Arc;

use http::header::{ACCEPT, HeaderValue};

use super::Pipeline;
use crate::cache::{Caller, LiveRoute, ReadRequest, RequestSource};
use crate::config::values::{Address, Url};
use crate::route::Request;
use crate::service::problem::Problem;

impl Pipeline {
    pub(super) fn keep_warm(&self) {
        for (index, url) in &self.settings.routes.keep_warm {
            let route = &self.routes[*index];
            let Ok(request) = self.own_request_on(route, url) else { continue };
            if let Ok(read) =
                ReadRequest::new(route, request, Caller::UNKNOWN, None, RequestSource::Warming)
            {
                self.in_background(self.cache.clone().keep_warm(read));
            }
        }
    }

    /// A GET for a URL, which may lack a host, and the route that serves it.
    pub fn own_request(&self, url: &Url) -> Result<(&Arc<LiveRoute>, Request), Problem> {
        let index = self.settings.routes.find_url(url).ok_or_else(Problem::no_route)?;
        let route = &self.routes[index];
        Ok((route, self.own_request_on(route, url)?))
    }

    fn own_request_on(&self, route: &LiveRoute, url: &Url) -> Result<Request, Problem> {
        let default_host = match (route.settings.hosts.first(), self.environment.address) {
            (Some(host), _) => host.example(),
            (None, Some(address)) => Address(address).reachable().to_string(),
            (None, None) => "localhost".into(),
        };
        let mut request = Request::own(url, &default_host)?;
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
