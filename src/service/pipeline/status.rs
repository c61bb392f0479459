//! The figures behind `/status` and `/metrics`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use super::Pipeline;
use crate::clock::{Moment, millis};
use crate::metrics::RouteMeter;
use crate::service::Readiness;

const MAX_FLIGHTS_SHOWN: usize = 50;

impl Pipeline {
    pub async fn status(&self, readiness: Readiness, uptime: Duration) -> Value {
        let (cache, metrics) = (&self.cache, &self.cache.metrics);
        let (members, now) =
            (cache.fleet.members(&self.settings.routes.config_digest).await, Moment::now());
        self.sample();
        let routes = self.meters().map(|(name, meter)| {
            json!({ "route": name, "outcomes": meter.outcomes(), "reasons": meter.reasons(), "origin_requests": meter.origin_requests.get(), "verified": meter.verified() })
        });
        let upstreams = self
            .origins
            .iter()
            .filter_map(|(name, origin)| Some((name, origin.upstream.as_ref()?)));
        let upstreams = upstreams.flat_map(|(name, upstream)| {
            upstream.members().iter().map(move |member| {
                json!({ "upstream": name, "url": member.url.to_string(), "healthy": member.is_healthy(), "breaker_open": member.is_breaker_open(), "breaker_open_for": member.breaker_open_for() })
            })
        });
        let filters = self.filters.iter().map(|filter| {
            json!({ "filter": filter.settings.name, "active": filter.is_active(&cache.fleet), "bytes": filter.settings.bytes })
        });
        let flights = cache.oldest_flights(MAX_FLIGHTS_SHOWN).into_iter();
        let flights = flights.map(
            |(began, target)| json!({ "url": target.shown(), "age_ms": millis(now.since(began)) }),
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
            "warnings": cache.fleet.warnings(&members),
            "members": members,
            "memory": { "entries": metrics.memory_entries.get(), "bytes": metrics.memory_bytes.get(), "max_bytes": metrics.memory_limit_bytes.get() },
            "routes": Value::from_iter(routes),
            "upstreams": Value::from_iter(upstreams),
            "filters": Value::from_iter(filters),
            "flights": { "count": metrics.flights.get(), "waiting": metrics.waiting_requests.get(), "oldest": Value::from_iter(flights) },
        })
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
