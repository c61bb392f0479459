//! Fetches that no request waits for.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::flight::Progress;
use super::lead::Flight;
use super::{Cache, CacheResponse, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::{ForwardReason, Vary};
use crate::purge::Validity;

/// So that hits on an entry whose refresh keeps failing do not hammer the origin.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);

impl Cache {
    /// Joins the key's flight, or starts it. Like any flight, it first looks for something newer in L2.
    pub(super) fn refresh(
        self: &Arc<Self>,
        read: Arc<ReadRequest>,
        vary: Vary,
    ) -> watch::Receiver<Progress> {
        let variant_key = read.variant_key(vary);
        let (progress, leader) =
            self.flights.join((variant_key.keyed.key, variant_key.variant), &read.request.target);
        if let Some(leader) = leader {
            Flight::start(self, read, variant_key, ForwardReason::Stale, leader, None);
        }
        progress
    }

    pub(super) async fn hit_and_refresh(
        self: &Arc<Self>,
        entry: &Entry,
        read: Arc<ReadRequest>,
        tier: &'static str,
    ) -> CacheResponse {
        let now = Moment::now();
        let validity = self.validity(entry, &read);
        if entry.next_refresh.get() <= now {
            entry.next_refresh.set(now + REFRESH_PAUSE);
            if validity == Validity::Unproven {
                self.refresh_if_there_is_room(read.clone(), entry.vary.clone());
            } else {
                self.refresh(read.clone(), entry.vary.clone());
            }
        }
        let fresh =
            now < entry.expires() && matches!(validity, Validity::Valid | Validity::Unproven);
        self.hit(entry, &read, if fresh { tier } else { "stale-while-revalidate" }).await
    }

    /// After a failover every entry wants a refresh at once, which must not crowd out misses and writes.
    fn refresh_if_there_is_room(self: &Arc<Self>, read: Arc<ReadRequest>, vary: Vary) {
        let Some(turn) = read.route.upstream.try_turn_to_warm() else { return };
        let mut progress = self.refresh(read, vary);
        tokio::spawn(async move {
            progress.wait_for(|progress| matches!(progress, Progress::Landed(_))).await.ok();
            drop(turn);
        });
    }
}
