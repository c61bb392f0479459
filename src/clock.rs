//! Monotonic time. Unlike an `Instant`, a `Moment` can lie before the process started and fits in an
//! atomic. On Linux it also advances while the machine is suspended, so a read lease ends on time.

use std::num::NonZeroU32;
use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use backon::ExponentialBuilder;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use rustix::time::{ClockId, clock_gettime};

#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// Pauses for background work that keeps failing: a second, doubling up to a minute.
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();

/// Limits a warning that every request could cause to once a minute.
pub fn log_limit() -> DefaultDirectRateLimiter {
    RateLimiter::direct(Quota::per_minute(NonZeroU32::MIN))
}

/// Microseconds since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(i64);

impl Moment {
    pub const NEVER: Self = Self(i64::MAX);
    pub fn now() -> Self {
        let time = clock_gettime(CLOCK);
        Self(time.tv_sec * 1_000_000 + time.tv_nsec / 1000)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// For a moment that goes to another process and comes back. It means nothing there.
impl From<Moment> for i64 {
    fn from(moment: Moment) -> Self {
        moment.0
    }
}

impl From<i64> for Moment {
    fn from(micros: i64) -> Self {
        Self(micros)
    }
}

fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// Rounded up, as for `Retry-After`.
pub fn whole_seconds(duration: Duration) -> u32 {
    duration.as_secs_f64().ceil() as u32
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

/// A `Moment` that threads can set without a lock.
#[derive(Debug, Default)]
pub struct SharedMoment(AtomicI64);

impl Clone for SharedMoment {
    fn clone(&self) -> Self {
        Self(self.get().0.into())
    }
}

impl SharedMoment {
    pub fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::Release);
    }
}

/// Sleeps until a deadline that may move later in the meantime.
pub async fn sleep_until(deadline: impl Fn() -> Moment) {
    loop {
        match deadline().since(Moment::now()) {
            Duration::ZERO => return,
            remaining => tokio::time::sleep(remaining).await,
        }
    }
}
