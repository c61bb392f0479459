//! The public listener.

mod busy;
mod connection;
mod head_watch;
mod listener;
mod socket;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{FutureExt, future};
use http::StatusCode;
use http::header::TRANSFER_ENCODING;
use hyper::service::service_fn;

pub use listener::{Listener, Shutdown};

use crate::runtime::{Instance, Problem};
use connection::Terms;

/// Configured paths never reach axum's `Router`, which panics on some and matches the raw path.
pub async fn serve(listener: Listener, instance: Arc<Instance>, shutdown: Shutdown) {
    let terms = || {
        let settings = &instance.runtime.load().settings;
        Terms { client_timeout: settings.server.client_timeout.0, tls: settings.tls.clone() }
    };
    let service_for = |peer, signals: Arc<socket::Signals>| {
        let instance = instance.clone();
        service_fn(move |request: http::Request<_>| {
            let runtime = instance.runtime.load();
            if signals.ambiguous_framing.load(Ordering::Relaxed)
                && request.headers().contains_key(TRANSFER_ENCODING)
            {
                let detail = "A request has Content-Length or Transfer-Encoding, not both.";
                return future::ok(runtime.refuse(Problem::new(
                    StatusCode::BAD_REQUEST,
                    "bad-framing",
                    detail,
                )))
                .left_future();
            }
            runtime.handle(request, peer).map(Ok).right_future()
        })
    };
    listener.serve(terms, service_for, shutdown).await;
}
