//! Tracks the progress of a request body on its way to an upstream.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::clock::{Moment, SharedMoment};

/// When a request last made progress. The origin's time to answer counts from there,
/// so that a long upload is not taken for a slow origin.
pub struct UploadProgress {
    began: Moment,
    upload: Option<Arc<SharedMoment>>,
}

pub fn watch_upload(body: Body, began: Moment) -> (Body, UploadProgress) {
    if body.is_end_stream() {
        return (body, UploadProgress { began, upload: None });
    }
    let upload = Arc::new(SharedMoment::default());
    let progress = upload.clone();
    let body = body.inspect_frame(move |_| progress.set(Moment::now()));
    (Body::new(body), UploadProgress { began, upload: Some(upload) })
}

impl UploadProgress {
    pub async fn quiet_for(&self, time_limit: Duration) {
        let progress =
            || self.upload.as_ref().map_or(self.began, |upload| upload.get().max(self.began));
        crate::clock::sleep_until(|| progress() + time_limit).await;
    }
}
