//! The one task that exchanges with the log: it appends, reads, applies and acknowledges.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::{info, warn};

use super::ledger::{Batch, Ledger};
use super::record::{self, Content, Record};
use super::{Exchange, Log};
use crate::clock::{Moment, millis};
use crate::fleet::link::{Lane, LinkError};
use crate::fleet::scripts;
use crate::purge::{Position, Table};

/// While a purge is unconfirmed, how often the members' positions are read, in case a message was lost.
const CONFIRMATION_POLL: Duration = Duration::from_millis(50);

pub struct Follower {
    log: Arc<Log>,
    roster_version: String,
    roster_read: Moment,
    /// Authors of records that have been applied here and not yet acknowledged.
    owed: HashSet<String>,
    /// When the last exchange that reached the end of the log was sent.
    last_complete: Option<Moment>,
    last_reply: Moment,
}

/// What the script returns.
struct Report {
    epoch: u64,
    /// Records up to here may have been trimmed.
    floor: u64,
    head: u64,
    /// Where our own record went.
    appended: u64,
    inbox_has_more: bool,
    records: Vec<Record>,
    list: String,
    list_age: Duration,
    roster_version: String,
    /// Empty if the caller's copy is current.
    members: Vec<(String, String)>,
}

impl Follower {
    pub fn new(log: Arc<Log>) -> Self {
        let (roster_version, roster_read, owed, last_complete, last_reply) = Default::default();
        Self { log, roster_version, roster_read, owed, last_complete, last_reply }
    }

    pub async fn run(mut self) {
        let log = self.log.clone();
        loop {
            let sent = Moment::now();
            let mut own = None;
            log.ledger.send_if_modified(|ledger| {
                own = ledger.next_record();
                false
            });
            match self.exchange(own.as_ref(), sent).await {
                Ok(report) => {
                    if self.absorb(report, own, sent) {
                        continue;
                    }
                    let pause = if log.ledger.borrow().awaits_others() {
                        CONFIRMATION_POLL
                    } else {
                        log.heartbeat
                    };
                    timeout((sent + pause).since(Moment::now()), log.poke.notified()).await.ok();
                }
                Err(_) => {
                    log.ledger
                        .send_modify(|ledger| own.into_iter().for_each(|own| ledger.put_back(own)));
                    log.last_exchange.send_replace(Exchange {
                        sent,
                        ended: Moment::now(),
                        succeeded: false,
                    });
                    tokio::select! {
                        _ = timeout(log.heartbeat, log.poke.notified()) => {}
                        () = log.link.reconnected() => {}
                    }
                }
            }
        }
    }

    async fn exchange(&mut self, own: Option<&Batch>, now: Moment) -> Result<Report, LinkError> {
        let log = &self.log;
        if log.ledger.borrow().awaits_others() && now.since(self.roster_read) >= CONFIRMATION_POLL {
            self.roster_version.clear();
        }
        let applied = log.table.birth().position;
        let record = own.map(|own| record::encode(&own.changes)).unwrap_or_default();
        let reply = log.link.run(Lane::Control, &scripts::SYNC, &log.names.log, |call| {
            call.arg(&log.names.instance).arg(applied.epoch).arg(applied.counter);
            call.arg(millis(log.member_ttl)).arg(Table::CAPACITY).arg(fastrand::u64(1..));
            call.arg(&self.roster_version).arg(&record).arg(own.map_or(0, |own| own.changes.len()));
            call.arg(&log.names.channels).arg(&self.owed)
        });
        let (
            epoch,
            floor,
            head,
            appended,
            inbox_has_more,
            records,
            list,
            list_age,
            roster_version,
            members,
        ) = reply.await?;
        let (records, routes): (Vec<redis::Value>, _) = (records, log.routes.load());
        let read =
            |record| Record::read(redis::from_redis_value(record).ok()?, &routes.query_filters);
        let records = records.into_iter().filter_map(read).collect();
        let list_age = Duration::from_millis(list_age);
        self.owed.clear();
        Ok(Report {
            epoch,
            floor,
            head,
            appended,
            inbox_has_more,
            records,
            list,
            list_age,
            roster_version,
            members,
        })
    }

    /// Returns whether another exchange is due at once.
    fn absorb(&mut self, mut report: Report, own: Option<Batch>, sent: Moment) -> bool {
        let (log, now) = (self.log.clone(), Moment::now());
        let new_epoch = self.apply(&report, now);
        let at_head = log.table.birth().position.counter >= report.head;

        log.ledger.send_modify(|ledger| {
            let had_unconfirmed = ledger.awaits_others();
            let here = |counter| Position { epoch: report.epoch, counter };
            if let Some(own) = own {
                if !at_head {
                    log.table.change(|marks| marks.apply_locally(&own.changes));
                }
                ledger.note_appended(own, here(report.appended));
            }
            // Our newest record goes again with the lost ones, so that tickets confirm in order.
            if new_epoch && had_unconfirmed {
                ledger.requeue_unconfirmed();
            }
            for record in report.records.iter().filter(|record| record.author == log.names.instance)
            {
                self.note_event(ledger, record, here(record.counter));
            }
            self.update_roster(ledger, &mut report, now);
            ledger.drop_confirmed(now);
        });
        self.last_reply = now;

        if at_head {
            self.last_complete = Some(sent);
            log.in_step_until.set(sent + log.trust_period());
            log.last_exchange.send_replace(Exchange { sent, ended: now, succeeded: true });
        }
        !at_head
            || report.inbox_has_more
            || !self.owed.is_empty()
            || log.ledger.borrow().has_queued()
    }

    /// Returns whether a new epoch has begun.
    fn apply(&mut self, report: &Report, now: Moment) -> bool {
        let log = &self.log;
        let earlier = log.table.birth().position.epoch;
        // Others remember a member from when they last saw the list, which may be a little earlier.
        let never_lapsed =
            self.last_complete.is_some_and(|sent| now + log.trust_period() < sent + log.member_ttl);
        if earlier != report.epoch && earlier != 0 {
            info!(
                memory_kept = never_lapsed,
                "Redis has a new purge log; entries stored there before are dropped"
            );
        }
        log.table.change(|marks| {
            if earlier != report.epoch {
                marks.begin_epoch(report.epoch, never_lapsed);
            }
            marks.skip_to(report.floor);
            for record in &report.records {
                marks.apply(record.counter, record.changes());
            }
            // Someone has cut records out of the log.
            if report.records.is_empty() {
                marks.skip_to(report.head);
            }
        });
        let authors = report.records.iter().map(|record| &record.author);
        self.owed.extend(authors.filter(|author| **author != log.names.instance).cloned());
        earlier != report.epoch
    }

    /// Every instance reads an event from the inbox. The one that moved it answers for it.
    fn note_event(&self, ledger: &mut Ledger, record: &Record, position: Position) {
        match &record.content {
            Content::Changes(_) => {}
            Content::Event { changes: Ok(changes), .. } => {
                self.log.metrics.inbox_applied.inc();
                ledger.note_moved_from_inbox(changes, position);
            }
            Content::Event { id, changes: Err(problem) } => {
                self.log.metrics.inbox_malformed.inc();
                warn!(id, problem, "passing over a malformed invalidation event");
            }
        }
    }

    fn update_roster(&mut self, ledger: &mut Ledger, report: &mut Report, now: Moment) {
        if !report.members.is_empty() {
            let others = report.members.drain(..).filter(|(id, _)| *id != self.log.names.instance);
            let others = others.map(|(id, position)| (id, record::position(&position))).collect();
            let settled = now - report.list_age + self.log.trust_period();
            ledger.roster.update(
                report.list.clone(),
                settled,
                others,
                self.last_reply + self.log.member_ttl,
            );
            (self.roster_version, self.roster_read) = (report.roster_version.clone(), now);
        }
        ledger.roster.forget_lapsed(now);
    }
}
