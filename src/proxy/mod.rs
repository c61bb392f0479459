//! The public listener.

mod head_watch;
mod listener;
mod socket;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::StatusCode;
use http::header::TRANSFER_ENCODING;
use hyper::service::service_fn;

pub use listener::{Listener, Shutdown};

use crate::runtime::{Problem, Runtime};

/// Configured paths never reach axum's `Router`, which panics on some and matches the raw path.
pub async fn serve(listener: Listener, runtime: Arc<Runtime>, shutdown: Shutdown) {
    let service_for = |peer, signals: Arc<socket::Signals>| {
        let runtime = runtime.clone();
        service_fn(move |request: http::Request<_>| {
            let runtime = runtime.clone();
            let ambiguous = signals.ambiguous_framing.load(Ordering::Relaxed)
                && request.headers().contains_key(TRANSFER_ENCODING);
            async move {
                if ambiguous {
                    let detail = "A request has Content-Length or Transfer-Encoding, not both.";
                    return Ok(runtime.refuse(Problem::new(
                        StatusCode::BAD_REQUEST,
                        "bad-framing",
                        detail,
                    )));
                }
                Ok(runtime.handle(request, peer).await)
            }
        })
    };
    listener.serve(service_for, shutdown).await;
}
