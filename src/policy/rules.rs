//! What the operator says about a route's responses.

use std::time::Duration;

use http::HeaderName;

use super::{freshness, secrets};

#[derive(Clone, Debug, Default)]
pub struct CacheRules {
    pub ttl: Option<Duration>,
    pub negative_ttl: Option<Duration>,
    pub guess_lifetime: bool,
    pub jitter: f64,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub ignore_freshness: bool,
    pub ignore_no_store: bool,
    pub ignore_private: bool,
    pub strip_credentials: bool,
    /// The headers that `identity` or an `[auth]` table names.
    pub credential_headers: Vec<HeaderName>,
    pub max_object_size: u64,
}

impl CacheRules {
    /// Whether this header of a reply hands its caller a credential, as `Set-Cookie` does.
    pub fn hands_out_credential(&self, name: &HeaderName) -> bool {
        secrets::in_reply_header(name.as_str()) || self.credential_headers.contains(name)
    }

    pub fn supply_lifetimes(&self) -> bool {
        self.ttl.is_some() || self.negative_ttl.is_some()
    }

    /// The longest lifetime that these rules can supply.
    pub fn longest_lifetime(&self) -> Duration {
        let guessed = self.guess_lifetime.then_some(freshness::LONGEST_GUESS);
        self.ttl.max(self.negative_ttl).max(guessed).unwrap_or_default()
    }

    /// Whether we may store what the origin did not offer for storing.
    pub fn overrule_origin(&self) -> bool {
        self.supply_lifetimes() || self.ignore_no_store || self.ignore_private
    }
}
