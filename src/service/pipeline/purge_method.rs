//! `PURGE` on the public listener, as frameworks send it to Varnish and Fastly.

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};

use super::{Pipeline, Problem};
use crate::config::values::Network;
use crate::policy::ProblemCode;
use crate::purge::{PurgeRequest, tags};
use crate::route::{Peer, Request, forwarded};

/// Beyond those that a response may have.
const TAG_HEADERS: [&str; 2] = ["xkey-purge", "purge-cache-tags"];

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
        let changes =
            self.asked_by(&request).and_then(|purge| purge.changes(&self.settings.routes));
        let changes = changes
            .map_err(|hint| Problem::new(StatusCode::BAD_REQUEST, ProblemCode::BadInput, hint))?;
        let confirmation = self.cache.purge(changes).await;
        let status = if confirmation.complete { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok((status, Json(confirmation)).into_response())
    }

    fn asked_by(&self, request: &Request) -> Result<PurgeRequest, String> {
        let (headers, target) = (&request.headers, &request.target);
        if let Some((name, _)) =
            headers.iter().find(|(name, value)| is_unsupported(name.as_str(), value))
        {
            return Err(format!(
                "`{name}` is not supported; purge by URL, or list tags in `Surrogate-Key`"
            ));
        }
        let softly = tags::in_loose_list(headers, "xkey-softpurge");
        let mut tags: Vec<_> = tags::of_response(headers).collect();
        tags.extend(TAG_HEADERS.iter().flat_map(|name| tags::in_loose_list(headers, name)));
        let soft = headers.get("fastly-soft-purge").is_some_and(|value| value == "1")
            || (tags.is_empty() && !softly.is_empty());
        tags.extend(softly);
        // As for a write: the origin is known by all of the route's hosts.
        let hosts = self.route_of(target).and_then(|route| route.settings.exact_hosts());
        let urls = match hosts {
            _ if !tags.is_empty() => Vec::new(),
            Some(hosts) => {
                hosts.map(|host| format!("http://{host}{}", target.resource())).collect()
            }
            None => vec![target.resource().to_string()],
        };
        Ok(PurgeRequest { urls, tags, soft, ..PurgeRequest::default() })
    }
}

/// It says what to purge in a way that we would pass over.
fn is_unsupported(name: &str, value: &HeaderValue) -> bool {
    let is_known = TAG_HEADERS.contains(&name)
        || name.contains("soft")
        || (name == "x-purge-method" && value != "regex");
    !is_known && name.split('-').any(|word| matches!(word, "purge" | "ban" | "pattern" | "regex"))
}
