//! How far in the log an entry in L2 has been checked. Without this note it would fall below the
//! table's floor, however often it was read.

use crate::config::PurgeRules;
use crate::entry::Entry;
use crate::purge::Validity;
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, VariantKey, scripts, sealed};

/// A note costs a call, so it is renewed only once the log has moved by this part of its length.
const LAG_DIVISOR: u64 = 20;

impl Fleet {
    /// For an entry from L2 that a request has found under `rules`. It does not wait for Redis.
    pub fn note_checked(&self, key: &VariantKey, entry: &Entry, rules: PurgeRules) {
        let Some(backend) = &self.backend else { return };
        let now = self.purges.checkpoint();
        let noted = entry.purge_meta.checkpoint.position;
        let lag = now.position.counter.saturating_sub(noted.counter);
        if noted.epoch != now.position.epoch
            || lag < self.purges.capacity as u64 / LAG_DIVISOR
            || self.purges.validity(&entry.purge_meta, now.sequence, rules) != Validity::Valid
        {
            return;
        }
        let [entries, ..] = backend.names.of(key);
        let variant = entry.variant.to_string();
        let id = format!("{:016x}", entry.id);
        let note = sealed::seal(&(entry.id, now.position.counter));
        let link = backend.link.clone();
        backend.link.spawn(async move {
            let keys = [entries];
            let noted = link.run::<()>(RedisLane::Bulk, &scripts::CHECKED, &keys, |call| {
                call.arg(&variant).arg(&id).arg(&note)
            });
            noted.await.ok();
        });
    }
}

/// The note may be left from an entry that this one has replaced.
pub(super) fn apply_note(entry: &mut Entry, note: &[u8]) {
    if let Some((id, counter)) = sealed::open::<(u64, u64)>(note)
        && id == entry.id
    {
        entry.purge_meta.checkpoint.position.counter = counter;
    }
}
