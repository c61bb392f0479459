//! Gives back the memory of purged entries. A purge itself only leaves a tombstone.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::Cache;
use crate::clock::Moment;
use crate::config::PurgeRules;
use crate::entry::Entry;
use crate::purge::Validity;

const LEAST_PAUSE: Duration = Duration::from_secs(1);

/// So sweeping takes at most a fiftieth of a core, however large L1 is.
const PAUSE_PER_SWEEP: u32 = 50;

impl Cache {
    pub async fn sweep_for_ever(self: Arc<Self>, rules: PurgeRules) {
        let (mut swept, mut pause) = (self.fleet.purges.now(), LEAST_PAUSE);
        loop {
            sleep(pause).await;
            let (latest, began, cache) = (self.fleet.purges.now(), Moment::now(), self.clone());
            if std::mem::replace(&mut swept, latest) != latest {
                spawn_blocking(move || cache.sweep(rules)).await.ok();
            }
            pause = (Moment::now().since(began) * PAUSE_PER_SWEEP).max(LEAST_PAUSE);
        }
    }

    fn sweep(&self, rules: PurgeRules) {
        for (key, entry) in self.store.entries() {
            // Even a purged entry keeps an older version from replacing it.
            if entry.version.is_none() && self.validity_under(rules, &entry) == Validity::Purged {
                self.store.remove(key, entry.id);
            }
        }
    }

    /// On a copy, because an entry that no key finds under these rules must not be noted as checked.
    pub(super) fn validity_under(&self, rules: PurgeRules, entry: &Entry) -> Validity {
        let purges = &self.fleet.purges;
        purges.validity(&entry.purge_meta.clone(), purges.now(), rules)
    }
}
