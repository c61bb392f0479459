//! The public listener.

mod active_streams;
mod connection;
mod head_scanner;
mod listener;
mod socket;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{FutureExt, future};
use http::StatusCode;
use http::header::TRANSFER_ENCODING;
use hyper::service::service_fn;

pub use listener::{Listener, Shutdown};

use crate::service::{Instance, Problem};
use connection::ConnectionSettings;

/// Configured paths never reach axum's `Router`, which panics on some and matches the raw path.
pub async fn serve(listener: Listener, instance: Arc<Instance>, shutdown: Shutdown) {
    let settings_now = || {
        let settings = &instance.pipeline.load().settings;
        ConnectionSettings {
            client_timeout: settings.server.client_timeout.0,
            tls: settings.tls.clone(),
        }
    };
    let service_for = |peer, flags: Arc<socket::ConnectionFlags>| {
        let instance = instance.clone();
        service_fn(move |request: http::Request<_>| {
            let pipeline = instance.pipeline.load();
            if flags.ambiguous_framing.load(Ordering::Relaxed)
                && request.headers().contains_key(TRANSFER_ENCODING)
            {
                let detail = "A request has Content-Length or Transfer-Encoding, not both.";
                return future::ok(pipeline.refuse(Problem::new(
                    StatusCode::BAD_REQUEST,
                    "bad-framing",
                    detail,
                )))
                .left_future();
            }
            pipeline.handle(request, peer).map(Ok).right_future()
        })
    };
    listener.serve(settings_now, service_for, shutdown).await;
}
