//! The replies that an HTTP/2 client has yet to take.
//!
//! An HTTP/1 connection holds one reply at a time, and an HTTP/2 connection 200. So these are on the
//! memory account, and while that is overdrawn a connection with a backlog gets no more of them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};

use crate::cache::{CacheError, CacheResponse};
use crate::memory::{Charge, Memory, SMALL_BODY};
use crate::policy::{CacheStatus, ForwardReason, HitDetail};

/// What any connection may hold, as an HTTP/1 connection does.
const ALLOWANCE: usize = 256 << 10;

/// A body of up to this size is less than its stream costs anyway.
const TINY_BODY: u64 = 4096;

/// In bytes, for one connection.
#[derive(Clone, Default)]
pub struct Backlog(Arc<AtomicUsize>);

impl Backlog {
    /// Has the response's body counted, or puts a refusal in its place. Only a read is refused.
    pub async fn admit(&self, response: &mut CacheResponse, is_read: bool, memory: &Arc<Memory>) {
        let Ok(reply) = &mut response.result else { return };
        let size = reply.body().size_hint().exact();
        let is_charged = size.is_some() && response.status.is_cached();
        let was_in_l1 =
            matches!(response.status, CacheStatus::Hit { detail, .. } if detail != HitDetail::L2);
        if size.is_some_and(|size| size <= TINY_BODY) || (is_charged && was_in_l1) {
            return;
        }
        // A large entry has waited for its room already.
        let has_reserved = is_charged && size > Some(SMALL_BODY as u64);
        if is_read && !has_reserved && self.is_over_allowance() && memory.is_overdrawn() {
            // A body that is still with the origin can wait there. One in memory only adds to the lack.
            if is_charged || Box::pin(memory.reserve(ALLOWANCE, 0)).await.is_none() {
                *response = CacheResponse::failed(CacheError::MemoryBusy, ForwardReason::Bypass);
                return;
            }
        }
        let body = std::mem::take(reply.body_mut());
        let memory = (!is_charged).then(|| memory.clone());
        *reply.body_mut() = Body::new(CountedBody { body, backlog: self.clone(), memory });
    }

    fn is_over_allowance(&self) -> bool {
        self.0.load(Ordering::Relaxed) > ALLOWANCE
    }
}

struct CountedBody {
    body: Body,
    backlog: Backlog,
    /// `None` if the body is on the account already.
    memory: Option<Arc<Memory>>,
}

/// It lives until the socket has taken its last byte.
struct CountedPiece {
    data: Bytes,
    backlog: Backlog,
    _charge: Option<Charge>,
}

impl CountedBody {
    fn count(&self, data: Bytes) -> Bytes {
        self.backlog.0.fetch_add(data.len(), Ordering::Relaxed);
        let charge = self.memory.as_ref().map(|memory| memory.charge(data.len()));
        Bytes::from_owner(CountedPiece { data, backlog: self.backlog.clone(), _charge: charge })
    }
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        frame.map_ok(|frame| frame.map_data(|data| self.count(data)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl AsRef<[u8]> for CountedPiece {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for CountedPiece {
    fn drop(&mut self) {
        self.backlog.0.fetch_sub(self.data.len(), Ordering::Relaxed);
    }
}
