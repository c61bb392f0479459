//! Whether a response may be shared, and for how long (RFC 9111, section 3, and RFC 5861).

use std::time::Duration;

use http::StatusCode;
use http::header::{DATE, ETAG, HeaderMap, HeaderName, LAST_MODIFIED, RETRY_AFTER, SET_COOKIE};
use serde::{Deserialize, Serialize};

use super::directives::Directives;
use super::{Reason, ResponseTiming, fields, freshness};

/// How long an expired entry is kept just so that it can be revalidated.
const KEPT_FOR_REVALIDATION: Duration = Duration::from_secs(60);

const LONGEST_THROTTLE: Duration = Duration::from_secs(3600);

/// What the operator says about a route's responses.
#[derive(Clone, Debug, Default)]
pub struct CacheRules {
    pub ttl: Option<Duration>,
    pub negative_ttl: Option<Duration>,
    pub jitter: f64,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub ignore_freshness: bool,
    pub ignore_no_store: bool,
    pub ignore_private: bool,
}

impl CacheRules {
    pub fn supply_lifetimes(&self) -> bool {
        self.ttl.is_some() || self.negative_ttl.is_some()
    }

    /// Whether we may store what the origin did not offer for storing.
    pub fn overrule_origin(&self) -> bool {
        self.supply_lifetimes() || self.ignore_no_store || self.ignore_private
    }
}

/// Part of the stored format: see `entry::encoding` before changing it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheMeta {
    pub age_on_arrival: Duration,
    /// The age at which it expires.
    pub lifetime: Duration,
    /// These three count from then.
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub kept_for: Duration,
    /// Whether a client's `max-stale` can get it.
    pub stale_on_request: bool,
    /// Whether a request with credentials may get it.
    pub for_credentials: bool,
}

impl CacheMeta {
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
}

/// A response head, and the circumstances of its fetch.
pub struct ResponseHead<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    directives: Directives,
    timing: ResponseTiming,
    rules: &'a CacheRules,
    /// The request had credentials that are not part of the key.
    to_credentials: bool,
}

/// Statuses that mean "the origin is in trouble" (RFC 5861, section 4), or "not so fast".
pub fn is_failure(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 500 | 502 | 503 | 504)
}

/// Statuses that mean "there is no such thing".
pub fn is_negative(status: StatusCode) -> bool {
    matches!(status.as_u16(), 404 | 410)
}

/// Statuses that may be about the caller, whatever lifetime the origin gives them.
pub fn may_be_personal(status: StatusCode) -> bool {
    matches!(status.as_u16(), 302 | 303 | 307 | 400..) && !is_negative(status)
}

/// How long a 429 asks to be left alone.
pub fn throttles_for(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let value = (status == StatusCode::TOO_MANY_REQUESTS).then(|| headers.get(RETRY_AFTER))??;
    let until_date =
        || fields::date(headers, RETRY_AFTER)?.duration_since(fields::date(headers, DATE)?).ok();
    // Some origins send a fraction, which the RFC does not allow.
    let seconds = || Duration::try_from_secs_f64(value.to_str().ok()?.parse().ok()?).ok();
    let whole = fields::number(value.as_bytes()).map(Duration::from_secs);
    let time = whole.or_else(seconds).or_else(until_date)?;
    Some(time.min(LONGEST_THROTTLE)).filter(|time| !time.is_zero())
}

impl<'a> ResponseHead<'a> {
    pub fn new(
        status: StatusCode,
        headers: &'a HeaderMap,
        timing: ResponseTiming,
        rules: &'a CacheRules,
        to_credentials: bool,
    ) -> Self {
        Self {
            status,
            headers,
            directives: Directives::of_response(headers),
            timing,
            rules,
            to_credentials,
        }
    }

    /// Fields that only the request that fetched it may see.
    pub fn withheld(&self) -> &[HeaderName] {
        &self.directives.withheld
    }

    /// `chance`, from 0 to 1, picks the jitter.
    pub fn meta(&self, chance: f64) -> Result<CacheMeta, Reason> {
        self.check_impersonal()?;
        // These answer one request's own conditions or range. RFC 6585 forbids storing a 429.
        if matches!(self.status.as_u16(), ..200 | 206 | 304 | 412 | 416 | 429) {
            return Err(Reason::Status);
        }
        let age_on_arrival = freshness::age_on_arrival(self.headers, self.timing);
        let from_origin = self.stated_lifetime().or_else(|| self.heuristic_lifetime());
        let lifetime = match from_origin {
            Some(lifetime) => lifetime,
            None if self.to_credentials => return Err(Reason::Credentials),
            None => age_on_arrival + self.configured_lifetime(chance)?,
        };
        let for_credentials = from_origin.is_some() && self.allows_credentials();
        let mut meta =
            CacheMeta { age_on_arrival, lifetime, for_credentials, ..CacheMeta::default() };
        self.add_stale_windows(&mut meta);

        meta.kept_for = meta.stale_while_revalidate.max(meta.stale_if_error);
        if self.status == StatusCode::OK
            && (self.headers.contains_key(ETAG) || self.headers.contains_key(LAST_MODIFIED))
        {
            meta.kept_for =
                meta.kept_for.max(age_on_arrival.saturating_sub(lifetime) + KEPT_FOR_REVALIDATION);
        }
        if lifetime + meta.kept_for <= age_on_arrival {
            return Err(Reason::Expired);
        }
        Ok(meta)
    }

    /// Whether those who waited may see an error page that will not be stored.
    pub fn meta_for_waiters(&self) -> Result<CacheMeta, Reason> {
        self.check_impersonal()?;
        // Otherwise neither the key nor the origin accounts for all the request's headers.
        let offered = self.directives.public
            || self.stated_lifetime().is_some_and(|lifetime| !lifetime.is_zero());
        if !offered && !self.rules.supply_lifetimes() {
            return Err(Reason::NoFreshness);
        }
        Ok(CacheMeta { for_credentials: self.allows_credentials(), ..CacheMeta::default() })
    }

    fn check_impersonal(&self) -> Result<(), Reason> {
        let (directives, rules) = (&self.directives, self.rules);
        Err(if self.to_credentials && !self.allows_credentials() {
            Reason::Credentials
        } else if directives.must_understand && self.status.canonical_reason().is_none() {
            Reason::Status
        } else if directives.no_store && !directives.must_understand && !rules.ignore_no_store {
            Reason::NoStore
        } else if directives.private && !rules.ignore_private {
            Reason::Private
        } else if self.headers.contains_key(SET_COOKIE) {
            Reason::SetCookie
        } else if fields::is_event_stream(self.headers) {
            Reason::EventStream
        } else {
            return Ok(());
        })
    }

    /// RFC 9111, section 3.5.
    fn allows_credentials(&self) -> bool {
        self.directives.public
            || self.directives.must_revalidate
            || self.directives.s_maxage.is_some()
    }

    fn stated_lifetime(&self) -> Option<Duration> {
        freshness::stated_lifetime(&self.directives, self.headers, self.timing)
            .filter(|_| !self.rules.ignore_freshness)
    }

    /// Only where the operator has not said how long to keep things.
    fn heuristic_lifetime(&self) -> Option<Duration> {
        let by_default = matches!(
            self.status.as_u16(),
            200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501
        );
        let allowed = (by_default || self.directives.public)
            && self.rules.ttl.is_none()
            && self.configured_lifetime(0.0).is_err();
        allowed.then(|| freshness::heuristic_lifetime(self.headers, self.timing))?
    }

    fn configured_lifetime(&self, chance: f64) -> Result<Duration, Reason> {
        let configured = match self.status.as_u16() {
            200 | 203 | 204 => self.rules.ttl,
            404 | 410 => self.rules.negative_ttl,
            _ => return Err(Reason::Status),
        };
        Ok(configured.ok_or(Reason::NoFreshness)?.mul_f64(1.0 - self.rules.jitter * chance))
    }

    fn add_stale_windows(&self, meta: &mut CacheMeta) {
        let silent = Directives::default();
        let origin = if self.rules.ignore_freshness { &silent } else { &self.directives };
        if origin.must_revalidate
            || origin.proxy_revalidate
            || origin.no_cache
            || is_failure(self.status)
        {
            return;
        }
        // `s-maxage` implies `proxy-revalidate`, which only the origin itself can relax.
        meta.stale_on_request = origin.s_maxage.is_none();
        let route_may_say = meta.stale_on_request && meta.age_on_arrival < meta.lifetime;
        let window = |stated: Option<Duration>, configured| {
            stated.or(route_may_say.then_some(configured)).unwrap_or_default()
        };
        meta.stale_while_revalidate =
            window(origin.stale_while_revalidate, self.rules.stale_while_revalidate);
        meta.stale_if_error = window(origin.stale_if_error, self.rules.stale_if_error);
    }
}

#[cfg(test)]
mod tests;
