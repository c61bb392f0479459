//! The right to fetch one key for the whole fleet, and the watchdog that keeps it.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::link::{LinkError, Traffic};
use super::{RedisBackend, scripts};
use crate::clock::{Moment, millis};
use crate::entry::{Entry, MIN_RETENTION};
use crate::metrics::GaugeGuard;
use crate::policy::{Reason, Variant, is_negative};
use crate::store::{HitForMiss, MAX_VARIANTS};

/// The pass left when Redis has no room or time: each instance then fetches once, for its own memory.
pub(super) const REDIS_FULL: &str = "redis-full";

/// Bytes of bodies on their way to Redis at once. Each is copied several times, and delays all behind it.
pub(super) const COMMIT_ROOM: u32 = 1 << 20;
const NEVER_QUEUED: u32 = 64 << 10;

/// Dropping a lease releases it, so no path, not even a panic, leaves waiters behind.
pub struct FetchLock(Kind);

enum Kind {
    InProcess,
    OnPass(LockOwner),
    Held(Arc<LockOwner>, #[expect(dead_code, reason = "works by being dropped")] Watchdog),
}

type Watchdog = AbortOnDropHandle<()>;

pub(super) struct LockOwner {
    pub backend: Arc<RedisBackend>,
    pub keys: [String; 4],
    /// Empty for a fetch made on a pass.
    pub token: String,
}

/// Another fetch may have overtaken this one.
pub struct LockLost;

impl FetchLock {
    pub fn in_process() -> Self {
        Self(Kind::InProcess)
    }

    pub(super) fn on_pass(keys: [String; 4], backend: Arc<RedisBackend>) -> Self {
        Self(Kind::OnPass(LockOwner { backend, keys, token: String::new() }))
    }

    pub(super) fn held(owner: LockOwner) -> Self {
        let owner = Arc::new(owner);
        owner.backend.metrics.leases_won.inc();
        let counted = GaugeGuard::within(&owner.backend.metrics.leases_held);
        let watchdog = tokio::spawn(owner.clone().keep_renewing(counted));
        Self(Kind::Held(owner, AbortOnDropHandle::new(watchdog)))
    }

    /// Stores the entry in L2, if Redis will have it.
    pub async fn commit(&mut self, entry: &Entry) -> Result<(), LockLost> {
        let room = match &self.0 {
            Kind::InProcess => return Ok(()),
            Kind::OnPass(owner) => owner.room_for(entry).await,
            Kind::Held(owner, _) => owner.room_for(entry).await,
        };
        match &self.take() {
            Kind::Held(owner, _) if room.is_err() => {
                owner.release("pass", REDIS_FULL.as_bytes()).await
            }
            Kind::OnPass(owner) if room.is_ok() => drop(owner.commit(entry).await),
            Kind::InProcess | Kind::OnPass(_) => {}
            Kind::Held(owner, _) => match owner.commit(entry).await {
                Ok(true) | Err(LinkError::Unavailable) => {}
                Ok(false) => {
                    owner.backend.metrics.leases_lost.inc();
                    return Err(LockLost);
                }
                Err(LinkError::Full) => owner.release("pass", REDIS_FULL.as_bytes()).await,
            },
        }
        Ok(())
    }

    /// Leaves the fetch to the next in line.
    pub async fn release(&mut self) {
        if let Kind::Held(owner, _) = self.take() {
            owner.release("", b"").await;
        }
    }

    /// Releases every waiter to fetch for itself.
    pub async fn pass(&mut self, reason: Reason) {
        if let Kind::Held(owner, _) = self.take() {
            owner.release("pass", reason.name().as_bytes()).await;
        }
    }

    /// Like `pass`, while there is room in Redis for notes on things that do not exist.
    pub async fn pass_negative(&mut self, reason: Reason) {
        match &self.0 {
            Kind::Held(owner, _)
                if owner.backend.has_room_for_negative(0, HitForMiss::LIFETIME) =>
            {
                self.pass(reason).await
            }
            _ => self.release().await,
        }
    }

    /// Like `pass`, and drops the entry that the origin has now replaced.
    pub async fn supersede(&mut self, reason: Reason, variant: Variant) {
        if let Kind::Held(owner, _) = self.take() {
            owner.release_dropping("pass", reason.name().as_bytes(), Some(variant)).await;
        }
    }

    /// Hands `failure` to every waiter.
    pub async fn fail(&mut self, failure: &[u8]) {
        if let Kind::Held(owner, _) = self.take() {
            owner.release("failed", failure).await;
        }
    }

    fn take(&mut self) -> Kind {
        std::mem::replace(&mut self.0, Kind::InProcess)
    }
}

impl Drop for FetchLock {
    fn drop(&mut self) {
        if let Kind::Held(owner, _) = self.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let releases = owner.backend.releases.clone();
            releases.spawn_on(async move { owner.release("", b"").await }, &runtime);
        }
    }
}

impl LockOwner {
    async fn keep_renewing(self: Arc<Self>, _held: GaugeGuard) {
        let RedisBackend { link, lease_ttl, metrics, .. } = &*self.backend;
        let period = *lease_ttl / 3;
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let renewed = link.run(Traffic::Control, &scripts::RENEW, &self.keys, |call| {
                call.arg(&self.token).arg(millis(*lease_ttl))
            });
            match renewed.await {
                Ok(true) => drop(metrics.leases_renewed.inc()),
                Ok(false) => {
                    return tracing::warn!(
                        "a lease was lost mid-fetch; its response will not be stored"
                    );
                }
                // The lease may still be ours when Redis is back.
                Err(_) => {}
            }
        }
    }

    async fn room_for(&self, entry: &Entry) -> Result<Option<OwnedSemaphorePermit>, Elapsed> {
        let bytes = u32::try_from(entry.content.bytes.len()).unwrap_or(u32::MAX);
        if bytes <= NEVER_QUEUED {
            return Ok(None);
        }
        let room = self.backend.commit_room.clone().acquire_many_owned(bytes.min(COMMIT_ROOM));
        timeout(self.backend.link.connect_timeout(), room).await.map(Result::ok)
    }

    async fn commit(&self, entry: &Entry) -> Result<bool, LinkError> {
        let now = Moment::now();
        let encoded = entry.encode(now).ok_or(LinkError::Unavailable)?;
        let (mut keep, mut outcome) = (entry.retention(now), "entry");
        if is_negative(entry.status) && !self.backend.has_room_for_negative(encoded.len(), keep) {
            (keep, outcome) = (MIN_RETENTION, "entry-if-wanted");
        }
        let committed =
            self.backend.link.run(Traffic::Bulk, &scripts::COMMIT, &self.keys, |call| {
                call.arg(&self.token).arg(outcome).arg(&encoded).arg(millis(keep));
                call.arg(entry.variant.to_string()).arg(entry.vary.to_string());
                call.arg(format!("{:016x}", entry.id)).arg(MAX_VARIANTS)
            });
        committed.await
    }

    /// If this fails, the lease expires by itself.
    async fn release(&self, outcome: &str, payload: &[u8]) {
        self.release_dropping(outcome, payload, None).await;
    }

    async fn release_dropping(&self, outcome: &str, payload: &[u8], variant: Option<Variant>) {
        let released =
            self.backend.link.run(Traffic::Control, &scripts::RELEASE, &self.keys, |call| {
                call.arg(&self.token).arg(outcome).arg(payload).arg(millis(HitForMiss::LIFETIME));
                call.arg(variant.map(|variant| variant.to_string()))
            });
        if released.await == Ok(false) {
            self.backend.metrics.leases_lost.inc();
        }
    }
}
