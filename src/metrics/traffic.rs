//! What an instance's clients have got, whatever the route. The parts of a page do not count.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

const SHARDS: usize = 16;
const RATE_WINDOW: Duration = Duration::from_secs(3);
const RECENT_WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Event {
    /// A reply that was not fetched for its request.
    Hit,
    OtherReply,
    Error,
    Stale,
    Wrong,
    OriginRequest,
}

/// Each thread counts on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard([AtomicU64; 6]);

#[derive(Default)]
pub struct Traffic {
    shards: [Shard; SHARDS],
    /// About one a second, the oldest first.
    samples: Mutex<VecDeque<(Moment, Counts)>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub requests: u64,
    pub hits: u64,
    /// Replies with a 5xx status.
    pub errors: u64,
    pub stale: u64,
    /// As `verify` has found.
    pub wrong: u64,
    pub origin_requests: u64,
}

/// One member's traffic, or the sum for a fleet.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficReport {
    pub since_start: Counts,
    pub last_minute: Counts,
    pub requests_per_second: f64,
    pub origin_requests_per_second: f64,
}

impl Traffic {
    pub fn count(&self, event: Event) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS);
        self.shards[SHARD.with(|shard| *shard)].0[event as usize].fetch_add(1, Ordering::Relaxed);
    }

    fn counts(&self) -> Counts {
        let sum = |event: Event| {
            self.shards.iter().map(|shard| shard.0[event as usize].load(Ordering::Relaxed)).sum()
        };
        let hits = sum(Event::Hit);
        Counts {
            requests: hits + sum(Event::OtherReply),
            hits,
            errors: sum(Event::Error),
            stale: sum(Event::Stale),
            wrong: sum(Event::Wrong),
            origin_requests: sum(Event::OriginRequest),
        }
    }

    pub fn take_sample(&self, now: Moment) {
        let mut samples = self.samples.lock();
        samples.retain(|(taken, _)| now.since(*taken) <= RECENT_WINDOW);
        samples.push_back((now, self.counts()));
    }

    pub fn report(&self, now: Moment) -> TrafficReport {
        let (samples, since_start) = (self.samples.lock(), self.counts());
        let since = |sample: Option<&(Moment, Counts)>| {
            let (taken, earlier) = sample.copied().unwrap_or_default();
            (
                now.since(taken).as_secs_f64().max(1.0),
                since_start.combine(earlier, u64::saturating_sub),
            )
        };
        let before_window = samples.iter().rfind(|(taken, _)| now.since(*taken) >= RATE_WINDOW);
        let (seconds, latest) = since(before_window.or(samples.front()));
        TrafficReport {
            since_start,
            last_minute: since(samples.front()).1,
            requests_per_second: latest.requests as f64 / seconds,
            origin_requests_per_second: latest.origin_requests as f64 / seconds,
        }
    }
}

impl Counts {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: operation(self.requests, other.requests),
            hits: operation(self.hits, other.hits),
            errors: operation(self.errors, other.errors),
            stale: operation(self.stale, other.stale),
            wrong: operation(self.wrong, other.wrong),
            origin_requests: operation(self.origin_requests, other.origin_requests),
        }
    }
}

impl TrafficReport {
    pub fn plus(self, other: Self) -> Self {
        Self {
            since_start: self.since_start.combine(other.since_start, u64::saturating_add),
            last_minute: self.last_minute.combine(other.last_minute, u64::saturating_add),
            requests_per_second: self.requests_per_second + other.requests_per_second,
            origin_requests_per_second: self.origin_requests_per_second
                + other.origin_requests_per_second,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_covers_a_few_seconds_and_the_counts_a_minute() {
        let (traffic, at) =
            (Traffic::default(), |second| Moment::default() + Duration::from_secs(second));
        for second in 0..100 {
            traffic.take_sample(at(second));
            (0..if second < 90 { 1 } else { 5 }).for_each(|_| traffic.count(Event::Hit));
        }
        traffic.take_sample(at(100));
        let report = traffic.report(at(100));
        assert_eq!((report.since_start.hits, report.last_minute.hits), (140, 100));
        assert_eq!(report.requests_per_second, 5.0);
    }
}
