//! How long a response may be used (RFC 9111, section 4.2, and RFC 5861).

use std::time::Duration;

use http::StatusCode;
use http::header::{ETAG, LAST_MODIFIED};
use serde::{Deserialize, Serialize};

use super::directives::Directives;
use super::{CacheRules, Reason, ResponseHead, freshness, is_failure};

/// How long an expired entry is kept just so that it can be revalidated.
const KEPT_FOR_REVALIDATION: Duration = Duration::from_secs(60);

/// Part of the stored format: see `entry::encoding` before changing it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheMeta {
    pub age_on_arrival: Duration,
    /// The age at which it expires.
    pub lifetime: Duration,
    /// These three count from the end of `lifetime`.
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub kept_for: Duration,
    /// Whether a client's `max-stale` can get it.
    pub stale_on_request: bool,
    /// Whether a request with a token that is not in the key may get it.
    pub for_tokens: bool,
}

impl CacheMeta {
    /// Fails if the lifetime and all the stale windows have passed when the response arrives.
    pub(super) fn new(
        head: &ResponseHead,
        origin: &Directives,
        rules: &CacheRules,
        lifetime: Duration,
    ) -> Result<Self, Reason> {
        let age_on_arrival = freshness::age_on_arrival(head.headers, head.timing);
        let mut meta = Self { age_on_arrival, lifetime, ..Self::default() };
        if rules.ignore_freshness {
            meta.add_stale_windows(head.status, &Directives::default(), rules);
        } else {
            meta.add_stale_windows(head.status, origin, rules);
        }

        meta.kept_for = meta.stale_while_revalidate.max(meta.stale_if_error);
        let has_validator =
            head.headers.contains_key(ETAG) || head.headers.contains_key(LAST_MODIFIED);
        if head.status == StatusCode::OK && has_validator {
            let overdue = age_on_arrival.saturating_sub(lifetime);
            meta.kept_for = meta.kept_for.max(overdue + KEPT_FOR_REVALIDATION);
        }
        if lifetime + meta.kept_for <= age_on_arrival {
            return Err(Reason::Expired);
        }
        Ok(meta)
    }

    /// If not, each request must ask the origin whether it is still good.
    pub fn is_reusable(&self) -> bool {
        self.age_on_arrival < self.lifetime + self.stale_while_revalidate
    }

    /// From this age on it is not served in any way, not even stale.
    pub fn end_at(&mut self, age: Duration) {
        self.lifetime = self.lifetime.min(age);
        let windows =
            [&mut self.stale_while_revalidate, &mut self.stale_if_error, &mut self.kept_for];
        for window in windows {
            *window = (*window).min(age - self.lifetime);
        }
        self.stale_on_request = false;
    }

    fn add_stale_windows(&mut self, status: StatusCode, origin: &Directives, rules: &CacheRules) {
        if origin.must_revalidate
            || origin.proxy_revalidate
            || origin.no_cache
            || is_failure(status)
        {
            return;
        }
        // `s-maxage` implies `proxy-revalidate`, which only the origin itself can relax.
        self.stale_on_request = origin.s_maxage.is_none();
        if self.stale_on_request && self.age_on_arrival < self.lifetime {
            self.stale_while_revalidate = rules.stale_while_revalidate;
            self.stale_if_error = rules.stale_if_error;
        }
        // The origin's own windows win over the route's.
        if let Some(window) = origin.stale_while_revalidate {
            self.stale_while_revalidate = window;
        }
        if let Some(window) = origin.stale_if_error {
            self.stale_if_error = window;
        }
    }
}
