//! Whether a response may be shared, and on what terms (RFC 9111, section 3).

use std::time::Duration;

use http::StatusCode;
use http::header::{HeaderMap, SET_COOKIE};
use serde::{Deserialize, Serialize};

use super::directives::Directives;
use super::{Reason, Timing, fields, freshness};

/// What the operator says about a route's responses.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub ttl: Option<Duration>,
    pub negative_ttl: Option<Duration>,
    pub jitter: f64,
}

impl Rules {
    /// Whether we may store what the origin did not offer for storing.
    pub fn supply_lifetimes(&self) -> bool {
        self.ttl.is_some() || self.negative_ttl.is_some()
    }
}

/// Part of the stored format: see `entry::encoding` before changing it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub age_on_arrival: Duration,
    /// The age at which it expires.
    pub lifetime: Duration,
    /// Whether a request with credentials may get it.
    pub for_credentials: bool,
}

/// A response head, and the circumstances of its fetch.
pub struct Reply<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    pub timing: Timing,
    /// The request had credentials that are not part of the key.
    pub to_credentials: bool,
}

/// Statuses that mean "the origin is in trouble" (RFC 5861, section 4).
pub fn is_failure(status: StatusCode) -> bool {
    matches!(status.as_u16(), 500 | 502 | 503 | 504)
}

impl Reply<'_> {
    /// `chance`, from 0 to 1, picks the jitter.
    pub fn terms(&self, rules: &Rules, chance: f64) -> Result<Terms, Reason> {
        let directives = Directives::of(self.headers);
        self.check_impersonal(&directives)?;
        // These answer one request's own conditions or range.
        if matches!(self.status.as_u16(), ..200 | 206 | 304 | 412 | 416) {
            return Err(Reason::Status);
        }

        let age_on_arrival = freshness::age_on_arrival(self.headers, self.timing);
        let stated = freshness::stated_lifetime(&directives, self.headers, self.timing);
        let lifetime = match stated {
            Some(stated) => stated,
            None if self.to_credentials => return Err(Reason::Credentials),
            None => age_on_arrival + self.configured_lifetime(rules, chance)?,
        };
        if lifetime <= age_on_arrival {
            return Err(Reason::Expired);
        }
        Ok(Terms {
            age_on_arrival,
            lifetime,
            for_credentials: stated.is_some() && allow_credentials(&directives),
        })
    }

    /// The terms on which those who waited may see an error page that will not be stored.
    pub fn terms_for_waiters(&self, rules: &Rules) -> Result<Terms, Reason> {
        let directives = Directives::of(self.headers);
        self.check_impersonal(&directives)?;
        // Otherwise neither the key nor the origin accounts for all the request's headers.
        let offered = directives.public
            || freshness::stated_lifetime(&directives, self.headers, self.timing)
                .is_some_and(|lifetime| !lifetime.is_zero());
        if !offered && !rules.supply_lifetimes() {
            return Err(Reason::NoFreshness);
        }
        Ok(Terms { for_credentials: allow_credentials(&directives), ..Terms::default() })
    }

    fn check_impersonal(&self, directives: &Directives) -> Result<(), Reason> {
        Err(if self.to_credentials && !allow_credentials(directives) {
            Reason::Credentials
        } else if directives.no_store {
            Reason::NoStore
        } else if directives.private {
            Reason::Private
        } else if self.headers.contains_key(SET_COOKIE) {
            Reason::SetCookie
        } else if fields::is_event_stream(self.headers) {
            Reason::EventStream
        } else {
            return Ok(());
        })
    }

    fn configured_lifetime(&self, rules: &Rules, chance: f64) -> Result<Duration, Reason> {
        let configured = match self.status.as_u16() {
            200 | 203 | 204 => rules.ttl,
            404 | 410 => rules.negative_ttl,
            _ => return Err(Reason::Status),
        };
        let configured = configured.ok_or(Reason::NoFreshness)?;
        Ok(configured.mul_f64(1.0 - rules.jitter * chance))
    }
}

/// RFC 9111, section 3.5.
fn allow_credentials(directives: &Directives) -> bool {
    directives.public || directives.must_revalidate || directives.s_maxage.is_some()
}

#[cfg(test)]
mod tests;
