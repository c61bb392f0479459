//! Who has asked for a read.

use std::sync::Arc;

use super::{CacheError, LiveRoute};
use crate::route::Request;

/// Says whose `rate_limit` a miss counts against, and how it is queued and stored.
#[derive(Clone)]
pub enum RequestSource {
    Client,
    /// A client of this route: a composed one, or one whose `auth` makes a check.
    Via(Arc<LiveRoute>),
    /// `explain` and the like, which are never limited.
    Operator,
    /// Warming, which is never limited either. Its entries are for every client.
    Warming,
    /// `write_through`, which is not limited either, and queues with the writes.
    Writer,
}

impl RequestSource {
    /// For a read that `route` makes on this source's behalf.
    pub fn by_way_of(&self, route: &Arc<LiveRoute>) -> Self {
        match self {
            Self::Client => Self::Via(route.clone()),
            other => other.clone(),
        }
    }

    pub fn is_client(&self) -> bool {
        matches!(self, Self::Client | Self::Via(_))
    }

    pub fn charge_miss(&self, route: &LiveRoute, request: &Request) -> Result<(), CacheError> {
        let limiters = match self {
            Self::Client => [&route.limiter, &None],
            Self::Via(first) => [&first.limiter, &route.limiter],
            Self::Operator | Self::Warming | Self::Writer => return Ok(()),
        };
        for limiter in limiters.into_iter().flatten() {
            limiter
                .charge(request)
                .map_err(|retry_after| CacheError::RateLimited { retry_after })?;
        }
        Ok(())
    }
}
