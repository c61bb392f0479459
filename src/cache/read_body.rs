//! Reads the start of a body, within a size, a time and the memory account.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use crate::memory::{ChargedBuffer, Memory};
use crate::origin::OriginError;
use crate::policy::Reason;

const PEEK_TIME_LIMIT: Duration = Duration::from_secs(1);

/// How far a body could be read.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyRead {
    Complete,
    Stopped(Reason),
}

/// Where [`read_start`] puts what it reads. The sink also sets the limits on size and memory.
pub trait BodySink {
    /// Asked before each frame. `to_come` is the least that the body says it still has.
    fn would_overflow(&self, _to_come: u64) -> bool {
        false
    }

    /// Keeps the frame, even if it then stops the read. `rest` is only to be inspected: it is `&mut`
    /// because a future that holds a `&Body` is not `Send`.
    async fn keep(&mut self, frame: Frame<Bytes>, rest: &mut Body) -> ControlFlow<BodyRead>;
}

/// Reads until the body ends, the deadline passes or the sink stops it. The rest stays in `body`.
pub async fn read_start(
    body: &mut Body,
    sink: &mut impl BodySink,
    deadline: Option<Instant>,
) -> Result<BodyRead, axum::Error> {
    loop {
        if sink.would_overflow(body.size_hint().lower()) {
            return Ok(BodyRead::Stopped(Reason::TooLarge));
        }
        let in_time = match deadline {
            Some(deadline) => timeout_at(deadline, body.frame()).await,
            None => Ok(body.frame().await),
        };
        let Ok(next) = in_time else { return Ok(BodyRead::Stopped(Reason::TooSlow)) };
        let Some(frame) = next.transpose()? else { return Ok(BodyRead::Complete) };
        if let ControlFlow::Break(read) = sink.keep(frame, body).await {
            return Ok(read);
        }
    }
}

/// `None` at the end of the body. Trailers come as empty data.
pub async fn next_data(body: &mut Body) -> Result<Option<Bytes>, OriginError> {
    let frame = body.frame().await.transpose().map_err(|error| OriginError::of(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// A body that has been read as far as it could be.
pub struct Buffered {
    /// All of the body, or why the read stopped early.
    pub whole: Result<Bytes, Reason>,
    /// The body as it was, from its first byte.
    pub body: Body,
}

/// For a body that is expected to be small and prompt.
pub async fn peek(body: Body, limit: u64, memory: &Arc<Memory>) -> Result<Buffered, OriginError> {
    buffer(body, limit, Some(Instant::now() + PEEK_TIME_LIMIT), memory).await
}

pub async fn buffer(
    mut body: Body,
    limit: u64,
    deadline: Option<Instant>,
    memory: &Arc<Memory>,
) -> Result<Buffered, OriginError> {
    let mut sink = LimitedBuffer { bytes: ChargedBuffer::new(memory), limit };
    let read = read_start(&mut body, &mut sink, deadline).await;
    let read = read.map_err(|error| OriginError::of(&error))?;
    let start = sink.bytes.take();
    match read {
        BodyRead::Complete => Ok(Buffered { body: start.clone().into(), whole: Ok(start) }),
        BodyRead::Stopped(reason) => {
            Ok(Buffered { body: prepend(start, body), whole: Err(reason) })
        }
    }
}

/// Puts bytes that have been read back in front of the rest.
pub fn prepend(start: Bytes, rest: Body) -> Body {
    Body::from_stream(stream::iter([Ok(start)]).chain(rest.into_data_stream()))
}

/// Keeps a body's data, and drops its trailers.
struct LimitedBuffer {
    bytes: ChargedBuffer,
    limit: u64,
}

impl BodySink for LimitedBuffer {
    fn would_overflow(&self, to_come: u64) -> bool {
        self.bytes.len() as u64 + to_come > self.limit
    }

    async fn keep(&mut self, frame: Frame<Bytes>, rest: &mut Body) -> ControlFlow<BodyRead> {
        let data = frame.into_data().unwrap_or_default();
        let to_come = usize::try_from(rest.size_hint().lower()).unwrap_or_default();
        let has_room = self.bytes.reserve(data.len() + to_come).await;
        self.bytes.push(&data);
        if has_room {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(BodyRead::Stopped(Reason::MemoryBusy))
        }
    }
}
