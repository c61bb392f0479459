//! The figures behind `/status` and `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use super::Pipeline;
use crate::clock::{Moment, millis};
use crate::metrics::{RouteMeter, TrafficReport};
use crate::origin::Member;
use crate::redis::MemberReport;
use crate::route::redact;
use crate::service::Readiness;

const MAX_FLIGHTS_SHOWN: usize = 50;
const REPORT_LASTS: Duration = Duration::from_secs(3);

impl Pipeline {
    pub async fn status(&self, readiness: Readiness, uptime: Duration) -> Value {
        let (cache, metrics) = (&self.cache, &self.cache.metrics);
        let digest = &self.settings.routes.config_digest;
        let ((members, lost), now) =
            (cache.fleet.members(digest, self.report()).await, Moment::now());
        // What a silent member last said is not its traffic now.
        let heard = members.iter().filter(|member| member.silent_ms < millis(REPORT_LASTS));
        let traffic = heard
            .filter_map(|member| member.report.traffic)
            .fold(Default::default(), TrafficReport::plus);
        let warnings = cache.fleet.warnings(&members).into_iter().map(String::from);
        let warnings: Vec<_> = warnings.chain(self.origin_warnings()).collect();
        self.sample();
        let routes = self.meters().map(|(name, meter)| {
            json!({ "route": name, "outcomes": meter.outcomes(), "reasons": meter.reasons(), "origin_requests": meter.origin_requests.get(), "verified": meter.verified() })
        });
        let upstreams = self.origin_members().map(|(name, member)| {
            let refused = member.breaker_open_for();
            json!({ "upstream": name, "url": member.url.to_string(), "healthy": member.is_healthy(), "failing": member.trouble().is_some(), "breaker_open": refused.is_some(), "breaker_open_for": refused })
        });
        let filters = self.filters.iter().map(|filter| {
            json!({ "filter": filter.settings.name, "active": filter.is_active(&cache.fleet), "bytes": filter.settings.bytes })
        });
        let flights = cache.oldest_flights(MAX_FLIGHTS_SHOWN).into_iter();
        let flights = flights.map(
            |(began, target)| json!({ "url": redact::shown(&target, &self.settings.routes.globals), "age_ms": millis(now.since(began)) }),
        );
        json!({
            "status": readiness,
            "version": env!("CARGO_PKG_VERSION"),
            "instance": cache.fleet.instance,
            "uptime": uptime.as_secs(),
            "redis": match self.settings.redis {
                None => "none",
                Some(_) if cache.fleet.is_redis_down() => "down",
                Some(_) => "up",
            },
            "warnings": warnings,
            "traffic": traffic,
            "members": members,
            "lost_members": lost,
            "memory": { "entries": metrics.memory_entries.get(), "bytes": metrics.memory_bytes.get(), "max_bytes": metrics.memory_limit_bytes.get() },
            "routes": Value::from_iter(routes),
            "upstreams": Value::from_iter(upstreams),
            "filters": Value::from_iter(filters),
            "flights": { "count": metrics.flights.get(), "waiting": metrics.waiting_requests.get(), "oldest": Value::from_iter(flights) },
        })
    }

    /// Samples this instance's traffic, and tells the fleet.
    pub(in crate::service) async fn send_report(&self) {
        self.cache.metrics.traffic.take_sample(Moment::now());
        self.cache.fleet.report(Some(&self.report())).await;
    }

    fn report(&self) -> MemberReport {
        let named = |address: SocketAddr| match address.ip().is_unspecified() {
            true => format!("{}:{}", gethostname::gethostname().display(), address.port()),
            false => address.to_string(),
        };
        MemberReport {
            address: self.environment.address.map(named),
            traffic: Some(self.cache.metrics.traffic.report(Moment::now())),
            warnings: self.origin_warnings().collect(),
        }
    }

    fn origin_members(&self) -> impl Iterator<Item = (&String, &Arc<Member>)> {
        self.origins.iter().flat_map(|(name, origin)| {
            let members = origin.upstream.iter().flat_map(|upstream| upstream.members());
            members.map(move |member| (name, member))
        })
    }

    fn origin_warnings(&self) -> impl Iterator<Item = String> {
        self.origin_members().filter_map(|(_, member)| member.trouble())
    }

    pub fn metrics(&self) -> String {
        self.sample();
        self.cache.metrics.text()
    }

    fn meters(&self) -> impl Iterator<Item = (&str, &RouteMeter)> {
        self.routes
            .iter()
            .map(|route| (route.settings.name.as_str(), &*route.meter))
            .chain([("none", &self.unrouted)])
    }

    fn sample(&self) {
        let metrics = &self.cache.metrics;
        self.cache.sample_gauges();
        self.meters().for_each(|(_, meter)| meter.sample());
        self.origin_members().for_each(|(_, member)| member.sample_gauges());
        metrics.resident_bytes.set(resident_bytes().unwrap_or(0));
        metrics.tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
        let log = self.environment.access_log.as_ref();
        let dropped = log.map_or(0, |log| log.error_counter().dropped_lines());
        metrics.access_log_dropped.inner().fetch_max(dropped as u64, Ordering::Relaxed);
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: i64 =
        status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1)?.parse().ok()?;
    Some(kibibytes << 10)
}
