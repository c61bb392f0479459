//! Fetches that no request waits for.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::flight::Progress;
use super::lead::Flight;
use super::{Cache, Read, Served};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::{Forward, Vary};
use crate::purge::Verdict;

/// So that hits on an entry whose refresh keeps failing do not hammer the origin.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);

impl Cache {
    /// Joins the key's flight, or starts it. Like any flight, it first looks for something newer in L2.
    pub(super) fn refresh(
        self: &Arc<Self>,
        read: Arc<Read>,
        vary: Vary,
    ) -> watch::Receiver<Progress> {
        let subject = read.subject(vary);
        let (progress, pilot) =
            self.flights.join((subject.keyed.key, subject.variant), &read.request.target);
        if let Some(pilot) = pilot {
            Flight::start(self, read, subject, Forward::Stale, pilot, None);
        }
        progress
    }

    pub(super) async fn hit_and_refresh(
        self: &Arc<Self>,
        entry: &Entry,
        read: Arc<Read>,
        tier: &'static str,
    ) -> Served {
        let now = Moment::now();
        if entry.next_refresh.get() <= now {
            entry.next_refresh.set(now + REFRESH_PAUSE);
            self.refresh(read.clone(), entry.vary.clone());
        }
        let fresh = now < entry.expires() && self.verdict(entry, &read) == Verdict::Valid;
        self.hit(entry, &read, if fresh { tier } else { "stale-while-revalidate" }).await
    }
}
