//! This instance's purges on their way: queued, appended, confirmed.

use std::collections::{HashSet, VecDeque};

use serde::Serialize;

use super::membership::{Append, Membership};
use crate::clock::Moment;
use crate::purge::{Change, Label};

/// The most changes in one log record. The script's read range must cover the heaviest record.
const MAX_RECORD: usize = 8000;

/// The most changes that are kept at each of the three stages. More become "purge all".
const MAX_KEPT: usize = 50_000;

/// Purges are numbered in the order of asking.
pub type Ticket = u64;

/// Whether every instance has applied a purge or lost its read lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Confirmation {
    /// A member whose lease was waited out is in neither count.
    pub instances: usize,
    pub confirmed: usize,
    /// Can be false even if the counts agree: Redis may be away, or the member list too new.
    #[serde(skip)]
    pub complete: bool,
}

#[derive(Default)]
pub struct PendingPurges {
    last_ticket: Ticket,
    queued: Batches,
    appended: Batches,
    confirmed_through: Ticket,
    /// The last record that was confirmed.
    last_confirmed: Append,
    /// Confirmed changes with their times, in case another epoch turns out to have begun earlier.
    history: VecDeque<(Moment, Change)>,
    /// When the last change that was dropped from `history` had been confirmed.
    forgotten_until: Option<Moment>,
}

/// Purges that travel together.
#[derive(Default)]
pub struct Batch {
    /// The highest ticket among them. Zero if no one waits for them.
    ticket: Ticket,
    pub changes: Vec<Change>,
    append: Append,
}

#[derive(Default)]
struct Batches {
    oldest_first: VecDeque<Batch>,
    changes: usize,
}

impl Batches {
    fn push(&mut self, mut batch: Batch) {
        if self.changes + batch.changes.len() > MAX_KEPT {
            for dropped in self.oldest_first.drain(..) {
                batch.ticket = batch.ticket.max(dropped.ticket);
            }
            self.changes = 0;
            batch.changes = vec![Change::Purge(Label::ALL)];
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

impl PendingPurges {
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

    pub fn oldest_unconfirmed(&self) -> Option<Append> {
        self.appended.oldest_first.front().map(|batch| batch.append)
    }

    pub fn last_confirmed(&self) -> Append {
        self.last_confirmed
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
        let mut seen = HashSet::new();
        record.changes.retain(|change| seen.insert(*change));
        Some(record)
    }

    /// For a record that may not have reached the log. Appending a purge twice does no harm.
    pub fn put_back(&mut self, record: Batch) {
        self.queued.push_front(record);
    }

    /// The record is in the log, and this instance has applied it.
    pub fn note_appended(&mut self, record: Batch, append: Append) {
        self.appended.push(Batch { append, ..record });
    }

    pub fn note_moved_from_inbox(&mut self, changes: &[Change], append: Append) {
        if !changes.is_empty() {
            self.appended.push(Batch { ticket: 0, changes: changes.to_vec(), append });
        }
    }

    /// Queues again what a new epoch's log may lack: all that is unconfirmed, and all that was
    /// confirmed since the epoch `began`.
    pub fn requeue_for_epoch(&mut self, began: Moment) {
        let recent = self.history.partition_point(|(confirmed, _)| *confirmed < began);
        let mut lost: Vec<_> = self.history.drain(recent..).map(|(_, change)| change).collect();
        if self.forgotten_until.take_if(|forgotten| *forgotten >= began).is_some() {
            lost = vec![Change::Purge(Label::ALL)];
        }
        for batch in std::mem::take(&mut self.appended).oldest_first.into_iter().rev() {
            self.queued.push_front(batch);
        }
        for piece in lost.chunks(MAX_RECORD) {
            self.queued.push_front(Batch { changes: piece.to_vec(), ..Batch::default() });
        }
    }

    /// Confirms the records that were safe by `verified`, when the primary was last checked.
    pub fn confirm(&mut self, membership: &Membership, verified: Moment, now: Moment) {
        let is_safe =
            |batch: &Batch| membership.safe_from(batch.append).is_some_and(|from| from <= verified);
        while let Some(batch) = self.appended.pop_if(is_safe) {
            self.confirmed_through = self.confirmed_through.max(batch.ticket);
            self.last_confirmed = batch.append;
            for change in batch.changes {
                if self.history.len() == MAX_KEPT {
                    self.forgotten_until = self.history.pop_front().map(|(confirmed, _)| confirmed);
                }
                self.history.push_back((now, change));
            }
        }
    }

    pub fn is_confirmed(&self, ticket: Ticket) -> bool {
        ticket <= self.confirmed_through
    }

    /// Whether this instance has applied the purge as a record of the log.
    pub fn is_appended(&self, ticket: Ticket) -> bool {
        self.is_confirmed(ticket) || self.append_of(ticket).is_some()
    }

    pub fn confirmation(&self, ticket: Ticket, membership: &Membership) -> Confirmation {
        let complete = self.is_confirmed(ticket);
        let append = if complete { Some(self.last_confirmed) } else { self.append_of(ticket) };
        let confirmed = append.map_or(0, |append| membership.count_at(append.position)) + 1;
        let instances = if complete { confirmed } else { membership.others() + 1 };
        Confirmation { instances, confirmed, complete }
    }

    fn append_of(&self, ticket: Ticket) -> Option<Append> {
        let batch = self.appended.oldest_first.iter().find(|batch| batch.ticket >= ticket)?;
        Some(batch.append)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn purge(number: usize) -> [Change; 1] {
        [Change::Purge(Label::tag(&number.to_string()))]
    }

    fn at(seconds: usize) -> Moment {
        Moment::default() + Duration::from_secs(seconds as u64)
    }

    /// Purge number N was confirmed at second N.
    fn having_confirmed(purges: usize) -> PendingPurges {
        let mut pending = PendingPurges::default();
        let mut alone = Membership::default();
        alone.note_list("list".into(), true);
        for number in 0..purges {
            let ticket = pending.enqueue(&purge(number));
            let record = pending.next_record().unwrap();
            pending.note_appended(record, Append::default());
            pending.confirm(&alone, at(number), at(number));
            assert!(pending.is_confirmed(ticket));
        }
        pending
    }

    #[test]
    fn waiting_purges_share_a_record() {
        let mut pending = PendingPurges::default();
        let tickets = [1, 2, 3].map(|number| pending.enqueue(&purge(number)));
        let record = pending.next_record().unwrap();
        assert_eq!((record.changes.len(), record.ticket), (3, tickets[2]));
    }

    #[test]
    fn a_full_queue_becomes_purge_all() {
        let mut pending = PendingPurges::default();
        for number in 0..=MAX_KEPT {
            pending.enqueue(&purge(number));
        }
        assert_eq!(pending.next_record().unwrap().changes, [Change::Purge(Label::ALL)]);
        assert!(!pending.has_queued());
    }

    #[test]
    fn what_was_confirmed_since_an_epoch_began_is_queued_again() {
        let mut pending = having_confirmed(5);
        pending.requeue_for_epoch(at(3));
        assert_eq!(pending.next_record().unwrap().changes, [purge(3), purge(4)].concat());
        pending.requeue_for_epoch(at(9));
        assert!(!pending.has_queued());
    }

    #[test]
    fn everything_is_purged_if_some_of_that_is_forgotten() {
        let mut pending = having_confirmed(MAX_KEPT + 2);
        pending.requeue_for_epoch(at(1));
        assert_eq!(pending.next_record().unwrap().changes, [Change::Purge(Label::ALL)]);
    }
}
