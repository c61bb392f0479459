//! The part of a fleet that exists only where Redis is configured.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::link::RedisLink;
use super::log::LogDriver;
use super::names::KeyNames;
use super::negative_quota::NegativeQuota;
use super::room::Room;
use crate::clock::Moment;
use crate::metrics::Metrics;
use crate::protocol::Follower;

/// The connections to Redis, and the state that goes with them.
pub struct RedisBackend {
    pub link: Arc<RedisLink>,
    pub names: Arc<KeyNames>,
    pub log: Arc<LogDriver>,
    pub lock_ttl: Duration,
    pub confirm_timeout: Duration,
    /// The waiters that a `wake TOKEN` message wakes, by token.
    pub wakeups: Mutex<HashMap<String, Arc<Notify>>>,
    /// Counts this instance's claims, which makes their tokens unique.
    pub claims: AtomicU64,
    pub negative_quota: Mutex<NegativeQuota>,
    pub commit_room: Arc<Room>,
    pub read_room: Arc<Room>,
    /// The tasks that release dropped fetch locks and slots.
    pub releases: TaskTracker,
    pub metrics: Arc<Metrics>,
}

impl RedisBackend {
    /// Counts these bytes against this instance's share of Redis for 404s, if they fit.
    pub fn has_room_for_negative(&self, bytes: usize, lifetime: Duration) -> bool {
        let share =
            NegativeQuota::share(self.link.max_memory(), self.log.read(Follower::instances));
        self.negative_quota.lock().reserve(bytes as u64, lifetime, share, Moment::now())
    }

    pub fn receive(&self, message: &str) {
        match message.strip_prefix("wake ") {
            Some(token) => {
                if let Some(waiter) = self.wakeups.lock().get(token) {
                    waiter.notify_one();
                }
            }
            None => self.log.update(|follower, now| follower.handle_message(message, now)),
        }
    }
}
