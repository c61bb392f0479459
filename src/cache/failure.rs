//! A failed fetch, as its waiters on every instance learn of it.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::Trouble;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::origin::Fault;

#[derive(Clone)]
pub enum Failure {
    Trouble(Trouble),
    /// An error page that may be shown to others. It is never stored.
    Page(Arc<Entry>),
}

#[derive(Serialize, Deserialize)]
enum Encoded {
    Fault(Fault),
    Status(u16),
    Page(Bytes),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Trouble(Trouble::Fault(fault))
    }
}

impl Failure {
    pub fn encode(&self) -> Vec<u8> {
        let encoded = match self {
            Self::Trouble(Trouble::Fault(fault)) => Encoded::Fault(*fault),
            Self::Trouble(Trouble::Status(status)) => Encoded::Status(status.as_u16()),
            Self::Trouble(_) => Encoded::Fault(Fault::Internal),
            Self::Page(page) => {
                Encoded::Page(page.encode(Moment::now()).unwrap_or_default().into())
            }
        };
        postcard::to_stdvec(&encoded).unwrap_or_default()
    }

    /// Whatever cannot be read is still a failure.
    pub fn decode(encoded: &[u8]) -> Self {
        let read = || match postcard::from_bytes(encoded).ok()? {
            Encoded::Fault(fault) => Some(fault.into()),
            Encoded::Status(code) => {
                let status = StatusCode::from_u16(code).ok().filter(StatusCode::is_server_error)?;
                Some(Self::Trouble(Trouble::Status(status)))
            }
            Encoded::Page(page) => Some(Self::Page(Arc::new(Entry::decode(&page, Moment::now())?))),
        };
        read().unwrap_or(Fault::Broken.into())
    }
}
