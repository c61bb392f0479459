//! The driver of a miss. [`Flight::run`] is the whole of it.
//!
//! `claim` and `fetch` return a [`Fill`], with the verdict of `policy::decide` on any response, and
//! `complete` applies it. A flight is a task of its own, so a client that leaves or reads slowly
//! does not affect the other waiters.

mod check;
mod claim;
mod complete;
mod deserted;
mod fetch;
mod fill;
mod receive;

use std::sync::Arc;

use http::Version;
use tokio::sync::watch;
use tracing::{Instrument, debug_span};

use self::fill::Fill;
use super::flights::{FlightProgress, Leader};
use super::outcome::Outcome;
use super::{Cache, ReadRequest};
use crate::boxed::boxed;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::GaugeGuard;
use crate::policy::{ForwardReason, Reason, Sent, Vary, Verdict, Waiters};
use crate::redis::{Claim, FetchLock, VariantKey};
use crate::store::ThrottleKey;

/// Measured, for a flight in the origin's queue together with its leader's request.
const FLIGHT_BYTES: usize = 14 << 10;

/// One attempt to get an entry, on behalf of all the requests in this process that wait for it.
pub struct Flight {
    cache: Arc<Cache>,
    /// The leader's request, which started the flight.
    read: Arc<ReadRequest>,
    variant_key: VariantKey,
    /// The leader's URL and caller, which a 429 would pause.
    throttle_key: ThrottleKey,
    forward_reason: ForwardReason,
    mode: FlightMode,
    sent: Sent,
    /// When the leader began to wait. `queue_timeout` counts from here, also across flights.
    asked: Moment,
    /// Entries that a fetch would replace, from L1 and from L2. The newest is last.
    previous: Vec<Arc<Entry>>,
}

/// Why a flight was started, which decides who may join it and whether it takes the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlightMode {
    /// A client's miss. Other requests may join it.
    Shared,
    /// Like `Shared`, but started in the background, so its leader takes no response.
    Refresh,
    /// One request's own fetch, without the lock. Nothing is gained by waiting for another's.
    Unshared,
    /// For `only-if-cached`: it looks in L2, and never fetches.
    CacheOnly,
}

/// A request's end of a flight.
pub struct Subscription {
    pub progress: watch::Receiver<FlightProgress>,
    pub is_leader: bool,
}

impl FlightMode {
    fn is_joinable(self) -> bool {
        matches!(self, Self::Shared | Self::Refresh)
    }
}

impl Flight {
    /// Joins the flight for the request's variant, or starts it.
    pub fn join(
        cache: &Arc<Cache>,
        read: &Arc<ReadRequest>,
        vary: Vary,
        forward_reason: ForwardReason,
        mut mode: FlightMode,
        asked: Moment,
    ) -> Subscription {
        let variant_key = read.variant_key(vary);
        let mut throttle_key = read.throttle_key(Sent::ForEveryone);
        let is_known_uncacheable =
            cache.markers.reason(&variant_key.keyed, variant_key.variant).is_some();
        // A throttled caller cannot fetch, so others must not wait for its flight.
        if mode == FlightMode::Shared
            && (is_known_uncacheable || cache.throttled.remaining(&throttle_key).is_some())
        {
            mode = FlightMode::Unshared;
        }
        let sent = match mode {
            FlightMode::Unshared => read.sent_alone(is_known_uncacheable),
            _ => Sent::ForEveryone,
        };
        if sent != Sent::ForEveryone {
            throttle_key = read.throttle_key(sent);
        }
        let span = || debug_span!("flight", ?mode);
        let (progress, leader) = if mode.is_joinable() {
            let id = (variant_key.keyed.key, variant_key.variant);
            cache.flights.join(id, span)
        } else {
            let (progress, leader) = Leader::unlisted(span());
            (progress, Some(leader))
        };
        let is_leader = leader.is_some();
        if let Some(leader) = leader {
            let flight = Self {
                cache: cache.clone(),
                read: read.clone(),
                variant_key,
                throttle_key,
                sent,
                forward_reason,
                mode,
                asked,
                previous: Vec::new(),
            };
            let span = leader.span.clone();
            let run = boxed(|| flight.run(leader)).instrument(span);
            cache.tasks.spawn(cache.abandon.clone().run_until_cancelled_owned(run));
        }
        Subscription { progress, is_leader }
    }

    /// Each step is boxed, so that a flight in the origin's queue holds only what it needs there.
    async fn run(mut self, leader: Leader) {
        // An HTTP/1 connection brings one request at a time, which counts as its own memory.
        let is_stream = self.read.request.version == Version::HTTP_2;
        let _charge = is_stream.then(|| self.cache.memory.charge(FLIGHT_BYTES));
        let _counted = GaugeGuard::within(&self.cache.metrics.flights);
        let under_way = self.cache.under_way.clone();
        let _listed = under_way.list(&self.read.request.target);
        let (fill, lock) = match boxed(|| self.claim()).instrument(debug_span!("lock")).await {
            Ok(Claim::Lock(lock)) => {
                let fill = boxed(|| self.fetch(&leader)).instrument(debug_span!("fetch")).await;
                (fill, lock)
            }
            Ok(Claim::Found(outcome)) => (outcome.into(), FetchLock::local()),
            Ok(Claim::Declined(reason)) => (self.declined(reason).await, FetchLock::local()),
            Err(error) => (Outcome::Failed(error.into()).into(), FetchLock::local()),
        };
        boxed(|| self.complete(fill, lock, leader)).await;
    }

    /// For a verdict that gives the waiters nothing.
    fn unshared(&self, verdict: Verdict) -> Fill {
        let outcome = match (&verdict.waiters, &verdict.store) {
            (Waiters::EachAlone, Err(reason)) => self.each_alone(*reason),
            _ => self.one_more_tries(),
        };
        Fill::new(verdict, outcome)
    }

    /// Each waiter fetches for itself.
    fn each_alone(&self, reason: Reason) -> Outcome {
        Outcome::Uncacheable { reason, credentials: self.read.keyed.credentials.are_unkeyed() }
    }

    /// The waiters join a new flight, which one of them leads.
    fn one_more_tries(&self) -> Outcome {
        Outcome::Retry(self.variant_key.vary.clone())
    }

    /// The entry that may be served if the origin fails.
    fn stale_entry(&self) -> Option<&Arc<Entry>> {
        self.previous.last().filter(|entry| self.cache.may_serve_on_error(entry, &self.read))
    }
}
