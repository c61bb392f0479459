//! `PURGE` on the public listener, as frameworks send it to Varnish and Fastly.

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::{Pipeline, Problem};
use crate::config::values::Network;
use crate::policy::ProblemCode;
use crate::purge::{PurgeRequest, tags};
use crate::route::{Peer, Request, forwarded};

impl Pipeline {
    pub(super) fn takes_as_purge(&self, method: &Method) -> bool {
        !self.settings.server.purge_from.is_empty() && method == "PURGE"
    }

    pub(super) async fn purge(
        &self,
        head: Parts,
        peer: Peer,
        is_from_proxy: bool,
    ) -> Result<Response<Body>, Problem> {
        let (server, mut request) =
            (&self.settings.server, Request::new(head, peer, is_from_proxy)?);
        forwarded::spell_out(&mut request.headers, &server.trusted_proxies);
        if !Network::any_holds(
            &server.purge_from,
            forwarded::client(&request, &server.trusted_proxies),
        ) {
            let detail = "This address is not in `server.purge_from`.";
            return Err(Problem::new(StatusCode::FORBIDDEN, ProblemCode::PurgeForbidden, detail));
        }
        let changes = self.asked_by(&request).changes(&self.settings.routes);
        let changes = changes
            .map_err(|hint| Problem::new(StatusCode::BAD_REQUEST, ProblemCode::BadInput, hint))?;
        let confirmation = self.cache.purge(changes).await;
        let status = if confirmation.complete { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok((status, Json(confirmation)).into_response())
    }

    fn asked_by(&self, request: &Request) -> PurgeRequest {
        let (headers, target) = (&request.headers, &request.target);
        let softly = tags::in_loose_list(headers, "xkey-softpurge");
        let mut tags: Vec<_> = tags::of_response(headers).collect();
        tags.extend(tags::in_loose_list(headers, "xkey-purge"));
        let soft = headers.get("fastly-soft-purge").is_some_and(|value| value == "1")
            || (tags.is_empty() && !softly.is_empty());
        tags.extend(softly);
        // As for a write: where the route names no host, the origin is known by many.
        let names_host =
            self.route_of(target).is_some_and(|route| !route.settings.hosts.is_empty());
        let url = if names_host {
            format!("http://{}", target.shown())
        } else {
            target.resource().to_string()
        };
        let urls = Vec::from_iter(tags.is_empty().then_some(url));
        PurgeRequest { urls, tags, soft, ..PurgeRequest::default() }
    }
}
