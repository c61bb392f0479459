//! A request's side of a flight: join, wait, and decide whether the result is for it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use super::flight::{Outcome, Pilot, Progress, Source};
use super::lead::Flight;
use super::{Cache, Read, Served};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::Counted;
use crate::origin::Fault;
use crate::policy::{Forward, Forwarded, Reason, Vary};
use crate::purge::Verdict;

/// After this many flights whose results were for others, a request fetches for itself.
const MAX_ROUNDS: usize = 4;

struct Waiter<'a> {
    cache: &'a Cache,
    read: Arc<Read>,
    why: Forward,
    vary: Vary,
    /// The flight that it waited for could not be shared.
    on_its_own: bool,
}

impl Cache {
    pub(super) async fn fill_once(
        self: &Arc<Self>,
        read: Arc<Read>,
        why: Forward,
        vary: Vary,
    ) -> Served {
        let _waiting = Counted::within(&self.metrics.waiting_requests);
        let mut waiter = Waiter { cache: self, read, why, vary, on_its_own: false };
        for round in 0..=MAX_ROUNDS {
            let subject = waiter.read.subject(waiter.vary.clone());
            let passed = self.passes.get(&subject.keyed, subject.variant).is_some();
            let (progress, pilot) = if passed || waiter.on_its_own || round == MAX_ROUNDS {
                let (progress, pilot) = Pilot::solo();
                (progress, Some(pilot))
            } else {
                self.flights.join((subject.keyed.key, subject.variant))
            };
            let own = pilot
                .map(|pilot| Flight::start(self, waiter.read.clone(), subject, waiter.why, pilot));
            if let Break(served) = waiter.follow(progress, own).await {
                return served;
            }
        }
        waiter.abandoned()
    }
}

impl Waiter<'_> {
    /// The request that started the flight has `own`, for a response that is its alone.
    async fn follow(
        &mut self,
        mut progress: watch::Receiver<Progress>,
        mut own: Option<oneshot::Receiver<Served>>,
    ) -> ControlFlow<Served> {
        let leads = own.is_some();
        loop {
            let now = progress.borrow_and_update().clone();
            match now {
                Progress::Streaming(head, spool) if self.accepts(&head) => {
                    if let Some(body) = spool.reader() {
                        let source = Source::Origin { status: head.status, stored: Ok(()) };
                        return Break(Served::streaming(
                            &head,
                            body,
                            spool.length,
                            self.forwarded(source, leads),
                        ));
                    }
                }
                // Other variants wait for the commit too. Were one of them stored first, later
                // requests for this one would look for it under another lease.
                Progress::Pending | Progress::Streaming(..) => {}
                Progress::Landed(outcome) => {
                    return match own.as_mut().and_then(|own| own.try_recv().ok()) {
                        Some(served) => Break(served),
                        None => self.take(outcome, leads),
                    };
                }
            }
            if progress.changed().await.is_err() {
                return Break(self.abandoned());
            }
        }
    }

    fn take(&mut self, outcome: Outcome, leads: bool) -> ControlFlow<Served> {
        match outcome {
            Outcome::Entry(entry, source) if self.accepts(&entry) => {
                return Break(self.serve(&entry, source, leads));
            }
            Outcome::Entry(entry, _) => {
                if !self.read.may_have(&entry) {
                    self.why = Forward::VaryMiss;
                }
                self.vary = entry.vary.clone();
            }
            Outcome::Regroup(vary) => self.vary = vary,
            Outcome::Unshareable { reason, credentials } => {
                let for_anyone = !credentials || matches!(reason, Reason::TooLarge);
                self.on_its_own = for_anyone || self.read.keyed.credentials;
            }
            Outcome::Failed(failure) => {
                let status = Forwarded { collapsed: !leads, ..Forwarded::because(self.why) };
                return Break(failure.serve(&self.read, status));
            }
        }
        Continue(())
    }

    /// A result that was purged in flight is still good for those who came before the purge.
    fn accepts(&self, entry: &Entry) -> bool {
        self.read.may_have(entry) && self.cache.verdict(entry, &self.read) == Verdict::Valid
    }

    fn serve(&self, entry: &Entry, source: Source, leads: bool) -> Served {
        match source {
            Source::Stored(tier) => Served::hit(entry, tier, Moment::now()),
            _ => Served::entry(entry, self.forwarded(source, leads), Moment::now()),
        }
    }

    fn forwarded(&self, source: Source, leads: bool) -> Forwarded {
        match source {
            Source::Origin { status, stored } if leads => {
                Forwarded::fetched(self.why, status, stored)
            }
            _ => Forwarded::collapsed(self.why),
        }
    }

    fn abandoned(&self) -> Served {
        Served::new(Err(super::Trouble::Fault(Fault::Internal)), Forwarded::because(self.why))
    }
}
