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
pub enum Failure {
    CacheError(CacheError),
    /// An error page that may be shown to others. It is never stored.
    Page(Arc<Entry>),
}

#[derive(Serialize, Deserialize)]
enum Encoded {
    OriginError(OriginError),
    Status(u16),
    Page(Bytes),
}

impl From<OriginError> for Failure {
    fn from(error: OriginError) -> Self {
        Self::CacheError(CacheError::OriginError(error))
    }
}

impl Failure {
    pub fn encode(&self) -> Vec<u8> {
        let encoded = match self {
            Self::CacheError(CacheError::OriginError(error)) => Encoded::OriginError(*error),
            Self::CacheError(CacheError::Status(status)) => Encoded::Status(status.as_u16()),
            Self::CacheError(_) => Encoded::OriginError(OriginError::Internal),
            Self::Page(page) => {
                Encoded::Page(page.encode(Moment::now()).unwrap_or_default().into())
            }
        };
        postcard::to_stdvec(&encoded).unwrap_or_default()
    }

    /// Whatever cannot be read is still a failure.
    pub fn decode(encoded: &[u8]) -> Self {
        let read = || match postcard::from_bytes(encoded).ok()? {
            Encoded::OriginError(error) => Some(error.into()),
            Encoded::Status(code) => {
                let status = StatusCode::from_u16(code).ok().filter(StatusCode::is_server_error)?;
                Some(Self::CacheError(CacheError::Status(status)))
            }
            Encoded::Page(page) => Some(Self::Page(Arc::new(Entry::decode(&page, Moment::now())?))),
        };
        read().unwrap_or(OriginError::Broken.into())
    }
}
