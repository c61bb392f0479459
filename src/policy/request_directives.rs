//! A client's own `Cache-Control` (RFC 9111, section 5.2.1), on routes that honour it.

use std::time::Duration;

use http::header::{CACHE_CONTROL, HeaderMap, PRAGMA};

use super::directives::Directives;
use super::{CacheMeta, fields};

#[derive(Clone)]
pub struct RequestDirectives(Directives);

impl RequestDirectives {
    pub fn of(request: &HeaderMap) -> Self {
        let mut directives = Directives::of(request);
        if !request.contains_key(CACHE_CONTROL) {
            directives.no_cache = fields::list(request, PRAGMA)
                .any(|member| member.eq_ignore_ascii_case(b"no-cache"));
        }
        Self(directives)
    }

    pub fn no_store(&self) -> bool {
        self.0.no_store
    }

    #[cfg(feature = "cli")]
    pub fn no_cache(&self) -> bool {
        self.0.no_cache
    }

    pub fn only_if_cached(&self) -> bool {
        self.0.only_if_cached
    }

    /// Whether the client will take a stored response of this age. `None` leaves it to us.
    pub fn accepts(&self, meta: &CacheMeta, age: Duration) -> Option<bool> {
        let Directives { no_cache, max_age, min_fresh, max_stale, .. } = self.0;
        if no_cache
            || max_age.is_some_and(|most| age >= most)
            || min_fresh.is_some_and(|least| age + least >= meta.lifetime)
        {
            return Some(false);
        }
        match (age.checked_sub(meta.lifetime), max_stale) {
            (Some(stale), Some(most)) => Some(stale <= most && meta.stale_on_request),
            // `max-age` without `max-stale` rules out a stale response.
            (Some(_), None) if max_age.is_some() => Some(false),
            _ => None,
        }
    }
}
