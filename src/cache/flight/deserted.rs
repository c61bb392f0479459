//! When a fetch that no client waits for any more gives way to others.

use std::future::pending;

use tokio::time::sleep;

use super::{Flight, FlightMode};
use crate::cache::flights::Leader;
use crate::origin::SHORTAGE_POLL;

impl Flight {
    /// Resolves once every client has left, and the origin is short of slots.
    pub(super) async fn until_in_the_way(&self, leader: &Leader) {
        if self.mode == FlightMode::Refresh {
            return pending().await;
        }
        loop {
            leader.deserted().await;
            if !leader.has_readers() && self.read.route.origin.is_short_of_slots() {
                return;
            }
            sleep(SHORTAGE_POLL).await;
        }
    }

    /// The same for a fetch that has been sent. Some of those are spared. Otherwise clients that give
    /// up before a slow origin answers would never fill the cache, and no timeout would open the breaker.
    pub(super) async fn until_dropped(&self, leader: &Leader) {
        self.until_in_the_way(leader).await;
        if self.mode.is_joinable()
            && let Some(_spared) = self.read.route.origin.try_deserted_permit(&self.cache.fleet)
        {
            pending().await
        }
    }
}
