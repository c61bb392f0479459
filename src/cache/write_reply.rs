//! The body of a write's reply. An origin that streams it may make its change as late as the end.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::memory::SMALL_BODY;

const MAX_FRAMES_AHEAD: usize = 256;

/// Unlike a buffered body, it keeps its framing and its trailers.
pub struct WriteReply {
    read: VecDeque<Result<Frame<Bytes>, axum::Error>>,
    /// `None` once all of it has been read.
    rest: Option<Body>,
    unread_to: Option<oneshot::Sender<Body>>,
    before_end: Option<JoinHandle<()>>,
}

impl WriteReply {
    pub fn new(body: Body) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        Self { read: VecDeque::new(), rest, unread_to: None, before_end: None }
    }

    /// Reads it if it is small, for at most this long.
    pub async fn read_ahead(&mut self, time_limit: Duration) {
        let read = async {
            while self.rest.is_some()
                && self.read.len() < MAX_FRAMES_AHEAD
                && self.size_hint().lower() <= SMALL_BODY as u64
            {
                poll_fn(|context| self.poll_more(context)).await;
            }
        };
        timeout(time_limit, read).await.ok();
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none() && self.read.iter().all(Result::is_ok)
    }

    pub fn data_read(&self) -> impl Iterator<Item = &[u8]> {
        self.read.iter().flatten().filter_map(|frame| Some(&frame.data_ref()?[..]))
    }

    /// Holds the last byte back until the task is done. The task's channel closes once the origin
    /// has sent all. If the client leaves before that, it carries what is still unread.
    pub fn hold_end(&mut self, spawn: impl FnOnce(oneshot::Receiver<Body>) -> JoinHandle<()>) {
        let (sender, receiver) = oneshot::channel();
        (self.unread_to, self.before_end) = (Some(sender), Some(spawn(receiver)));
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

impl Drop for WriteReply {
    fn drop(&mut self) {
        if let Some((sender, rest)) = self.unread_to.take().zip(self.rest.take()) {
            sender.send(rest).ok();
        }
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
        if self.rest.is_none() && self.read.len() <= 1 {
            self.unread_to = None;
            if let Some(task) = &mut self.before_end {
                ready!(Pin::new(task).poll(context)).ok();
                self.before_end = None;
            }
        }
        Poll::Ready(self.read.pop_front())
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.read.is_empty() && self.before_end.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let read: u64 = self.data_read().map(|data| data.len() as u64).sum();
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
