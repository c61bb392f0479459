//! Tracks the progress of a request body on its way to an upstream.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::clock::{Moment, SharedMoment};

/// When a request last made progress. The response timeout counts from then,
/// so that a long upload is not mistaken for a slow origin.
pub struct UploadProgress {
    began: Moment,
    /// `None` for a request without a body.
    last_frame: Option<Arc<SharedMoment>>,
}

pub fn watch_upload(body: Body, began: Moment) -> (Body, UploadProgress) {
    if body.is_end_stream() {
        return (body, UploadProgress { began, last_frame: None });
    }
    let last_frame = Arc::new(SharedMoment::default());
    let progress = UploadProgress { began, last_frame: Some(last_frame.clone()) };
    let body = body.inspect_frame(move |_| last_frame.set(Moment::now()));
    (Body::new(body), progress)
}

impl UploadProgress {
    /// Resolves once the request has made no progress for `time_limit`.
    pub async fn stalled_for(&self, time_limit: Duration) {
        crate::clock::sleep_until(|| self.latest() + time_limit).await;
    }

    fn latest(&self) -> Moment {
        match &self.last_frame {
            Some(last_frame) => last_frame.get().max(self.began),
            None => self.began,
        }
    }
}
