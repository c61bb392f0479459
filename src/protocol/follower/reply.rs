//! How the follower handles Redis's replies.

use redis::{RedisResult, Value};

use super::{ConnectionState, ExchangeKind, Follower, FollowerEvent, SentExchange};
use crate::clock::Moment;
use crate::config::RouteTable;
use crate::protocol::exchange::{FenceReply, LogReply, MembersReply, PrimaryInfo, SyncReply};
use crate::protocol::fence::Fenced;
use crate::protocol::membership::Append;
use crate::protocol::pending::Batch;
use crate::protocol::record::RecordContent;
use crate::protocol::rule::SafetyRule;
use crate::purge::LogPosition;

/// So many summaries are stored while the log turns over once, so that one always reaches its start.
const SUMMARIES_PER_LOG: usize = 3;

impl Follower {
    /// Takes the replies to the last `Transmit`. After an error the driver may give the connection up.
    pub fn handle_reply(
        &mut self,
        replies: RedisResult<Vec<Value>>,
        now: Moment,
        routes: &RouteTable,
    ) -> RedisResult<()> {
        let result = match self.in_flight {
            None => return Ok(()),
            Some(SentExchange { kind: ExchangeKind::PrimaryInfo, .. }) => replies
                .and_then(PrimaryInfo::parse)
                .map(|handshake| self.finish_handshake(handshake, now)),
            Some(SentExchange { kind: ExchangeKind::Sync { fence, .. }, sent }) => replies
                .and_then(|replies| SyncReply::parse(replies, fence, routes))
                .map(|reply| self.handle_sync(reply, sent, now)),
        };
        match &result {
            Err(error) if error.code() == Some("NOSCRIPT") && !self.needs_script => {
                self.abandon_exchange();
                self.needs_script = true;
                self.schedule.is_fence_due = true;
                return Ok(());
            }
            Err(error) => {
                if error.code() == Some("MOVED") {
                    self.handle_primary_moved(now);
                }
                self.fail(now);
            }
            Ok(()) => {}
        }
        result
    }

    fn finish_handshake(&mut self, handshake: PrimaryInfo, now: Moment) {
        self.in_flight = None;
        self.refused = handshake.refused;
        self.was_never_replica = handshake.was_never_replica;
        self.fence.note_connected(&handshake.replicas);
        // Sentinels remember the replicas themselves.
        if handshake.was_never_replica
            && self.sentinels.is_none()
            && SafetyRule::RestartKeepsFence.is_on()
        {
            self.fence.note_restarted(&handshake.term, handshake.own_address.as_deref());
        }
        let at_best = Fenced { acknowledged: handshake.replicas.len(), some_excused: false };
        let is_backed = self
            .sentinels
            .as_ref()
            .is_none_or(|sentinels| sentinels.verify(now, at_best).is_some());
        if is_backed {
            self.connection = ConnectionState::Identified { term: handshake.term };
            self.schedule.is_fence_due = true;
        } else {
            self.connection = ConnectionState::Unbacked;
            self.last_try = Some(now);
        }
    }

    fn handle_sync(&mut self, reply: SyncReply, sent: Moment, now: Moment) {
        let Some(exchange) = self.in_flight.take() else { return };
        let ExchangeKind::Sync { own, fence: request } = exchange.kind else { return };
        self.needs_script = false;
        if let ConnectionState::Identified { term } = &mut self.connection {
            self.connection = ConnectionState::Following { term: std::mem::take(term) };
        }
        let is_new_epoch = self.apply(&reply.log);
        let at_head = self.table.checkpoint().position.counter >= reply.log.head;
        self.note_appended(own, &reply.log, at_head, sent, now);
        if is_new_epoch && SafetyRule::AppendAgain.is_on() {
            self.pending.requeue_for_epoch(sent - reply.members.age);
        }
        self.note_members(reply.members, sent, now);

        self.fence.adopt(reply.term, reply.stored_replicas);
        let awaited = request.map_or(0, |request| request.acknowledgements);
        let is_conclusive = match reply.fence {
            Some(fence) => self.check_fence(fence, awaited, at_head, sent, now),
            None => true,
        };
        self.schedule.is_fence_due |= !is_conclusive || (is_new_epoch && request.is_none());
        self.schedule.is_due |= !at_head
            || reply.log.inbox_has_more
            || !self.owed.is_empty()
            || self.pending.has_queued();
        if at_head && !self.schedule.is_fence_due {
            self.last_try = Some(sent);
        }
        self.conclude(now);
    }

    /// Returns whether a new epoch has begun.
    fn apply(&mut self, log: &LogReply) -> bool {
        let is_new_epoch = self.table.checkpoint().position.epoch != log.epoch;
        let step = self.table.capacity.div_ceil(SUMMARIES_PER_LOG) as u64;
        let mut is_summary_due = false;
        self.table.change(|tombstones| {
            if is_new_epoch {
                tombstones.begin_epoch(log.epoch);
                self.lease.begin_epoch(tombstones.checkpoint().sequence);
                self.fenced = None;
            }
            tombstones.skip_to(log.floor);
            for record in &log.records {
                // It falls to the author of the record that passes a step, so that only one does it.
                let before = tombstones.checkpoint().position.counter;
                is_summary_due |= record.author == self.id && record.counter / step > before / step;
                tombstones.apply(record.counter, record.changes());
            }
            // Someone has cut records out of the log.
            if log.records.is_empty() {
                tombstones.skip_to(log.head);
            }
        });
        if self.table.has_gap() {
            self.events.push_back(FollowerEvent::MissedRecords);
        }
        if is_summary_due {
            self.events.push_back(FollowerEvent::SummaryDue);
        }
        let authors = log.records.iter().map(|record| &record.author);
        self.owed = authors.filter(|author| **author != self.id).cloned().collect();
        is_new_epoch
    }

    fn note_appended(
        &mut self,
        own: Option<Batch>,
        log: &LogReply,
        at_head: bool,
        sent: Moment,
        answered: Moment,
    ) {
        let append = |counter| Append {
            position: LogPosition { epoch: log.epoch, counter },
            sent,
            answered,
        };
        if let Some(own) = own {
            if !at_head {
                self.table.change(|tombstones| tombstones.apply_locally(&own.changes));
            }
            self.pending.note_appended(own, append(log.appended));
        }
        // Every instance reads an event from the inbox. Only the one that moved it to the log
        // reports it, and appends it again if the log is lost.
        for record in log.records.iter().filter(|record| record.author == self.id) {
            match &record.content {
                RecordContent::Changes(_) => {}
                RecordContent::Event { changes: Ok(changes), .. } => {
                    self.events.push_back(FollowerEvent::InboxApplied);
                    self.pending.note_moved_from_inbox(changes, append(record.counter));
                }
                RecordContent::Event { id, changes: Err(problem) } => {
                    self.events.push_back(FollowerEvent::InboxMalformed {
                        id: id.clone(),
                        problem: problem.clone(),
                    });
                }
            }
        }
    }

    fn note_members(&mut self, members: MembersReply, sent: Moment, now: Moment) {
        let MembersReply { list, is_complete, members_version, listed, .. } = members;
        self.membership.note_list(list, is_complete);
        if !listed.is_empty() {
            let others = listed.into_iter().filter(|member| member.id != self.id);
            self.membership.replace(others, sent, now);
            self.members_version = members_version;
        }
    }

    /// Returns `false` if the result is inconclusive, so that another exchange must follow at once.
    fn check_fence(
        &mut self,
        reply: FenceReply,
        awaited: usize,
        at_head: bool,
        sent: Moment,
        now: Moment,
    ) -> bool {
        // The server was demoted and promoted again, and the script has not been told.
        if let ConnectionState::Following { term } = &mut self.connection
            && let Some(current) = reply.term
            && *term != current
        {
            *term = current;
            return false;
        }
        let FenceReply { listed, acknowledgements, .. } = reply;
        match self.fence.check(&listed, acknowledgements, sent, now, self.timing.member_ttl) {
            Some(fenced) if at_head => {
                let since = if SafetyRule::LeaseFromSending.is_on() { sent } else { now };
                self.fenced = Some((since, fenced));
                self.misses_replica = false;
                true
            }
            Some(_) => false,
            // We have only just learnt of a replica, and did not wait for it.
            None if self.fence.required() > awaited && !self.refused.wait => false,
            None => {
                self.misses_replica = true;
                true
            }
        }
    }
}
