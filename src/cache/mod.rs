//! Answers reads from L1, L2 or the origin, and purges what writes have changed.
//!
//! ```text
//! Cache::identify     on a route with `auth`: the caller's claims, which go into the key
//! Cache::read         one look in L1. A fresh hit ends here.
//!  └► Waiter          joins the key's flight or starts it, so that requests are coalesced
//!      └► Flight::run     claim: L2, or the fetch lock
//!                         fetch: the origin
//!                         complete: store, unlock, wake the waiters
//! ```

mod caller;
mod created;
mod entry_search;
mod error;
mod failure;
mod flight;
mod flights;
mod graphql;
mod identify;
mod inspect;
mod keep_warm;
mod live_route;
mod lookup;
mod miss_cause;
mod outcome;
mod pass_through;
mod read_body;
mod read_request;
mod refresh;
mod repeater;
mod request_source;
mod response;
mod revoker;
mod shared_body;
mod sweep;
#[cfg(test)]
mod tests;
mod under_way;
mod verify;
mod waiter;
mod write;
mod write_bodies;
mod write_reply;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_ENCODING;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use caller::Caller;
pub use error::CacheError;
pub use graphql::{MAX_KEYED_BODY, operation_in};
pub use identify::Authenticator;
pub use inspect::{EntryState, EntrySummary};
pub use live_route::LiveRoute;
pub use pass_through::{pass_through, tunnel};
pub use read_body::{Buffered, buffer};
pub use read_request::{Bypass, ReadRequest};
pub use request_source::RequestSource;
pub use response::{CacheResponse, PackedHead};
pub use revoker::Revoker;
pub use under_way::UnderWay;

use crate::boxed::boxed;
use crate::clock::Moment;
use crate::database::Databases;
use crate::entry::Entry;
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::policy::{CacheStatus, Coding, HitDetail, Reason};
use crate::redis::{Fleet, MemberReport};
use crate::route::Key;
use crate::store::{Markers, PastKeys, Sightings, Store, Throttled};
use flights::Flights;
use lookup::Lookup;
use repeater::Repeater;
use waiter::Waiter;

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);

/// How long a stopping instance waits for its writes to purge and its fetch locks to be released.
const HANDOVER: Duration = Duration::from_secs(2);

/// Both tiers and the fetches under way. It outlives reloads.
#[derive(Clone)]
pub struct Cache {
    store: Arc<Store>,
    markers: Markers,
    throttled: Throttled,
    /// These two only explain misses.
    past_keys: Arc<PastKeys>,
    sightings: Arc<Sightings>,
    pub under_way: Arc<UnderWay>,
    repeater: Arc<Repeater>,
    flights: Arc<Flights>,
    pub memory: Arc<Memory>,
    /// Work that outlives its request, and that a shutdown waits for.
    pub tasks: TaskTracker,
    /// Cuts that work short. A flight then releases its lock, and a write still purges.
    abandon: CancellationToken,
    pub fleet: Fleet,
    pub databases: Arc<Databases>,
    pub revoker: Arc<Revoker>,
    pub metrics: Arc<Metrics>,
}

impl Cache {
    pub fn start(max_size: u64, fleet: Fleet, metrics: Arc<Metrics>) -> Arc<Self> {
        let tasks = TaskTracker::new();
        let abandon = CancellationToken::new();
        Self {
            store: Store::new(max_size, fleet.memory.clone()).into(),
            throttled: Throttled::new(),
            markers: Markers::new(),
            past_keys: PastKeys::new().into(),
            sightings: Sightings::new().into(),
            under_way: Arc::default(),
            repeater: Repeater::start(fleet.clone(), &abandon),
            abandon,
            flights: Arc::default(),
            memory: fleet.memory.clone(),
            revoker: Revoker::new(fleet.clone(), tasks.clone()).into(),
            databases: Databases::new(fleet.clone(), metrics.clone()),
            tasks,
            fleet,
            metrics,
        }
        .with_maintenance()
    }

    /// The same cache, with another `max_size`.
    pub fn resized(self: &Arc<Self>, max_size: u64) -> Arc<Self> {
        if max_size == self.store.max_size {
            return self.clone();
        }
        Self { store: self.store.resized(max_size).into(), ..Self::clone(self) }.with_maintenance()
    }

    /// Ends the fetches and writes that remain, and leaves the fleet.
    pub async fn stop(&self, last_report: MemberReport) {
        self.abandon.cancel();
        self.tasks.close();
        tokio::time::timeout(HANDOVER, self.tasks.wait()).await.ok();
        self.databases.stop().await;
        self.fleet.leave(last_report).await;
    }

    /// The entry for a read that need not wait for anything.
    #[cfg(feature = "cli")]
    pub fn fresh_in_l1(&self, read: &mut ReadRequest, now: Moment) -> Option<Arc<Entry>> {
        if !self.fleet.holds_read_lease(now) {
            return None;
        }
        read.arrived = self.fleet.purges.now();
        match self.look_in_l1(read, now) {
            Lookup::Fresh(entry) => Some(entry),
            _ => None,
        }
    }

    pub async fn read(self: &Arc<Self>, mut read: ReadRequest) -> CacheResponse {
        // Without a read lease, L1 may lack purges.
        let holds_read_lease =
            self.fleet.holds_read_lease(Moment::now()) || self.fleet.renew_read_lease().await;
        if !holds_read_lease && read.bypasses_when_degraded() {
            return Box::pin(read.bypass(Reason::NoReadLease)).await;
        }
        read.arrived = self.fleet.purges.now();
        read.lacks_read_lease = !holds_read_lease;
        let found = self.look_in_l1(&read, Moment::now());
        // An entry ends with its token, so only a miss has to look at that.
        if !matches!(found, Lookup::Fresh(_)) && read.has_expired_token() {
            return Box::pin(read.bypass(Reason::TokenExpired)).await;
        }
        let degraded = !holds_read_lease || read.is_caller_degraded();
        let read = Arc::new(read);
        let mut response = match found {
            Lookup::Fresh(entry) => self.fresh_hit(&entry, &read, HitDetail::L1).await,
            Lookup::NeedsRefresh(entry) => self.hit_and_refresh(&entry, read, HitDetail::L1).await,
            // Boxed, so that a hit does not pay for a miss's large future.
            miss => boxed(|| Waiter::for_miss(self, read, miss).respond()).await,
        };
        response.degraded |= degraded && response.status.is_reused();
        response
    }

    async fn fresh_hit(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        read: &ReadRequest,
        tier: HitDetail,
    ) -> CacheResponse {
        self.maybe_verify(entry, read);
        self.hit(entry, read, tier).await
    }

    async fn hit(
        self: &Arc<Self>,
        entry: &Entry,
        read: &ReadRequest,
        detail: HitDetail,
    ) -> CacheResponse {
        let response = self.present(entry, read, entry.hit(detail, Moment::now())).await;
        let degraded = self.fleet.purges.is_unproven(&entry.purge_meta, read.arrived);
        CacheResponse { degraded, ..response }
    }

    /// Fits an entry to the client, after making the coding that it needs.
    async fn present(
        self: &Arc<Self>,
        entry: &Entry,
        read: &ReadRequest,
        status: impl Into<CacheStatus>,
    ) -> CacheResponse {
        let mut response = read.present(entry, Moment::now());
        if let Err(coding) = response {
            self.make_coding(entry, read.keyed.key, coding).await;
            response = read.present(entry, Moment::now());
        }
        let mut response = response.unwrap_or_else(|_| read.present_at_once(entry, &self.memory));
        // A page notes on the content that it is JSON, which says nothing of a range or a coding.
        if matches!(read.source, RequestSource::Via(_))
            && response.status() != StatusCode::PARTIAL_CONTENT
            && !response.headers().contains_key(CONTENT_ENCODING)
        {
            response.extensions_mut().insert(entry.content.clone());
        }
        CacheResponse::new(Ok(response), status)
    }

    /// Detached, so that the work is done once even if this client leaves.
    async fn make_coding(self: &Arc<Self>, entry: &Entry, key: Key, coding: Coding) {
        let cache = self.clone();
        let content = entry.content.clone();
        let task = tokio::spawn(async move {
            let codings_made = content.make(coding, &cache.memory).await;
            if codings_made > 0 {
                cache.metrics.transcodings.inc_by(codings_made);
                cache.store.reweigh(key);
            }
        });
        task.await.ok();
    }

    fn with_maintenance(self) -> Arc<Self> {
        let cache = Arc::new(self);
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while let Some(cache) = weak.upgrade() {
                cache.store.run_maintenance();
                drop(cache);
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        });
        cache
    }
}
