//! Why the cache has no response for a request.

use http::StatusCode;

use crate::origin::OriginError;

/// It becomes a `Problem` at the edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheError {
    Origin(OriginError),
    /// The origin failed another request, with a page that is not ours to see.
    Status(StatusCode),
    /// The client said `only-if-cached`.
    NotCached,
    RateLimited {
        retry_after: u32,
    },
}

impl From<OriginError> for CacheError {
    fn from(error: OriginError) -> Self {
        Self::Origin(error)
    }
}
