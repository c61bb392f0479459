//! A failed fetch, as its waiters on every instance learn of it.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::CacheError;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::origin::OriginError;

#[derive(Clone)]
pub enum FetchFailure {
    Error(CacheError),
    /// An error page that may be shown to others. It is never stored.
    Page(Arc<Entry>),
}

/// Variants are encoded by position, so add new ones at the end.
#[derive(Serialize, Deserialize)]
enum WireFailure {
    Origin(OriginError),
    Status(u16),
    Page(Bytes),
    Throttled(u32),
}

impl From<OriginError> for FetchFailure {
    fn from(error: OriginError) -> Self {
        Self::Error(CacheError::Origin(error))
    }
}

impl FetchFailure {
    /// Encodes it for the waiters on other instances, or only for those of `caller`. `None` if the
    /// cause is local to this instance.
    pub fn for_peers(&self, caller: Option<u64>) -> Option<Vec<u8>> {
        let encoded = match self {
            // This instance's breaker and queue are its own: another may get through.
            Self::Error(CacheError::Origin(error)) if error.retry_after().is_some() => return None,
            Self::Error(CacheError::Origin(error)) => WireFailure::Origin(*error),
            Self::Error(CacheError::Status(status)) => WireFailure::Status(status.as_u16()),
            Self::Error(CacheError::Throttled { retry_after }) => {
                WireFailure::Throttled(*retry_after)
            }
            Self::Error(_) => WireFailure::Origin(OriginError::Internal),
            Self::Page(page) => {
                WireFailure::Page(page.encode(Moment::now()).unwrap_or_default().into())
            }
        };
        postcard::to_stdvec(&(encoded, caller)).ok()
    }

    /// The failure, and the caller if it is for one alone. Bytes that cannot be read are a failure too.
    pub fn decode(encoded: &[u8]) -> (Self, Option<u64>) {
        let Ok((failure, rest)) = postcard::take_from_bytes(encoded) else {
            return (OriginError::Broken.into(), None);
        };
        let failure = Self::from_wire(failure).unwrap_or(OriginError::Broken.into());
        (failure, postcard::from_bytes(rest).unwrap_or_default())
    }

    fn from_wire(failure: WireFailure) -> Option<Self> {
        match failure {
            WireFailure::Origin(error) => Some(error.into()),
            WireFailure::Status(code) => {
                let status = StatusCode::from_u16(code).ok().filter(StatusCode::is_server_error)?;
                Some(Self::Error(CacheError::Status(status)))
            }
            WireFailure::Throttled(retry_after) => {
                Some(Self::Error(CacheError::Throttled { retry_after }))
            }
            WireFailure::Page(page) => {
                Some(Self::Page(Arc::new(Entry::decode(&page, Moment::now())?)))
            }
        }
    }
}
