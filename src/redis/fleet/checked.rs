//! How far in the log an entry in L2 has been checked. Without this note it would fall below the
//! table's floor, however often it was read.

use crate::config::PurgeRules;
use crate::entry::Entry;
use crate::purge::Validity;
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, VariantKey, scripts};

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
        let arguments = (entry.variant.to_string(), id_of(entry), now.position.counter);
        let link = backend.link.clone();
        backend.link.spawn(async move {
            let keys = [entries];
            let noted = link
                .run::<()>(RedisLane::Bulk, &scripts::CHECKED, &keys, |call| call.arg(&arguments));
            noted.await.ok();
        });
    }
}

/// `note` is `ID COUNTER`. It may be left from the entry that this one has replaced.
pub(super) fn apply_note(entry: &mut Entry, note: &[u8]) {
    if let Ok(note) = str::from_utf8(note)
        && let Some((id, counter)) = note.split_once(' ')
        && id == id_of(entry)
        && let Ok(counter) = counter.parse()
    {
        entry.purge_meta.checkpoint.position.counter = counter;
    }
}

fn id_of(entry: &Entry) -> String {
    format!("{:016x}", entry.id)
}
