//! `rate_limit`: a burst of the full count, and then an even pace.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::sync::Arc;

use governor::Quota;
use governor::clock::{Clock, MonotonicClock};
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::clock::whole_seconds;
use crate::config::file::{Per, RateLimit};
use crate::config::values::{Network, Rate};
use crate::route::{Request, forwarded};

/// Beyond this, the least recently seen client is forgotten and starts afresh.
const MAX_CLIENTS: u64 = 50_000;

type Bucket<C> =
    governor::RateLimiter<NotKeyed, InMemoryState, C, NoOpMiddleware<<C as Clock>::Instant>>;

/// Counts one route's misses, for each client or for all together.
pub struct RateLimiter<C: Clock = MonotonicClock> {
    pub settings: RateLimit,
    pub trusted: Vec<Network>,
    quota: Quota,
    clock: C,
    /// governor's own keyed state has no bound.
    clients: Cache<IpAddr, Arc<Bucket<C>>>,
}

impl<C: Clock + Clone + Default + Send + Sync + 'static> RateLimiter<C> {
    pub fn new(settings: RateLimit, trusted: Vec<Network>) -> Self {
        let Rate { count, period } = settings.misses;
        let count = NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(period / count.get())
            .unwrap_or(Quota::per_second(count))
            .allow_burst(count);
        let clients = Cache::builder()
            .max_capacity(MAX_CLIENTS)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_idle(period)
            .build();
        Self { settings, trusted, quota, clock: C::default(), clients }
    }

    /// An error is the number of seconds to wait.
    pub fn charge(&self, request: &Request) -> Result<(), u32> {
        let new_bucket = || Bucket::direct_with_clock(self.quota, self.clock.clone()).into();
        let bucket = self.clients.get_with(self.client(request), new_bucket);
        let Err(not_until) = bucket.check() else { return Ok(()) };
        let wait = not_until.wait_time_from(self.clock.now());
        Err(whole_seconds(wait).max(1))
    }

    fn client(&self, request: &Request) -> IpAddr {
        if self.settings.per == Per::Route {
            return Ipv4Addr::UNSPECIFIED.into();
        }
        forwarded::subscriber(forwarded::client(request, &self.trusted))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use governor::clock::FakeRelativeClock;

    use super::*;

    fn limiter(rate: &str) -> RateLimiter<FakeRelativeClock> {
        let settings = RateLimit { misses: rate.parse().unwrap(), per: Per::Client };
        RateLimiter::new(settings, vec!["127.0.0.0/8".parse().unwrap()])
    }

    fn from(hops: &str) -> Request {
        Request::get("/", &format!("x-forwarded-for: {hops}"))
    }

    #[test]
    fn a_burst_is_followed_by_an_even_pace() {
        let limiter = limiter("2 per Minute");
        let request = from("192.0.2.1");
        let mut elapsed: u64 = 0;
        let at = |seconds: u64| {
            limiter.clock.advance(Duration::from_secs(seconds - elapsed));
            elapsed = seconds;
            limiter.charge(&request)
        };
        assert_eq!(
            [0, 0, 0, 29, 30, 30].map(at),
            [Ok(()), Ok(()), Err(30), Err(1), Ok(()), Err(30)]
        );
    }

    #[test]
    fn a_client_cannot_name_itself() {
        let client = |hops| limiter("1/s").client(&from(hops)).to_string();
        assert_eq!(client("192.0.2.9, 192.0.2.1:80, 127.0.0.2"), "192.0.2.1");
        assert_eq!(client("192.0.2.9, unknown"), "127.0.0.1");
        assert_eq!(client("2001:db8::1:2"), "2001:db8::");
    }

    #[test]
    fn state_is_bounded() {
        let limiter = limiter("1/h");
        let mut request = Request::get("/", "");
        for number in 0..MAX_CLIENTS as u32 + 1000 {
            request.peer.ip = Ipv4Addr::from_bits(number).into();
            limiter.charge(&request).unwrap();
        }
        limiter.clients.run_pending_tasks();
        assert_eq!(limiter.clients.entry_count(), MAX_CLIENTS);
    }
}
