//! What instances share: L2, leases, wake-ups and the log of purges.
//!
//! `Fleet` is the seam. Without Redis, or while it is away, the same calls succeed in process:
//! there is no L2, and every claim wins, because the flight already excludes this process's others.

mod claim;
mod dial;
mod lease;
mod link;
mod log;
mod names;
mod negatives;
mod scripts;
mod subscription;
mod survey;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use claim::{Claim, Subject};
pub use lease::{Lease, LeaseLost};
use link::{Lane, Link};
use log::Log;
use names::Names;
use negatives::Negatives;

use crate::clock::Moment;
use crate::config::{RouteTable, file};
use crate::entry::Entry;
use crate::metrics::Metrics;
use crate::protocol::{Confirmation, Follower, Health, Sentinels, Timing, member_id};
use crate::purge::{Change, Table};

/// The routes in force.
pub type Routes = Arc<arc_swap::ArcSwap<RouteTable>>;

#[derive(Clone)]
pub struct Fleet {
    shared: Option<Arc<Shared>>,
    pub purges: Arc<Table>,
    metrics: Arc<Metrics>,
    /// What the fleet calls itself in `CDN-Loop`.
    pub name: String,
    /// This process's name among the members.
    pub instance: String,
}

/// The Redis backend.
struct Shared {
    link: Arc<Link>,
    names: Arc<Names>,
    log: Arc<Log>,
    lease_ttl: Duration,
    confirm_timeout: Duration,
    /// Flights to wake, by token.
    claimants: Mutex<HashMap<String, Arc<Notify>>>,
    negatives: Mutex<Negatives>,
    commit_room: Arc<Semaphore>,
    /// Of leases that were dropped.
    releases: TaskTracker,
    metrics: Arc<Metrics>,
}

impl Fleet {
    pub async fn join(redis: Option<&file::Redis>, routes: Routes, metrics: &Arc<Metrics>) -> Self {
        let random = Uuid::new_v4().as_u64_pair().1;
        let instance = member_id(&gethostname::gethostname().to_string_lossy(), random);
        let (purges, metrics) = (Arc::new(Table::new()), metrics.clone());
        let Some(redis) = redis else {
            return Self {
                shared: None,
                name: format!("herdgate.{random:016x}"),
                instance,
                purges,
                metrics,
            };
        };
        let names = Arc::new(Names::new(redis, instance.clone()));
        let follower = Follower::new(
            instance.clone(),
            names.log.clone(),
            timing(redis),
            redis.master_name.as_ref().map(|_| Sentinels::new(redis.sentinels.len())),
            purges.clone(),
            fastrand::Rng::with_seed(random),
        );
        let log = Log::new(follower, routes, metrics.clone());
        let shared = Arc::new(Shared {
            link: Link::start(redis.clone(), log.clone(), metrics.clone()).await,
            names,
            log: log.clone(),
            lease_ttl: redis.lease_ttl.0,
            confirm_timeout: redis.confirm_timeout.0,
            claimants: Mutex::default(),
            negatives: Mutex::default(),
            commit_room: Semaphore::new(lease::COMMIT_ROOM as usize).into(),
            releases: TaskTracker::new(),
            metrics: metrics.clone(),
        });
        tokio::spawn(subscription::listen(shared.clone()));
        log.catch_up(redis.connect_timeout()).await;
        tokio::spawn(log.log_warnings());
        Self { name: shared.names.fleet(), shared: Some(shared), instance, purges, metrics }
    }

    /// Applies the changes here, and waits for the other instances to do so.
    pub async fn purge(&self, changes: &[Change]) -> Confirmation {
        let began = Moment::now();
        let confirmation = match &self.shared {
            Some(shared) => shared.log.purge(changes, shared.confirm_timeout).await,
            None => {
                self.purges.change(|marks| marks.apply_locally(changes));
                Confirmation { instances: 1, confirmed: 1, complete: true }
            }
        };
        let counter = if confirmation.complete {
            &self.metrics.purges_confirmed
        } else {
            &self.metrics.purges_unconfirmed
        };
        counter.inc();
        self.metrics.purge_seconds.observe(Moment::now().since(began).as_secs_f64());
        confirmation
    }

    /// Whether every confirmed purge is known to have been applied here.
    pub fn holds_read_lease(&self, now: Moment) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.log.holds_lease(now))
    }

    /// The same, after one exchange if the lease ran out only because this instance stood still.
    /// It does not wait for a Redis that is slow or away.
    pub async fn renew_read_lease(&self) -> bool {
        let asked = Moment::now();
        if let Some(Shared { log, link, .. }) = self.shared.as_deref()
            && !log.holds_lease(asked)
            && log.health() == Health::Stalled
        {
            log.catch_up(link.timing().timeout).await;
        }
        self.holds_read_lease(asked)
    }

    /// Applies all that the log holds now, if Redis can be asked.
    pub async fn catch_up(&self) {
        if let Some(shared) = &self.shared {
            shared.log.catch_up(shared.link.connect_timeout()).await;
        }
    }

    /// Puts the pedigree of an entry from L2 into this instance's terms.
    pub async fn adopt(&self, entry: &mut Entry) {
        let born = entry.pedigree.born.position;
        // Either its maker has read further in the log than we have, or it is from a lost epoch.
        if !self.purges.birth().position.has_reached(born) {
            self.catch_up().await;
        }
        entry.pedigree = self.purges.adopt(entry.pedigree.labels.clone(), born);
    }

    /// A purge could not be confirmed yet.
    pub fn is_starting(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| !shared.log.read(Follower::has_been_ready))
    }

    /// Call only once nothing more will be served.
    pub async fn leave(&self) {
        if let Some(shared) = &self.shared {
            shared.releases.close();
            shared.releases.wait().await;
            shared.log.flush().await;
            shared.link.left.cancel();
            shared.log.update(|follower, now| follower.handle_disconnected(now));
            let Names { log, instance, .. } = &*shared.names;
            let left = shared
                .link
                .run::<()>(Lane::Control, &scripts::LEAVE, &log.keys, |call| call.arg(instance));
            left.await.ok();
        }
    }

    /// The longest that a dead holder keeps others from its key.
    pub fn takeover_time(&self) -> Duration {
        self.shared.as_ref().map_or(Duration::ZERO, |shared| shared.lease_ttl)
    }

    /// Redis is configured, and gives this instance no read lease.
    pub fn is_degraded(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.log.health().is_degraded())
    }

    pub fn is_redis_down(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.log.health() == Health::NoLog)
    }
}

fn timing(settings: &file::Redis) -> Timing {
    Timing { member_ttl: settings.member_ttl.0, timeout: settings.timeout.0 }
}

impl Shared {
    /// Counts these bytes against this instance's share of Redis for 404s, if they fit.
    fn has_room_for_negative(&self, bytes: usize, lifetime: Duration) -> bool {
        let share = Negatives::share(self.link.max_memory(), self.log.read(Follower::instances));
        self.negatives.lock().reserve(bytes as u64, lifetime, share, Moment::now())
    }

    fn receive(&self, message: &str) {
        match message.strip_prefix("wake ") {
            Some(token) => {
                self.claimants.lock().get(token).into_iter().for_each(|flight| flight.notify_one())
            }
            None => self.log.update(|follower, now| follower.handle_message(message, now)),
        }
    }
}
