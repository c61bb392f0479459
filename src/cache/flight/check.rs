//! A flight's second step, for the answer of an `[auth]` table's `check`.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{Response, StatusCode};
use tokio::time::timeout;
use tracing::warn;

use super::Flight;
use super::fill::Fill;
use crate::cache::outcome::Outcome;
use crate::cache::{CacheError, CacheResponse};
use crate::config::Check;
use crate::origin::OriginError;
use crate::policy::{Forwarded, Reason, Verdict, is_failure};
use crate::route::Claims;

const MAX_ANSWER: usize = 64 << 10;

impl Flight {
    pub(super) async fn fetch_claims(&self, check: &Check) -> Fill {
        let read = &self.read;
        let key = &self.variant_key;
        if let Some(reason) = self.cache.markers.reason(&key.keyed, key.variant) {
            return Fill::from(self.each_alone(reason))
                .with_leader_response(self.no_claims(reason));
        }
        let checkpoint = self.cache.fleet.purges.checkpoint();
        let answer = match read.route.send(read.shared_fetch()).await {
            Ok(answer) => answer,
            Err(error) => {
                if error == OriginError::Unreachable && read.route.origin.is_application() {
                    self.warn("a layer can ask it only if it wraps the whole Router");
                }
                return self.failed(error);
            }
        };
        // As after any failure, a stale answer is served if it has only expired and is not purged.
        if is_failure(answer.status()) && self.stale_entry().is_some() {
            return self.failed(OriginError::Malformed);
        }
        let entry = match self.claims_in(answer, check, read.route.origin.timeout).await {
            Ok(claims) => read.new_check_entry(check, &claims, checkpoint),
            Err(reason) => Err(reason),
        };
        match entry {
            Ok(entry) => {
                let verdict = Verdict::of_check(Ok(entry.meta()));
                Fill::new(verdict, Outcome::fetched(entry, StatusCode::OK))
            }
            Err(reason) => self
                .unshared(Verdict::of_check(Err(reason)))
                .with_leader_response(self.no_claims(reason)),
        }
    }

    async fn claims_in(
        &self,
        answer: Response<Body>,
        check: &Check,
        time_limit: Duration,
    ) -> Result<Claims, Reason> {
        let cause = match answer.status() {
            StatusCode::OK => {
                let read = axum::body::to_bytes(answer.into_body(), MAX_ANSWER);
                let body = match timeout(time_limit, read).await {
                    Ok(Ok(body)) => body,
                    _ => Bytes::new(),
                };
                match serde_json::from_slice(&body) {
                    Ok(members) => return Ok(Claims::pick(&members, &check.claims)),
                    Err(_) => "its body is not a JSON object of at most 64 KiB".into(),
                }
            }
            // Frameworks with a login page redirect to it.
            status if matches!(status.as_u16(), 302 | 303 | 401 | 403) => {
                return Err(Reason::CredentialRefused);
            }
            status => format!("it answered {status}"),
        };
        self.warn(&cause);
        Err(Reason::AuthUnavailable)
    }

    fn no_claims(&self, reason: Reason) -> CacheResponse {
        let status = Forwarded { reason: Some(reason), ..Forwarded::because(self.forward_reason) };
        CacheResponse::new(Err(CacheError::NoClaims(reason)), status)
    }

    fn warn(&self, cause: &str) {
        if self.read.route.log_limit.check().is_ok() {
            warn!(route = self.read.route.settings.name, cause, "the check gives no claims");
        }
    }
}
