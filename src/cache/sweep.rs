//! Gives back the memory of purged entries. A purge itself only leaves a tombstone.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::{Cache, ReadRequest};
use crate::clock::Moment;
use crate::config::{PurgeRules, RouteTable};
use crate::entry::Entry;
use crate::purge::{Label, Validity};

const LEAST_PAUSE: Duration = Duration::from_secs(1);

/// The pause is this many times as long as the sweep, so sweeping takes at most 2% of a core.
const PAUSE_PER_SWEEP: u32 = 50;

impl Cache {
    pub async fn sweep_for_ever(self: Arc<Self>, routes: Arc<RouteTable>) {
        let mut swept = self.fleet.purges.now();
        let mut pause = LEAST_PAUSE;
        loop {
            sleep(pause).await;
            let latest = self.fleet.purges.now();
            let began = Moment::now();
            if latest != swept {
                swept = latest;
                let cache = self.clone();
                let routes = routes.clone();
                spawn_blocking(move || cache.sweep(&routes)).await.ok();
            }
            pause = (Moment::now().since(began) * PAUSE_PER_SWEEP).max(LEAST_PAUSE);
        }
    }

    fn sweep(&self, routes: &RouteTable) {
        let rules = routes.purge_rules;
        let wide = Label::all_wide(&routes.globals);
        for (key, entry) in self.store.entries() {
            // A purged entry with a version stays, so that an older version cannot replace it.
            if entry.version.is_none() && self.validity_under(rules, &entry) == Validity::Purged {
                if let Some(writer) = self.fleet.purges.wide_writer(&entry.purge_meta, &wide) {
                    self.swept.note(&key, writer);
                }
                self.store.remove(key, entry.id);
            }
        }
    }

    /// The name of the route whose write has purged widely, if that is why this read misses.
    /// `found` is the entry that it has found in place of a fresh one.
    pub(super) fn wide_writer<'a>(
        &self,
        read: &'a ReadRequest,
        found: Option<&Arc<Entry>>,
    ) -> Option<&'a str> {
        let globals = &read.route.settings.globals;
        let writer = match found {
            // It would have missed anyway.
            Some(entry) if entry.expires() <= Moment::now() => None,
            Some(entry) => {
                self.fleet.purges.wide_writer(&entry.purge_meta, &Label::all_wide(globals))
            }
            None => self.swept.writer(&read.keyed.key),
        };
        writer.map(|id| globals.route_name(id))
    }

    /// Checks a copy, because a check marks the entry as checked, and the entry may belong to other
    /// rules than these.
    pub(super) fn validity_under(&self, rules: PurgeRules, entry: &Entry) -> Validity {
        let purges = &self.fleet.purges;
        purges.validity(&entry.purge_meta.clone(), purges.now(), rules)
    }
}
