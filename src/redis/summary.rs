//! Keeps a summary of the tombstones in Redis, and loads it after this instance has missed records.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::link::RedisLane;
use super::{RedisBackend, scripts, sealed};
use crate::purge::{PurgeTable, Summary};

/// A gap usually follows an outage, and giving it up empties L1. So one failed call is not the end.
const TRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub async fn store_when_due(backend: Arc<RedisBackend>, purges: Arc<PurgeTable>) {
    let keys = [backend.names.summary()];
    loop {
        backend.log.summary_due.notified().await;
        let summary = purges.summary();
        if summary.is_worth_storing() {
            let sealed = sealed::seal(&summary);
            let stored = backend
                .link
                .run::<()>(RedisLane::Bulk, &scripts::SET, &keys, |call| call.arg(&sealed));
            stored.await.ok();
        }
    }
}

pub async fn close_gaps(backend: Arc<RedisBackend>, purges: Arc<PurgeTable>) {
    loop {
        backend.log.missed_records.notified().await;
        close_gap(&backend, &purges).await;
    }
}

pub async fn close_gap(backend: &RedisBackend, purges: &PurgeTable) {
    if purges.has_gap() {
        let summary = load(backend).await;
        purges.change(|tombstones| tombstones.close_gap(summary.as_ref()));
    }
}

async fn load(backend: &RedisBackend) -> Option<Summary> {
    let keys = [backend.names.summary()];
    for _ in 0..TRIES {
        let stored =
            backend.link.run::<Vec<u8>>(RedisLane::Bulk, &scripts::GET, &keys, |call| call);
        if let Ok(stored) = stored.await {
            return sealed::open(&stored);
        }
        sleep(RETRY_PAUSE).await;
    }
    None
}
