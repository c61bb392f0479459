//! Who has asked for a read.

use std::sync::Arc;

use super::{CacheError, LiveRoute};
use crate::route::Request;

/// Says whose `rate_limit` a miss counts against.
#[derive(Clone)]
pub enum RequestSource {
    Client,
    /// A client, by way of this composed route.
    Page(Arc<LiveRoute>),
    /// Warming, `explain` and `write_through`, which are never limited.
    Operator,
}

impl RequestSource {
    pub fn charge_miss(&self, route: &LiveRoute, request: &Request) -> Result<(), CacheError> {
        let limiters = match self {
            Self::Client => [&route.limiter, &None],
            Self::Page(page) => [&page.limiter, &route.limiter],
            Self::Operator => return Ok(()),
        };
        let charged =
            limiters.into_iter().flatten().try_for_each(|limiter| limiter.charge(request));
        charged.map_err(|retry_after| CacheError::RateLimited { retry_after })
    }
}
