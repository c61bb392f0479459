//! When the next exchange is due, and what goes into it.

use std::time::Duration;

use redis::Pipeline;

use super::{ConnectionState, ExchangeKind, Follower, SentExchange};
use crate::clock::Moment;
use crate::config::RouteTable;
use crate::protocol::MemberDetails;
use crate::protocol::exchange::{FenceRequest, PrimaryInfo, SyncRequest};

/// How long a purge waits for messages before the members' positions are read.
const FIRST_POLL: Duration = Duration::from_millis(10);

/// How often the log is read by an instance that gets no messages.
const UNSUBSCRIBED_POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct ExchangeSchedule {
    pub is_due: bool,
    pub is_fence_due: bool,
    pub is_subscribed: bool,
    last_sent: Moment,
    last_fence_sent: Moment,
}

pub struct Transmit {
    pub pipeline: Pipeline,
    pub timeout: Duration,
    /// The exchange will count only once the Sentinels have been asked again.
    pub ask_sentinels: bool,
}

impl Follower {
    /// When to call `poll_transmit`, if nothing else happens first.
    pub fn poll_timeout(&self) -> Option<Moment> {
        let ExchangeSchedule { is_due, is_fence_due, is_subscribed, last_sent, last_fence_sent } =
            self.schedule;
        if matches!(self.connection, ConnectionState::Down) || self.in_flight.is_some() {
            return None;
        }
        let heartbeat = self.timing.heartbeat();
        if is_due {
            return Some(last_sent);
        }
        if matches!(self.connection, ConnectionState::New | ConnectionState::Unbacked) {
            return Some(last_sent + heartbeat / 2);
        }
        if is_fence_due {
            return Some(last_sent);
        }
        // A waiting purge polls in case an acknowledgement was lost. The pause doubles each time.
        let poll = match self.pending.oldest_unconfirmed() {
            Some(append) if self.membership.complete_list().is_some() => {
                let waited = last_sent.since(append.sent);
                Some(last_sent + waited.max(FIRST_POLL).min(heartbeat / 2))
            }
            _ => None,
        };
        let times = [
            Some(last_fence_sent + heartbeat),
            (!is_subscribed).then(|| last_sent + UNSUBSCRIBED_POLL),
            self.awaited().filter(|awaited| *awaited > last_fence_sent),
            poll,
        ];
        times.into_iter().flatten().min()
    }

    /// The time that `verified` must reach for a new member list, or for the oldest purge.
    fn awaited(&self) -> Option<Moment> {
        let oldest = || self.membership.safe_from(self.pending.oldest_unconfirmed()?);
        self.membership.completes_at().or_else(oldest)
    }

    /// The next exchange, if it is due. Its replies go to `handle_reply`.
    pub fn poll_transmit(&mut self, now: Moment, routes: &RouteTable) -> Option<Transmit> {
        if now < self.poll_timeout()? {
            return None;
        }
        self.schedule.is_due = false;
        self.schedule.last_sent = now;
        let (pipeline, kind) = match &self.connection {
            ConnectionState::Identified { term } | ConnectionState::Following { term } => {
                self.sync(&term.clone(), now, routes)
            }
            _ => (PrimaryInfo::request(), ExchangeKind::PrimaryInfo),
        };
        let fence = match kind {
            ExchangeKind::Sync { fence, .. } => fence,
            ExchangeKind::PrimaryInfo => None,
        };
        self.in_flight = Some(SentExchange { sent: now, kind });
        Some(Transmit {
            pipeline,
            timeout: self.timing.exchange_timeout(fence.is_some_and(FenceRequest::waits)),
            ask_sentinels: fence.is_some() && self.needs_sentinels(now),
        })
    }

    /// True if the Sentinels' last answers would not verify an exchange that is sent now.
    fn needs_sentinels(&self, now: Moment) -> bool {
        let Some(sentinels) = &self.sentinels else { return false };
        let Some((_, fenced)) = self.fenced else { return false };
        sentinels.verify(now, fenced) != Some(now)
    }

    fn begin_fence(&mut self, now: Moment) -> FenceRequest {
        self.schedule.is_fence_due = false;
        self.schedule.last_fence_sent = now;
        FenceRequest {
            refused: self.refused,
            acknowledgements: self.fence.acknowledgements_wanted(now),
            timeout: self.timing.replica_timeout(),
        }
    }

    fn sync(&mut self, term: &str, now: Moment, routes: &RouteTable) -> (Pipeline, ExchangeKind) {
        let own = self.pending.next_record();
        let fence =
            if own.is_some() || self.wants_fence(now) { Some(self.begin_fence(now)) } else { None };
        self.beat += 1;
        let mut lapsed = String::new();
        if let Some(verified) = self.verified() {
            for (id, renewal) in self.membership.lapsed(verified) {
                lapsed.extend([id, " ", renewal, " "]);
            }
        }
        let request = SyncRequest {
            names: &self.names,
            id: &self.id,
            details: MemberDetails {
                beat: self.beat,
                lease: self.timing.lease(),
                version: env!("CARGO_PKG_VERSION").into(),
                config: routes.config_digest.clone(),
            },
            member_ttl: self.timing.member_ttl,
            capacity: self.table.capacity,
            spare_id: self.rng.u64(1..),
            term,
            first_run: self.needs_script,
            applied: self.table.checkpoint().position,
            changes: own.as_ref().map_or(&[], |own| &own.changes),
            authors: self.owed.iter().flat_map(|author| [author, " "]).collect(),
            known_members_version: if self.wants_members(now, own.is_some()) {
                ""
            } else {
                &self.members_version
            },
            complete_list: self.membership.complete_list().unwrap_or_default(),
            lapsed,
            replicas: self.fence.to_words(),
            fence,
        };
        (request.pipeline(), ExchangeKind::Sync { own, fence })
    }

    /// Between heartbeats, an exchange that only reads and acknowledges skips the fence. That makes
    /// purges faster.
    fn wants_fence(&self, now: Moment) -> bool {
        self.schedule.is_fence_due
            || self.schedule.last_fence_sent + self.timing.heartbeat() <= now
            || self.awaited().is_some_and(|awaited| awaited <= now)
    }

    /// The list grows with the fleet, so it is read only where it can shorten a wait.
    fn wants_members(&self, now: Moment, appends: bool) -> bool {
        let members = &self.membership;
        let age = now.since(members.last_read());
        let is_overdue = |sent: Moment| sent + FIRST_POLL <= now && age >= FIRST_POLL;
        let one_is_behind =
            || members.count_at(self.pending.last_confirmed().position) < members.others();
        age >= self.timing.heartbeat()
            || self.pending.oldest_unconfirmed().is_some_and(|append| is_overdue(append.sent))
            || (appends && one_is_behind())
    }
}
