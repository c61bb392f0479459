//! Bounds the large bodies on their way to or from Redis. Each is copied several times, and delays
//! all that is behind it on the connection.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::memory::SMALL_BODY;

const BYTES_AT_ONCE: usize = 1 << 20;

/// For one direction.
pub struct Room(Arc<Semaphore>);

impl Room {
    pub fn new() -> Self {
        Self(Semaphore::new(BYTES_AT_ONCE).into())
    }

    /// Waits for room. A small body needs none, and one over `BYTES_AT_ONCE` goes alone.
    pub async fn enter(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        if bytes <= SMALL_BODY {
            return None;
        }
        let permits = bytes.min(BYTES_AT_ONCE) as u32;
        self.0.clone().acquire_many_owned(permits).await.ok()
    }
}
