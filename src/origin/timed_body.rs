//! Bodies that cannot stall for ever or grow past a limit.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::{OriginError, Turn};

/// A body that fails if its sender stalls, or if it grows past its allowance.
pub struct TimedBody<B> {
    body: B,
    time_limit: Duration,
    /// Runs only while we wait for the sender, so a slow receiver does not count against it.
    stall: Option<Pin<Box<Sleep>>>,
    /// How many more bytes may arrive.
    allowance: u64,
    when_stalled: OriginError,
    when_broken: OriginError,
    /// Released when the body ends.
    turn: Option<Turn>,
    is_broken: bool,
}

impl<B> TimedBody<B> {
    pub(super) fn download(body: B, time_limit: Duration, turn: Option<Turn>) -> Self {
        Self {
            body,
            time_limit,
            stall: None,
            allowance: u64::MAX,
            when_stalled: OriginError::Timeout,
            when_broken: OriginError::Broken,
            turn,
            is_broken: false,
        }
    }

    #[cfg(feature = "cli")]
    pub fn upload(body: B, time_limit: Duration, allowance: u64) -> Self {
        Self {
            body,
            time_limit,
            stall: None,
            allowance,
            when_stalled: OriginError::UploadTooSlow,
            when_broken: OriginError::UploadBroken,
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
            let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(time_limit)));
            ready!(stall.as_mut().poll(context));
            return Poll::Ready(Some(Err(self.when_stalled)));
        };
        self.stall = None;
        // On an error hyper drops what it has buffered, including the head. Yield once so that it
        // flushes first.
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
