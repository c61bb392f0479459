//! Asks the fleet for an entry, or for the right to fetch it.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::timeout;
use uuid::Uuid;

use super::fetch_lock::{LockOwner, REDIS_FULL};
use super::link::{LinkError, Traffic};
use super::{FetchLock, Fleet, RedisBackend, scripts};
use crate::clock::{Moment, millis};
use crate::entry::Entry;
use crate::metrics::GaugeGuard;
use crate::policy::{Reason, Variant, Vary};
use crate::protocol::Follower;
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

pub enum Claim {
    /// An entry that this claimant has not seen. If it will not do, ask again.
    Entry(Box<Entry>),
    FetchLock(FetchLock),
    /// The last response could not be shared.
    Pass(Reason),
    /// The fetch that we waited for failed. Holds what its maker gave to `FetchLock::fail`.
    Failed(Bytes),
}

/// One flight's dealings with the fleet.
pub struct Claimant {
    redis: Option<InRedis>,
    waiting_since: Option<Moment>,
}

struct InRedis {
    backend: Arc<RedisBackend>,
    keys: [String; 4],
    variant: String,
    vary: String,
    token: String,
    /// Ids of entries that are not to be sent again. The script cannot judge an entry itself.
    seen: String,
    woken: Arc<Notify>,
}

impl Fleet {
    /// Registers for wake-ups before anything is asked, so that none can slip through.
    pub fn claimant(&self, variant_key: &VariantKey, seen: Option<u64>) -> Claimant {
        // Without the log no one could use another's entry, and all would fetch one after another.
        let backend =
            self.backend.clone().filter(|backend| backend.log.read(Follower::is_following));
        let redis = backend.map(|backend| {
            let (token, woken) = (Uuid::new_v4().to_string(), Arc::new(Notify::new()));
            backend.claimants.lock().insert(token.clone(), woken.clone());
            InRedis {
                keys: backend.names.of(variant_key),
                variant: variant_key.variant.to_string(),
                vary: variant_key.vary.to_string(),
                seen: seen.map(|id| format!("{id:016x}")).unwrap_or_default(),
                token,
                woken,
                backend,
            }
        });
        Claimant { redis, waiting_since: None }
    }

    /// For a fetch that waits for no one.
    pub fn pass(&self, variant_key: &VariantKey) -> FetchLock {
        self.backend.clone().map_or_else(FetchLock::in_process, |backend| {
            FetchLock::on_pass(backend.names.of(variant_key), backend)
        })
    }
}

impl Claimant {
    /// Waits for as long as another instance holds the lease.
    pub async fn claim(&mut self) -> Claim {
        let Some(redis) = &mut self.redis else {
            return Claim::FetchLock(FetchLock::in_process());
        };
        let mut waiting = None;
        loop {
            match redis.ask().await {
                Ok(Answer::Claim(claim)) => return claim,
                Ok(Answer::Unreadable) => {}
                Ok(Answer::Held { remaining }) => {
                    waiting.get_or_insert_with(|| {
                        GaugeGuard::within(&redis.backend.metrics.remote_waits)
                    });
                    let waited =
                        Moment::now().since(*self.waiting_since.get_or_insert_with(Moment::now));
                    let poll = (waited / 8).clamp(FIRST_POLL, SLOWEST_POLL);
                    let lease_expiry = remaining + Duration::from_millis(2);
                    timeout(poll.min(lease_expiry), redis.woken.notified()).await.ok();
                }
                Err(_) => return Claim::FetchLock(FetchLock::in_process()),
            }
        }
    }

    /// Whether another instance was fetching while we asked.
    pub fn has_waited(&self) -> bool {
        self.waiting_since.is_some()
    }
}

enum Answer {
    Claim(Claim),
    Held { remaining: Duration },
    Unreadable,
}

impl InRedis {
    async fn ask(&mut self) -> Result<Answer, LinkError> {
        let backend = &self.backend;
        let reply = backend.link.run(Traffic::Bulk, &scripts::CLAIM, &self.keys, |call| {
            call.arg(&self.variant).arg(&self.vary).arg(&self.seen).arg(&self.token);
            call.arg(millis(backend.lease_ttl)).arg(&backend.names.own_channel)
        });
        let (kind, name, milliseconds, payload): (String, Vec<u8>, u64, Vec<u8>) = reply.await?;
        let time = Duration::from_millis(milliseconds);
        Ok(Answer::Claim(match kind.as_str() {
            "entry" => {
                write!(self.seen, " {}", String::from_utf8_lossy(&name)).ok();
                match Entry::decode(&payload.into(), Moment::now() - time) {
                    Some(entry) => Claim::Entry(Box::new(entry)),
                    None => return Ok(Answer::Unreadable),
                }
            }
            "held" => return Ok(Answer::Held { remaining: time }),
            "lease" => Claim::FetchLock(FetchLock::held(LockOwner {
                backend: backend.clone(),
                keys: self.keys.clone(),
                token: self.token.clone(),
            })),
            "failed" => Claim::Failed(payload.into()),
            "pass" if name == REDIS_FULL.as_bytes() => Claim::FetchLock(FetchLock::in_process()),
            "pass" => Claim::Pass(Reason::named(&name).unwrap_or(Reason::NoStore)),
            _ => return Err(LinkError::Unavailable),
        }))
    }
}

impl Drop for InRedis {
    fn drop(&mut self) {
        self.backend.claimants.lock().remove(&self.token);
    }
}
