//! A write: it goes to the origin, and is answered once the fleet has dropped what it outdated.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use http::header::{CONTENT_LOCATION, HeaderMap, LOCATION};
use http::response::Parts;
use http::{Method, Response};
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::write_reply::WriteReply;
use super::{Cache, CacheError, CacheResponse, LiveRoute, ReadRequest, RequestSource, created};
use crate::config::RouteId;
use crate::config::file::Scope;
use crate::origin::{OriginError, Purpose};
use crate::policy::{ForwardDetail, ForwardReason, Forwarded, fields};
use crate::protocol::Confirmation;
use crate::purge::{Change, Effect, Label, WritePurge};
use crate::route::{Claims, Location, Request, Role, credentials, role_on};

/// A reply that takes longer after its head is purged for twice.
const WAIT_FOR_END: Duration = Duration::from_millis(20);

impl Cache {
    /// Detached like a write, because a purge that is dropped halfway may not be applied here.
    pub async fn purge(self: &Arc<Self>, changes: Vec<Change>) -> Confirmation {
        let cache = self.clone();
        self.tasks.spawn(async move { cache.fleet.purge(&changes).await }).await.unwrap_or_default()
    }

    pub async fn write(
        self: &Arc<Self>,
        route: Arc<LiveRoute>,
        request: Request,
        body: Body,
    ) -> CacheResponse {
        // Detached, so that a client who leaves cannot skip the purge.
        let written = self.tasks.spawn(self.clone().write_and_purge(route, request, body));
        written
            .await
            .unwrap_or(CacheResponse::failed(OriginError::Internal.into(), ForwardReason::Method))
    }

    async fn write_and_purge(
        self: Arc<Self>,
        route: Arc<LiveRoute>,
        request: Request,
        body: Body,
    ) -> CacheResponse {
        // Before the write, which may be the logout that ends the credential.
        let claims = self.claims_for_purge(&route, &request).await;
        let mut outgoing = route.origin_request(request.clone(), body, Purpose::Write);
        if let Some(claims) = claims.clone().filter(|_| route.recorder.is_some()) {
            outgoing.head.extensions.insert(claims);
        }
        let longest = route.origin.time_with_queue();
        let announcement = self.fleet.announce_write(&route.settings.globals, longest);
        let answer = self.abandon.run_until_cancelled(route.send(outgoing)).await;
        let mut answer = answer.unwrap_or(Err(OriginError::Timeout));
        let mut reply = WriteReply::new(answer.as_mut().map(take_body).unwrap_or_default());
        let head = answer.map(|response| response.into_parts().0);
        let effect = match &head {
            Ok(head) => Effect::of(head.status),
            Err(error) if error.may_have_reached_origin() => Effect::Unknown,
            Err(_) => Effect::None,
        };
        let mut purge = WritePurge::of(&route.settings, &request, claims.as_deref(), effect);
        let mut locations = Vec::new();
        if let Ok(head) = &head {
            locations = paths_named(&route, &request, &head.headers);
            purge.add_reply(&request, &head.headers, &locations);
        }
        let mut changes = purge.changes();
        if effect.may_have_changed_data() {
            let ids =
                created_ids(&route, &request, locations, head.as_ref().ok(), &mut reply).await;
            changes.extend(ids.into_iter().map(Change::Purge));
            if route.settings.logout {
                let ended = credentials::identifying(&route.settings.globals, &request);
                self.revoker.list_ended_tokens(&ended).await;
            }
        }
        reply.read_ahead(WAIT_FOR_END).await;
        let confirmed = self.purge_for(&route, changes.clone()).await;
        self.repeat_for(&route, purge.to_repeat());

        let writes_through = route.settings.write_through
            && matches!(request.method, Method::PUT | Method::PATCH)
            && head.as_ref().is_ok_and(|head| head.status.is_success());
        let (cache, written) = (self.clone(), route.clone());
        // Only after the reply has been read: until then the write has its slot at the origin.
        let finish = async move {
            drop(announcement);
            if writes_through {
                cache.tasks.spawn(cache.clone().fetch_again(written, request)).await.ok();
            }
        };
        if reply.is_whole() {
            finish.await;
        } else {
            // Hanging up is how a client cancels an event stream, so the origin must see it.
            let reads_on = !changes.is_empty()
                && head.as_ref().is_ok_and(|head| !fields::is_event_stream(&head.headers));
            reply.hold_end(|unread| {
                let purge = self.clone().purge_at_end(route, changes, unread, reads_on);
                self.tasks.spawn(purge.then(|()| finish))
            });
        }
        let answer = head.map(|head| Response::from_parts(head, Body::new(reply)));
        let detail = (!confirmed).then_some(ForwardDetail::PurgeUnconfirmed);
        CacheResponse::new(
            answer.map_err(CacheError::Origin),
            Forwarded { detail, ..Forwarded::because(ForwardReason::Method) },
        )
    }

    /// Whether it is confirmed.
    async fn purge_for(&self, route: &LiveRoute, changes: Vec<Change>) -> bool {
        changes.is_empty() || self.fleet.purge(&with_rules(changes, route)).await.complete
    }

    fn repeat_for(&self, route: &LiveRoute, changes: Vec<Change>) {
        let ttl = route.settings.globals.longest_ttl;
        if !changes.is_empty() && !ttl.is_zero() {
            self.repeater.repeat(
                with_rules(changes, route),
                RouteId::of(&route.settings.name),
                ttl,
            );
        }
    }

    /// Many origins carry on when their client has left, so the rest of the reply is read for it.
    async fn purge_at_end(
        self: Arc<Self>,
        route: Arc<LiveRoute>,
        changes: Vec<Change>,
        unread: oneshot::Receiver<Body>,
        reads_on: bool,
    ) {
        let end = async {
            let mut rest = unread.await.ok().filter(|_| reads_on)?;
            let _permit = route.origin.try_background_permit()?;
            let read = async { while let Some(Ok(_)) = rest.frame().await {} };
            timeout(route.origin.timeout, read).await.ok()
        };
        self.abandon.run_until_cancelled(end).await;
        self.purge_for(&route, changes).await;
    }

    /// Claims that may be old count as unknown, which purges more.
    pub async fn claims_for_purge(
        self: &Arc<Self>,
        route: &Arc<LiveRoute>,
        request: &Request,
    ) -> Option<Arc<Claims>> {
        let mut tags = request.invalidates_on(&route.settings).into_iter().flatten().flatten();
        tags.find(|tag| tag.claims().next().is_some())?;
        let caller = self.identify(route, request, &RequestSource::Operator).await.ok()?;
        (!caller.degraded).then_some(caller.claims)
    }

    /// Reads what was written, as a reader with the writer's other headers would.
    async fn fetch_again(self: Arc<Self>, route: Arc<LiveRoute>, mut request: Request) {
        request.method = Method::GET;
        request.target.set_query("");
        fields::remove_where(&mut request.headers, |name| {
            let role = role_on(&route.settings, name);
            (role == Role::Credential && route.settings.scope != Scope::User)
                || matches!(role, Role::Personal | Role::Precondition)
                || name.as_str().starts_with("content-")
                || matches!(name.as_str(), "idempotency-key" | "origin" | "prefer")
        });
        let caller = self.identify(&route, &request, &RequestSource::Operator).await;
        if let Ok(read) = ReadRequest::new(&route, request, caller, None, RequestSource::Writer) {
            self.read(read).await.until_stored().await;
        }
    }
}

fn take_body(response: &mut Response<Body>) -> Body {
    std::mem::take(response.body_mut())
}

/// A record says by which rules its labels were worked out.
fn with_rules(mut changes: Vec<Change>, route: &LiveRoute) -> Vec<Change> {
    changes.push(Change::Purge(Label::record_rules(route.purge_rules)));
    changes
}

async fn created_ids(
    route: &LiveRoute,
    request: &Request,
    locations: Vec<String>,
    head: Option<&Parts>,
    reply: &mut WriteReply,
) -> Vec<Label> {
    if request.method == Method::DELETE {
        return Vec::new();
    }
    let path = request.target.path();
    let own = [path.to_owned()].into_iter().chain(route.settings.canonical_path(path));
    let paths: Vec<_> = own.chain(locations).collect();
    created::ids(route, path, &paths, head, reply).await
}

/// Our paths for a reply's same-host `Location` and `Content-Location`.
pub(super) fn paths_named(
    route: &LiveRoute,
    request: &Request,
    headers: &HeaderMap,
) -> Vec<String> {
    let references = [LOCATION, CONTENT_LOCATION].into_iter().filter_map(|name| headers.get(name));
    let locations =
        references.filter_map(|reference| Location::resolve(reference, &request.target));
    let mut paths = Vec::new();
    for Location { target, .. } in locations {
        if request.is_known_as(target.host_name()) || route.origin.is_known_as(target.host_name()) {
            // The origin may spell it as clients do, or as we do when we ask it.
            paths.push(target.path().to_owned());
            let below = route.origin.below_base(target.path());
            let prefix = route.settings.strip_prefix.as_ref();
            paths.extend(prefix.zip(below).map(|(prefix, rest)| format!("{prefix}{rest}")));
            paths.extend(below.filter(|rest| *rest != target.path()).map(Into::into));
        }
    }
    paths
}
