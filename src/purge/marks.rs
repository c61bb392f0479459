//! One instance's record of purges: for each label, when it was last marked. Pure and bounded.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::Label;

/// A place in the fleet's log. Epoch 0 is no log at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    pub counter: u64,
}

impl Position {
    pub fn has_reached(self, other: Self) -> bool {
        self.epoch == other.epoch && self.counter >= other.counter
    }
}

/// This instance's own order of purges, across epochs and outages. The high bits follow the log;
/// the low ones count purges applied here alone. The default lies below every floor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub(super) u64);

const LOCAL_BITS: u32 = 20;

/// What an instance had applied at some moment, in the fleet's terms and in its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Birth {
    pub position: Position,
    pub stamp: Stamp,
}

/// One item of a log record. Stored by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Purge(Label),
    Expire(Label),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Valid,
    /// Soft-purged.
    Expired,
    Purged,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    purged: Stamp,
    expired: Stamp,
}

pub struct Marks {
    applied: Position,
    /// Where this epoch starts, in the high bits of a stamp.
    base: u64,
    now: Stamp,
    /// Marks up to here may have been forgotten or missed.
    floor: Stamp,
    latest: HashMap<Label, Mark>,
    oldest_first: VecDeque<(Label, Stamp)>,
    capacity: usize,
}

impl Marks {
    pub fn new(capacity: usize) -> Self {
        let start = Stamp(1 << LOCAL_BITS);
        let (latest, oldest_first) = Default::default();
        Self {
            applied: Position::default(),
            base: 1,
            now: start,
            floor: start,
            latest,
            oldest_first,
            capacity,
        }
    }

    pub fn birth(&self) -> Birth {
        Birth { position: self.applied, stamp: self.now }
    }

    pub fn count(&self) -> usize {
        self.latest.len()
    }

    /// For an entry that another instance fetched. Errs towards earlier, which only purges more.
    pub fn stamp_of(&self, born: Position) -> Stamp {
        if born.epoch != self.applied.epoch || born.epoch == 0 {
            return Stamp::default();
        }
        self.stamp_at(born.counter.min(self.applied.counter))
    }

    fn stamp_at(&self, counter: u64) -> Stamp {
        Stamp(self.base.saturating_add(counter).saturating_mul(1 << LOCAL_BITS))
    }

    /// For an entry that was known to be valid at `checked`.
    pub fn verdict(&self, labels: &[Label], checked: Stamp) -> Verdict {
        if checked < self.floor {
            return Verdict::Purged;
        }
        let marks = labels.iter().chain([&Label::ALL]).filter_map(|label| self.latest.get(label));
        let verdict = |mark: &Mark| match () {
            () if mark.purged > checked => Verdict::Purged,
            () if mark.expired > checked => Verdict::Expired,
            () => Verdict::Valid,
        };
        marks.map(verdict).max().unwrap_or(Verdict::Valid)
    }

    pub fn is_marked_since(&self, label: Label, stamp: Stamp) -> bool {
        self.latest.get(&label).is_some_and(|mark| mark.purged > stamp)
    }

    /// Those that are still remembered, the newest first.
    pub fn since(&self, stamp: Stamp) -> impl Iterator<Item = Label> {
        self.oldest_first
            .iter()
            .rev()
            .take_while(move |(_, marked)| *marked > stamp)
            .map(|(label, _)| *label)
    }

    /// Applies the log record at `counter`.
    pub fn apply(&mut self, counter: u64, changes: &[Change]) {
        if counter > self.applied.counter {
            self.advance(counter);
            self.mark(changes);
        }
    }

    /// Applies a purge that is not in the log, or not yet.
    pub fn apply_locally(&mut self, changes: &[Change]) {
        self.now.0 = self.now.0.saturating_add(1);
        if self.now.0.trailing_zeros() >= LOCAL_BITS {
            // The low bits have run over, so every position in this epoch now stands for a later stamp.
            self.base += 1;
            if self.applied.epoch != 0 {
                self.floor = self.now;
            }
        }
        self.mark(changes);
    }

    /// The log no longer holds the records up to `counter`.
    pub fn skip_to(&mut self, counter: u64) {
        if counter > self.applied.counter {
            self.advance(counter);
            self.floor = self.now;
        }
    }

    /// With `carry`, what is valid now stays valid: the caller has missed no confirmed purge.
    pub fn begin_epoch(&mut self, epoch: u64, carry: bool) {
        self.base = (self.now.0 >> LOCAL_BITS) + 1;
        self.applied.epoch = epoch;
        self.advance(0);
        if !carry {
            self.floor = self.now;
        }
    }

    fn advance(&mut self, counter: u64) {
        self.applied.counter = counter;
        self.now = self.stamp_at(counter);
    }

    fn mark(&mut self, changes: &[Change]) {
        for change in changes {
            if self.oldest_first.len() >= self.capacity {
                self.forget_oldest();
            }
            let (Change::Purge(label) | Change::Expire(label)) = *change;
            let mark = self.latest.entry(label).or_default();
            match change {
                Change::Purge(_) => mark.purged = self.now,
                Change::Expire(_) => mark.expired = self.now,
            }
            self.oldest_first.push_back((label, self.now));
        }
    }

    fn forget_oldest(&mut self) {
        let Some((label, stamp)) = self.oldest_first.pop_front() else { return };
        // A label that has been marked again is further back in the queue as well.
        if self.latest.get(&label).is_some_and(|mark| mark.purged.max(mark.expired) == stamp) {
            self.latest.remove(&label);
            self.floor = self.floor.max(stamp);
        }
    }
}

#[cfg(test)]
mod tests;
