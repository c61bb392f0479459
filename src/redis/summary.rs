//! Keeps a summary of the tombstones in Redis, and loads it after this instance has missed records.

use std::sync::Arc;

use super::link::RedisLane;
use super::{RedisBackend, scripts};
use crate::purge::{PurgeTable, Summary};

const VERSION: u8 = 1;

pub async fn store_when_due(backend: Arc<RedisBackend>, purges: Arc<PurgeTable>) {
    let keys = [backend.names.summary()];
    loop {
        backend.log.summary_due.notified().await;
        let summary = purges.summary();
        if summary.is_shorter_than_its_records()
            && let Ok(encoded) = postcard::to_extend(&summary, vec![VERSION])
        {
            let stored = backend
                .link
                .run::<()>(RedisLane::Bulk, &scripts::SET, &keys, |call| call.arg(&encoded));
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
    if !purges.has_gap() {
        return;
    }
    let keys = [backend.names.summary()];
    let stored = backend.link.run::<Vec<u8>>(RedisLane::Bulk, &scripts::GET, &keys, |call| call);
    let summary = decode(&stored.await.unwrap_or_default());
    purges.change(|tombstones| tombstones.close_gap(summary.as_ref()));
}

fn decode(encoded: &[u8]) -> Option<Summary> {
    postcard::from_bytes(encoded.strip_prefix(&[VERSION])?).ok()
}
