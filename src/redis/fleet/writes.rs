//! The writes that have left for the origin and have not yet purged. Until then the origin may answer
//! differently from the cache, and `verify` must not call that wrong.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock::millis;
use crate::config::Globals;
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, RedisBackend, scripts};

pub(super) type OwnWrites = Arc<Mutex<HashSet<u64>>>;

/// Lists a write for as long as it lives.
pub struct Announcement {
    id: u64,
    own: OwnWrites,
    _ended: oneshot::Sender<()>,
}

impl Fleet {
    /// Only where a route has `verify`. The write does not wait for Redis.
    pub fn announce_write(&self, globals: &Globals, longest: Duration) -> Option<Announcement> {
        if !globals.has_verified_routes {
            return None;
        }
        let id = fastrand::u64(..);
        let (_ended, ended) = oneshot::channel();
        self.own_writes.lock().insert(id);
        if let Some(backend) = self.backend.clone() {
            tokio::spawn(async move {
                backend.writes(&[id, millis(longest + backend.confirm_timeout)]).await;
                ended.await.ok();
                backend.writes(&[id]).await;
            });
        }
        Some(Announcement { id, own: self.own_writes.clone(), _ended })
    }

    /// The ids of all instances' writes. `None` if Redis cannot be asked.
    pub async fn writes_under_way(&self) -> Option<HashSet<u64>> {
        let mut writes = self.own_writes.lock().clone();
        if let Some(backend) = &self.backend {
            writes.extend(backend.writes(&[]).await?);
        }
        Some(writes)
    }
}

impl RedisBackend {
    async fn writes(&self, arguments: &[u64]) -> Option<Vec<u64>> {
        let keys = [self.names.writes()];
        self.link
            .run(RedisLane::Control, &scripts::WRITES, &keys, |call| call.arg(arguments))
            .await
            .ok()
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        self.own.lock().remove(&self.id);
    }
}
