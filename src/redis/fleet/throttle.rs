//! Tells the fleet of an origin's `Retry-After`. A claim on the key finds it.

use std::time::Duration;

use crate::clock::millis;
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, RedisBackend, scripts};
use crate::store::ThrottleKey;

impl Fleet {
    /// Counts against the quota for 404s, since anyone can make up URLs.
    pub async fn throttle(&self, key: ThrottleKey, time: Duration) {
        if let Some(backend) = &self.backend
            && backend.has_room_for_negative(0, time)
        {
            backend.throttle(key, Some(time)).await;
        }
    }
}

impl RedisBackend {
    /// Returns what is left of the key's `Retry-After`. With a `time`, starts one first.
    pub(super) async fn throttle(
        &self,
        key: ThrottleKey,
        time: Option<Duration>,
    ) -> Option<Duration> {
        let keys = [self.names.throttle(key)];
        let left = self
            .link
            .run(RedisLane::Control, &scripts::THROTTLE, &keys, |call| call.arg(time.map(millis)));
        left.await.ok().filter(|left| *left > 0).map(Duration::from_millis)
    }
}
