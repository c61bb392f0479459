//! The public listener.

mod busy;
mod connection;
mod head_watch;
mod listener;
mod socket;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::header::{CONNECTION, HeaderValue, TRANSFER_ENCODING};
use http::{StatusCode, Version};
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
            let (instance, runtime) = (instance.clone(), instance.runtime.load_full());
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
                let is_http1 = request.version() < Version::HTTP_2;
                let mut response = runtime.handle(request, peer).await;
                if is_http1 && instance.is_stopping() {
                    response
                        .headers_mut()
                        .entry(CONNECTION)
                        .or_insert(HeaderValue::from_static("close"));
                }
                Ok(response)
            }
        })
    };
    listener.serve(terms, service_for, shutdown).await;
}
