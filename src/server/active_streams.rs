//! Tells whether any stream of an HTTP/2 connection is waiting for us, and not for its client.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http_body::{Frame, SizeHint};
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::GaugeGuard;

#[derive(Clone, Default)]
pub struct ActiveStreams(Gauge);

pub struct CountedBody {
    body: Body,
    busy: ActiveStreams,
    at_work: Option<GaugeGuard>,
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
    ) -> impl Future<Output = Result<Response<CountedBody>, Infallible>> + use<F> {
        let (busy, at_work) = (self.clone(), self.begin());
        async move {
            let response = answer.await?;
            drop(at_work);
            Ok(response.map(|body| CountedBody { body, busy, at_work: None }))
        }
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
        self.at_work = frame.is_pending().then(|| self.busy.begin());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
