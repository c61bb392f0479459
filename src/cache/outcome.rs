//! How a flight has ended, as its waiters see it.

use std::sync::Arc;

use http::StatusCode;

use super::failure::FetchFailure;
use crate::entry::Entry;
use crate::origin::OriginError;
use crate::policy::{HitDetail, Reason, Vary};

#[derive(Clone)]
pub enum Outcome {
    /// Handed over directly, because L1 may decline to keep it.
    Entry(Arc<Entry>, EntrySource),
    /// The waiters join another flight. The key is now known to vary by this.
    Retry(Vary),
    /// The response was for the leader alone.
    Uncacheable {
        reason: Reason,
        /// The fetch carried credentials, so an anonymous one may fare better.
        credentials: bool,
    },
    Failed(FetchFailure),
    /// The origin has told one caller to slow down. The others try again.
    Throttled {
        caller: u64,
        failure: FetchFailure,
    },
    /// The origin is busy. Whoever may have the stale entry takes it, and the others try again.
    NoTurn(OriginError),
}

impl Outcome {
    /// `status` is the origin's own, which for a revalidated entry is 304.
    pub fn fetched(entry: Entry, status: StatusCode) -> Self {
        Self::Entry(entry.into(), EntrySource::Origin { status, stored: Ok(()) })
    }
}

/// Where an entry came from, for `Cache-Status`.
#[derive(Clone, Copy)]
pub enum EntrySource {
    /// It was already in this tier.
    Stored(HitDetail),
    /// Another instance fetched it while we waited.
    Peer,
    Origin {
        status: StatusCode,
        stored: Result<(), Reason>,
    },
}
