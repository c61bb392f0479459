//! Finds out who is asking, on a route with `auth`. The result decides on sharing and on nothing else:
//! a request that fails here goes to the origin, uncached.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::{ACCEPT, HeaderMap, HeaderValue};
use tokio::time::timeout;

use super::{
    Bypass, Cache, CacheError, CacheResponse, Caller, LiveRoute, Lookup, ReadRequest, RequestSource,
};
use crate::auth::Verifier;
use crate::clock::Moment;
use crate::config::file::WhenDegraded;
use crate::config::values::Field;
use crate::origin::Application;
use crate::policy::Reason;
use crate::purge::Label;
use crate::route::{Claims, Request, Role, cookies, credentials, role};

/// After this the request goes on without the check, whose answer is still stored for the next one.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// One `[auth.NAME]` table at run time.
#[derive(Clone)]
pub enum Authenticator {
    Jwt(Arc<Verifier>),
    /// The route whose entries are the check's answers.
    Check(Arc<LiveRoute>),
}

impl Authenticator {
    pub fn verifier(&self) -> Option<&Arc<Verifier>> {
        match self {
            Self::Jwt(verifier) => Some(verifier),
            Self::Check(_) => None,
        }
    }
}

impl Cache {
    /// Uses only what is in memory, so that a hit needs no future. After `None`, call `identify`.
    pub fn identify_at_once(
        &self,
        route: &LiveRoute,
        request: &Request,
    ) -> Option<Result<Caller, Reason>> {
        let Some((from, authenticator)) = route.auth() else { return Some(Caller::UNKNOWN) };
        let credential = credentials::only(from, &request.headers).ok()?;
        let now = Moment::now();
        // Without a read lease we may have missed a logout.
        if !self.fleet.holds_read_lease(now) {
            return None;
        }
        let checked = self.fleet.purges.now();
        let claims = match authenticator {
            Authenticator::Jwt(verifier) => {
                let token = verifier.recall(credential, now)?;
                if token.may_have_missed_its_end(&self.fleet.purges) {
                    return None;
                }
                token.claims(&self.fleet.purges)
            }
            Authenticator::Check(check) => {
                let mut read = check_read(check, from, request, RequestSource::Operator).ok()?;
                read.arrived = checked;
                let Lookup::Fresh(entry) = self.look_in_l1(&read, now) else { return None };
                Ok(Claims::decode(&entry.content.bytes)?.into())
            }
        };
        Some(claims.map(|claims| Caller { claims, checked, degraded: false }))
    }

    pub async fn identify(
        self: &Arc<Self>,
        route: &Arc<LiveRoute>,
        request: &Request,
        source: &RequestSource,
    ) -> Result<Caller, Reason> {
        let Some((from, authenticator)) = route.auth() else { return Caller::UNKNOWN };
        let credential = credentials::only(from, &request.headers)?;
        let caller = match authenticator {
            Authenticator::Jwt(verifier) => self.verify(verifier, credential).await?,
            Authenticator::Check(check) => {
                let asking = self.ask_check(check, from, request, source.by_way_of(route));
                timeout(LONGEST_WAIT, asking).await.map_err(|_| Reason::AuthUnavailable)??
            }
        };
        if caller.degraded && route.settings.when_degraded == WhenDegraded::Bypass {
            return Err(Reason::NoReadLease);
        }
        Ok(caller)
    }

    async fn verify(&self, verifier: &Verifier, credential: &[u8]) -> Result<Caller, Reason> {
        let token = verifier.verify(credential).await?;
        let mut degraded = !self.fleet.renew_read_lease().await;
        if token.may_have_missed_its_end(&self.fleet.purges) {
            let asked = self.fleet.purges.now();
            match self.fleet.has_token_ended(Label::credential(credential), token.expires).await {
                Some(true) => token.refuse(),
                Some(false) => token.note_not_ended(asked, &self.fleet.purges),
                None => degraded = true,
            }
        }
        let claims = token.claims(&self.fleet.purges)?;
        self.revoker.note_accepted(&token.purge_meta.labels);
        Ok(Caller { claims, checked: self.fleet.purges.now(), degraded })
    }

    /// The answer is read like any entry, so the fleet asks once and a purge ends it everywhere.
    async fn ask_check(
        self: &Arc<Self>,
        check: &Arc<LiveRoute>,
        from: &Field,
        request: &Request,
        source: RequestSource,
    ) -> Result<Caller, Reason> {
        let mut read = check_read(check, from, request, source)?;
        if read.has_expired_token() {
            return Err(Reason::TokenExpired);
        }
        read.request.extensions = request.extensions.clone();
        Application::redirect(&mut read.request.extensions, read.request.target.resource());
        let checked = self.fleet.purges.now();
        let CacheResponse { result, degraded, .. } = self.read(read).await;
        let answer = match result {
            Ok(answer) if answer.status().is_success() => answer.into_body(),
            Err(CacheError::NoClaims(reason)) => return Err(reason),
            _ => return Err(Reason::AuthUnavailable),
        };
        let answer = axum::body::to_bytes(answer, usize::MAX).await.unwrap_or_default();
        let claims = Claims::decode(&answer).ok_or(Reason::AuthUnavailable)?;
        Ok(Caller { claims: claims.into(), checked, degraded })
    }
}

/// A GET with the one credential, for the same host. Nothing else of the client's may shape the claims.
fn check_read(
    check: &Arc<LiveRoute>,
    from: &Field,
    client: &Request,
    source: RequestSource,
) -> Result<ReadRequest, Reason> {
    let names_host = |name: &str| role(name) == Role::Address && name.contains("forwarded");
    let kept = client
        .headers
        .iter()
        .filter(|(name, _)| *name == from.header() || names_host(name.as_str()));
    let mut headers = HeaderMap::with_capacity(4);
    headers.extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    if let Field::Cookie(name) = from {
        cookies::keep_only(&mut headers, name);
    }
    let path = check.settings.check.as_ref().ok_or(Reason::AuthUnavailable)?.path.clone();
    let request = Request {
        method: Method::GET,
        target: client.target.with_resource(path),
        headers,
        extensions: Default::default(),
        ..*client
    };
    ReadRequest::new(check, request, Caller::UNKNOWN, None, source)
        .map_err(|Bypass(reason, _)| reason)
}
