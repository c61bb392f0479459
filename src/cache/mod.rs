//! The life cycle of a read.
//!
//! ```text
//! find    in L1
//!  └► wait    joins the key's flight, or starts it
//!      └► lead    the flight's task: L1 again, then L2, the lease, or another instance's result
//!          └► fill    asks the origin; admit makes the entry; settle ends the lease and the flight
//! present fits the entry to the client
//! ```

mod admit;
mod budget;
mod created;
mod failure;
mod fill;
mod find;
mod flight;
mod inspect;
mod intake;
mod keep_warm;
mod lead;
mod live_route;
mod present;
mod read;
mod refresh;
mod served;
mod settle;
mod spool;
mod wait;
mod write;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use inspect::EntrySummary;
pub use live_route::LiveRoute;
pub use read::{Bypass, ReadRequest, RequestSource};
pub use served::{CacheError, CacheResponse};

use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::Metrics;
use crate::policy::{ForwardReason, Reason};
use crate::redis::Fleet;
use crate::store::{HitForMiss, Store};
use budget::BodyBudget;
use find::Lookup;
use flight::Flights;
use wait::Waiter;

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Cache {
    store: Store,
    hit_for_miss: HitForMiss,
    flights: Arc<Flights>,
    budget: Arc<BodyBudget>,
    /// Work that outlives its request, and that a shutdown waits for.
    pub tasks: TaskTracker,
    /// Cuts that work short. A flight then hands its lease over, and a write still purges.
    pub abandon: CancellationToken,
    pub fleet: Fleet,
    pub metrics: Arc<Metrics>,
}

impl Cache {
    pub fn start(max_size: u64, fleet: Fleet, metrics: Arc<Metrics>) -> Arc<Self> {
        let (store, hit_for_miss) = (Store::new(max_size), HitForMiss::new());
        Self {
            store,
            hit_for_miss,
            abandon: CancellationToken::new(),
            flights: Arc::default(),
            budget: BodyBudget::beside(max_size, metrics.body_bytes_in_flight.clone()),
            tasks: TaskTracker::new(),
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
        let budget = BodyBudget::beside(max_size, self.metrics.body_bytes_in_flight.clone());
        Self { store: self.store.resized(max_size), budget, ..Self::clone(self) }.with_maintenance()
    }

    /// The usual case, which has nothing to wait for. `read` does all the rest, and this too.
    pub fn hit_at_once(&self, read: &mut ReadRequest) -> Option<CacheResponse> {
        let now = Some(Moment::now()).filter(|now| self.fleet.holds_read_lease(*now))?;
        read.arrived = self.fleet.purges.now();
        let Lookup::Fresh(entry) = self.find(read, now) else { return None };
        Some(CacheResponse::new(Ok(read.present(&entry, now).ok()?), entry.hit("l1", now)))
    }

    pub async fn read(self: &Arc<Self>, mut read: ReadRequest) -> CacheResponse {
        let holds_lease = self.fleet.renew_read_lease().await;
        if !holds_lease && read.bypasses_when_degraded() {
            return read.bypass(Reason::NoReadLease).await;
        }
        read.arrived = self.fleet.purges.now();
        let mut served = self.look_up(read).await;
        served.degraded |= !holds_lease && served.status.is_reused();
        served
    }

    async fn look_up(self: &Arc<Self>, read: ReadRequest) -> CacheResponse {
        let found = self.find(&read, Moment::now());
        let vary = found.vary();
        let (why, stale) = match found {
            Lookup::Fresh(entry) => return self.hit(&entry, &read, "l1").await,
            Lookup::NeedsRefresh(entry) => {
                return self.hit_and_refresh(&entry, Arc::new(read), "l1").await;
            }
            Lookup::Expired(stale) => (ForwardReason::Stale, Some(stale)),
            Lookup::Others(_) => (ForwardReason::VaryMiss, None),
            Lookup::Purged(_) | Lookup::Nothing => (ForwardReason::UriMiss, None),
        };
        Waiter::new(self, read, why, vary, stale).fill_once().await
    }

    async fn hit(
        self: &Arc<Self>,
        entry: &Entry,
        read: &ReadRequest,
        detail: &'static str,
    ) -> CacheResponse {
        let served = self.present(entry, read, entry.hit(detail, Moment::now())).await;
        CacheResponse { degraded: self.is_unproven(entry, read), ..served }
    }

    fn with_maintenance(self) -> Arc<Self> {
        let cache = Arc::new(self);
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while weak
                .upgrade()
                .map(|cache| (cache.store.run_maintenance(), cache.hit_for_miss.run_maintenance()))
                .is_some()
            {
                tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            }
        });
        cache
    }
}
