//! Asks the fleet for an entry, or for the right to fetch it.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::timeout;
use uuid::Uuid;

use super::lease::{Holding, REDIS_FULL};
use super::link::{Lane, LinkError};
use super::{Fleet, Lease, Shared, scripts};
use crate::clock::{Moment, millis};
use crate::entry::Entry;
use crate::metrics::Counted;
use crate::policy::{Reason, Variant, Vary};
use crate::protocol::Follower;
use crate::route::Keyed;

/// The poll that backs up a lost wake-up slows from the first to the second as the wait goes on.
const FIRST_POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(1);

/// What one flight is for: a key, and a variant under the `Vary` that is known so far.
#[derive(Clone)]
pub struct Subject {
    pub keyed: Keyed,
    pub vary: Vary,
    pub variant: Variant,
}

pub enum Claim {
    /// An entry that this claimant has not seen. If it will not do, ask again.
    Entry(Box<Entry>),
    Lease(Lease),
    /// The last response could not be shared.
    Pass(Reason),
    /// The fetch that we waited for failed. Holds what its maker gave to `Lease::fail`.
    Failed(Bytes),
}

/// One flight's dealings with the fleet.
pub struct Claimant {
    redis: Option<InRedis>,
    waiting_since: Option<Moment>,
}

struct InRedis {
    shared: Arc<Shared>,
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
    pub fn claimant(&self, subject: &Subject, seen: Option<u64>) -> Claimant {
        // Without the log no one could use another's entry, and all would fetch one after another.
        let shared = self.shared.clone().filter(|shared| shared.log.read(Follower::is_following));
        let redis = shared.map(|shared| {
            let (token, woken) = (Uuid::new_v4().to_string(), Arc::new(Notify::new()));
            shared.claimants.lock().insert(token.clone(), woken.clone());
            InRedis {
                keys: shared.names.of(subject),
                variant: subject.variant.to_string(),
                vary: subject.vary.to_string(),
                seen: seen.map(|id| format!("{id:016x}")).unwrap_or_default(),
                token,
                woken,
                shared,
            }
        });
        Claimant { redis, waiting_since: None }
    }

    /// For a fetch that waits for no one.
    pub fn pass(&self, subject: &Subject) -> Lease {
        self.shared.clone().map_or_else(Lease::in_process, |shared| {
            Lease::on_pass(shared.names.of(subject), shared)
        })
    }
}

impl Claimant {
    /// Waits for as long as another instance holds the lease.
    pub async fn claim(&mut self) -> Claim {
        let Some(redis) = &mut self.redis else {
            return Claim::Lease(Lease::in_process());
        };
        let mut waiting = None;
        loop {
            match redis.ask().await {
                Ok(Answer::Claim(claim)) => return claim,
                Ok(Answer::Unreadable) => {}
                Ok(Answer::Held { remaining }) => {
                    waiting
                        .get_or_insert_with(|| Counted::within(&redis.shared.metrics.remote_waits));
                    let waited =
                        Moment::now().since(*self.waiting_since.get_or_insert_with(Moment::now));
                    let poll = (waited / 8).clamp(FIRST_POLL, SLOWEST_POLL);
                    let lease_expiry = remaining + Duration::from_millis(2);
                    timeout(poll.min(lease_expiry), redis.woken.notified()).await.ok();
                }
                Err(_) => return Claim::Lease(Lease::in_process()),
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
        let shared = &self.shared;
        let reply = shared.link.run(Lane::Bulk, &scripts::CLAIM, &self.keys, |call| {
            call.arg(&self.variant).arg(&self.vary).arg(&self.seen).arg(&self.token);
            call.arg(millis(shared.lease_ttl)).arg(&shared.names.own_channel)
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
            "lease" => Claim::Lease(Lease::held(Holding {
                shared: shared.clone(),
                keys: self.keys.clone(),
                token: self.token.clone(),
            })),
            "failed" => Claim::Failed(payload.into()),
            "pass" if name == REDIS_FULL.as_bytes() => Claim::Lease(Lease::in_process()),
            "pass" => Claim::Pass(Reason::named(&name).unwrap_or(Reason::NoStore)),
            _ => return Err(LinkError::Unavailable),
        }))
    }
}

impl Drop for InRedis {
    fn drop(&mut self) {
        self.shared.claimants.lock().remove(&self.token);
    }
}
