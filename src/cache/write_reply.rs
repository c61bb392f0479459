//! The body of a write's reply. An origin that streams it may make its change as late as the end.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::timeout;

use crate::memory::SMALL_BODY;

const READ_AHEAD_TIME: Duration = Duration::from_millis(20);
const READ_AHEAD_FRAMES: usize = 64;

/// Unlike a buffered body, it keeps its framing and its trailers.
pub struct WriteReply {
    read: VecDeque<Result<Frame<Bytes>, axum::Error>>,
    /// `None` once all of it has been read.
    rest: Option<Body>,
    before_end: Option<BoxFuture<'static, ()>>,
}

impl WriteReply {
    /// Reads as much as is small and prompt.
    pub async fn read_ahead(body: Body) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        let mut reply = Self { read: VecDeque::new(), rest, before_end: None };
        let read = async {
            while reply.rest.is_some()
                && reply.read.len() < READ_AHEAD_FRAMES
                && reply.size_hint().lower() <= SMALL_BODY as u64
            {
                poll_fn(|context| reply.poll_more(context)).await;
            }
        };
        timeout(READ_AHEAD_TIME, read).await.ok();
        reply
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none() && self.read.iter().all(Result::is_ok)
    }

    /// The end is held back until this is done. It starts only once the origin has sent all.
    pub fn before_end(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.before_end = Some(Box::pin(work));
    }

    fn poll_more(&mut self, context: &mut Context) -> Poll<()> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(()) };
        let frame = ready!(Pin::new(&mut *rest).poll_frame(context));
        if rest.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            self.rest = None;
        }
        self.read.extend(frame);
        Poll::Ready(())
    }
}

impl http_body::Body for WriteReply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.read.is_empty() {
            ready!(self.poll_more(context));
        }
        let is_last = self.rest.is_none() && self.read.len() <= 1;
        if let Some(work) = self.before_end.as_mut().filter(|_| is_last) {
            ready!(work.as_mut().poll(context));
            self.before_end = None;
        }
        Poll::Ready(self.read.pop_front())
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.read.is_empty() && self.before_end.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let data = self.read.iter().flatten().filter_map(Frame::data_ref);
        let read: u64 = data.map(|data| data.len() as u64).sum();
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(read));
        // With a length, hyper would drop trailers, and a broken reply would look whole.
        let is_data = |frame: &Result<Frame<Bytes>, _>| frame.as_ref().is_ok_and(Frame::is_data);
        if let Some(upper) = rest.upper().filter(|_| self.read.iter().all(is_data)) {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}
