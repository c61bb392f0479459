//! The cache's answer to one request.

use axum::body::Body;
use http::{Response, StatusCode};
use http_body_util::BodyExt;

use crate::origin::Fault;
use crate::policy::{CacheStatus, is_failure};

pub struct Served {
    pub answer: Result<Response<Body>, Trouble>,
    pub status: CacheStatus,
}

/// Why there is no response. It becomes one at the edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Fault(Fault),
    /// The origin failed another request, with a page that is not ours to see.
    Status(StatusCode),
    /// The client said `only-if-cached`.
    NotCached,
}

impl Served {
    pub fn new(answer: Result<Response<Body>, Trouble>, status: impl Into<CacheStatus>) -> Self {
        Self { answer, status: status.into() }
    }

    pub fn is_origin_failure(&self) -> bool {
        match &self.answer {
            Ok(response) => is_failure(response.status()),
            Err(trouble) => *trouble != Trouble::NotCached,
        }
    }

    /// A slow body is stored only once it has all arrived.
    pub async fn until_stored(self) {
        if let Ok(mut response) = self.answer
            && self.status.is_cached()
        {
            while let Some(Ok(_)) = response.body_mut().frame().await {}
        }
    }
}
