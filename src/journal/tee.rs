//! A body that is hashed on its way through.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};

/// What has passed through so far.
pub struct Seen {
    pub hasher: blake3::Hasher,
    pub bytes: u64,
    pub is_whole: bool,
    /// `None` unless it was asked for and stayed small.
    pub copy: Option<Vec<u8>>,
}

type OnEnd = Box<dyn FnOnce(&mut Seen) + Send>;

pub struct Tee {
    body: Body,
    seen: Seen,
    max_copied: usize,
    on_end: Option<OnEnd>,
}

impl Tee {
    /// Calls `on_end` once, when the body has ended, has failed or is dropped.
    pub fn around(
        body: Body,
        hasher: blake3::Hasher,
        max_copied: usize,
        on_end: impl FnOnce(&mut Seen) + Send + 'static,
    ) -> Body {
        let seen =
            Seen { hasher, bytes: 0, is_whole: false, copy: (max_copied > 0).then(Vec::new) };
        Body::new(Self { body, seen, max_copied, on_end: Some(Box::new(on_end)) })
    }

    fn end(&mut self, is_whole: bool) {
        self.seen.is_whole = is_whole;
        if let Some(on_end) = self.on_end.take() {
            on_end(&mut self.seen);
        }
    }
}

impl http_body::Body for Tee {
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
            seen.hasher.update(data);
            seen.bytes += data.len() as u64;
            match &mut seen.copy {
                Some(copy) if copy.len() + data.len() <= *max_copied => {
                    copy.extend_from_slice(data)
                }
                _ => seen.copy = None,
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

impl Drop for Tee {
    fn drop(&mut self) {
        self.end(self.body.is_end_stream());
    }
}
