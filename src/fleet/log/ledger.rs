//! This instance's purges on their way: queued, appended, confirmed. Pure and bounded.

use std::collections::VecDeque;

use serde::Serialize;

use super::roster::Roster;
use crate::clock::Moment;
use crate::purge::{Change, Label, Position};

/// Changes in one log record. The script's read range must cover the heaviest record.
const MAX_RECORD: usize = 8000;

/// Changes queued, and again changes appended but not confirmed. More become "purge all".
const MAX_KEPT: usize = 50_000;

/// Purges are numbered in the order of asking.
pub type Ticket = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Confirmation {
    pub instances: usize,
    pub confirmed: usize,
    /// The counts can agree and this be false: Redis is away, or the member list is too new.
    #[serde(skip)]
    pub complete: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub roster: Roster,
    last_ticket: Ticket,
    queued: Batches,
    /// Kept until confirmed, because a new epoch would lose them.
    appended: Batches,
    confirmed_through: Ticket,
}

/// Purges that travel together.
#[derive(Default)]
pub struct Batch {
    /// The last one. Zero for events from the inbox, for which no one waits.
    ticket: Ticket,
    pub changes: Vec<Change>,
    position: Position,
}

#[derive(Default)]
struct Batches {
    oldest_first: VecDeque<Batch>,
    changes: usize,
}

impl Batches {
    fn push(&mut self, mut batch: Batch) {
        if self.changes + batch.changes.len() > MAX_KEPT {
            batch.ticket = self
                .oldest_first
                .drain(..)
                .map(|batch| batch.ticket)
                .fold(batch.ticket, Ticket::max);
            (self.changes, batch.changes) = (0, vec![Change::Purge(Label::ALL)]);
        }
        self.changes += batch.changes.len();
        self.oldest_first.push_back(batch);
    }

    fn push_front(&mut self, batch: Batch) {
        self.changes += batch.changes.len();
        self.oldest_first.push_front(batch);
    }

    fn pop_if(&mut self, wanted: impl FnOnce(&Batch) -> bool) -> Option<Batch> {
        let batch = self.oldest_first.pop_front_if(|batch| wanted(batch))?;
        self.changes -= batch.changes.len();
        Some(batch)
    }
}

impl Ledger {
    pub fn enqueue(&mut self, changes: &[Change]) -> Ticket {
        // Each piece has a ticket, so that the last is not confirmed before the others.
        for piece in changes.chunks(MAX_RECORD) {
            self.last_ticket += 1;
            self.queued.push(Batch {
                ticket: self.last_ticket,
                changes: piece.to_vec(),
                ..Batch::default()
            });
        }
        self.last_ticket
    }

    pub fn has_queued(&self) -> bool {
        self.queued.changes > 0
    }

    pub fn awaits_others(&self) -> bool {
        self.appended.changes > 0
    }

    /// As many queued purges as fit one record: concurrent writes share a round trip.
    pub fn next_record(&mut self) -> Option<Batch> {
        let mut record = self.queued.pop_if(|_| true)?;
        while let Some(batch) =
            self.queued.pop_if(|batch| record.changes.len() + batch.changes.len() <= MAX_RECORD)
        {
            record.ticket = record.ticket.max(batch.ticket);
            record.changes.extend(batch.changes);
        }
        Some(record)
    }

    /// Its outcome is unknown. Appending a purge twice does no harm.
    pub fn put_back(&mut self, record: Batch) {
        self.queued.push_front(record);
    }

    /// The record is in the log at `position`, and this instance has applied it.
    pub fn note_appended(&mut self, record: Batch, position: Position) {
        self.appended.push(Batch { position, ..record });
    }

    pub fn note_moved_from_inbox(&mut self, changes: &[Change], position: Position) {
        if !changes.is_empty() {
            self.appended.push(Batch { ticket: 0, changes: changes.to_vec(), position });
        }
    }

    /// The log that held them is gone.
    pub fn requeue_unconfirmed(&mut self) {
        for batch in std::mem::take(&mut self.appended).oldest_first.into_iter().rev() {
            self.queued.push_front(batch);
        }
    }

    pub fn drop_confirmed(&mut self, now: Moment) {
        while let Some(batch) =
            self.appended.pop_if(|batch| self.roster.confirms(batch.position, now))
        {
            self.confirmed_through = self.confirmed_through.max(batch.ticket);
        }
    }

    pub fn is_confirmed(&self, ticket: Ticket) -> bool {
        ticket <= self.confirmed_through
    }

    /// Also says whether this instance has read the purge back from the log.
    pub fn progress(&self, ticket: Ticket) -> (Confirmation, bool) {
        let (instances, complete) = (self.roster.others() + 1, self.is_confirmed(ticket));
        let batch = self.appended.oldest_first.iter().find(|batch| batch.ticket >= ticket);
        let confirmed = match batch {
            _ if complete => instances,
            Some(batch) => self.roster.count_at(batch.position) + 1,
            None => 1,
        };
        (Confirmation { instances, confirmed, complete }, complete || batch.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn purge(number: usize) -> [Change; 1] {
        [Change::Purge(Label::tag(&number.to_string()))]
    }

    #[test]
    fn waiting_purges_share_a_record() {
        let mut ledger = Ledger::default();
        let tickets = [1, 2, 3].map(|number| ledger.enqueue(&purge(number)));
        let record = ledger.next_record().unwrap();
        assert_eq!((record.changes.len(), record.ticket), (3, tickets[2]));
    }

    #[test]
    fn a_full_queue_becomes_purge_all() {
        let mut ledger = Ledger::default();
        for number in 0..=MAX_KEPT {
            ledger.enqueue(&purge(number));
        }
        assert_eq!(ledger.next_record().unwrap().changes, [Change::Purge(Label::ALL)]);
        assert!(!ledger.has_queued());
    }
}
