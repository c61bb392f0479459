//! The public listener.

mod listener;
mod socket;

use std::sync::Arc;

use hyper::service::service_fn;

pub use listener::{Listener, Shutdown};

use crate::runtime::Runtime;

/// Configured paths never reach axum's `Router`, which panics on some and matches the raw path.
pub async fn serve(listener: Listener, runtime: Arc<Runtime>, shutdown: Shutdown) {
    let service_for = |peer| {
        let runtime = runtime.clone();
        service_fn(move |request| {
            let runtime = runtime.clone();
            async move { Ok(runtime.handle(request, peer).await) }
        })
    };
    listener.serve(service_for, shutdown).await;
}
