//! One flight per key and variant in this process, however many requests want it.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::failure::Failure;
use super::spool::Spool;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::origin::OriginError;
use crate::policy::{Reason, Variant, Vary};
use crate::route::{Key, Target};

type FlightId = (Key, Variant);

/// How far a flight has come. Results travel here and not through L1, which may decline them.
#[derive(Clone)]
pub enum Progress {
    Pending,
    /// The head may be shared, and the body is arriving.
    Streaming(Arc<Entry>, Arc<Spool>),
    Landed(Outcome),
}

#[derive(Clone)]
pub enum Outcome {
    Entry(Arc<Entry>, Source),
    /// The key varies by other headers than this flight assumed.
    Regroup(Vary),
    Unshareable {
        reason: Reason,
        /// The fetch carried credentials, so an anonymous one may fare better.
        credentials: bool,
    },
    /// With the stale entry, if any, that may stand in.
    Failed(Failure, Option<Arc<Entry>>),
}

#[derive(Clone, Copy)]
pub enum Source {
    /// Found in the tier of this name.
    Stored(&'static str),
    /// Fetched by another instance while we waited.
    Peer,
    Origin {
        status: StatusCode,
        stored: Result<(), Reason>,
    },
}

#[derive(Default)]
pub struct Flights(Mutex<HashMap<FlightId, Listing>>);

struct Listing {
    progress: watch::Receiver<Progress>,
    target: Target,
    began: Moment,
}

impl Flights {
    /// The first to join gets the `Leader`, and must see the flight through.
    pub fn join(
        self: &Arc<Self>,
        id: FlightId,
        target: &Target,
    ) -> (watch::Receiver<Progress>, Option<Leader>) {
        match self.0.lock().entry(id) {
            Slot::Occupied(flight) => (flight.get().progress.clone(), None),
            Slot::Vacant(slot) => {
                let (watcher, mut leader) = Leader::solo();
                leader.listed = Some((self.clone(), id));
                let listing =
                    Listing { progress: watcher, target: target.clone(), began: Moment::now() };
                (slot.insert(listing).progress.clone(), Some(leader))
            }
        }
    }

    /// Each with the time at which it began, the oldest first.
    pub fn oldest(&self, most: usize) -> Vec<(Moment, Target)> {
        let mut all: Vec<_> =
            self.0.lock().values().map(|flight| (flight.began, flight.target.clone())).collect();
        all.sort_unstable_by_key(|(began, _)| *began);
        all.truncate(most);
        all
    }
}

pub struct Leader {
    progress: watch::Sender<Progress>,
    listed: Option<(Arc<Flights>, FlightId)>,
}

impl Leader {
    /// A flight that no one else can join.
    pub fn solo() -> (watch::Receiver<Progress>, Self) {
        let (progress, watcher) = watch::channel(Progress::Pending);
        (watcher, Self { progress, listed: None })
    }

    pub fn is_solo(&self) -> bool {
        self.listed.is_none()
    }

    pub fn stream(&self, head: Arc<Entry>, spool: Arc<Spool>) {
        self.progress.send_replace(Progress::Streaming(head, spool));
    }

    pub fn land(&mut self, outcome: Outcome) {
        // Unlisted first: whoever reacts to the outcome must not join this flight again.
        if let Some((flights, id)) = self.listed.take() {
            flights.0.lock().remove(&id);
        }
        self.progress.send_replace(Progress::Landed(outcome));
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if !matches!(*self.progress.borrow(), Progress::Landed(_)) {
            self.land(Outcome::Failed(OriginError::Internal.into(), None));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_the_waiters_and_frees_the_key() {
        let (flights, id) = (Arc::<Flights>::default(), (Key([0; 32]), Variant::default()));
        let target = crate::route::Request::get("/", "").target;
        let (_, leader) = flights.join(id, &target);
        let (waiter, second_pilot) = flights.join(id, &target);
        assert!(second_pilot.is_none());

        let task = tokio::spawn(async move {
            let _pilot = leader;
            panic!("in the fill");
        });

        assert!(task.await.is_err());
        assert!(matches!(*waiter.borrow(), Progress::Landed(Outcome::Failed(..))));
        assert!(flights.join(id, &target).1.is_some());
    }
}
