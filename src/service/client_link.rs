//! What the pipeline and a client's connection know of each other.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::backlog::Backlog;
use crate::cache::LiveRoute;
#[cfg(feature = "cli")]
use crate::route::Peer;

/// One for each connection to the proxy.
pub struct ClientLink {
    #[cfg(feature = "cli")]
    pub peer: Peer,
    pub(super) backlog: Arc<Backlog>,
    /// The route of the current request, if that changes nothing.
    read_route: Mutex<Weak<LiveRoute>>,
}

impl ClientLink {
    #[cfg(feature = "cli")]
    pub fn new(peer: Peer) -> Arc<Self> {
        Arc::new(Self { peer, backlog: Arc::default(), read_route: Mutex::default() })
    }

    #[cfg(feature = "cli")]
    pub fn begin_request(&self) {
        *self.read_route.lock() = Weak::new();
    }

    pub(super) fn note_read(&self, route: &Arc<LiveRoute>) {
        *self.read_route.lock() = Arc::downgrade(route);
    }

    /// For a client that has closed its side: true if others need the slot that its request takes.
    #[cfg(feature = "cli")]
    pub fn is_in_the_way(&self) -> bool {
        let route = self.read_route.lock().upgrade();
        route.is_some_and(|route| route.origin.is_short_of_slots())
    }
}
