//! The body of a write's reply. An origin that streams it may make its change as late as the end.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::read_body::{BodyRead, BodySink, read_start};
use crate::memory::{Charge, Memory, SMALL_BODY};

const MAX_FRAMES_AHEAD: usize = 256;

type FrameResult = Result<Frame<Bytes>, axum::Error>;

/// A reply whose start may have been read ahead. Unlike a buffered body, it keeps its framing and
/// its trailers.
pub struct WriteReply {
    ahead: FramesAhead,
    /// `None` once all of it has been read.
    rest: Option<Body>,
}

/// Frames that have come from the origin, and have not yet gone to the client.
#[derive(Default)]
struct FramesAhead {
    frames: VecDeque<FrameResult>,
    /// Without it, no more than a small body is read ahead.
    room: Option<Charge>,
}

/// A streamed reply whose last frame waits for the second purge.
///
/// It tells the purge's task how the reply has ended: when it reaches the last frame, or when it is
/// dropped before that, which is the only sign that the client has left.
pub struct HeldReply {
    reply: WriteReply,
    /// `None` once the end has been reported.
    end_sender: Option<oneshot::Sender<ReplyEnd>>,
    /// `None` once it has finished.
    second_purge: Option<JoinHandle<()>>,
}

pub enum ReplyEnd {
    /// The origin has sent all of the reply, or has failed.
    OriginDone,
    /// The client has left, and this much is still unread.
    ClientLeft(Body),
}

impl WriteReply {
    pub fn new(body: Body) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        Self { ahead: FramesAhead::default(), rest }
    }

    /// Reads the reply if it is small, for at most `time_limit`.
    pub async fn read_ahead(&mut self, time_limit: Duration) {
        let Some(rest) = &mut self.rest else { return };
        match read_start(rest, &mut self.ahead, Some(Instant::now() + time_limit)).await {
            Ok(BodyRead::Stopped(_)) => {}
            Ok(BodyRead::Complete) => self.rest = None,
            Err(error) => {
                // The client gets the error after the frames that came before it.
                self.ahead.frames.push_back(Err(error));
                self.rest = None;
            }
        }
    }

    /// A copy of its data, if all of that comes in time and is no larger than `max_size`.
    pub async fn read_whole(
        &mut self,
        max_size: usize,
        time_limit: Duration,
        memory: &Arc<Memory>,
    ) -> Option<Bytes> {
        let deadline = Instant::now() + time_limit;
        self.read_ahead(time_limit).await;
        let size = self.size_hint();
        if self.rest.is_some() && Instant::now() < deadline && size.lower() <= max_size as u64 {
            let room = size.upper().map_or(max_size, |upper| upper as usize).max(SMALL_BODY);
            self.ahead.room = Some(memory.try_reserve(room, 0)?);
            self.read_ahead(deadline.duration_since(Instant::now())).await;
        }
        self.is_whole().then(|| memory.hold(Vec::from_iter(self.data_read()).concat().into()))
    }

    /// True if all of it has been read, without an error.
    pub fn is_whole(&self) -> bool {
        self.rest.is_none() && self.ahead.frames.iter().all(Result::is_ok)
    }

    pub fn data_read(&self) -> impl Iterator<Item = &[u8]> {
        self.ahead.data()
    }

    /// Ready once there is a frame for the client, or the reply has ended.
    fn poll_fill(&mut self, context: &mut Context) -> Poll<()> {
        if self.ahead.frames.is_empty()
            && let Some(rest) = &mut self.rest
        {
            let next = ready!(Pin::new(&mut *rest).poll_frame(context));
            let has_more = matches!(&next, Some(Ok(frame)) if !is_last(frame, rest));
            if !has_more {
                self.rest = None;
            }
            if let Some(frame) = next {
                self.ahead.frames.push_back(frame);
            }
        }
        Poll::Ready(())
    }

    fn is_at_last_frame(&self) -> bool {
        self.rest.is_none() && self.ahead.frames.len() <= 1
    }
}

/// Nothing follows trailers.
fn is_last(frame: &Frame<Bytes>, rest: &Body) -> bool {
    rest.is_end_stream() || !frame.is_data()
}

impl FramesAhead {
    fn data(&self) -> impl Iterator<Item = &[u8]> {
        self.frames.iter().flatten().filter_map(Frame::data_ref).map(|data| &data[..])
    }

    fn data_length(&self) -> u64 {
        self.data().map(|data| data.len() as u64).sum()
    }

    fn has_only_data(&self) -> bool {
        self.frames.iter().all(|frame| frame.as_ref().is_ok_and(Frame::is_data))
    }
}

impl BodySink for FramesAhead {
    fn would_overflow(&self, to_come: u64) -> bool {
        let limit = self.room.as_ref().map_or(SMALL_BODY, Charge::bytes);
        self.frames.len() >= MAX_FRAMES_AHEAD * limit.div_ceil(SMALL_BODY)
            || to_come.saturating_add(self.data_length()) > limit as u64
    }

    async fn keep(&mut self, frame: Frame<Bytes>, rest: &mut Body) -> ControlFlow<BodyRead> {
        let is_complete = is_last(&frame, rest);
        self.frames.push_back(Ok(frame));
        if is_complete { ControlFlow::Break(BodyRead::Complete) } else { ControlFlow::Continue(()) }
    }
}

impl http_body::Body for WriteReply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<FrameResult>> {
        ready!(self.poll_fill(context));
        Poll::Ready(self.ahead.frames.pop_front())
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_none() && self.ahead.frames.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead = self.ahead.data_length();
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(ahead));
        // With a length, hyper would drop trailers, and a broken reply would look whole.
        if let Some(upper) = rest.upper()
            && self.ahead.has_only_data()
        {
            hint.set_upper(upper.saturating_add(ahead));
        }
        hint
    }
}

impl HeldReply {
    pub fn new(
        reply: WriteReply,
        end_sender: oneshot::Sender<ReplyEnd>,
        second_purge: JoinHandle<()>,
    ) -> Self {
        Self { reply, end_sender: Some(end_sender), second_purge: Some(second_purge) }
    }

    fn report_end(&mut self) {
        let Some(sender) = self.end_sender.take() else { return };
        let end = match self.reply.rest.take() {
            Some(unread) => ReplyEnd::ClientLeft(unread),
            None => ReplyEnd::OriginDone,
        };
        sender.send(end).ok();
    }
}

impl Drop for HeldReply {
    fn drop(&mut self) {
        self.report_end();
    }
}

impl http_body::Body for HeldReply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<FrameResult>> {
        ready!(self.reply.poll_fill(context));
        if self.reply.is_at_last_frame() {
            self.report_end();
            if let Some(task) = &mut self.second_purge {
                ready!(Pin::new(task).poll(context)).ok();
                self.second_purge = None;
            }
        }
        Poll::Ready(self.reply.ahead.frames.pop_front())
    }

    fn is_end_stream(&self) -> bool {
        self.reply.is_end_stream() && self.second_purge.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.reply.size_hint()
    }
}
