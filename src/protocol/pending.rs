//! This instance's purges on their way: queued, appended, confirmed. Each stage holds a change once,
//! however often it is repeated.

use std::collections::VecDeque;

use hashlink::LinkedHashMap;
use serde::Serialize;

use super::membership::{Append, Membership};
use crate::clock::Moment;
use crate::purge::{Change, Label};

/// The most changes in one log record. The script's read range must cover the heaviest record.
const MAX_RECORD: usize = 8000;

/// The most different changes that are kept at each of the three stages. More become "purge all".
const MAX_KEPT: usize = 50_000;

const PURGE_ALL: Change = Change::Purge(Label::ALL);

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

/// For a change that no one waits for, or that is sent again ahead of the others.
const NO_TICKET: Ticket = 0;

#[derive(Default)]
pub struct PendingPurges {
    last_ticket: Ticket,
    /// Each change with the first ticket that needs it, in the order of those.
    queued: LinkedHashMap<Change, Ticket>,
    /// The records that are in the log and not yet confirmed, oldest first.
    appended: VecDeque<AppendedRecord>,
    /// Their changes, each with the number of the last record that has it.
    unconfirmed: LinkedHashMap<Change, u64>,
    records_appended: u64,
    confirmed_through: Ticket,
    /// The last record that was confirmed.
    last_confirmed: Append,
    /// When each change was last confirmed, in case another epoch turns out to have begun earlier.
    history: LinkedHashMap<Change, Moment>,
    /// When the last change that was dropped from `history` had been confirmed.
    forgotten_until: Option<Moment>,
}

/// Purges that travel together.
pub struct Batch {
    /// Every purge up to this one is in this batch, or in an earlier one.
    ticket: Ticket,
    pub changes: Vec<Change>,
}

struct AppendedRecord {
    number: u64,
    ticket: Ticket,
    append: Append,
}

impl PendingPurges {
    pub fn enqueue(&mut self, changes: &[Change]) -> Ticket {
        if !changes.is_empty() {
            self.last_ticket += 1;
        }
        for &change in changes {
            // One that is queued already has not been sent yet, so it serves this purge too.
            if !self.queued.contains_key(&change) {
                self.queued.insert(change, self.last_ticket);
            }
        }
        self.limit_queue();
        self.last_ticket
    }

    fn enqueue_first(&mut self, changes: impl DoubleEndedIterator<Item = Change>) {
        for change in changes.rev() {
            self.queued.insert(change, NO_TICKET);
            self.queued.to_front(&change);
        }
        self.limit_queue();
    }

    fn limit_queue(&mut self) {
        if self.queued.len() > MAX_KEPT {
            self.queued = [(PURGE_ALL, NO_TICKET)].into_iter().collect();
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn oldest_unconfirmed(&self) -> Option<Append> {
        self.appended.front().map(|record| record.append)
    }

    pub fn last_confirmed(&self) -> Append {
        self.last_confirmed
    }

    /// As many queued changes as fit one record: concurrent writes share a round trip.
    pub fn next_record(&mut self) -> Option<Batch> {
        let mut changes = Vec::new();
        while changes.len() < MAX_RECORD
            && let Some((change, _)) = self.queued.pop_front()
        {
            changes.push(change);
        }
        let ticket = match self.queued.front() {
            Some((_, waiting)) => waiting.saturating_sub(1),
            None => self.last_ticket,
        };
        (!changes.is_empty()).then_some(Batch { ticket, changes })
    }

    /// For a record that may not have reached the log. Appending a purge twice does no harm.
    pub fn put_back(&mut self, record: Batch) {
        self.enqueue_first(record.changes.into_iter());
    }

    /// The record is in the log, and this instance has applied it.
    pub fn note_appended(&mut self, Batch { mut ticket, changes }: Batch, append: Append) {
        self.records_appended += 1;
        let number = self.records_appended;
        self.unconfirmed.extend(changes.into_iter().map(|change| (change, number)));
        if self.unconfirmed.len() > MAX_KEPT {
            self.unconfirmed = [(PURGE_ALL, number)].into_iter().collect();
        }
        // A later record can stand for an earlier one, since it is confirmed no sooner.
        if self.appended.len() == MAX_KEPT
            && let Some(earlier) = self.appended.pop_back()
        {
            ticket = ticket.max(earlier.ticket);
        }
        self.appended.push_back(AppendedRecord { number, ticket, append });
    }

    pub fn note_moved_from_inbox(&mut self, changes: &[Change], append: Append) {
        if !changes.is_empty() {
            self.note_appended(Batch { ticket: NO_TICKET, changes: changes.to_vec() }, append);
        }
    }

    /// Queues again what a new epoch's log may lack: all that is unconfirmed, and all that was
    /// confirmed since the epoch `began`.
    pub fn requeue_for_epoch(&mut self, began: Moment) {
        self.appended.clear();
        let unconfirmed = std::mem::take(&mut self.unconfirmed);
        self.enqueue_first(unconfirmed.into_iter().map(|(change, _)| change));
        let mut lost = Vec::new();
        while let Some((&change, &confirmed)) = self.history.back()
            && confirmed >= began
        {
            self.history.pop_back();
            lost.push(change);
        }
        if self.forgotten_until.take_if(|forgotten| *forgotten >= began).is_some() {
            lost = vec![PURGE_ALL];
        }
        self.enqueue_first(lost.into_iter().rev());
    }

    /// Confirms the records that were safe by `verified`, when the primary was last checked.
    pub fn confirm(&mut self, membership: &Membership, verified: Moment, now: Moment) {
        let is_safe = |record: &mut AppendedRecord| {
            membership.safe_from(record.append).is_some_and(|from| from <= verified)
        };
        while let Some(record) = self.appended.pop_front_if(is_safe) {
            self.confirmed_through = self.confirmed_through.max(record.ticket);
            self.last_confirmed = record.append;
            while let Some((&change, &number)) = self.unconfirmed.front()
                && number <= record.number
            {
                self.unconfirmed.pop_front();
                self.remember(change, now);
            }
        }
    }

    fn remember(&mut self, change: Change, confirmed: Moment) {
        self.history.insert(change, confirmed);
        if self.history.len() > MAX_KEPT {
            self.forgotten_until = self.history.pop_front().map(|(_, confirmed)| confirmed);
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
        let record = self.appended.iter().find(|record| record.ticket >= ticket)?;
        Some(record.append)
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
    fn a_purge_is_not_confirmed_before_the_record_with_its_last_change() {
        let mut pending = PendingPurges::default();
        let first = pending.enqueue(&purge(0));
        let large = pending.enqueue(&Vec::from_iter((0..=MAX_RECORD).flat_map(purge)));
        let repeat = pending.enqueue(&purge(0));
        let record = pending.next_record().unwrap();
        assert_eq!(record.ticket, first);
        pending.put_back(record);
        assert!(pending.next_record().unwrap().ticket < large);
        assert_eq!(pending.next_record().unwrap().ticket, repeat);
    }

    #[test]
    fn repeats_fill_no_stage() {
        let repeated = [purge(1), purge(2)].concat();
        let mut alone = Membership::default();
        alone.note_list("list".into(), true);
        for (is_appended, is_confirmed) in [(false, false), (true, false), (true, true)] {
            let mut pending = PendingPurges::default();
            for _ in 0..MAX_KEPT + 2 {
                pending.enqueue(&repeated);
                if is_appended {
                    let record = pending.next_record().unwrap();
                    pending.note_appended(record, Append::default());
                }
                if is_confirmed {
                    pending.confirm(&alone, at(1), at(1));
                }
            }
            assert!(pending.appended.len() <= MAX_KEPT);
            pending.requeue_for_epoch(at(0));
            assert_eq!(pending.next_record().unwrap().changes, repeated);
        }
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
