//! Carries the barriers of a database between its follower and the other instances.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::clock::{Moment, millis};
use crate::protocol::{Follower, Ticket};
use crate::purge::Change;
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, RedisBackend, scripts};

/// For each member, when it asked for a barrier, by its own clock.
pub type Asks = HashMap<String, Moment>;

/// One instance's line to the others who watch the same database.
pub struct BarrierLine {
    backend: Option<Arc<RedisBackend>>,
    keys: [String; 3],
    token: String,
    pub member: String,
    /// An answer has come, or an urgent ask.
    pub woken: Arc<Notify>,
}

#[derive(Default)]
pub struct BarrierMessage {
    pub wants_lock: bool,
    pub ask: Option<Moment>,
    /// A write is waiting, so the follower is not to wait for its next heartbeat.
    pub is_urgent: bool,
    pub answers: Asks,
}

#[derive(Default)]
pub struct BarrierReply {
    pub holds_lock: bool,
    pub answer: Option<Moment>,
    /// Only for the holder of the lock.
    pub asks: Asks,
}

/// Purges that are on their way through the fleet.
#[derive(Clone, Copy, Default)]
pub struct QueuedPurges(Ticket);

impl Fleet {
    /// Instances that give the same `identity` share one follower.
    pub fn barrier_line(&self, identity: &str) -> BarrierLine {
        let token = format!("{:016x}", fastrand::u64(..));
        let woken = Arc::new(Notify::new());
        let mut keys = Default::default();
        if let Some(backend) = &self.backend {
            backend.wakeups.lock().insert(token.clone(), woken.clone());
            keys = backend.names.barriers(identity);
        }
        let member = format!("{} {token}", self.instance);
        BarrierLine { backend: self.backend.clone(), keys, token, member, woken }
    }

    /// Like `purge`, without the wait. The result stands for all earlier ones too.
    pub fn queue_purge(&self, changes: &[Change]) -> QueuedPurges {
        if self.backend.is_none() || self.is_degraded() {
            self.purges.change(|tombstones| tombstones.apply_locally(changes));
        }
        QueuedPurges(self.backend.as_ref().map_or(0, |backend| backend.log.queue(changes)))
    }

    /// Waits for as long as it takes, through outages too.
    pub async fn until_confirmed(&self, QueuedPurges(ticket): QueuedPurges) {
        if let Some(backend) = &self.backend {
            backend.log.until(|follower: &Follower| follower.is_confirmed(ticket)).await;
        }
    }
}

impl BarrierLine {
    /// `None` if Redis does not answer. Without Redis, the lock is always free.
    pub async fn exchange(&self, message: &BarrierMessage) -> Option<BarrierReply> {
        let Some(RedisBackend { link, names, lock_ttl, .. }) = self.backend.as_deref() else {
            return Some(BarrierReply { holds_lock: message.wants_lock, ..Default::default() });
        };
        let ask = message.ask.map(|asked| i64::from(asked).to_string()).unwrap_or_default();
        let reply = link.run(RedisLane::Control, &scripts::BARRIERS, &self.keys, |call| {
            call.arg(&self.member).arg(&names.log.channels).arg(millis(*lock_ttl));
            call.arg(message.wants_lock).arg(&ask).arg(message.is_urgent);
            for (member, &asked) in &message.answers {
                call.arg(member).arg(i64::from(asked));
            }
            call
        });
        let (holds_lock, answer, asks): (bool, Option<i64>, HashMap<String, i64>) =
            reply.await.ok()?;
        let asks = asks.into_iter().map(|(member, asked)| (member, asked.into())).collect();
        Some(BarrierReply { holds_lock, answer: answer.map(Moment::from), asks })
    }

    /// How often the holder has to exchange, to keep the lock.
    pub fn renewal_period(&self) -> Option<Duration> {
        self.backend.as_ref().map(|backend| backend.lock_ttl / 3)
    }
}

impl Drop for BarrierLine {
    fn drop(&mut self) {
        if let Some(backend) = &self.backend {
            backend.wakeups.lock().remove(&self.token);
        }
    }
}
