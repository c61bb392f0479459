//! Counts an instance's replies to clients, across all routes. The parts of a page do not count.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

const SHARDS: usize = 16;
const RATE_WINDOW: Duration = Duration::from_secs(3);
const MINUTE: Duration = Duration::from_secs(60);

/// How finely the last minute of a member that has gone runs out.
const STEP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum TrafficEvent {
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
struct CounterShard([AtomicU64; 6]);

#[derive(Default)]
pub struct TrafficCounters {
    shards: [CounterShard; SHARDS],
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
    /// Hits that `verify` found to differ from the origin.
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

impl TrafficCounters {
    pub fn count(&self, event: TrafficEvent) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS);
        let shard = &self.shards[SHARD.with(|index| *index)];
        shard.0[event as usize].fetch_add(1, Ordering::Relaxed);
    }

    fn counts(&self) -> Counts {
        let sum = |event: TrafficEvent| {
            self.shards.iter().map(|shard| shard.0[event as usize].load(Ordering::Relaxed)).sum()
        };
        let hits = sum(TrafficEvent::Hit);
        Counts {
            requests: hits + sum(TrafficEvent::OtherReply),
            hits,
            errors: sum(TrafficEvent::Error),
            stale: sum(TrafficEvent::Stale),
            wrong: sum(TrafficEvent::Wrong),
            origin_requests: sum(TrafficEvent::OriginRequest),
        }
    }

    pub fn take_sample(&self, now: Moment) {
        let mut samples = self.samples.lock();
        samples.retain(|(taken, _)| now.since(*taken) <= MINUTE);
        samples.push_back((now, self.counts()));
    }

    /// What `last_minute` would be after each further `STEP`, if no more requests came.
    pub fn tail(&self, now: Moment) -> Vec<Counts> {
        let samples = self.samples.lock();
        let since_start = self.counts();
        let windows = std::iter::successors(Some(MINUTE), |window| window.checked_sub(STEP));
        let within = |window| {
            let (_, counts) = sample_before(&samples, window, now);
            since_start.combine(counts, u64::saturating_sub)
        };
        windows.take_while(|window| !window.is_zero()).map(within).collect()
    }

    pub fn report(&self, now: Moment) -> TrafficReport {
        let samples = self.samples.lock();
        let since_start = self.counts();
        let (_, minute_ago) = samples.front().copied().unwrap_or_default();
        let (window_start, at_window_start) = sample_before(&samples, RATE_WINDOW, now);
        let seconds = now.since(window_start).as_secs_f64().max(1.0);
        let latest = since_start.combine(at_window_start, u64::saturating_sub);
        TrafficReport {
            since_start,
            last_minute: since_start.combine(minute_ago, u64::saturating_sub),
            requests_per_second: latest.requests as f64 / seconds,
            origin_requests_per_second: latest.origin_requests as f64 / seconds,
        }
    }
}

/// The last sample from before the window, or else the oldest.
fn sample_before(
    samples: &VecDeque<(Moment, Counts)>,
    window: Duration,
    now: Moment,
) -> (Moment, Counts) {
    let before = samples.iter().rfind(|(taken, _)| now.since(*taken) >= window);
    before.or(samples.front()).copied().unwrap_or_default()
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
    /// For a member whose last report had this `tail`.
    pub fn after_silence(tail: &[Counts], silence: Duration) -> Self {
        let steps = silence.as_secs() / STEP.as_secs();
        Self {
            last_minute: tail.get(steps as usize).copied().unwrap_or_default(),
            ..Self::default()
        }
    }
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
        let traffic = TrafficCounters::default();
        let at = |second| Moment::default() + Duration::from_secs(second);
        for second in 0..100 {
            traffic.take_sample(at(second));
            let hits = if second < 90 { 1 } else { 5 };
            for _ in 0..hits {
                traffic.count(TrafficEvent::Hit);
            }
        }
        traffic.take_sample(at(100));
        let report = traffic.report(at(100));
        assert_eq!((report.since_start.hits, report.last_minute.hits), (140, 100));
        assert_eq!(report.requests_per_second, 5.0);
        let tail = traffic.tail(at(100));
        let later = |seconds| TrafficReport::after_silence(&tail, Duration::from_secs(seconds));
        assert_eq!(
            [0, 30, 55, 60].map(|seconds| later(seconds).last_minute.hits),
            [100, 70, 25, 0]
        );
    }
}
