//! One server of an upstream: its connections, its breaker and its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::breaker::{Admission, Breaker};
use super::client::Client;
use super::connect::Connector;
use super::endpoints::Endpoints;
use crate::clock::Moment;
use crate::config::file;
use crate::config::values::OriginUrl;
use crate::metrics::MemberMeter;
use crate::route::Request;

pub struct Member {
    upstream: String,
    pub url: OriginUrl,
    pub(super) client: Arc<Client>,
    pub(super) breaker: Mutex<Breaker>,
    healthy: AtomicBool,
    meter: MemberMeter,
}

impl Member {
    pub(super) fn new(
        upstream: &str,
        url: OriginUrl,
        connector: Connector,
        settings: &file::Upstream,
        meter: MemberMeter,
    ) -> Self {
        meter.healthy.set(1);
        meter.breaker_open.set(0);
        Self {
            upstream: upstream.into(),
            client: Client::start(url.clone(), connector, settings),
            url,
            breaker: Breaker::new(settings.breaker).into(),
            healthy: true.into(),
            meter,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Ordering::Relaxed)
    }

    pub fn is_breaker_open(&self) -> bool {
        self.breaker.lock().open_for().is_some()
    }

    pub fn breaker_open_for(&self) -> Option<String> {
        self.breaker.lock().open_for().map(Endpoints::to_string)
    }

    pub(super) fn set_health(&self, health: Result<(), String>) {
        if self.healthy.swap(health.is_ok(), Ordering::Relaxed) != health.is_ok() {
            self.meter.healthy.set(health.is_ok().into());
            let (upstream, member) = (&self.upstream, self.url.to_string());
            match health {
                Ok(()) => info!(upstream, member, "the health check passes again"),
                Err(cause) => warn!(upstream, member, cause, "the health check fails"),
            }
        }
    }

    /// A failure comes with what it speaks for, and its cause.
    pub(super) fn record(
        &self,
        request: &Request,
        admission: Admission,
        failure: Option<(Endpoints, String)>,
    ) {
        let (mut breaker, (failed, cause)) = (self.breaker.lock(), failure.unzip());
        let before = breaker.open_for().cloned();
        breaker.record(request, admission, failed, Moment::now());
        if breaker.open_for() != before.as_ref() {
            self.meter.breaker_open.set(breaker.open_for().is_some().into());
            let (upstream, member) = (&self.upstream, self.url.to_string());
            match breaker.open_for().map(Endpoints::to_string) {
                Some(requests) => {
                    warn!(
                        upstream,
                        member, requests, cause, "the breaker is open; only probes are sent"
                    )
                }
                None => info!(upstream, member, "the breaker is closed"),
            }
        }
    }
}
