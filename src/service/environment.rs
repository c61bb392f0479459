//! What an instance is given at its start, and no reload changes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[cfg(feature = "cli")]
use crate::journal::Recorder;

/// The default is an application's, which has no address or access log of ours.
#[derive(Clone, Default)]
pub struct Environment {
    /// Where the proxy listens, with the port that it got.
    pub address: Option<SocketAddr>,
    #[cfg(feature = "cli")]
    pub access_log: Option<tracing_appender::non_blocking::NonBlocking>,
    #[cfg(feature = "cli")]
    pub recorder: Option<Arc<Recorder>>,
    stopping: Arc<AtomicBool>,
}

impl Environment {
    #[cfg(feature = "cli")]
    pub fn of_proxy(
        address: SocketAddr,
        access_log: tracing_appender::non_blocking::NonBlocking,
        recorder: Option<Arc<Recorder>>,
    ) -> Self {
        Self {
            address: Some(address),
            access_log: Some(access_log),
            recorder,
            stopping: Arc::default(),
        }
    }

    /// For requests that are made in the process.
    #[cfg(feature = "cli")]
    pub fn recording(recorder: Arc<Recorder>) -> Self {
        Self { recorder: Some(recorder), ..Self::default() }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub(super) fn begin_to_stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}
