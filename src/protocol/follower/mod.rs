//! One instance's side of the log: it appends, reads, applies and acknowledges.
//!
//! Everything rests on one time, `verified`: the latest at which this instance is known to have had
//! the whole log of the true primary. The read lease runs from it, and a purge is confirmed once it
//! has passed the end of every lease that lacks the purge. See [`Follower::conclude`].

mod reply;
mod transmit;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::exchange::{FenceRequest, LogKeys, RefusedCommands};
use super::fence::{Fence, Fenced};
use super::membership::Membership;
use super::pending::{Batch, Confirmation, PendingPurges, Ticket};
use super::read_lease::{EarlierEntries, ReadLease};
use super::record;
use super::rule::SafetyRule;
use super::{HostPort, SentinelAnswer, Sentinels, ServerInfo, Timing};
use crate::clock::Moment;
use crate::purge::{Change, PurgeTable};
use transmit::ExchangeSchedule;
pub use transmit::Transmit;

pub struct Follower {
    id: String,
    names: LogKeys,
    timing: Timing,
    table: Arc<PurgeTable>,
    rng: fastrand::Rng,
    connection: ConnectionState,
    refused: RefusedCommands,
    /// The server has never been a replica, so a new epoch on it means that it lost its data.
    was_never_replica: bool,
    /// Until then, a missing connection is put down to a change of primary and not to an outage.
    moving_until: Option<Moment>,
    in_flight: Option<SentExchange>,
    schedule: ExchangeSchedule,
    /// Counts exchanges.
    beat: u64,
    /// The server has said that it does not know the script.
    needs_script: bool,
    fence: Fence,
    sentinels: Option<Sentinels>,
    /// The last exchange, on this connection and in this epoch, that read the whole log and passed
    /// the fence, with the time at which it was sent.
    fenced: Option<(Moment, Fenced)>,
    /// A later one has not passed.
    misses_replica: bool,
    lease: ReadLease,
    membership: Membership,
    /// The version of the member list that was read last.
    members_version: String,
    pending: PendingPurges,
    /// Authors of records that have been applied here and not yet acknowledged.
    owed: BTreeSet<String>,
    /// When the last exchange failed, or was sent if it reached the end of the log.
    last_try: Option<Moment>,
    has_been_ready: bool,
    events: VecDeque<FollowerEvent>,
}

enum ConnectionState {
    Down,
    /// The next exchange asks the server who it is. So does the one after a failure, which keeps an
    /// instance whose replies come too late from renewing a lease that others would have to wait out.
    New,
    /// The Sentinels do not back this server yet. An epoch that began there now could get entries
    /// that are older than purges which the true primary has yet to confirm.
    Unbacked,
    Identified {
        term: String,
    },
    Following {
        term: String,
    },
}

struct SentExchange {
    sent: Moment,
    kind: ExchangeKind,
}

enum ExchangeKind {
    PrimaryInfo,
    Sync { own: Option<Batch>, fence: Option<FenceRequest> },
}

/// Whether the instance holds a read lease, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Leased,
    /// The lease ran out while this instance stood still. One exchange will probably renew it.
    Stalled,
    SlowRedis,
    /// It is on its way to a new primary.
    Moving,
    /// Redis cannot be reached, or refuses the script.
    NoLog,
    MissingReplica,
    SentinelsDisagree,
}

/// What the follower tells its driver.
#[derive(Debug)]
pub enum FollowerEvent {
    NewEpoch { memory_kept: bool },
    InboxApplied,
    InboxMalformed { id: String, problem: String },
}

impl Health {
    /// Waiting for a confirmation would be in vain.
    pub fn is_degraded(self) -> bool {
        matches!(self, Self::NoLog | Self::MissingReplica | Self::SentinelsDisagree)
    }
}

impl Follower {
    pub fn new(
        id: String,
        names: LogKeys,
        timing: Timing,
        sentinels: Option<Sentinels>,
        table: Arc<PurgeTable>,
        rng: fastrand::Rng,
    ) -> Self {
        Self {
            id,
            names,
            timing,
            table,
            rng,
            connection: ConnectionState::Down,
            refused: RefusedCommands::default(),
            was_never_replica: false,
            moving_until: None,
            in_flight: None,
            schedule: ExchangeSchedule::default(),
            beat: 0,
            needs_script: false,
            fence: Fence::default(),
            sentinels,
            fenced: None,
            misses_replica: false,
            lease: ReadLease::default(),
            membership: Membership::default(),
            members_version: String::new(),
            pending: PendingPurges::default(),
            owed: BTreeSet::new(),
            last_try: None,
            has_been_ready: false,
            events: VecDeque::new(),
        }
    }

    pub fn purge(&mut self, changes: &[Change]) -> Ticket {
        self.request_exchange();
        self.pending.enqueue(changes)
    }

    /// Ends the wait for a purge. Confirmed or not, this instance has then applied it.
    pub fn finish_purge(&self, ticket: Ticket, changes: &[Change]) -> Confirmation {
        if !self.pending.is_appended(ticket) {
            self.table.change(|tombstones| tombstones.apply_locally(changes));
        }
        self.pending.confirmation(ticket, &self.membership)
    }

    pub fn request_exchange(&mut self) {
        self.schedule.is_due = true;
    }

    pub fn handle_connected(&mut self) {
        self.connection = ConnectionState::New;
        self.request_exchange();
    }

    pub fn handle_disconnected(&mut self, now: Moment) {
        self.fail(now);
        self.connection = ConnectionState::Down;
    }

    /// The driver is about to give up its connection for one to a new primary.
    pub fn handle_primary_moved(&mut self, now: Moment) {
        if self.is_following() {
            self.moving_until = Some(now + self.timing.lease());
        }
    }

    /// Without messages the follower asks more often.
    pub fn handle_subscribed(&mut self, subscribed: bool) {
        // On a change, messages may have been missed, or all of Redis may be gone.
        if std::mem::replace(&mut self.schedule.is_subscribed, subscribed) != subscribed {
            self.request_exchange();
        }
    }

    /// Messages only save time: all that they say can also be read from Redis.
    pub fn handle_message(&mut self, message: &str, now: Moment) {
        match message.split_once(' ') {
            Some(("log", author)) if author != self.id => self.request_exchange(),
            Some(("applied", rest)) => {
                if let Some((member, position)) = rest.split_once(' ') {
                    self.membership.acknowledge(member, record::position(position));
                    self.conclude(now);
                }
            }
            _ => {}
        }
    }

    /// `answer` is `None` if the Sentinel gave none.
    pub fn handle_sentinel(
        &mut self,
        sentinel: usize,
        asked: Moment,
        answer: Option<SentinelAnswer>,
        now: Moment,
    ) {
        if let Some(sentinels) = &mut self.sentinels {
            sentinels.record_answer(sentinel, asked, answer);
            self.conclude(now);
        }
    }

    /// Under Sentinel, the server to connect to. Call it only while disconnected.
    pub fn choose_primary(&mut self) -> Option<HostPort> {
        self.sentinels.as_mut()?.choose()
    }

    pub fn is_primary_replaced(&self) -> bool {
        self.sentinels.as_ref().is_some_and(Sentinels::name_a_new_primary)
    }

    /// Whether the server that is being followed is another process than this one.
    pub fn follows_other_than(&self, server: &ServerInfo) -> bool {
        matches!(&self.connection, ConnectionState::Following { term } if !term.starts_with(&server.run_id))
    }

    /// Draws every conclusion from what is known. All leases and confirmations are made here.
    fn conclude(&mut self, now: Moment) {
        let Some(verified) = self.verified() else { return self.lease.suspend() };
        if let Some(earlier) = self.lease.renew(verified, self.timing.lease(), now) {
            if let (EarlierEntries::Unproven { before }, true) =
                (earlier, SafetyRule::UnprovenEntries.is_on())
            {
                let usable_for = self.timing.unproven_window(self.was_never_replica);
                self.table.change(|tombstones| tombstones.mark_unproven(before, now, usable_for));
            }
            if self.has_been_ready {
                self.events.push_back(FollowerEvent::NewEpoch {
                    memory_kept: matches!(earlier, EarlierEntries::Proven),
                });
            }
        }
        self.membership.note_verified(verified, now);
        self.has_been_ready |= self.membership.complete_list().is_some();
        let skips_check = !SafetyRule::CheckAfterWaiting.is_on()
            && self.pending.oldest_unconfirmed().is_some_and(|append| append.sent <= verified);
        self.pending.confirm(&self.membership, if skips_check { now } else { verified }, now);
    }

    fn verified(&self) -> Option<Moment> {
        let (sent, fenced) = self.fenced?;
        self.sentinels.as_ref().map_or(Some(sent), |sentinels| sentinels.verify(sent, fenced))
    }

    /// The outcome of an exchange under way is unknown.
    fn fail(&mut self, now: Moment) {
        self.abandon_exchange();
        (self.connection, self.last_try) = (ConnectionState::New, Some(now));
        (self.fenced, self.misses_replica) = (None, false);
        self.lease.suspend();
    }

    fn abandon_exchange(&mut self) {
        if let Some(SentExchange { kind: ExchangeKind::Sync { own: Some(own), .. }, .. }) =
            self.in_flight.take()
        {
            self.pending.put_back(own);
        }
    }

    /// Before this, the instance has applied every confirmed purge.
    pub fn lease_until(&self) -> Option<Moment> {
        self.lease.until()
    }

    pub fn health(&self, now: Moment) -> Health {
        let is_slow = |exchange: &SentExchange| {
            self.lease.until().is_some_and(|until| exchange.sent < until)
                && now < exchange.sent + self.timing.lease()
        };
        match self.connection {
            _ if !self.is_following() && self.moving_until > Some(now) => Health::Moving,
            ConnectionState::Down | ConnectionState::New | ConnectionState::Identified { .. } => {
                Health::NoLog
            }
            ConnectionState::Unbacked => Health::SentinelsDisagree,
            _ if self.lease.until().is_some_and(|until| now < until) => Health::Leased,
            _ if self.misses_replica => Health::MissingReplica,
            _ if self.verified() < self.fenced.map(|(sent, _)| sent) => Health::SentinelsDisagree,
            _ if self.in_flight.as_ref().is_some_and(is_slow) => Health::SlowRedis,
            _ => Health::Stalled,
        }
    }

    /// Whether positions in the log mean anything just now. L2 is of no use otherwise.
    pub fn is_following(&self) -> bool {
        matches!(self.connection, ConnectionState::Following { .. })
    }

    /// Whether all that the log held at `asked` has been applied, or the attempt has failed.
    pub fn has_tried_since(&self, asked: Moment) -> bool {
        self.last_try >= Some(asked) || matches!(self.connection, ConnectionState::Down)
    }

    pub fn is_confirmed(&self, ticket: Ticket) -> bool {
        self.pending.is_confirmed(ticket)
    }

    /// Whether a purge is known to this instance alone.
    pub fn has_unsent_purges(&self) -> bool {
        let carries_own = |exchange: &SentExchange| {
            matches!(exchange.kind, ExchangeKind::Sync { own: Some(_), .. })
        };
        self.pending.has_queued() || self.in_flight.as_ref().is_some_and(carries_own)
    }

    /// Whether it has ever been able to confirm a purge.
    pub fn has_been_ready(&self) -> bool {
        self.has_been_ready
    }

    pub fn instances(&self) -> usize {
        self.membership.others() + 1
    }

    pub fn is_subscribed(&self) -> bool {
        self.schedule.is_subscribed
    }

    pub fn refused(&self) -> RefusedCommands {
        self.refused
    }

    #[cfg(test)]
    pub fn required_replicas(&self) -> usize {
        self.fence.required()
    }

    pub fn poll_event(&mut self) -> Option<FollowerEvent> {
        self.events.pop_front()
    }
}
