//! The cache's answer to one request.

use axum::body::Body;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use http_body_util::BodyExt;

use crate::config::Fallback;
use crate::origin::OriginError;
use crate::policy::{CacheStatus, Forwarded, is_failure};

const FALLBACK: &str = "fallback";

pub struct CacheResponse {
    pub answer: Result<Response<Body>, CacheError>,
    pub status: CacheStatus,
    /// It may hold what a confirmed purge has removed.
    pub degraded: bool,
}

/// Why there is no response. It becomes one at the edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheError {
    OriginError(OriginError),
    /// The origin failed another request, with a page that is not ours to see.
    Status(StatusCode),
    /// The client said `only-if-cached`.
    NotCached,
    RateLimited {
        retry_after: u32,
    },
}

impl CacheResponse {
    pub fn new(answer: Result<Response<Body>, CacheError>, status: impl Into<CacheStatus>) -> Self {
        Self { answer, status: status.into(), degraded: false }
    }

    pub fn is_origin_failure(&self) -> bool {
        match &self.answer {
            Ok(response) => is_failure(response.status()),
            Err(CacheError::OriginError(error)) => !error.is_clients(),
            Err(CacheError::Status(_)) => true,
            Err(CacheError::NotCached | CacheError::RateLimited { .. }) => false,
        }
    }

    /// For a read, when nothing stale has stood in for the failure.
    pub fn or_fallback(mut self, fallback: Option<&Fallback>) -> Self {
        if let (Some(fallback), CacheStatus::Forwarded(forwarded)) = (fallback, self.status)
            && self.is_origin_failure()
        {
            let mut response = Response::new(fallback.body.clone().into());
            *response.status_mut() = fallback.status;
            response.headers_mut().insert(CONTENT_TYPE, fallback.content_type.clone());
            let status =
                Forwarded { stored: false, reason: None, detail: Some(FALLBACK), ..forwarded };
            self = Self::new(Ok(response), status);
        }
        self
    }

    /// Whether the response is ours and not the origin's.
    pub fn is_substitute(&self) -> bool {
        self.answer.is_err()
            || matches!(
                self.status,
                CacheStatus::Forwarded(Forwarded { detail: Some(FALLBACK), .. })
            )
    }

    /// A slow body is stored only once it has all arrived.
    pub async fn until_stored(self) -> bool {
        let Ok(mut response) = self.answer else { return false };
        while self.status.is_cached() {
            match response.body_mut().frame().await {
                Some(Ok(_)) => {}
                end => return end.is_none(),
            }
        }
        false
    }
}
