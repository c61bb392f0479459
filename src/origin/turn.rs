//! The right to send a request to an origin.

use tokio::sync::OwnedSemaphorePermit;

use crate::redis::FleetTurn;

/// Reads and writes queue apart and are served alternately, so neither can starve the other.
#[derive(Clone, Copy)]
pub enum Lane {
    Reads,
    Writes,
}

/// The right to one request at the origin. It is held until the response's body has ended.
#[derive(Default)]
pub struct Turn {
    _slot: Option<OwnedSemaphorePermit>,
    _fleet: Option<FleetTurn>,
}

#[cfg(feature = "cli")]
impl Turn {
    pub(super) fn new(slot: OwnedSemaphorePermit, fleet: Option<FleetTurn>) -> Self {
        Self { _slot: Some(slot), _fleet: fleet }
    }
}
