//! Reads a body into memory, within a size, a time and the memory account.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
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

pub async fn next_data(body: &mut Body) -> Result<Option<Bytes>, OriginError> {
    let frame = body.frame().await.transpose().map_err(|error| OriginError::of(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// A body that has been read as far as it could be.
pub struct Buffered {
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
    let mut start = ChargedBuffer::new(memory);
    let reason = loop {
        if start.len() as u64 + body.size_hint().lower() > limit {
            break Reason::TooLarge;
        }
        let data = match deadline {
            Some(deadline) => timeout_at(deadline, next_data(&mut body)).await,
            None => Ok(next_data(&mut body).await),
        };
        let Ok(data) = data else { break Reason::TooSlow };
        let Some(data) = data? else {
            let whole = start.take();
            return Ok(Buffered { body: whole.clone().into(), whole: Ok(whole) });
        };
        let still_to_come = usize::try_from(body.size_hint().lower()).unwrap_or_default();
        let has_room = start.reserve(data.len() + still_to_come).await;
        start.push(&data);
        if !has_room {
            break Reason::MemoryBusy;
        }
    };
    let body = Body::from_stream(stream::iter([Ok(start.take())]).chain(body.into_data_stream()));
    Ok(Buffered { whole: Err(reason), body })
}
