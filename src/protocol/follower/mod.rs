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
    /// Until this time, having no connection counts as a failover and not as an outage.
    moving_until: Option<Moment>,
    in_flight: Option<SentExchange>,
    schedule: ExchangeSchedule,
    /// Counts exchanges.
    beat: u64,
    /// The server has said that it does not know the script.
    needs_script: bool,
    fence: Fence,
    sentinels: Option<Sentinels>,
    /// The last exchange that read the whole log and passed the fence, and when it was sent.
    /// A new connection or epoch clears it.
    fenced: Option<(Moment, Fenced)>,
    /// An exchange after that one has failed the fence.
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
    /// The next exchange asks the server who it is. A failure also leads here, so that an instance
    /// whose replies come too late stops renewing a lease that others would have to wait out.
    New,
    /// The Sentinels do not name this server yet. Starting an epoch on it now could store entries
    /// that are older than purges which the true primary has yet to confirm.
    Unbacked,
    /// The server has said who it is, and the script has not run yet.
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
    /// The lease ran out while this process was paused. One exchange will probably renew it.
    Stalled,
    SlowRedis,
    /// It is connecting to a new primary.
    Moving,
    /// Redis cannot be reached, or refuses the script.
    NoLog,
    MissingReplica,
    SentinelsDisagree,
}

/// What the follower tells its driver.
#[derive(Debug)]
pub enum FollowerEvent {
    NewEpoch {
        memory_kept: bool,
    },
    /// The table has a gap, which the driver is to close.
    MissedRecords,
    /// The driver is to store the table's summary, for instances that miss records.
    SummaryDue,
    InboxApplied,
    InboxMalformed {
        id: String,
        problem: String,
    },
}

impl Health {
    /// True if no purge can be confirmed just now.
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
        if self.schedule.is_subscribed != subscribed {
            self.schedule.is_subscribed = subscribed;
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

    /// True if this instance follows a Redis process other than `server`.
    pub fn follows_other_than(&self, server: &ServerInfo) -> bool {
        match &self.connection {
            ConnectionState::Following { term } => !term.starts_with(&server.run_id),
            _ => false,
        }
    }

    /// Renews the read lease and confirms purges. No other code does either.
    fn conclude(&mut self, now: Moment) {
        let Some(verified) = self.verified() else {
            self.lease.suspend();
            return;
        };
        if let Some(earlier) = self.lease.renew(verified, self.timing.lease(), now) {
            if let EarlierEntries::Unproven { before } = earlier
                && SafetyRule::UnprovenEntries.is_on()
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
        match &self.sentinels {
            Some(sentinels) => sentinels.verify(sent, fenced),
            None => Some(sent),
        }
    }

    /// Starts over after an error. The exchange in flight may or may not have run.
    fn fail(&mut self, now: Moment) {
        self.abandon_exchange();
        self.connection = ConnectionState::New;
        self.last_try = Some(now);
        self.fenced = None;
        self.misses_replica = false;
        self.lease.suspend();
    }

    fn abandon_exchange(&mut self) {
        if let Some(exchange) = self.in_flight.take()
            && let ExchangeKind::Sync { own: Some(own), .. } = exchange.kind
        {
            self.pending.put_back(own);
        }
    }

    /// Until this time, the instance is sure to have applied every confirmed purge.
    pub fn lease_until(&self) -> Option<Moment> {
        self.lease.until()
    }

    pub fn health(&self, now: Moment) -> Health {
        match self.connection {
            ConnectionState::Following { .. } => self.health_while_following(now),
            _ if self.moving_until.is_some_and(|until| now < until) => Health::Moving,
            ConnectionState::Unbacked => Health::SentinelsDisagree,
            ConnectionState::Down | ConnectionState::New | ConnectionState::Identified { .. } => {
                Health::NoLog
            }
        }
    }

    fn health_while_following(&self, now: Moment) -> Health {
        let lease_until = self.lease.until();
        let last_fenced = self.fenced.map(|(sent, _)| sent);
        // It was sent in time to renew the lease, and its reply could still do so.
        let is_slow = |exchange: &SentExchange| {
            lease_until.is_some_and(|until| exchange.sent < until)
                && now < exchange.sent + self.timing.lease()
        };
        if lease_until.is_some_and(|until| now < until) {
            Health::Leased
        } else if self.misses_replica {
            Health::MissingReplica
        } else if self.verified() < last_fenced {
            Health::SentinelsDisagree
        } else if self.in_flight.as_ref().is_some_and(is_slow) {
            Health::SlowRedis
        } else {
            Health::Stalled
        }
    }

    /// True while this instance reads the log. Without it, entries in L2 cannot be checked.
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
