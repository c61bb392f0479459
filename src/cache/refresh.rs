//! Hits that start a fetch in the background.

use std::sync::Arc;
use std::time::Duration;

use super::flight::{Flight, FlightMode};
use super::{Cache, CacheResponse, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::{ForwardReason, HitDetail};
use crate::purge::Validity;

/// So that hits on an entry whose refresh keeps failing do not hammer the origin.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);

impl Cache {
    pub(super) async fn hit_and_refresh(
        self: &Arc<Self>,
        entry: &Entry,
        read: Arc<ReadRequest>,
        tier: HitDetail,
    ) -> CacheResponse {
        let now = Moment::now();
        let validity = self.validity(entry, &read);
        if entry.next_refresh.get() <= now {
            entry.next_refresh.set(now + REFRESH_PAUSE);
            self.refresh(entry, &read, validity);
        }
        let is_fresh =
            now < entry.expires() && matches!(validity, Validity::Valid | Validity::Unproven);
        let detail = if is_fresh { tier } else { HitDetail::StaleWhileRevalidate };
        self.hit(entry, &read, detail).await
    }

    /// True if the entry would need a refresh even with a read lease.
    fn is_due(&self, entry: &Entry, read: &ReadRequest, validity: Validity) -> bool {
        validity != Validity::Valid || entry.refresh_time(read.refresh_ahead) <= Moment::now()
    }

    /// Like any flight, a refresh first looks for something newer in L2.
    fn refresh(self: &Arc<Self>, entry: &Entry, read: &Arc<ReadRequest>, validity: Validity) {
        let vary = entry.vary.clone();
        let join = || {
            Flight::join(self, read, vary, ForwardReason::Stale, FlightMode::Refresh, Moment::now())
        };
        // After a failover, and while Redis is away, every entry wants a refresh at once. That must
        // not crowd out misses and writes.
        let origin = &read.route.origin;
        let permit = if validity == Validity::Unproven {
            origin.try_background_permit()
        } else if read.lacks_read_lease && !self.is_due(entry, read, validity) {
            origin.try_degraded_permit()
        } else {
            // An ordinary refresh needs no permit.
            join();
            return;
        };
        if let Some(permit) = permit {
            let mut flight = join();
            tokio::spawn(async move {
                flight.progress.wait_for(|progress| progress.outcome().is_some()).await.ok();
                drop(permit);
            });
        }
    }
}
