//! The journal's format: one JSON object a line. `docs/learning.md` describes it.
//!
//! A later version may add members. Any other change needs a new `VERSION`, a reader for the old one,
//! and a fixture.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub const VERSION: u32 = 1;

/// Begins each recording. Times are microseconds since 1970.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub journal: u32,
    pub at: u64,
    /// Digests can be compared only between recordings with the same one.
    pub key: String,
    /// Recordings with the same one have the same clock.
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
pub struct Exchange {
    pub at: u64,
    /// Until the reply's head.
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
}

/// How a JSON body differs from the last one that this instance saw for the same request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Changed {
    /// The digest of that one.
    pub since: String,
    pub fields: Vec<String>,
}

impl Exchange {
    pub fn end(&self) -> u64 {
        self.at.saturating_add(self.us)
    }
}

impl Gap {
    /// Widens a gap, or begins one, by lines that cover this time.
    pub(super) fn extend(gap: &mut Option<Self>, more: Self) {
        let all = gap.take().map_or((0, more.at, 0), |old| (old.dropped, old.at, old.at + old.us));
        let (at, end) = (all.1.min(more.at), all.2.max(more.at + more.us));
        *gap = Some(Self { dropped: all.0 + more.dropped, at, us: end - at });
    }
}

impl From<&Exchange> for Gap {
    fn from(lost: &Exchange) -> Self {
        Self { dropped: 1, at: lost.at, us: lost.us }
    }
}

pub(super) fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_micros()).unwrap_or(u64::MAX)
}
