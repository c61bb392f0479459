//! Bodies that cannot stall for ever or grow past a limit.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Sleep, sleep};

use super::{OriginError, Turn};
use crate::clock::{Moment, SharedMoment};

/// A body that fails if its sender stalls, or if it grows past its allowance.
pub struct TimedBody<B> {
    body: B,
    time_limit: Duration,
    /// Runs only while we wait for the sender, so a slow receiver does not count against it.
    stall: Option<Pin<Box<Sleep>>>,
    allowance: u64,
    when_stalled: OriginError,
    when_broken: OriginError,
    /// Given back with the last byte.
    turn: Option<Turn>,
    is_broken: bool,
}

impl<B> TimedBody<B> {
    pub(super) fn download(body: B, time_limit: Duration, turn: Option<Turn>) -> Self {
        let (when_stalled, when_broken) = (OriginError::Timeout, OriginError::Broken);
        Self {
            body,
            time_limit,
            stall: None,
            allowance: u64::MAX,
            when_stalled,
            when_broken,
            turn,
            is_broken: false,
        }
    }

    pub fn upload(body: B, time_limit: Duration, allowance: u64) -> Self {
        let (when_stalled, when_broken) = (OriginError::UploadTooSlow, OriginError::UploadBroken);
        Self {
            body,
            time_limit,
            stall: None,
            allowance,
            when_stalled,
            when_broken,
            turn: None,
            is_broken: false,
        }
    }
}

impl<B: http_body::Body<Data = Bytes> + Unpin> http_body::Body for TimedBody<B> {
    type Data = Bytes;
    type Error = OriginError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, OriginError>>> {
        if self.is_broken {
            return Poll::Ready(Some(Err(self.when_broken)));
        }
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let time_limit = self.time_limit;
            ready!(
                self.stall
                    .get_or_insert_with(|| Box::pin(sleep(time_limit)))
                    .as_mut()
                    .poll(context)
            );
            return Poll::Ready(Some(Err(self.when_stalled)));
        };
        self.stall = None;
        // hyper drops what it has buffered on an error, the head too. A pause lets it send that first.
        if let Some(Err(_)) = frame {
            self.is_broken = true;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if frame.is_none() || self.body.is_end_stream() {
            self.turn = None;
        }
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(|_| self.when_broken)?;
            let length = frame.data_ref().map_or(0, Bytes::len);
            self.allowance =
                self.allowance.checked_sub(length as u64).ok_or(OriginError::UploadTooLarge)?;
            Ok(frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        !self.is_broken && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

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
