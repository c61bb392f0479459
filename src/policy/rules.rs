//! What the operator says about a route's responses.

use std::time::Duration;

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
    pub max_object_size: u64,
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
