//! Reads what a write's rules need from its two bodies.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::response::Parts;
use http_body::Body as _;
use tokio::sync::oneshot;

use super::write_reply::WriteReply;
use crate::body::{self, BodyReading, MAX_WRITE_BODY, Tee};
use crate::config::{Route, WriteRule};
use crate::memory::Memory;
use crate::pattern::{BodySide, Template};
use crate::purge::Effect;
use crate::route::{BodyValues, Request};

/// The client gets nothing of the reply meanwhile. One that takes longer counts as unreadable.
const WAIT_FOR_REPLY: Duration = Duration::from_secs(1);

/// The body of a write, as far as its rules need it.
pub enum SentBody {
    Empty,
    /// The copy comes once the origin has been sent all of it.
    Copied(BodyReading, oneshot::Receiver<Bytes>),
    Unread,
}

impl SentBody {
    /// Has `body` copied while it streams, if the route's rules ask about it.
    pub fn watch(route: &Route, request: &Request, body: &mut Body, memory: &Arc<Memory>) -> Self {
        if body.is_end_stream() {
            return Self::Empty;
        }
        if !route.invalidates.reads_sent() || body.size_hint().lower() > MAX_WRITE_BODY as u64 {
            return Self::Unread;
        }
        let queries = route.invalidates.queries(BodySide::Sent);
        let Some(reading) = BodyReading::of_sent(&request.headers, queries) else {
            return Self::Unread;
        };
        let (sender, copy) = oneshot::channel();
        *body = Tee::around(std::mem::take(body), io::sink(), (MAX_WRITE_BODY, memory), |seen| {
            if seen.is_whole
                && let Some(copy) = &mut seen.copy
            {
                sender.send(copy.take()).ok();
            }
        });
        Self::Copied(reading, copy)
    }

    /// It does not wait for an upload that the origin has answered early.
    pub async fn values(self, memory: &Arc<Memory>) -> BodyValues {
        match self {
            Self::Empty => body::no_fields(),
            Self::Copied(reading, mut copy) => match copy.try_recv() {
                Ok(copy) => reading.read(copy, memory).await,
                Err(_) => BodyValues::default(),
            },
            Self::Unread => BodyValues::default(),
        }
    }
}

pub async fn in_reply(
    head: &Parts,
    reply: &mut WriteReply,
    rules: &[WriteRule<'_>],
    memory: &Arc<Memory>,
) -> BodyValues {
    let queries = rules.iter().flat_map(|rule| rule.tags).flat_map(Template::queries);
    let wanted = queries.filter(|query| query.side == BodySide::Reply);
    let reading = BodyReading::of_reply(&head.headers, wanted);
    let Some(reading) = reading.filter(|_| Effect::reply_names_what_changed(head.status)) else {
        return BodyValues::default();
    };
    match reply.read_whole(MAX_WRITE_BODY, WAIT_FOR_REPLY, memory).await {
        Some(whole) => reading.read(whole, memory).await,
        None => BodyValues::default(),
    }
}
