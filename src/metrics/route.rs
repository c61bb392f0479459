//! One route's series. The rare ones appear with their first event, so that many routes stay cheap.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use strum::VariantArray;

use super::traffic::Event;
use super::{Labels, Metrics};
use crate::policy::{CacheStatus, ForwardReason, Forwarded, HitDetail, ProblemCode, Reason};

const OUTCOMES: [&str; 9] =
    ["l1", "l2", "stale", "collapsed", "miss", "bypass", "method", "refused", "composed"];

/// What `verify` has found for one hit.
#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Same,
    Wrong,
    Skipped,
}

const COMPARISONS: [&str; 3] = ["same", "wrong", "skipped"];

pub struct RouteMeter {
    name: String,
    metrics: Arc<Metrics>,
    outcomes: [Counter; OUTCOMES.len()],
    reasons: [OnceLock<Counter>; Reason::ALL.len()],
    degraded: OnceLock<Counter>,
    verified: OnceLock<[Counter; COMPARISONS.len()]>,
    pub origin_requests: Counter,
    origin_seconds: OnceLock<Histogram>,
}

impl RouteMeter {
    pub fn new(name: &str, metrics: &Arc<Metrics>) -> Self {
        let counter =
            |outcome| metrics.requests.get_or_create_owned(&labels(name, "outcome", outcome));
        Self {
            name: name.into(),
            metrics: metrics.clone(),
            outcomes: OUTCOMES.map(counter),
            // Those from before a reload.
            reasons: std::array::from_fn(|index| {
                let counter =
                    metrics.uncached.get(&labels(name, "reason", Reason::ALL[index].name()));
                counter.map(|counter| counter.clone().into()).unwrap_or_default()
            }),
            origin_requests: metrics.origin_requests.get_or_create_owned(&[("route", name.into())]),
            degraded: OnceLock::new(),
            verified: OnceLock::new(),
            origin_seconds: OnceLock::new(),
        }
    }

    /// For a reply to a client.
    pub fn count_reply(&self, code: StatusCode, status: &CacheStatus, degraded: bool) {
        self.count(status, degraded);
        let traffic = &self.metrics.traffic;
        traffic.count(match status {
            CacheStatus::Hit { .. } => Event::Hit,
            CacheStatus::Forwarded(forwarded) if forwarded.collapsed && !code.is_server_error() => {
                Event::Hit
            }
            _ => Event::OtherReply,
        });
        if matches!(status, CacheStatus::Hit { detail, .. } if detail.is_stale()) {
            traffic.count(Event::Stale);
        }
        if code.is_server_error() {
            traffic.count(Event::Error);
            self.metrics.error_replies.get_or_create(&[("route", self.name.clone())]).inc();
        }
    }

    pub fn count_origin_request(&self) {
        self.origin_requests.inc();
        self.metrics.traffic.count(Event::OriginRequest);
    }

    /// For a reply to a client, or for a part of a page.
    pub fn count(&self, status: &CacheStatus, degraded: bool) {
        let [l1, l2, stale, collapsed, miss, bypass, method, refused, composed] = &self.outcomes;
        let outcome = match status {
            _ if status.is_composed() => composed,
            CacheStatus::Hit { detail: HitDetail::L2, .. } => l2,
            CacheStatus::Hit { detail, .. } if detail.is_stale() => stale,
            CacheStatus::Hit { .. } => l1,
            CacheStatus::Refused { .. } => refused,
            CacheStatus::Forwarded(forwarded) if forwarded.collapsed => collapsed,
            CacheStatus::Forwarded(forwarded) => match forwarded.why {
                ForwardReason::Bypass => bypass,
                ForwardReason::Method => method,
                ForwardReason::UriMiss
                | ForwardReason::VaryMiss
                | ForwardReason::Stale
                | ForwardReason::Request => miss,
            },
        };
        outcome.inc();
        if degraded {
            let create = || {
                self.metrics.degraded_replies.get_or_create_owned(&[("route", self.name.clone())])
            };
            self.degraded.get_or_init(create).inc();
        }
        if let CacheStatus::Forwarded(Forwarded { reason: Some(reason), .. }) = *status {
            let create = || {
                self.metrics.uncached.get_or_create_owned(&labels(
                    &self.name,
                    "reason",
                    reason.name(),
                ))
            };
            self.reasons[reason as usize].get_or_init(create).inc();
        }
    }

    /// An alert can see a series rise only if it was there before.
    pub fn start_verifying(&self) -> &[Counter; COMPARISONS.len()] {
        let counter = |result| {
            self.metrics.verified.get_or_create_owned(&labels(&self.name, "result", result))
        };
        self.verified.get_or_init(|| COMPARISONS.map(counter))
    }

    pub fn count_verified(&self, comparison: Comparison) {
        self.start_verifying()[comparison as usize].inc();
        if comparison == Comparison::Wrong {
            self.metrics.traffic.count(Event::Wrong);
        }
    }

    pub fn verified(&self) -> BTreeMap<&'static str, u64> {
        COMPARISONS
            .into_iter()
            .zip(self.verified.get().into_iter().flatten().map(Counter::get))
            .collect()
    }

    pub fn count_problem(&self, code: ProblemCode) {
        self.metrics.problems.get_or_create(&labels(&self.name, "problem", code.into())).inc();
    }

    pub fn time_origin(&self, until_head: Duration) {
        let create =
            || self.metrics.origin_seconds.get_or_create_owned(&[("route", self.name.clone())]);
        self.origin_seconds.get_or_init(create).observe(until_head.as_secs_f64());
    }

    /// Works out what would otherwise cost every hit a second counter.
    pub fn sample(&self) {
        let [l1, l2, stale, collapsed, ..] = &self.outcomes;
        let saved = self.metrics.fetches_saved.get_or_create(&[("route", self.name.clone())]);
        saved
            .inner()
            .fetch_max(l1.get() + l2.get() + stale.get() + collapsed.get(), Ordering::Relaxed);
    }

    pub fn outcomes(&self) -> BTreeMap<&'static str, u64> {
        OUTCOMES.into_iter().zip(self.outcomes.iter().map(Counter::get)).collect()
    }

    pub fn reasons(&self) -> BTreeMap<&'static str, u64> {
        let counts = Reason::ALL.iter().zip(&self.reasons);
        counts.filter_map(|(reason, counter)| Some((reason.name(), counter.get()?.get()))).collect()
    }
}

impl Metrics {
    pub fn count_wide_purge_miss(&self, writer: &str) {
        self.wide_purge_misses.get_or_create(&[("route", writer.into())]).inc();
    }
    /// Drops the series of a route that a reload has removed.
    pub fn forget_route(&self, name: &str) {
        let forget =
            |family: &Family<_, Counter>, label, values: &mut dyn Iterator<Item = &str>| {
                values.for_each(|value| _ = family.remove(&labels(name, label, value)));
            };
        forget(&self.requests, "outcome", &mut OUTCOMES.into_iter());
        forget(&self.verified, "result", &mut COMPARISONS.into_iter());
        forget(&self.uncached, "reason", &mut Reason::ALL.iter().map(|reason| reason.name()));
        forget(&self.problems, "problem", &mut ProblemCode::VARIANTS.iter().map(Into::into));
        let route = [("route", name.into())];
        for family in [
            &self.degraded_replies,
            &self.error_replies,
            &self.fetches_saved,
            &self.origin_requests,
            &self.wide_purge_misses,
        ] {
            family.remove(&route);
        }
        self.origin_seconds.remove(&route);
    }
}

fn labels(route: &str, name: &'static str, value: &str) -> Labels<2> {
    [("route", route.into()), (name, value.into())]
}
