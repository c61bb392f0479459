//! What the steps of a flight return.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{HeaderMap, StatusCode};

use crate::cache::CacheResponse;
use crate::cache::failure::Failure;
use crate::cache::outcome::EntrySource;
use crate::cache::shared_body::BodyWriter;
use crate::entry::Entry;
use crate::origin::OriginError;
use crate::policy::{Reason, Vary};

/// A flight's result, before anything has been stored or anyone woken.
pub struct Fill {
    pub result: FillResult,
    /// What only the request that started the flight may see.
    pub leader_response: Option<CacheResponse>,
    pub open_body: Option<OpenBody>,
    /// The `Retry-After` of a 429.
    pub throttled_for: Option<Duration>,
}

/// What the claim or the fetch came to.
pub enum FillResult {
    /// In L1 or L2.
    Found(Arc<Entry>, EntrySource),
    /// The waiters are to try again, with this as what the key varies by. With the reason, if
    /// there was a response that could not be stored.
    Retry(Vary, Option<Reason>),
    /// This flight did not ask the origin, and has no entry.
    NotFetched(Failure),
    /// The fetch would have had to queue, and there is a stale entry to serve instead.
    NoTurn(OriginError),
    Fetched {
        entry: Arc<Entry>,
        /// The origin's own, which for a revalidated entry is 304.
        status: StatusCode,
        /// Fields that are not stored, and go to the leader alone.
        withheld: HeaderMap,
    },
    Uncacheable(Reason, Consequence),
    /// With the reason, if there was a response that could not be stored.
    Failed(Failure, Option<Reason>),
}

/// What an uncacheable response says about the key's next requests.
#[derive(Clone, Copy)]
pub enum Consequence {
    /// Nothing: the cause lay with this one request, or this instance.
    None,
    /// They should not wait for each other. Stored entries stay.
    HitForMiss,
    /// The same, and the stored entries are outdated. Holds the status, if the fetch was ours.
    Replaces(Option<StatusCode>),
}

/// A body that waiters may already be reading.
pub struct OpenBody {
    pub writer: BodyWriter,
    pub rest: Rest,
}

/// The part of an open body that the flight has not read.
pub enum Rest {
    /// It has all arrived, or has failed.
    Ended(Result<(), OriginError>),
    /// It will not be stored, and this is still to come.
    Relay(Body),
}

impl From<FillResult> for Fill {
    fn from(result: FillResult) -> Self {
        Self { result, leader_response: None, open_body: None, throttled_for: None }
    }
}

impl From<OriginError> for Fill {
    fn from(error: OriginError) -> Self {
        FillResult::Failed(error.into(), None).into()
    }
}

impl Fill {
    pub fn for_leader(result: FillResult, response: CacheResponse) -> Self {
        Self { leader_response: Some(response), ..result.into() }
    }
}

impl OpenBody {
    pub async fn finish(self) {
        match self.rest {
            Rest::Ended(end) => self.writer.end(end),
            Rest::Relay(body) => self.writer.relay(body).await,
        }
    }
}
