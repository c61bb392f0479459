//! The right to fetch one key for the whole fleet, and the watchdog that keeps it.
//!
//! The lock is a Redis key, set with `SET NX PX` to a unique token. A watchdog task renews it every
//! third of `lease_ttl`. Renewing, releasing and storing each check the token inside one script.
//! Each is also safe to repeat, because after a timeout we cannot know whether it ran. A holder
//! that has lost its lock answers its own waiters and stores nothing.

use std::sync::Arc;

use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::task::AbortOnDropHandle;

use super::link::{LinkError, RedisLane};
use super::room::Place;
use super::{RedisBackend, scripts};
use crate::clock::{Moment, millis};
use crate::entry::{Entry, MIN_RETENTION};
use crate::metrics::GaugeGuard;
use crate::policy::{Entries, HitForMiss, Reason, Variant, is_negative};
use crate::store::{MAX_VARIANTS, Markers};

/// Outcomes, as the scripts spell them.
const ENTRY: &str = "entry";
/// Stored only if it has waiters or replaces an entry.
const ENTRY_IF_WANTED: &str = "entry-if-wanted";
const RELEASED: &str = "";
const HIT_FOR_MISS: &str = "pass";
const FAILED: &str = "failed";
const UNSHARED: &str = "unshared";
/// Redis has no room or time for the entry. Each instance then fetches once, for its own memory.
const FULL: &str = "full";

/// Follows the reason in a hit-for-miss marker that leaves stored entries alone.
const ENTRIES_STAY: &str = " keep";

/// The right to fetch one key for the fleet. Dropping it releases it, even in a panic.
pub struct FetchLock(Kind);

enum Kind {
    /// There is no Redis to use, or nothing to fetch.
    Local,
    /// A fetch that no one waits for. It may still store its response.
    WithoutLock(LockOwner),
    Held(Arc<LockOwner>, #[expect(dead_code, reason = "works by being dropped")] Watchdog),
}

impl Kind {
    fn owner(&self) -> Option<&LockOwner> {
        match self {
            Self::Local => None,
            Self::WithoutLock(owner) => Some(owner),
            Self::Held(owner, _) => Some(owner),
        }
    }
}

type Watchdog = AbortOnDropHandle<()>;

pub(super) struct LockOwner {
    pub backend: Arc<RedisBackend>,
    pub keys: [String; 5],
    /// Empty for a fetch without the lock.
    pub token: String,
}

/// What the waiters on other instances are to do, when a fetch has stored nothing.
pub enum Unlock {
    /// The next in line fetches.
    Plain,
    /// The same, but this fetch had nothing to share. After two such, those who wait stop queueing.
    Unshared,
    /// Each fetches for itself, and the entry of the `replaced` variant is dropped.
    HitForMiss { marker: HitForMiss, replaced: Option<Variant> },
    /// They share this failure.
    Failed(Vec<u8>),
}

/// Another fetch may have overtaken this one.
pub struct LockLost;

impl FetchLock {
    pub fn local() -> Self {
        Self(Kind::Local)
    }

    pub(super) fn without_lock(keys: [String; 5], backend: Arc<RedisBackend>) -> Self {
        Self(Kind::WithoutLock(LockOwner { backend, keys, token: String::new() }))
    }

    pub(super) fn held(owner: LockOwner) -> Self {
        let owner = Arc::new(owner);
        owner.backend.metrics.leases_won.inc();
        let counted = GaugeGuard::within(&owner.backend.metrics.leases_held);
        let watchdog = tokio::spawn(owner.clone().keep_renewing(counted));
        Self(Kind::Held(owner, AbortOnDropHandle::new(watchdog)))
    }

    /// Stores the entry in L2 and unlocks. `false` if it was not stored.
    pub async fn commit(mut self, entry: &Entry) -> Result<bool, LockLost> {
        let Some(owner) = self.0.owner() else { return Ok(false) };
        let room = owner.room_for(entry).await;
        // Taken only after the wait, so that a commit that is cancelled during it still unlocks.
        let kind = self.take();
        let committed = match kind.owner() {
            Some(owner) if room.is_ok() => owner.commit(entry).await,
            _ => Err(LinkError::Full),
        };
        if let Kind::Held(owner, _) = &kind {
            match committed {
                Ok(false) => {
                    owner.backend.metrics.leases_lost.inc();
                    return Err(LockLost);
                }
                Err(LinkError::Full) => owner.release(FULL, b"", None).await,
                Ok(true) | Err(LinkError::Unavailable) => {}
            }
        }
        Ok(committed == Ok(true))
    }

    /// Stores nothing, and wakes the waiters on other instances.
    pub async fn unlock(mut self, unlock: Unlock) {
        let Kind::Held(owner, _) = self.take() else { return };
        let has_room = || owner.backend.has_room_for_negative(0, Markers::LIFETIME);
        match unlock {
            Unlock::Plain => owner.release(RELEASED, b"", None).await,
            Unlock::Unshared => owner.release(UNSHARED, b"", None).await,
            Unlock::HitForMiss { marker, replaced: None } if marker.is_negative && !has_room() => {
                owner.release(UNSHARED, b"", None).await;
            }
            Unlock::HitForMiss { marker, replaced } => {
                owner.release(HIT_FOR_MISS, encode_marker(marker).as_bytes(), replaced).await;
            }
            Unlock::Failed(failure) => owner.release(FAILED, &failure, None).await,
        }
    }

    fn take(&mut self) -> Kind {
        std::mem::replace(&mut self.0, Kind::Local)
    }
}

fn encode_marker(marker: HitForMiss) -> String {
    let suffix = if marker.entries == Entries::Stay { ENTRIES_STAY } else { "" };
    [marker.reason.name(), suffix].concat()
}

/// `Entries::Revoked` is read as `Outdated`, since the marker's writer has purged those entries.
/// An unknown reason is read as `no-store`.
pub(super) fn decode_marker(text: &[u8]) -> HitForMiss {
    let (name, entries) = match text.strip_suffix(ENTRIES_STAY.as_bytes()) {
        Some(name) => (name, Entries::Stay),
        None => (text, Entries::Outdated),
    };
    let reason = Reason::named(name).unwrap_or(Reason::NoStore);
    HitForMiss { reason, entries, is_negative: false }
}

impl Drop for FetchLock {
    fn drop(&mut self) {
        if let Kind::Held(owner, _) = self.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let releases = owner.backend.releases.clone();
            releases.spawn_on(async move { owner.release(RELEASED, b"", None).await }, &runtime);
        }
    }
}

impl LockOwner {
    async fn keep_renewing(self: Arc<Self>, _held: GaugeGuard) {
        let RedisBackend { link, lock_ttl, metrics, .. } = &*self.backend;
        let period = *lock_ttl / 3;
        let mut ticks = interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            // Boxed, since most locks end before their first renewal.
            let renewed =
                Box::pin(link.run(RedisLane::Control, &scripts::RENEW, &self.keys, |call| {
                    call.arg(&self.token).arg(millis(*lock_ttl))
                }));
            match renewed.await {
                Ok(true) => {
                    metrics.leases_renewed.inc();
                }
                Ok(false) => {
                    tracing::warn!(
                        "a fetch lock was lost mid-fetch; its response will not be stored"
                    );
                    return;
                }
                // The lock may still be ours when Redis is back.
                Err(_) => {}
            }
        }
    }

    /// Gives up on a link that is too narrow for all that waits, since the clients wait too.
    async fn room_for(&self, entry: &Entry) -> Result<Option<Place>, LinkError> {
        let RedisBackend { commit_room, link, .. } = &*self.backend;
        tokio::select! {
            biased;
            place = commit_room.enter(entry.content.bytes.len()) => Ok(place),
            () = commit_room.slow_for(link.connect_timeout()) => Err(LinkError::Full),
        }
    }

    async fn commit(&self, entry: &Entry) -> Result<bool, LinkError> {
        let now = Moment::now();
        let encoded = entry.encode(now).ok_or(LinkError::Unavailable)?;
        let mut keep = entry.retention(now);
        let mut outcome = ENTRY;
        if is_negative(entry.status) && !self.backend.has_room_for_negative(encoded.len(), keep) {
            keep = MIN_RETENTION;
            outcome = ENTRY_IF_WANTED;
        }
        let committed =
            self.backend.link.run(RedisLane::Bulk, &scripts::COMMIT, &self.keys, |call| {
                call.arg(&self.token).arg(outcome).arg(&encoded).arg(millis(keep));
                call.arg(entry.variant.to_string()).arg(entry.vary.to_string());
                call.arg(format!("{:016x}", entry.id)).arg(MAX_VARIANTS)
            });
        committed.await
    }

    /// If this fails, the lock expires by itself.
    async fn release(&self, outcome: &str, payload: &[u8], variant: Option<Variant>) {
        let released =
            self.backend.link.run(RedisLane::Control, &scripts::RELEASE, &self.keys, |call| {
                call.arg(&self.token).arg(outcome).arg(payload).arg(millis(Markers::LIFETIME));
                call.arg(variant.map(|variant| variant.to_string()))
            });
        if released.await == Ok(false) {
            self.backend.metrics.leases_lost.inc();
        }
    }
}
