//! The fleet's one ordered log of purges, and who has applied how much of it.

mod follower;
mod ledger;
mod record;
mod roster;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use ledger::Confirmation;

use super::link::{Lane, Link};
use super::names::Names;
use super::survey::Member;
use super::{Routes, scripts};
use crate::clock::{Moment, SharedMoment, millis};
use crate::config::file;
use crate::metrics::Metrics;
use crate::purge::{Change, Table};
use follower::Follower;
use ledger::Ledger;

/// How long a stopping instance waits for Redis, if it has purges to hand over.
const LAST_CHANCE: Duration = Duration::from_secs(3);

pub struct Log {
    link: Arc<Link>,
    names: Arc<Names>,
    table: Arc<Table>,
    metrics: Arc<Metrics>,
    /// For reading the URLs in inbox events.
    routes: Routes,
    member_ttl: Duration,
    confirm_timeout: Duration,
    heartbeat: Duration,
    ledger: watch::Sender<Ledger>,
    /// Asks the follower for an exchange now.
    poke: Notify,
    last_exchange: watch::Sender<Exchange>,
    /// Until then, no purge can have been confirmed without this instance.
    in_step_until: SharedMoment,
    left: CancellationToken,
}

/// An exchange that failed, or reached the end of the log.
#[derive(Clone, Copy, Default)]
struct Exchange {
    sent: Moment,
    ended: Moment,
    succeeded: bool,
}

impl Log {
    pub async fn follow(
        link: Arc<Link>,
        names: Arc<Names>,
        table: Arc<Table>,
        settings: &file::Redis,
        routes: Routes,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let log = Arc::new(Self {
            heartbeat: link.heartbeat(),
            link,
            names,
            table,
            metrics,
            routes,
            member_ttl: settings.member_ttl.0,
            confirm_timeout: settings.confirm_timeout.0,
            ledger: watch::Sender::default(),
            poke: Notify::new(),
            last_exchange: watch::Sender::default(),
            in_step_until: SharedMoment::default(),
            left: CancellationToken::new(),
        });
        tokio::spawn(log.left.clone().run_until_cancelled_owned(Follower::new(log.clone()).run()));
        log.catch_up().await;
        log
    }

    /// An instance answers without asking for this long after an exchange, and a new member list
    /// confirms nothing for as long. So even a list that has lost an instance cannot overtake it.
    fn trust_period(&self) -> Duration {
        self.heartbeat * 2
    }

    pub fn is_in_step(&self, now: Moment) -> bool {
        now < self.in_step_until.get()
    }

    pub fn instances(&self) -> usize {
        self.ledger.borrow().roster.others() + 1
    }

    pub fn is_failing(&self) -> bool {
        !self.last_exchange.borrow().succeeded
    }

    /// The member list is too new to confirm a purge.
    pub fn is_starting(&self) -> bool {
        !self.is_failing() && !self.ledger.borrow().roster.has_ever_settled(Moment::now())
    }

    /// Applies all that the log holds now. `false` if Redis cannot be asked.
    pub async fn catch_up(&self) -> bool {
        if !self.link.is_up() {
            return false;
        }
        let (asked, mut exchanges) = (Moment::now(), self.last_exchange.subscribe());
        self.poke.notify_one();
        let answered = exchanges
            .wait_for(|last| if last.succeeded { last.sent >= asked } else { last.ended >= asked });
        matches!(timeout(self.link.connect_timeout(), answered).await, Ok(Ok(last)) if last.succeeded)
    }

    /// Returns when every member has applied the changes, or after `confirm_timeout`.
    /// Either way this instance has applied them.
    pub async fn append(&self, changes: &[Change]) -> Confirmation {
        let mut ticket = 0;
        self.ledger.send_if_modified(|ledger| {
            ticket = ledger.enqueue(changes);
            false
        });
        self.poke.notify_one();
        let mut ledger = self.ledger.subscribe();
        let settled = ledger.wait_for(|ledger| ledger.is_confirmed(ticket) || !self.link.is_up());
        timeout(self.confirm_timeout, settled).await.map(drop).ok();

        let (confirmation, applied_here) = self.ledger.borrow().progress(ticket);
        if !applied_here {
            self.table.change(|marks| marks.apply_locally(changes));
        }
        confirmation
    }

    pub fn receive(&self, message: &str) {
        match message.split_once(' ') {
            Some(("log", author)) if author != self.names.instance => self.poke.notify_one(),
            Some(("applied", rest)) => {
                if let Some((member, position)) = rest.split_once(' ') {
                    self.ledger.send_modify(|ledger| {
                        ledger.roster.acknowledge(member, record::position(position));
                        ledger.drop_confirmed(Moment::now());
                    });
                }
            }
            _ => {}
        }
    }

    pub async fn members(&self) -> Option<Vec<Member>> {
        let listed = self.link.run(Lane::Control, &scripts::MEMBERS, &self.names.log, |call| call);
        let listed: Vec<(String, u64)> = listed.await.ok()?;
        let member = |(id, left): (String, u64)| {
            let silent_ms = millis(self.member_ttl).saturating_sub(left);
            Member {
                this: id == self.names.instance,
                id,
                silent_ms,
                in_step: silent_ms < millis(self.trust_period()),
            }
        };
        let mut members: Vec<_> = listed.into_iter().map(member).collect();
        members.sort_by(|a, b| a.id.cmp(&b.id));
        Some(members)
    }

    /// Call only once nothing more will be served.
    pub async fn leave(&self) {
        // Purges still queued would be lost with this process.
        let flush = async {
            while !self.catch_up().await && self.ledger.borrow().has_queued() {
                tokio::time::sleep(self.heartbeat / 5).await;
            }
        };
        timeout(LAST_CHANCE, flush).await.ok();
        if self.ledger.borrow().has_queued() {
            tracing::warn!(
                "purges never reached Redis, and are lost; run `herdgate purge --all` on another instance"
            );
        }
        self.left.cancel();
        self.in_step_until.set(Moment::default());
        let left = self.link.run::<()>(Lane::Control, &scripts::LEAVE, &self.names.log, |call| {
            call.arg(&self.names.instance)
        });
        left.await.ok();
    }
}
