//! Request coalescing in this process: one flight per key and variant, however many requests want it.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use hashlink::DefaultHashBuilder;
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::Span;

use super::CacheResponse;
use super::outcome::Outcome;
use super::shared_body::SharedBody;
use crate::entry::Entry;
use crate::origin::OriginError;
use crate::policy::Variant;
use crate::route::Key;

type FlightId = (Key, Variant);

/// The flights that requests can join.
#[derive(Default)]
pub struct Flights(Mutex<HashMap<FlightId, ListedFlight, DefaultHashBuilder>>);

struct ListedFlight {
    /// Not a receiver, so that those count the waiters.
    progress: watch::Sender<FlightProgress>,
    span: Span,
}

/// How far a flight has come. Everything that its waiters get travels here.
#[derive(Clone)]
pub enum FlightProgress {
    Pending,
    /// The head may be shared, and the body is arriving.
    Streaming(Arc<Entry>, Arc<SharedBody>),
    Complete(Arc<Completion>),
}

/// All that a finished flight hands to its waiters.
pub struct Completion {
    pub outcome: Outcome,
    /// After a failure, an entry that may be served in its place.
    pub stale: Option<Arc<Entry>>,
    /// Taken by the request that started the flight. No other may see it.
    pub leader_response: Mutex<Option<CacheResponse>>,
}

/// The sending end of a flight. If it is dropped, as by a panic, the waiters get a failure.
pub struct Leader {
    progress: watch::Sender<FlightProgress>,
    listed: Option<(Arc<Flights>, FlightId)>,
    pub span: Span,
}

impl Flights {
    /// The first to join gets the `Leader`, and must run the flight. The others' spans link to its span.
    pub fn join(
        self: &Arc<Self>,
        id: FlightId,
        new_span: impl FnOnce() -> Span,
    ) -> (watch::Receiver<FlightProgress>, Option<Leader>) {
        match self.0.lock().entry(id) {
            Slot::Occupied(flight) => {
                Span::current().follows_from(&flight.get().span);
                (flight.get().progress.subscribe(), None)
            }
            Slot::Vacant(slot) => {
                let (progress, mut leader) = Leader::unlisted(new_span());
                leader.listed = Some((self.clone(), id));
                let span = leader.span.clone();
                slot.insert(ListedFlight { progress: leader.progress.clone(), span });
                (progress, Some(leader))
            }
        }
    }
}

impl FlightProgress {
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Complete(completion) => Some(&completion.outcome),
            Self::Pending | Self::Streaming(..) => None,
        }
    }
}

impl Leader {
    /// For a flight that no other request can join.
    pub fn unlisted(span: Span) -> (watch::Receiver<FlightProgress>, Self) {
        let (progress, receiver) = watch::channel(FlightProgress::Pending);
        (receiver, Self { progress, listed: None, span })
    }

    /// Resolves once every waiter has left. Another may join at any time.
    pub async fn deserted(&self) {
        self.progress.closed().await;
    }

    /// Whoever reads a body that is still arriving no longer counts as a waiter.
    pub fn has_readers(&self) -> bool {
        matches!(&*self.progress.borrow(), FlightProgress::Streaming(_, body) if body.has_readers())
    }

    pub fn stream(&self, head: Arc<Entry>, body: Arc<SharedBody>) {
        self.progress.send_replace(FlightProgress::Streaming(head, body));
    }

    pub fn wake(mut self, completion: Completion) {
        self.send(completion);
    }

    fn send(&mut self, completion: Completion) {
        // Unlisted first: a waiter that tries again must not join this same flight.
        if let Some((flights, id)) = self.listed.take() {
            flights.0.lock().remove(&id);
        }
        self.progress.send_replace(FlightProgress::Complete(completion.into()));
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if self.progress.borrow().outcome().is_none() {
            let outcome = Outcome::Failed(OriginError::Internal.into());
            self.send(Completion { outcome, stale: None, leader_response: None.into() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_the_waiters_and_frees_the_key() {
        let flights = Arc::<Flights>::default();
        let id = (Key([0; 32]), Variant::default());
        let (_, leader) = flights.join(id, Span::none);
        let (waiter, second_leader) = flights.join(id, Span::none);
        assert!(second_leader.is_none());

        let task = tokio::spawn(async move {
            let _leader = leader;
            panic!("in the fill");
        });

        assert!(task.await.is_err());
        assert!(matches!(waiter.borrow().outcome(), Some(Outcome::Failed(..))));
        assert!(flights.join(id, Span::none).1.is_some());
    }
}
