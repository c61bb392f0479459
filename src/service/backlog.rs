//! The replies that an HTTP/2 client has yet to take.
//!
//! An HTTP/1 connection holds one reply at a time, and an HTTP/2 connection 200. So these are on the
//! memory account, and while that is full a connection with a backlog gets no more of them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::sleep;

use crate::cache::{CacheError, CacheResponse};
use crate::clock::{Moment, SharedMoment};
use crate::memory::{Charge, Memory, SMALL_BODY};
use crate::policy::{CacheStatus, ForwardReason, Forwarded, HitDetail, Reason, fields};

/// What any connection may hold, as an HTTP/1 connection does.
const ALLOWANCE: usize = 256 << 10;

/// A body of up to this size is less than its stream costs anyway.
const TINY_BODY: u64 = 4096;

/// A reply waits for its client to take the earlier ones, unless that has taken nothing for this long.
const STALL: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

/// For one connection.
#[derive(Default)]
pub struct Backlog {
    /// Bytes that are ready for the client.
    ready: AtomicUsize,
    /// Bytes that are still to come from the origin, for replies whose head has gone out.
    expected: AtomicUsize,
    /// When it last shrank, or began.
    last_progress: SharedMoment,
}

/// Bytes in a backlog, and on the account. Dropping it takes them off both.
struct Share {
    backlog: Arc<Backlog>,
    is_ready: bool,
    bytes: usize,
    _charge: Option<Charge>,
}

struct CountedBody {
    body: Body,
    backlog: Arc<Backlog>,
    /// `None` if the body is on the account already.
    memory: Option<Arc<Memory>>,
    /// Stands for the first piece until that arrives. Otherwise late bodies would all be admitted.
    advance: Option<Share>,
}

/// It lives until the socket has taken its last byte.
struct CountedPiece {
    data: Bytes,
    share: Share,
}

impl Backlog {
    /// Has the response's body counted, or puts a refusal in its place. Only a read is refused.
    pub async fn admit(
        self: &Arc<Self>,
        response: &mut CacheResponse,
        is_read: bool,
        memory: &Arc<Memory>,
    ) {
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
        if is_read
            && !has_reserved
            && !self.wait_for_room(response.status, is_charged, memory).await
        {
            *response = CacheResponse::failed(CacheError::MemoryBusy, ForwardReason::Bypass);
            return;
        }
        let memory = (!is_charged).then(|| memory.clone());
        let advance = Some(self.add(false, expected_bytes(reply), memory.as_ref()));
        let body = std::mem::take(reply.body_mut());
        *reply.body_mut() = Body::new(CountedBody { body, backlog: self.clone(), memory, advance });
    }

    async fn wait_for_room(
        &self,
        status: CacheStatus,
        is_in_memory: bool,
        memory: &Memory,
    ) -> bool {
        // Such a body holds a slot at the origin until its client has taken it, so it must not slip
        // in whenever the account dips below its limit.
        let has_lacked_room = matches!(
            status,
            CacheStatus::Forwarded(Forwarded { reason: Some(Reason::MemoryBusy), .. })
        );
        let began = Moment::now();
        loop {
            let ready = self.ready.load(Ordering::Relaxed);
            let all = ready + self.expected.load(Ordering::Relaxed);
            if all <= ALLOWANCE || !(has_lacked_room || memory.is_full()) {
                return true;
            }
            // A body that is still with the origin can wait there. One in memory adds to the lack.
            if is_in_memory && memory.is_overdrawn() {
                return false;
            }
            if (self.last_progress.get() + STALL).min(began + LONGEST_WAIT) <= Moment::now() {
                // A silent origin is no fault of the client's.
                return ready <= ALLOWANCE && !memory.is_overdrawn();
            }
            sleep(POLL).await;
        }
    }

    fn count(&self, is_ready: bool) -> &AtomicUsize {
        if is_ready { &self.ready } else { &self.expected }
    }

    fn add(self: &Arc<Self>, is_ready: bool, bytes: usize, memory: Option<&Arc<Memory>>) -> Share {
        if self.count(is_ready).fetch_add(bytes, Ordering::Relaxed) == 0 {
            self.last_progress.set(Moment::now());
        }
        let charge = memory.map(|memory| memory.charge(bytes));
        Share { backlog: self.clone(), is_ready, bytes, _charge: charge }
    }
}

fn expected_bytes(reply: &Response<Body>) -> usize {
    // It may be silent for a long time.
    if fields::is_event_stream(reply.headers()) {
        return 0;
    }
    let length = fields::content_length(reply.headers()).or(reply.body().size_hint().exact());
    length.unwrap_or(u64::MAX).min(SMALL_BODY as u64) as usize
}

impl Drop for Share {
    fn drop(&mut self) {
        self.backlog.count(self.is_ready).fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl CountedBody {
    fn count(&self, data: Bytes) -> Bytes {
        let share = self.backlog.add(true, data.len(), self.memory.as_ref());
        Bytes::from_owner(CountedPiece { data, share })
    }
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.advance = None;
        Poll::Ready(frame).map_ok(|frame| frame.map_data(|data| self.count(data)))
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
        self.share.backlog.last_progress.set(Moment::now());
    }
}
