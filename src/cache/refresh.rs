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
        let verdict = self.verdict(entry, &read);
        if entry.next_refresh.get() <= now {
            entry.next_refresh.set(now + REFRESH_PAUSE);
            if verdict == Verdict::Unproven {
                self.refresh_if_there_is_room(read.clone(), entry.vary.clone());
            } else {
                self.refresh(read.clone(), entry.vary.clone());
            }
        }
        let fresh = now < entry.expires() && matches!(verdict, Verdict::Valid | Verdict::Unproven);
        self.hit(entry, &read, if fresh { tier } else { "stale-while-revalidate" }).await
    }

    /// After a failover every entry wants a refresh at once, which must not crowd out misses and writes.
    fn refresh_if_there_is_room(self: &Arc<Self>, read: Arc<Read>, vary: Vary) {
        let Some(turn) = read.route.upstream.try_turn_to_warm() else { return };
        let mut progress = self.refresh(read, vary);
        tokio::spawn(async move {
            progress.wait_for(|progress| matches!(progress, Progress::Landed(_))).await.ok();
            drop(turn);
        });
    }
}
