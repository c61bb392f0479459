//! Looks into L2 for the operator. Nothing here changes it.

use std::time::Duration;

use super::checked::apply_note;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::Reason;
use crate::redis::fetch_lock::decode_marker;
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, VariantKey, scripts};

impl Fleet {
    /// The variant's entry in L2, or else its key's latest, and any hit-for-miss marker.
    pub async fn peek(&self, variant_key: &VariantKey) -> (Option<Entry>, Option<Reason>) {
        self.peek_at(variant_key, &variant_key.variant.to_string()).await
    }

    /// The names of the variants that L2 holds under the same key.
    pub async fn variants(&self, variant_key: &VariantKey) -> Vec<String> {
        let Some(backend) = &self.backend else { return Vec::new() };
        let keys = backend.names.of(variant_key);
        let names = backend.link.run(RedisLane::Control, &scripts::VARIANTS, &keys, |call| call);
        names.await.unwrap_or_default()
    }

    pub async fn peek_at(
        &self,
        key: &VariantKey,
        variant: &str,
    ) -> (Option<Entry>, Option<Reason>) {
        let Some(backend) = &self.backend else { return (None, None) };
        let keys = backend.names.of(key);
        let reply =
            backend.link.run(RedisLane::Bulk, &scripts::PEEK, &keys, |call| call.arg(variant));
        let (encoded, elapsed, marker, checked): (Vec<u8>, u64, Vec<u8>, Vec<u8>) =
            reply.await.unwrap_or_default();
        let mut entry =
            Entry::decode(&encoded.into(), Moment::now() - Duration::from_millis(elapsed));
        if let Some(entry) = &mut entry {
            apply_note(entry, &checked);
            self.adopt(entry).await;
        }
        let reason = if marker.is_empty() { None } else { Some(decode_marker(&marker).reason) };
        (entry, reason)
    }
}
