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

pub use inspect::Shown;
pub use live_route::LiveRoute;
pub use read::{Asker, Bypass, Read};
pub use served::{Served, Trouble};

use crate::clock::Moment;
use crate::entry::Entry;
use crate::fleet::Fleet;
use crate::metrics::Metrics;
use crate::policy::{Forward, Reason};
use crate::store::{Passes, Store};
use budget::Budget;
use find::Found;
use flight::Flights;
use wait::Waiter;

const TIDY_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Cache {
    store: Store,
    passes: Passes,
    flights: Arc<Flights>,
    budget: Arc<Budget>,
    /// Work that outlives its request, and that a shutdown waits for.
    pub tasks: TaskTracker,
    /// Cuts that work short. A flight then hands its lease over, and a write still purges.
    pub abandon: CancellationToken,
    pub fleet: Fleet,
    pub metrics: Arc<Metrics>,
}

impl Cache {
    pub fn start(max_size: u64, fleet: Fleet, metrics: Arc<Metrics>) -> Arc<Self> {
        let (store, passes) = (Store::new(max_size), Passes::new());
        Self {
            store,
            passes,
            abandon: CancellationToken::new(),
            flights: Arc::default(),
            budget: Budget::beside(max_size, metrics.body_bytes_in_flight.clone()),
            tasks: TaskTracker::new(),
            fleet,
            metrics,
        }
        .kept_tidy()
    }

    /// The same cache, with another `max_size`.
    pub fn resized(self: &Arc<Self>, max_size: u64) -> Arc<Self> {
        if max_size == self.store.max_size {
            return self.clone();
        }
        let budget = Budget::beside(max_size, self.metrics.body_bytes_in_flight.clone());
        Self { store: self.store.resized(max_size), budget, ..Self::clone(self) }.kept_tidy()
    }

    /// The usual case, which has nothing to wait for. `read` does all the rest, and this too.
    pub fn hit_at_once(&self, read: &mut Read) -> Option<Served> {
        let now = Some(Moment::now()).filter(|now| self.fleet.holds_read_lease(*now))?;
        read.arrived = self.fleet.purges.now();
        let Found::Fresh(entry) = self.find(read, now) else { return None };
        Some(Served::new(Ok(read.present(&entry, now).ok()?), entry.hit("l1", now)))
    }

    pub async fn read(self: &Arc<Self>, mut read: Read) -> Served {
        let holds_lease = self.fleet.renew_read_lease().await;
        if !holds_lease && read.bypasses_when_degraded() {
            return read.bypass(Reason::NoReadLease).await;
        }
        read.arrived = self.fleet.purges.now();
        let mut served = self.look_up(read).await;
        served.degraded |= !holds_lease && served.status.is_reused();
        served
    }

    async fn look_up(self: &Arc<Self>, read: Read) -> Served {
        let found = self.find(&read, Moment::now());
        let vary = found.vary();
        let (why, stale) = match found {
            Found::Fresh(entry) => return self.hit(&entry, &read, "l1").await,
            Found::Due(entry) => return self.hit_and_refresh(&entry, Arc::new(read), "l1").await,
            Found::Expired(stale) => (Forward::Stale, Some(stale)),
            Found::Others(_) => (Forward::VaryMiss, None),
            Found::Purged(_) | Found::Nothing => (Forward::UriMiss, None),
        };
        Waiter::new(self, read, why, vary, stale).fill_once().await
    }

    async fn hit(self: &Arc<Self>, entry: &Entry, read: &Read, detail: &'static str) -> Served {
        let served = self.present(entry, read, entry.hit(detail, Moment::now())).await;
        Served { degraded: self.is_unproven(entry, read), ..served }
    }

    fn kept_tidy(self) -> Arc<Self> {
        let cache = Arc::new(self);
        let weak = Arc::downgrade(&cache);
        tokio::spawn(async move {
            while weak.upgrade().map(|cache| (cache.store.tidy(), cache.passes.tidy())).is_some() {
                tokio::time::sleep(TIDY_EVERY).await;
            }
        });
        cache
    }
}
