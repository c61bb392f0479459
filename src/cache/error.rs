//! Why the cache has no response for a request.

use std::time::Duration;

use http::StatusCode;

use crate::clock::whole_seconds;
use crate::origin::OriginError;
use crate::policy::Reason;

/// It becomes a `Problem` at the edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheError {
    Origin(OriginError),
    /// The origin answered another request with this status, and an error page that is not shared.
    Status(StatusCode),
    /// The client said `only-if-cached`.
    NotCached,
    RateLimited {
        retry_after: u32,
    },
    /// The origin has answered another request like this one with 429.
    Throttled {
        retry_after: u32,
    },
    /// There is no room for a page's uncached part, or for one more reply to a slow HTTP/2 client.
    MemoryBusy,
    /// The `check` of an `[auth]` table has not said who the caller is.
    NoClaims(Reason),
}

impl CacheError {
    pub fn throttled(time: Duration) -> Self {
        Self::Throttled { retry_after: whole_seconds(time).max(1) }
    }
}

impl From<OriginError> for CacheError {
    fn from(error: OriginError) -> Self {
        Self::Origin(error)
    }
}
