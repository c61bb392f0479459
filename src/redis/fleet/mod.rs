//! What the cache asks of the other instances.

#[cfg(feature = "database")]
mod barriers;
mod checked;
mod claim;
mod ended_tokens;
mod inspect;
mod limit;
mod members;
mod throttle;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

#[cfg(feature = "database")]
pub use barriers::{Asks, BarrierLine, BarrierMessage, QueuedPurges};
pub use claim::{Claim, Declined, VariantKey};
#[cfg(feature = "cli")]
pub use limit::FleetLimit;
pub use limit::FleetTurn;
pub use members::{MemberList, MemberReport, MemberStatus};

use super::backend::RedisBackend;
use super::link::{RedisLane, RedisLink};
use super::log::LogDriver;
use super::names::KeyNames;
use super::room::Room;
use super::{Routes, inbox, scripts, subscription, summary, timing};
use crate::clock::{Moment, SharedMoment};
use crate::config::file;
use crate::entry::Entry;
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::protocol::{Confirmation, Follower, Health, Sentinels, member_id};
use crate::purge::{Change, Label, PurgeTable, Purger, tripwire};

/// This instance's handle on all that it shares: L2, fetch locks and purges.
///
/// Without Redis, or while it is away, the same calls succeed in this process alone. There is then
/// no L2, and every claim wins, because the flight already keeps out this process's other requests.
#[derive(Clone)]
pub struct Fleet {
    backend: Option<Arc<RedisBackend>>,
    pub purges: Arc<PurgeTable>,
    /// Entries from L2 are charged to it.
    pub memory: Arc<Memory>,
    /// Until this time, every followed database is known to be purged up to a moment ago.
    pub databases_current_until: Arc<SharedMoment>,
    routes: Routes,
    own_writes: writes::OwnWrites,
    ended_tokens: Arc<Mutex<ended_tokens::EndedTokens>>,
    metrics: Arc<Metrics>,
    /// What the fleet calls itself in `CDN-Loop`.
    pub name: String,
    /// This process's name among the members.
    pub instance: String,
}

impl Fleet {
    /// Adds the routes that are purged by every change, if the `changes` are those of a write or a row.
    pub fn add_tripped_routes(&self, changes: &mut Vec<Change>) {
        if changes.contains(&Change::Purge(Label::ANY_CHANGE)) {
            let labels = tripwire::due(&self.routes.load(), &self.purges);
            changes.extend(labels.into_iter().map(Change::Purge));
        }
    }

    pub async fn join(
        redis: Option<&file::Redis>,
        routes: Routes,
        memory: Arc<Memory>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let random = Uuid::new_v4().as_u64_pair().1;
        let instance = member_id(&gethostname::gethostname().to_string_lossy(), random);
        let purges = Arc::new(PurgeTable::new());
        let metrics = metrics.clone();
        let databases_current_until = Arc::new(SharedMoment::default());
        databases_current_until.set(Moment::NEVER);
        let Some(redis) = redis else {
            return Self {
                backend: None,
                name: format!("herdgate.{random:016x}"),
                instance,
                purges,
                memory,
                databases_current_until,
                routes,
                own_writes: Arc::default(),
                ended_tokens: Arc::default(),
                metrics,
            };
        };
        let names = Arc::new(KeyNames::new(redis, instance.clone()));
        let follower = Follower::new(
            instance.clone(),
            names.log.clone(),
            timing(redis),
            redis.master_name.as_ref().map(|_| Sentinels::new(redis.sentinels.len())),
            purges.clone(),
            fastrand::Rng::with_seed(random),
        );
        let log = LogDriver::new(follower, routes.clone(), metrics.clone());
        let backend = Arc::new(RedisBackend {
            link: RedisLink::start(redis.clone(), log.clone(), metrics.clone()).await,
            names,
            log: log.clone(),
            lock_ttl: redis.lease_ttl.0,
            confirm_timeout: redis.confirm_timeout.0,
            wakeups: Mutex::default(),
            claims: 0.into(),
            negative_quota: Mutex::default(),
            commit_room: Room::new(redis.timeout.0),
            read_room: Room::new(redis.timeout.0),
            releases: TaskTracker::new(),
            metrics: metrics.clone(),
        });
        backend.link.spawn(subscription::listen(backend.clone()));
        backend.link.spawn(inbox::watch(backend.clone()));
        log.catch_up(redis.connect_timeout()).await;
        summary::close_gap(&backend, &purges).await;
        backend.link.spawn(summary::close_gaps(backend.clone(), purges.clone()));
        backend.link.spawn(summary::store_when_due(backend.clone(), purges.clone()));
        backend.link.spawn(log.log_warnings());
        let ended_tokens = Arc::default();
        backend.link.spawn(backend.clone().resend_ended(Arc::clone(&ended_tokens), purges.clone()));
        Self {
            name: backend.names.fleet(),
            backend: Some(backend),
            routes,
            ended_tokens,
            instance,
            purges,
            memory,
            databases_current_until,
            own_writes: Arc::default(),
            metrics,
        }
    }

    /// Applies the changes here, and waits for the other instances to do so.
    pub async fn purge(&self, changes: &[Change]) -> Confirmation {
        let began = Moment::now();
        // Unsigned changes would count as those of the purge before them in their record.
        let is_unsigned = changes.first().is_some_and(|first| first.label().as_purger().is_none());
        let signed =
            is_unsigned.then(|| Vec::from_iter(Purger::Other.sign(changes.iter().copied())));
        let changes = signed.as_deref().unwrap_or(changes);
        let confirmation = match &self.backend {
            Some(backend) => backend.log.purge(changes, backend.confirm_timeout).await,
            None => {
                self.purges.change(|tombstones| tombstones.apply_locally(changes));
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

    /// Whether this instance may answer without saying `degraded`.
    pub fn holds_read_lease(&self, now: Moment) -> bool {
        self.has_every_purge(now) && !self.lags_behind_a_database(now)
    }

    pub fn lags_behind_a_database(&self, now: Moment) -> bool {
        self.databases_current_until.get() <= now
    }

    /// Whether every confirmed purge is known to have been applied here.
    fn has_every_purge(&self, now: Moment) -> bool {
        self.backend.as_ref().is_none_or(|backend| backend.log.holds_lease(now))
    }

    /// Like `holds_read_lease`, but first renews a lease that ran out while this process was paused.
    /// It does not wait for a Redis that is slow or away.
    pub async fn renew_read_lease(&self) -> bool {
        let asked = Moment::now();
        if let Some(RedisBackend { log, link, .. }) = self.backend.as_deref()
            && !log.holds_lease(asked)
            && log.health() == Health::Stalled
        {
            log.catch_up(link.timing().timeout.min(link.timing().heartbeat())).await;
        }
        self.holds_read_lease(asked)
    }

    /// Applies all that the log holds now, if Redis can be asked.
    pub async fn catch_up(&self) {
        if let Some(backend) = &self.backend {
            backend.log.catch_up(backend.link.connect_timeout()).await;
        }
    }

    /// Translates the log position of an entry from L2 into this instance's sequence.
    pub async fn adopt(&self, entry: &mut Entry) {
        let checkpoint = entry.purge_meta.checkpoint.position;
        // Otherwise a read never waits for the log, since an exchange may be waiting for a dead replica.
        if self.purges.may_be_new(checkpoint.epoch) {
            self.catch_up().await;
            self.purges.change(|tombstones| tombstones.note_not_new(checkpoint.epoch));
        }
        entry.purge_meta = self.purges.adopt(entry.purge_meta.labels.clone(), checkpoint);
    }

    /// True until this instance is first able to confirm a purge.
    pub fn is_starting(&self) -> bool {
        self.backend.as_ref().is_some_and(|backend| !backend.log.read(Follower::has_been_ready))
    }

    /// Call only once nothing more will be served.
    pub async fn leave(&self, last: MemberReport) {
        if let Some(backend) = &self.backend {
            backend.releases.close();
            backend.releases.wait().await;
            backend.log.flush().await;
            backend.link.left.cancel();
            backend.log.update(|follower, now| follower.handle_disconnected(now));
            let KeyNames { log, instance, .. } = &*backend.names;
            let left =
                backend.link.run::<()>(RedisLane::Control, &scripts::LEAVE, &log.keys, |call| {
                    call.arg(instance)
                });
            // If this fails, the membership lapses by itself.
            let last = MemberReport { has_left: true, ..last };
            let (_left, ()) = tokio::join!(left, self.report(&last));
            backend.link.close();
        }
    }

    /// The longest that a dead holder keeps others from its key.
    pub fn takeover_time(&self) -> Duration {
        self.backend.as_ref().map_or(Duration::ZERO, |backend| backend.lock_ttl)
    }

    /// Redis is configured, and gives this instance no read lease.
    pub fn is_degraded(&self) -> bool {
        self.backend.as_ref().is_some_and(|backend| backend.log.health().is_degraded())
    }

    pub fn is_redis_down(&self) -> bool {
        self.backend.as_ref().is_some_and(|backend| backend.log.health() == Health::NoLog)
    }
}
