//! Listeners and connections.

mod connection;
mod head_scanner;
mod listener;
mod socket;
mod streams;

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::Either::Left;
use http::StatusCode;
use http::header::TRANSFER_ENCODING;
use hyper::service::service_fn;
use tower::Service;

pub use listener::{Listener, Shutdown};

use crate::descriptors::Use;
use crate::policy::ProblemCode;
use crate::service::{Instance, Problem, ProxyService};
use connection::ConnectionSettings;

/// Configured paths never reach axum's `Router`, which panics on some and matches the raw path.
pub async fn serve(listener: Listener, instance: Arc<Instance>, shutdown: Shutdown) {
    let settings_now = || {
        let settings = &instance.pipeline.load().settings;
        ConnectionSettings {
            client_timeout: settings.server.client_timeout.0,
            tls: settings.tls.clone(),
            usage: Use::Client(
                settings.upstreams.values().map(|it| u64::from(it.max_concurrent)).sum(),
            ),
        }
    };
    let service_for = |peer, flags: Arc<socket::ConnectionFlags>| {
        let service = ProxyService { instance: instance.clone(), peer };
        service_fn(move |request: http::Request<_>| {
            if flags.ambiguous_framing.load(Ordering::Relaxed)
                && request.headers().contains_key(TRANSFER_ENCODING)
            {
                let detail = "A request has Content-Length or Transfer-Encoding, not both.";
                let problem =
                    Problem::new(StatusCode::BAD_REQUEST, ProblemCode::BadFraming, detail);
                return Left(ready(Ok(service.instance.pipeline.load().refuse(problem))));
            }
            (&service).call(request)
        })
    };
    listener.serve(settings_now, service_for, shutdown).await;
}
