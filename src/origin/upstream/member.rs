//! One server of an upstream: its connections, its breaker and its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::Attempt;
use super::breaker::{Admission, Breaker};
use super::client::Client;
use super::connect::Connector;
use super::endpoints::Endpoints;
use crate::clock::Moment;
use crate::config::file;
use crate::config::values::OriginUrl;
use crate::metrics::MemberMeter;
use crate::route::Request;

const FAILURES_TO_WARN: u64 = 3;
/// With no request since, nothing is known about the origin any more.
const WARNING_LASTS: Duration = Duration::from_secs(30);

/// A run of requests that got no answer or a 5xx. Unlike the breaker, this counts a 500 too.
struct Failures {
    count: u64,
    last: Moment,
    cause: String,
}

pub struct Member {
    upstream: String,
    pub url: OriginUrl,
    pub(super) client: Arc<Client>,
    pub(super) breaker: Mutex<Breaker>,
    healthy: AtomicBool,
    failures: Mutex<Option<Failures>>,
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
            failures: Mutex::default(),
            meter,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Ordering::Relaxed)
    }

    pub(super) fn is_breaker_open(&self) -> bool {
        self.breaker.lock().open_for().is_some()
    }

    /// The requests that its breaker turns away just now.
    pub fn breaker_open_for(&self) -> Option<String> {
        self.breaker.lock().refusing(Moment::now()).map(Endpoints::to_string)
    }

    pub fn sample_gauges(&self) {
        self.meter.breaker_open.set(self.breaker_open_for().is_some().into());
    }

    /// In a sentence, if its latest requests have all failed.
    pub fn trouble(&self) -> Option<String> {
        let failures = self.failures.lock();
        let Failures { count, last, cause } = failures.as_ref()?;
        let ago = Moment::now().since(*last);
        (*count >= FAILURES_TO_WARN && ago < WARNING_LASTS).then(|| {
            format!("the origin {} is failing: its last {count} requests {cause}", self.url)
        })
    }

    pub(super) fn note(&self, attempt: &Attempt) {
        let cause = match attempt {
            Ok(response) if response.status().is_server_error() => {
                format!("got errors such as {}", response.status())
            }
            Ok(_) => return *self.failures.lock() = None,
            Err(failure) if failure.error.is_clients() => return,
            Err(failure) => format!("got no answer ({})", failure.cause),
        };
        let mut failures = self.failures.lock();
        let count = failures.as_ref().map_or(0, |earlier| earlier.count) + 1;
        *failures = Some(Failures { count, last: Moment::now(), cause });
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
