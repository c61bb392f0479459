//! The cache's answer to one request.

use axum::body::Body;
use http::Response;
use http::header::{AGE, CONTENT_TYPE, HeaderMap};
use http_body_util::BodyExt;

use super::CacheError;
use crate::clock::Moment;
use crate::config::Fallback;
use crate::entry::{Entry, PackedHeaders};
use crate::policy::{
    CacheStatus, ForwardDetail, ForwardReason, Forwarded, HeaderValueCache, is_failure,
};

/// A response or an error, with what `Cache-Status` is to say about it.
pub struct CacheResponse {
    pub result: Result<Response<Body>, CacheError>,
    pub status: CacheStatus,
    /// It may hold what a confirmed purge has removed.
    pub degraded: bool,
}

/// The headers of a hit.
pub struct PackedHead {
    pub stored: PackedHeaders,
    /// In seconds.
    pub age: u64,
}

impl PackedHead {
    pub fn of(entry: &Entry, now: Moment) -> Self {
        Self { stored: entry.headers.clone(), age: entry.age(now).as_secs() }
    }

    pub fn unpack(self) -> HeaderMap {
        static AGES: HeaderValueCache = HeaderValueCache::new();
        let mut headers = self.stored.unpack();
        if let Some(age) = AGES.get(self.age, || self.age.to_string()) {
            headers.insert(AGE, age);
        }
        headers
    }
}

impl CacheResponse {
    pub fn new(result: Result<Response<Body>, CacheError>, status: impl Into<CacheStatus>) -> Self {
        Self { result, status: status.into(), degraded: false }
    }

    pub fn failed(error: CacheError, forward_reason: ForwardReason) -> Self {
        Self::new(Err(error), Forwarded::because(forward_reason))
    }

    pub fn is_origin_failure(&self) -> bool {
        match &self.result {
            Ok(response) => is_failure(response.status()),
            Err(CacheError::Origin(error)) => !error.is_clients(),
            Err(CacheError::Status(_) | CacheError::Throttled { .. } | CacheError::MemoryBusy) => {
                true
            }
            Err(
                CacheError::NotCached | CacheError::RateLimited { .. } | CacheError::NoClaims(_),
            ) => false,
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
            let status = Forwarded {
                stored: false,
                reason: None,
                detail: Some(ForwardDetail::Fallback),
                ..forwarded
            };
            self = Self::new(Ok(response), status);
        }
        self
    }

    /// Whether the response is ours and not the origin's.
    pub fn is_substitute(&self) -> bool {
        self.result.is_err()
            || matches!(
                self.status,
                CacheStatus::Forwarded(Forwarded { detail: Some(ForwardDetail::Fallback), .. })
            )
    }

    /// A slow body is stored only once it has all arrived.
    pub async fn until_stored(self) -> bool {
        let Ok(mut response) = self.result else { return false };
        while self.status.is_cached() {
            match response.body_mut().frame().await {
                Some(Ok(_)) => {}
                end => return end.is_none(),
            }
        }
        false
    }
}
