//! Fetches that no request waits for.

use std::sync::Arc;
use std::time::Duration;

use super::lead::Flight;
use super::{Cache, Read, Served};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::Forward;

/// So that hits on an entry whose refresh keeps failing do not hammer the origin.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);

impl Cache {
    pub(super) async fn hit_and_refresh(
        self: &Arc<Self>,
        entry: &Entry,
        read: Arc<Read>,
        tier: &'static str,
    ) -> Served {
        let now = Moment::now();
        if entry.next_refresh.get() <= now {
            entry.next_refresh.set(now + REFRESH_PAUSE);
            let subject = read.subject(entry.vary.clone());
            if let (_, Some(pilot)) = self.flights.join((subject.keyed.key, subject.variant)) {
                Flight::start(self, read.clone(), subject, Forward::Stale, pilot, None);
            }
        }
        let fresh =
            now < entry.expires() && self.verdict(entry, &read) == crate::purge::Verdict::Valid;
        self.hit(entry, &read, if fresh { tier } else { "stale-while-revalidate" }).await
    }
}
