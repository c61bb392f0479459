//! The journal's format: one JSON object a line. `docs/learning.md` describes it.
//!
//! A later version may add members. Any other change needs a new `VERSION`, a reader for the old one,
//! and a fixture.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::route::BodyValues;

pub const VERSION: u32 = 1;

/// Begins each recording. Times are microseconds since 1970.
#[derive(Serialize, Deserialize)]
pub struct RunHeader {
    pub journal: u32,
    pub at: u64,
    /// Identifies the key of the digests. They can be compared only between recordings with the same key.
    pub key: String,
    /// Recordings from the same machine have the same clock.
    pub machine: String,
}

/// A time for which lines are missing.
#[derive(Serialize, Deserialize)]
pub struct Gap {
    pub dropped: u64,
    pub at: u64,
    pub us: u64,
}

/// One request to the origin, and its reply.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JournalExchange {
    pub at: u64,
    /// Microseconds until the reply's head arrived.
    pub us: u64,
    pub method: String,
    pub host: String,
    pub url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    /// The digest of the request's body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<String>,
    /// It is, or may be, a GraphQL mutation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mutates: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Box<RawValue>>,
    /// It has a token that is past its `exp`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expired: bool,
    pub status: u16,
    /// The reply's headers that bear on caching.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reply: Vec<(String, String)>,
    /// The paths that the reply names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<String>,
    #[serde(default)]
    pub bytes: u64,
    /// The digest of the reply's body, if all of it was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<Changed>,
    /// A write's fields, and what the recording route's templates have read from the two bodies.
    #[serde(default, skip_serializing_if = "BodyValues::is_unknown")]
    pub values: BodyValues,
}

/// How a JSON body differs from the last one that this instance saw for the same request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Changed {
    /// The digest of that earlier body.
    pub since: String,
    pub fields: Vec<String>,
}

impl JournalExchange {
    pub fn end(&self) -> u64 {
        self.at.saturating_add(self.us)
    }
}

impl Gap {
    /// Widens `gap` to cover `more`, or begins it there.
    pub(super) fn extend(gap: &mut Option<Self>, more: Self) {
        let Some(old) = gap else {
            *gap = Some(more);
            return;
        };
        let start = old.at.min(more.at);
        let end = (old.at + old.us).max(more.at + more.us);
        *old = Self { dropped: old.dropped + more.dropped, at: start, us: end - start };
    }
}

impl From<&JournalExchange> for Gap {
    fn from(lost: &JournalExchange) -> Self {
        Self { dropped: 1, at: lost.at, us: lost.us }
    }
}

pub(super) fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_micros()).unwrap_or(u64::MAX)
}
