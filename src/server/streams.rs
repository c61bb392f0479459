//! Time limits for HTTP/2, where hyper has none: for a stream whose client grants no room, and for
//! a connection that is idle.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http_body::{Frame, SizeHint};
use prometheus_client::metrics::gauge::Gauge;

use crate::clock::{Moment, SharedMoment};
use crate::metrics::GaugeGuard;

/// hyper takes a frame of any size at once, and then no longer shows whether the client reads.
const MAX_FRAME: usize = 64 << 10;

tokio::task_local! {
    /// Since when this stream has waited for its client. The default while it waits for us.
    static CLIENTS_TURN: Arc<SharedMoment>;
}

/// Runs each stream in a task that ends, and so resets the stream, when its client has stalled.
#[derive(Clone)]
pub struct StreamExecutor {
    pub client_timeout: Duration,
}

/// Counts a connection's streams that are waiting for us, and not for their client.
#[derive(Clone, Default)]
pub struct ActiveStreams(Gauge);

pub struct WatchedBody {
    body: Body,
    /// What is left of a frame that was too large.
    rest: Bytes,
    busy: ActiveStreams,
    at_work: Option<GaugeGuard>,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let since = Arc::<SharedMoment>::default();
        let time_limit = self.client_timeout;
        tokio::spawn(CLIENTS_TURN.scope(since.clone(), async move {
            let deadline = || match since.get() {
                since if since == Moment::default() => Moment::now() + time_limit,
                since => since + time_limit,
            };
            tokio::select! {
                biased;
                () = stream => {}
                () = crate::clock::sleep_until(deadline) => {}
            }
        }));
    }
}

fn set_clients_turn(is_theirs: bool) {
    let since = if is_theirs { Moment::now() } else { Moment::default() };
    CLIENTS_TURN.try_with(|turn| turn.set(since)).ok();
}

impl ActiveStreams {
    pub fn is_busy(&self) -> bool {
        self.0.get() > 0
    }

    fn begin(&self) -> GaugeGuard {
        GaugeGuard::within(&self.0)
    }

    pub fn during<F: Future<Output = Result<Response<Body>, Infallible>>>(
        &self,
        answer: F,
    ) -> impl Future<Output = Result<Response<WatchedBody>, Infallible>> + use<F> {
        let busy = self.clone();
        let at_work = self.begin();
        async move {
            let response = answer.await?;
            drop(at_work);
            set_clients_turn(true);
            Ok(response.map(|body| WatchedBody { body, rest: Bytes::new(), busy, at_work: None }))
        }
    }
}

impl http_body::Body for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            let frame = Pin::new(&mut self.body).poll_frame(context);
            self.at_work = frame.is_pending().then(|| self.busy.begin());
            set_clients_turn(frame.is_ready());
            match ready!(frame).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                other => return Poll::Ready(other.and_then(Result::err).map(Ok)),
            }
        } else {
            set_clients_turn(true);
        }
        let length = self.rest.len().min(MAX_FRAME);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |left| SizeHint::with_exact(left + self.rest.len() as u64))
    }
}
