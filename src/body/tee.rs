//! A body that is copied on its way through, and is neither held up nor changed.

use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};

use crate::memory::{ChargedBuffer, Memory};

/// What has passed through.
pub struct Seen<W> {
    /// It has been given every byte.
    pub writer: W,
    pub bytes: u64,
    pub is_whole: bool,
    /// `None` if it has outgrown its limit, or the memory account.
    pub copy: Option<ChargedBuffer>,
}

type OnEnd<W> = Box<dyn FnOnce(&mut Seen<W>) + Send>;

pub struct Tee<W> {
    body: Body,
    seen: Seen<W>,
    max_copied: usize,
    on_end: Option<OnEnd<W>>,
}

impl<W: Write + Send + Unpin + 'static> Tee<W> {
    /// Calls `on_end` once, when the body has ended, has failed or is dropped.
    pub fn around(
        body: Body,
        writer: W,
        (max_copied, memory): (usize, &Arc<Memory>),
        on_end: impl FnOnce(&mut Seen<W>) + Send + 'static,
    ) -> Body {
        let copy = (max_copied > 0).then(|| ChargedBuffer::new(memory));
        let seen = Seen { writer, bytes: 0, is_whole: false, copy };
        Body::new(Self { body, seen, max_copied, on_end: Some(Box::new(on_end)) })
    }
}

impl<W> Tee<W> {
    fn end(&mut self, is_whole: bool) {
        self.seen.is_whole = is_whole;
        if let Some(on_end) = self.on_end.take() {
            on_end(&mut self.seen);
        }
    }
}

impl<W: Write + Unpin> http_body::Body for Tee<W> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let Self { seen, max_copied, .. } = &mut *self;
        if let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
        {
            seen.writer.write_all(data).ok();
            seen.bytes += data.len() as u64;
            if let Some(copy) = &mut seen.copy
                && (seen.bytes > *max_copied as u64 || !copy.try_push(data))
            {
                seen.copy = None;
            }
        }
        match &frame {
            Some(Err(_)) => self.end(false),
            Some(Ok(_)) if !self.body.is_end_stream() => {}
            _ => self.end(true),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<W> Drop for Tee<W> {
    fn drop(&mut self) {
        self.end(self.body.is_end_stream());
    }
}
