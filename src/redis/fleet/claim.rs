//! Asks the fleet for an entry, or for the right to fetch it.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::timeout;
use uuid::Uuid;

use crate::clock::{Moment, millis};
use crate::entry::Entry;
use crate::metrics::GaugeGuard;
use crate::policy::{Reason, Variant, Vary};
use crate::protocol::Follower;
use crate::redis::fetch_lock::{LockOwner, REDIS_FULL};
use crate::redis::link::{LinkError, Traffic};
use crate::redis::{FetchLock, Fleet, RedisBackend, scripts};
use crate::route::RequestKey;

/// The poll that backs up a lost wake-up slows from the first to the second as the wait goes on.
const FIRST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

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
    /// The last response could not be shared.
    HitForMiss(Reason),
    /// The fetch that we waited for has failed. Holds what its maker gave to `Unlock::Failed`.
    Failed(Bytes),
}

/// One claim's side of the claim script.
struct Claimant {
    backend: Arc<RedisBackend>,
    keys: [String; 4],
    variant: String,
    vary: String,
    token: String,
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
    Lock(FetchLock),
    HitForMiss(Reason),
    Failed(Bytes),
}

impl Fleet {
    /// Gets an entry or the fetch lock, and waits for as long as another instance holds that.
    ///
    /// The script cannot tell whether an entry is fresh or purged, so each goes to `accept`, with
    /// whether we have waited for it. If that declines, the script is called again with the entry's
    /// id, and skips it. It also skips `seen`.
    pub async fn claim<T>(
        &self,
        key: &VariantKey,
        seen: Option<u64>,
        mut accept: impl FnMut(Entry, bool) -> Option<T>,
    ) -> Claim<T> {
        // Without the log no one could use another's entry, and all would fetch one after another.
        let backend =
            self.backend.as_ref().filter(|backend| backend.log.read(Follower::is_following));
        let Some(backend) = backend else { return Claim::Lock(FetchLock::local()) };
        let mut claimant = Claimant::new(backend, key, seen);
        let mut waiting = None;
        loop {
            match claimant.ask().await {
                Ok(ClaimReply::Entry(Some(mut entry))) => {
                    self.adopt(&mut entry).await;
                    if let Some(found) = accept(*entry, waiting.is_some()) {
                        return Claim::Found(found);
                    }
                }
                Ok(ClaimReply::Entry(None)) => {}
                Ok(ClaimReply::Held { remaining }) => {
                    let begin = || (Moment::now(), GaugeGuard::within(&self.metrics.remote_waits));
                    let waited = Moment::now().since(waiting.get_or_insert_with(begin).0);
                    let poll = (waited / 8).clamp(FIRST_POLL, SLOWEST_POLL);
                    let lock_expiry = remaining + Duration::from_millis(2);
                    timeout(poll.min(lock_expiry), claimant.woken.notified()).await.ok();
                }
                Ok(ClaimReply::Lock(lock)) => return Claim::Lock(lock),
                Ok(ClaimReply::HitForMiss(reason)) => return Claim::HitForMiss(reason),
                Ok(ClaimReply::Failed(failure)) => return Claim::Failed(failure),
                Err(_) => return Claim::Lock(FetchLock::local()),
            }
        }
    }

    /// For a fetch that waits for no one, and keeps no one waiting.
    pub fn without_lock(&self, key: &VariantKey) -> FetchLock {
        self.backend.clone().map_or_else(FetchLock::local, |backend| {
            FetchLock::without_lock(backend.names.of(key), backend)
        })
    }
}

impl Claimant {
    /// Registers for wake-ups before anything is asked, so that none can slip through.
    fn new(backend: &Arc<RedisBackend>, key: &VariantKey, seen: Option<u64>) -> Self {
        let (token, woken) = (Uuid::new_v4().to_string(), Arc::new(Notify::new()));
        backend.claimants.lock().insert(token.clone(), woken.clone());
        Self {
            backend: backend.clone(),
            keys: backend.names.of(key),
            variant: key.variant.to_string(),
            vary: key.vary.to_string(),
            seen: seen.map(|id| format!("{id:016x}")).unwrap_or_default(),
            token,
            woken,
        }
    }

    async fn ask(&mut self) -> Result<ClaimReply, LinkError> {
        let backend = &self.backend;
        let reply = backend.link.run(Traffic::Bulk, &scripts::CLAIM, &self.keys, |call| {
            call.arg(&self.variant).arg(&self.vary).arg(&self.seen).arg(&self.token);
            call.arg(millis(backend.lock_ttl)).arg(&backend.names.own_channel)
        });
        let (kind, name, milliseconds, payload): (String, Vec<u8>, u64, Vec<u8>) = reply.await?;
        let time = Duration::from_millis(milliseconds);
        Ok(match kind.as_str() {
            "entry" => {
                write!(self.seen, " {}", String::from_utf8_lossy(&name)).ok();
                ClaimReply::Entry(
                    Entry::decode(&payload.into(), Moment::now() - time).map(Box::new),
                )
            }
            "held" => ClaimReply::Held { remaining: time },
            "lease" => ClaimReply::Lock(FetchLock::held(LockOwner {
                backend: backend.clone(),
                keys: self.keys.clone(),
                token: self.token.clone(),
            })),
            "failed" => ClaimReply::Failed(payload.into()),
            "pass" if name == REDIS_FULL.as_bytes() => ClaimReply::Lock(FetchLock::local()),
            "pass" => ClaimReply::HitForMiss(Reason::named(&name).unwrap_or(Reason::NoStore)),
            _ => return Err(LinkError::Unavailable),
        })
    }
}

impl Drop for Claimant {
    fn drop(&mut self) {
        self.backend.claimants.lock().remove(&self.token);
    }
}
