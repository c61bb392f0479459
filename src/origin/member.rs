//! One server of an upstream: its connections, its breaker and its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Body;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::breaker::{Admission, Breaker};
use super::endpoints::Endpoints;
use crate::clock::Moment;
use crate::config::file;
use crate::config::values::OriginUrl;
use crate::metrics::MemberMeter;
use crate::route::Request;

/// Below the five seconds after which Node.js, uvicorn and Apache close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A name is looked up only for a new connection, and a busy one would never be replaced.
const NAME_LIFETIME: Duration = Duration::from_secs(10);

/// For each connection, so it is also the limit on a response head.
const MAX_BUFFER: usize = 128 << 10;

pub type Connector = HttpsConnector<HttpConnector>;
type Client = hyper_util::client::legacy::Client<Connector, Body>;

pub struct Member {
    upstream: String,
    pub url: OriginUrl,
    connector: Connector,
    /// With the time at which to replace it, for a DNS name.
    client: Mutex<(Arc<Client>, Option<Moment>)>,
    pub(super) breaker: Mutex<Breaker>,
    healthy: AtomicBool,
    meter: MemberMeter,
}

impl Member {
    pub(super) fn new(
        upstream: &str,
        url: OriginUrl,
        connector: Connector,
        breaker: file::Breaker,
        meter: MemberMeter,
    ) -> Self {
        let is_name =
            url.authority.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_err();
        let client = (client(&connector), is_name.then(|| Moment::now() + NAME_LIFETIME));
        meter.healthy.set(1);
        meter.breaker_open.set(0);
        Self {
            upstream: upstream.into(),
            url,
            connector,
            client: client.into(),
            breaker: Breaker::new(breaker).into(),
            healthy: true.into(),
            meter,
        }
    }

    pub(super) fn client(&self, now: Moment) -> Arc<Client> {
        let mut current = self.client.lock();
        if current.1.is_some_and(|end| end <= now) {
            *current = (client(&self.connector), Some(now + NAME_LIFETIME));
        }
        current.0.clone()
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

fn client(connector: &Connector) -> Arc<Client> {
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(MAX_BUFFER)
        .build(connector.clone())
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_connections_to_a_name_are_replaced() {
        for (url, is_replaced) in
            [("http://localhost:1", true), ("http://127.0.0.1:1", false), ("http://[::1]:1", false)]
        {
            let connector =
                crate::origin::tls::connector(HttpConnector::new(), false, None).unwrap();
            let meter = crate::metrics::Metrics::new().member("api", url);
            let member =
                Member::new("api", url.parse().unwrap(), connector, Default::default(), meter);
            let now = Moment::now();
            let first = member.client(now);
            assert!(Arc::ptr_eq(&first, &member.client(now + NAME_LIFETIME / 2)));
            assert_eq!(!Arc::ptr_eq(&first, &member.client(now + NAME_LIFETIME)), is_replaced);
        }
    }
}
