//! Reads the start of a body, within a size and a time.

use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use crate::origin::OriginError;
use crate::policy::Reason;

const PEEK_TIME_LIMIT: Duration = Duration::from_secs(1);

/// How far a body could be read.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyRead {
    Complete,
    Stopped(Reason),
}

/// `append` returns the size so far.
pub async fn read_until(
    body: &mut Body,
    limit: u64,
    deadline: Instant,
    mut append: impl FnMut(&[u8]) -> usize,
) -> Result<BodyRead, OriginError> {
    loop {
        match timeout_at(deadline, next_data(body)).await {
            Err(_) => return Ok(BodyRead::Stopped(Reason::TooSlow)),
            Ok(data) => match data? {
                None => return Ok(BodyRead::Complete),
                Some(data) if append(&data) as u64 > limit => {
                    return Ok(BodyRead::Stopped(Reason::TooLarge));
                }
                Some(_) => {}
            },
        }
    }
}

pub async fn next_data(body: &mut Body) -> Result<Option<Bytes>, OriginError> {
    let frame = body.frame().await.transpose().map_err(|error| OriginError::of(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// All of a body that is small and prompt. Either way, the body is also returned as it was.
pub async fn peek(mut body: Body, limit: u64) -> Result<(Option<Bytes>, Body), OriginError> {
    let mut start = BytesMut::new();
    let append = |data: &[u8]| {
        start.extend_from_slice(data);
        start.len()
    };
    let ended = read_until(&mut body, limit, Instant::now() + PEEK_TIME_LIMIT, append).await?;
    let start = start.freeze();
    Ok(match ended {
        BodyRead::Complete => (Some(start.clone()), start.into()),
        BodyRead::Stopped(_) => {
            (None, Body::from_stream(stream::iter([Ok(start)]).chain(body.into_data_stream())))
        }
    })
}
