//! The life cycle of a read.
//!
//! ```text
//! L1 ─► wait   joins the key's flight, or starts it
//!        └► lead   the flight's task: L1 again, then L2, the lease, or another instance's result
//!            └► fill   the origin, then the commit
//! ```

mod failure;
mod fill;
mod flight;
mod lead;
mod read;
mod served;
mod spool;
mod wait;
mod write;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use tokio_util::task::TaskTracker;

pub use read::Read;
pub use served::{Served, Trouble};

use crate::clock::Moment;
use crate::config::Route;
use crate::entry::Entry;
use crate::fleet::Fleet;
use crate::metrics::{Metrics, RouteMeter};
use crate::origin::{Outgoing, Upstream};
use crate::policy::{Forward, Forwarded, Vary};
use crate::purge::Verdict;
use crate::route::Request;
use crate::store::{Passes, Store};
use flight::Flights;

const TIDY_EVERY: Duration = Duration::from_millis(500);

pub struct Cache {
    store: Store,
    passes: Passes,
    flights: Arc<Flights>,
    /// Work that outlives its request, and that a shutdown waits for.
    pub tasks: TaskTracker,
    pub fleet: Fleet,
    pub metrics: Arc<Metrics>,
}

/// A route with what it needs at run time.
pub struct LiveRoute {
    pub settings: Arc<Route>,
    pub upstream: Arc<Upstream>,
    pub meter: RouteMeter,
}

enum Found {
    Fresh(Arc<Entry>),
    Expired(Arc<Entry>),
    /// Never served. It still tells what the key varies by, and which version was seen.
    Purged(Arc<Entry>),
    /// Entries for other requests, which tell us what the key varies by.
    Others(Vary),
    Nothing,
}

impl Cache {
    pub fn start(max_size: u64, fleet: Fleet, metrics: Arc<Metrics>) -> Arc<Self> {
        let (store, passes) = (Store::new(max_size), Passes::new());
        let cache = Arc::new(Self {
            store,
            passes,
            flights: Arc::default(),
            tasks: TaskTracker::new(),
            fleet,
            metrics,
        });
        tokio::spawn(cache.clone().keep_tidy());
        cache
    }

    pub async fn read(self: &Arc<Self>, mut read: Read) -> Served {
        let in_step = self.fleet.is_in_step(Moment::now()) || self.fleet.catch_up().await;
        read.arrived = self.fleet.purges.now();
        let mut served = self.look_up(read).await;
        if !in_step {
            served.status.mark_degraded();
        }
        served
    }

    async fn look_up(self: &Arc<Self>, read: Read) -> Served {
        let now = Moment::now();
        let (why, vary) = match self.find(&read, now) {
            Found::Fresh(entry) => return Served::hit(&entry, "l1", now),
            Found::Expired(stale) => (Forward::Stale, stale.vary.clone()),
            Found::Purged(purged) => (Forward::UriMiss, purged.vary.clone()),
            Found::Others(vary) => (Forward::VaryMiss, vary),
            Found::Nothing => (Forward::UriMiss, Vary::default()),
        };
        self.fill_once(Arc::new(read), why, vary).await
    }

    /// Sends a request to the origin as it came, and its response back as it comes.
    pub async fn forward(
        &self,
        route: &LiveRoute,
        mut request: Request,
        body: Body,
        why: Forwarded,
    ) -> Served {
        let headers = std::mem::take(&mut request.headers);
        let outgoing = Outgoing { method: request.method.clone(), headers, body };
        Served::new(route.upstream.send(&request, outgoing).await.map_err(Trouble::Fault), why)
    }

    fn find(&self, read: &Read, now: Moment) -> Found {
        let Some(variants) = self.store.get(&read.keyed.key) else {
            return Found::Nothing;
        };
        match variants.iter().find(|entry| read.may_have(entry)) {
            Some(entry) => self.judge(entry.clone(), read, now),
            None => {
                variants.first().map_or(Found::Nothing, |entry| Found::Others(entry.vary.clone()))
            }
        }
    }

    /// For an entry that suits the request.
    fn judge(&self, entry: Arc<Entry>, read: &Read, now: Moment) -> Found {
        match self.verdict(&entry, read) {
            Verdict::Valid if entry.is_fresh(now) => Found::Fresh(entry),
            Verdict::Valid | Verdict::Expired => Found::Expired(entry),
            Verdict::Purged => Found::Purged(entry),
        }
    }

    fn verdict(&self, entry: &Entry, read: &Read) -> Verdict {
        self.fleet.purges.verdict(&entry.pedigree, read.arrived)
    }

    async fn keep_tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            self.store.tidy();
            self.passes.tidy();
            self.metrics.purge_marks.set(self.fleet.purges.count().try_into().unwrap_or(i64::MAX));
            self.metrics.memory_bytes.set(self.store.bytes().cast_signed());
        }
    }
}
