//! Asks the fleet for an entry, or for the right to fetch it.
//!
//! A flight that waits lists itself beside the lock, and is woken by a message on its instance's
//! channel. In case that message is lost it also polls: every 250 ms at first, later once a second,
//! and whenever the lock is about to expire.
//!
//! The flight checks each entry that the script returns. If it is expired or purged, the flight
//! calls the script again with the entry's id, so that it is skipped. Either way it is copied to
//! L1.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use redis::{FromRedisValue, ParsingError, Value};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::checked::apply_note;
use crate::clock::{Moment, millis};
use crate::entry::Entry;
use crate::memory::{Memory, SMALL_BODY};
use crate::metrics::GaugeGuard;
use crate::policy::{HitForMiss, Variant, Vary};
use crate::protocol::Follower;
use crate::redis::fetch_lock::{LockOwner, decode_marker};
use crate::redis::link::{LinkError, RedisLane};
use crate::redis::{FetchLock, Fleet, RedisBackend, scripts};
use crate::route::RequestKey;
use crate::store::ThrottleKey;

/// A waiter polls in case its wake-up is lost. The longer it has waited, the less often.
const FIRST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// After this many fetches with nothing to share, a waiter stops queueing and fetches for itself.
/// The first may have been just one bad request.
const MAX_UNSHARED: u32 = 2;

/// What one flight is for: a key, and a variant under the `Vary` that is known so far.
#[derive(Clone)]
pub struct VariantKey {
    pub keyed: RequestKey,
    pub vary: Vary,
    pub variant: Variant,
}

/// How a claim on a key has ended.
pub enum Claim<T> {
    /// The caller has accepted an entry from L2.
    Found(T),
    Lock(FetchLock),
    Declined(Declined),
}

/// Why a claim has brought neither an entry nor the lock.
pub enum Declined {
    /// The last response could not be shared.
    HitForMiss(HitForMiss),
    /// The fetch that we waited for has failed. Holds what its maker gave to `Unlock::Failed`.
    Failed(Bytes),
    /// The fetches that we waited for had nothing to share.
    Unshareable,
    /// The origin's `Retry-After` has this long to run.
    Throttled(Duration),
    /// There is no memory for the entry in L2.
    NoRoom,
}

/// One claim's side of the claim script.
struct Claimant {
    backend: Arc<RedisBackend>,
    keys: [String; 5],
    throttle: String,
    variant: String,
    /// The variant under which a warmed entry would be.
    warmed_variant: String,
    vary: String,
    token: String,
    /// Zero for a claim that does not want the lock.
    lock_ttl: Duration,
    /// Ids of entries that are not to be sent again.
    seen: String,
    woken: Arc<Notify>,
}

/// One run of the claim script.
enum ClaimReply {
    /// `None` if it cannot be decoded.
    Entry(Option<Box<Entry>>),
    Held {
        remaining: Duration,
    },
    /// An entry of this many bytes, which is sent only once there is room for it.
    Large(usize),
    /// The fetch that we waited for had nothing to share.
    Unshared,
    Lock(FetchLock),
    Declined(Declined),
}

/// What the claim script returns.
enum ScriptReply {
    Locked,
    /// A kind, and a name, number, payload and note whose meanings depend on it.
    Other((String, Vec<u8>, u64, Vec<u8>, Vec<u8>)),
}

impl FromRedisValue for ScriptReply {
    fn from_redis_value(value: Value) -> Result<Self, ParsingError> {
        match value {
            Value::Okay => Ok(Self::Locked),
            other => FromRedisValue::from_redis_value(other).map(Self::Other),
        }
    }
}

impl Fleet {
    /// Gets an entry or the fetch lock, and waits for as long as another instance holds that.
    ///
    /// The script cannot tell whether an entry is fresh or purged, so `accept` decides. Its second
    /// argument is true if this claim has waited. The script then skips each declined entry, as it
    /// does the one with the id `seen`. Without `takes_lock`, the claim only looks and never waits.
    pub async fn claim<T>(
        &self,
        key: &VariantKey,
        throttle: ThrottleKey,
        seen: Option<u64>,
        takes_lock: bool,
        mut accept: impl FnMut(Entry, bool) -> Option<T>,
    ) -> Claim<T> {
        // Without the log no one could use another's entry, and all would fetch one after another.
        let backend = match &self.backend {
            Some(backend) if backend.log.read(Follower::is_following) => backend,
            _ => return Claim::Lock(FetchLock::local()),
        };
        let mut claimant = Claimant::new(backend, key, throttle, seen);
        if !takes_lock {
            claimant.lock_ttl = Duration::ZERO;
        }
        let mut waiting = None;
        let mut unshared = 0;
        let mut large = None;
        loop {
            let reply = match large.take() {
                Some(length) => Box::pin(claimant.ask_for_large(length, &self.memory)).await,
                None => claimant.ask(SMALL_BODY, &self.memory).await,
            };
            match reply {
                Ok(ClaimReply::Entry(Some(mut entry))) => {
                    self.adopt(&mut entry).await;
                    if let Some(found) = accept(*entry, waiting.is_some()) {
                        return Claim::Found(found);
                    }
                }
                Ok(ClaimReply::Entry(None)) => {}
                Ok(ClaimReply::Held { remaining }) => {
                    let begin = || (Moment::now(), GaugeGuard::within(&self.metrics.remote_waits));
                    let (since, _gauge) = waiting.get_or_insert_with(begin);
                    let waited = Moment::now().since(*since);
                    let poll = (waited / 8).clamp(FIRST_POLL, SLOWEST_POLL);
                    let lock_expiry = remaining + Duration::from_millis(2);
                    timeout(poll.min(lock_expiry), claimant.woken.notified()).await.ok();
                }
                Ok(ClaimReply::Lock(lock)) => return Claim::Lock(lock),
                Ok(ClaimReply::Large(length)) => large = Some(length),
                Ok(ClaimReply::Unshared) if unshared + 1 < MAX_UNSHARED => unshared += 1,
                Ok(ClaimReply::Unshared) => return Claim::Declined(Declined::Unshareable),
                Ok(ClaimReply::Declined(reason)) => return Claim::Declined(reason),
                Err(_) => return Claim::Lock(FetchLock::local()),
            }
        }
    }

    /// For a fetch that waits for no one, and keeps no one waiting.
    pub async fn without_lock<T>(&self, key: &VariantKey, throttle: ThrottleKey) -> Claim<T> {
        let Some(backend) = self.backend.clone() else { return Claim::Lock(FetchLock::local()) };
        match backend.throttle(throttle, None).await {
            Some(time) => Claim::Declined(Declined::Throttled(time)),
            None => Claim::Lock(FetchLock::without_lock(backend.names.of(key), backend)),
        }
    }
}

impl Claimant {
    /// Registers for wake-ups before anything is asked, so that none can slip through.
    fn new(
        backend: &Arc<RedisBackend>,
        key: &VariantKey,
        throttle: ThrottleKey,
        seen: Option<u64>,
    ) -> Self {
        let number = backend.claims.fetch_add(1, Ordering::Relaxed);
        let token = [&backend.names.instance, "/", itoa::Buffer::new().format(number)].concat();
        let woken = Arc::new(Notify::new());
        backend.wakeups.lock().insert(token.clone(), woken.clone());
        Self {
            backend: backend.clone(),
            keys: backend.names.of(key),
            throttle: backend.names.throttle(throttle),
            variant: key.variant.to_string(),
            warmed_variant: key.keyed.audience.shift(key.variant).to_string(),
            vary: key.vary.to_string(),
            lock_ttl: backend.lock_ttl,
            seen: seen.map(|id| format!("{id:016x}")).unwrap_or_default(),
            token,
            woken,
        }
    }

    async fn ask_for_large(
        &mut self,
        length: usize,
        memory: &Arc<Memory>,
    ) -> Result<ClaimReply, LinkError> {
        let _room = self.backend.read_room.enter(length).await;
        let Some(_on_its_way) = memory.reserve(length, 0).await else {
            return Ok(ClaimReply::Declined(Declined::NoRoom));
        };
        self.ask(length, memory).await
    }

    async fn ask(
        &mut self,
        max_length: usize,
        memory: &Arc<Memory>,
    ) -> Result<ClaimReply, LinkError> {
        let backend = &self.backend;
        let [entries, lock, waiters, marker, full] = &self.keys;
        let keys = [entries, lock, waiters, marker, full, &self.throttle];
        let reply = backend.link.run(RedisLane::Bulk, &scripts::CLAIM, &keys, |call| {
            call.arg(&self.variant).arg(&self.vary).arg(&self.seen).arg(&self.token);
            call.arg(millis(self.lock_ttl)).arg(&backend.names.own_channel).arg(max_length);
            call.arg(&self.warmed_variant)
        });
        let ScriptReply::Other((kind, name, number, payload, checked)) = reply.await? else {
            return Ok(ClaimReply::Lock(FetchLock::held(LockOwner {
                backend: backend.clone(),
                // Taken, since the claimant asks no more.
                keys: std::mem::take(&mut self.keys),
                token: self.token.clone(),
            })));
        };
        let time = Duration::from_millis(number);
        Ok(match kind.as_str() {
            "entry" => {
                write!(self.seen, " {}", String::from_utf8_lossy(&name)).ok();
                let mut entry = Entry::decode(&memory.hold(payload.into()), Moment::now() - time);
                if let Some(entry) = &mut entry {
                    apply_note(entry, &checked);
                }
                ClaimReply::Entry(entry.map(Box::new))
            }
            "held" => ClaimReply::Held { remaining: time },
            "large" => ClaimReply::Large(usize::try_from(number).unwrap_or(usize::MAX)),
            "unshared" => ClaimReply::Unshared,
            "throttled" => ClaimReply::Declined(Declined::Throttled(time)),
            "failed" => ClaimReply::Declined(Declined::Failed(payload.into())),
            "nothing" => {
                ClaimReply::Lock(FetchLock::without_lock(self.keys.clone(), backend.clone()))
            }
            "full" => ClaimReply::Lock(FetchLock::local()),
            "pass" => ClaimReply::Declined(Declined::HitForMiss(decode_marker(&name))),
            _ => return Err(LinkError::Unavailable),
        })
    }
}

impl Drop for Claimant {
    fn drop(&mut self) {
        self.backend.wakeups.lock().remove(&self.token);
    }
}
