//! Prometheus metrics. Handles are looked up once, because a label look-up takes a lock.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::policy::{COMPOSED, CacheStatus, Forward, Forwarded};

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    origin_failures: Family<Labels<1>, Counter>,
    origin_shed: Family<Labels<1>, Counter>,
    origin_queued: Family<Labels<1>, Gauge>,
    breaker_open: Family<Labels<2>, Gauge>,
    member_healthy: Family<Labels<2>, Gauge>,
    filter_active: Family<Labels<1>, Gauge>,
    filter_bytes: Family<Labels<1>, Gauge>,
    filter_builds: Family<Labels<2>, Counter>,
    pub body_bytes_in_flight: Gauge,
    pub origin_requests: Counter,
    pub waiting_requests: Gauge,
    pub flights: Gauge,
    pub remote_waits: Gauge,
    pub leases_held: Gauge,
    pub leases_won: Counter,
    pub leases_renewed: Counter,
    pub leases_lost: Counter,
    pub redis_up: Gauge,
    pub redis_errors: Counter,
    pub memory_bytes: Gauge,
    pub transcodings: Counter,
    pub purges_confirmed: Counter,
    pub purges_unconfirmed: Counter,
    pub purge_marks: Gauge,
    pub inbox_applied: Counter,
    pub inbox_malformed: Counter,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn add_counters<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: [&str; N],
) -> [Counter; N] {
    let family: Family<Labels<1>, Counter> = add(registry, name, help);
    values.map(|value| family.get_or_create_owned(&[(label, value.into())]))
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("herdgate");
        let to = &mut registry;
        let [leases_won, leases_renewed, leases_lost] = add_counters(
            to,
            "leases",
            "Leases won, renewed and lost",
            "event",
            ["won", "renewed", "lost"],
        );
        let [purges_confirmed, purges_unconfirmed] = add_counters(
            to,
            "purges",
            "Purges made through this instance, writes included",
            "result",
            ["confirmed", "unconfirmed"],
        );
        let [inbox_applied, inbox_malformed] = add_counters(
            to,
            "inbox_events",
            "Events that this instance moved from the Redis inbox",
            "result",
            ["applied", "malformed"],
        );
        Self {
            requests: add(to, "requests", "Requests answered, by route and outcome"),
            origin_requests: add(to, "origin_requests", "Requests sent to an origin"),
            origin_failures: add(
                to,
                "origin_failures",
                "Origin requests that got no answer, or 502, 503 or 504",
            ),
            origin_shed: add(
                to,
                "origin_shed",
                "Requests not sent, because of the breaker or max_concurrent",
            ),
            origin_queued: add(to, "origin_queued", "Requests waiting because of max_concurrent"),
            breaker_open: add(to, "breaker_open", "Whether a member's breaker is open"),
            member_healthy: add(to, "member_healthy", "Whether a member passes its health check"),
            filter_active: add(to, "filter_active", "Whether a filter denies ids just now"),
            filter_bytes: add(to, "filter_bytes", "The size of a filter"),
            filter_builds: add(
                to,
                "filter_builds",
                "Builds of a filter by this instance, and failures to get one",
            ),
            body_bytes_in_flight: add(
                to,
                "body_bytes_in_flight",
                "Bytes reserved for bodies on their way to the store",
            ),
            waiting_requests: add(to, "waiting_requests", "Requests waiting for a fetch"),
            flights: add(to, "flights", "Shared look-ups and fetches under way"),
            remote_waits: add(to, "remote_waits", "Flights waiting for another instance's fetch"),
            leases_held: add(to, "leases_held", "Leases that this instance holds"),
            leases_won,
            leases_renewed,
            leases_lost,
            purges_confirmed,
            purges_unconfirmed,
            inbox_applied,
            inbox_malformed,
            purge_marks: add(to, "purge_marks", "Labels in the table of purges"),
            redis_up: add(to, "redis_up", "Whether Redis is usable"),
            redis_errors: add(
                to,
                "redis_errors",
                "Redis calls and connection attempts that failed",
            ),
            transcodings: add(to, "transcodings", "Stored bodies compressed or decompressed"),
            memory_bytes: add(to, "memory_bytes", "Bytes held in L1"),
            registry,
        }
    }

    pub fn route(&self, name: &str) -> RouteMeter {
        let counter = |outcome: &str| {
            self.requests
                .get_or_create_owned(&[("route", name.into()), ("outcome", outcome.into())])
        };
        RouteMeter { outcomes: OUTCOMES.map(counter) }
    }

    pub fn upstream(&self, name: &str) -> UpstreamMeter {
        let labels = [("upstream", name.into())];
        UpstreamMeter {
            failures: self.origin_failures.get_or_create_owned(&labels),
            shed: self.origin_shed.get_or_create_owned(&labels),
            queued: self.origin_queued.get_or_create_owned(&labels),
        }
    }

    pub fn member(&self, upstream: &str, url: &str) -> MemberMeter {
        let labels = [("upstream", upstream.into()), ("member", url.into())];
        MemberMeter {
            breaker_open: self.breaker_open.get_or_create_owned(&labels),
            healthy: self.member_healthy.get_or_create_owned(&labels),
        }
    }

    pub fn filter(&self, name: &str) -> FilterMeter {
        let labels = [("filter", name.into())];
        let [builds, failures] = ["built", "failed"].map(|result| {
            self.filter_builds
                .get_or_create_owned(&[("filter", name.into()), ("result", result.into())])
        });
        FilterMeter {
            active: self.filter_active.get_or_create_owned(&labels),
            bytes: self.filter_bytes.get_or_create_owned(&labels),
            builds,
            failures,
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a `String` cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }
}

pub struct UpstreamMeter {
    pub failures: Counter,
    pub shed: Counter,
    pub queued: Gauge,
}

pub struct FilterMeter {
    pub active: Gauge,
    pub bytes: Gauge,
    pub builds: Counter,
    pub failures: Counter,
}

pub struct MemberMeter {
    pub breaker_open: Gauge,
    pub healthy: Gauge,
}

const OUTCOMES: [&str; 9] =
    ["l1", "l2", "stale", "collapsed", "miss", "bypass", "method", "refused", "composed"];

pub struct RouteMeter {
    outcomes: [Counter; OUTCOMES.len()],
}

impl RouteMeter {
    pub fn count(&self, status: &CacheStatus) {
        let [l1, l2, stale, collapsed, miss, bypass, method, refused, composed] = &self.outcomes;
        let outcome = match status {
            CacheStatus::Hit { detail: COMPOSED, .. }
            | CacheStatus::Forwarded(Forwarded { detail: Some(COMPOSED), .. }) => composed,
            CacheStatus::Hit { detail: "l2", .. } => l2,
            CacheStatus::Hit { detail: "stale-while-revalidate" | "stale-if-error", .. } => stale,
            CacheStatus::Hit { .. } => l1,
            CacheStatus::Refused { .. } => refused,
            CacheStatus::Forwarded(forwarded) if forwarded.collapsed => collapsed,
            CacheStatus::Forwarded(forwarded) => match forwarded.why {
                Forward::Bypass => bypass,
                Forward::Method => method,
                Forward::UriMiss | Forward::VaryMiss | Forward::Stale => miss,
            },
        };
        outcome.inc();
    }
}

/// Counts in a gauge for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    pub fn within(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
