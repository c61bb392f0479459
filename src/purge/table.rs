//! The marks, shared between threads so that a hit usually takes no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::{Birth, Label, Marks, Position, Stamp, Verdict};
use crate::clock::Moment;
use crate::config::PurgeRules;

pub struct Table {
    marks: RwLock<Marks>,
    /// Copies of the latest stamp, and of the one before which entries are unproven.
    now: AtomicU64,
    doubted: AtomicU64,
}

/// What an entry knows about itself for the sake of purges.
#[derive(Debug, Default)]
pub struct Pedigree {
    pub labels: Arc<[Label]>,
    /// Taken before the origin was asked, so any purge that the reply may have missed is later.
    pub born: Birth,
    checked: AtomicU64,
}

impl Pedigree {
    pub fn new(labels: Arc<[Label]>, born: Birth) -> Self {
        Self { labels, born, checked: born.stamp.0.into() }
    }

    pub fn is_from_lost_epoch(&self) -> bool {
        self.born.stamp == Stamp::default()
    }

    /// No purge up to this one covers the entry.
    pub fn checked(&self) -> Stamp {
        Stamp(self.checked.load(Ordering::Acquire))
    }
}

impl Clone for Pedigree {
    fn clone(&self) -> Self {
        Self { checked: self.checked().0.into(), ..Self::new(self.labels.clone(), self.born) }
    }
}

impl Table {
    /// Labels remembered, here and in the log.
    pub const CAPACITY: usize = 100_000;

    pub fn new() -> Self {
        let marks = Marks::new(Self::CAPACITY);
        Self { now: marks.birth().stamp.0.into(), doubted: 0.into(), marks: RwLock::new(marks) }
    }

    pub fn now(&self) -> Stamp {
        Stamp(self.now.load(Ordering::Acquire))
    }

    pub fn birth(&self) -> Birth {
        self.marks.read().birth()
    }

    pub fn count(&self) -> usize {
        self.marks.read().count()
    }

    /// The pedigree, in this instance's terms, of an entry read from L2.
    pub fn adopt(&self, labels: Arc<[Label]>, position: Position) -> Pedigree {
        Pedigree::new(labels, Birth { position, stamp: self.marks.read().stamp_of(position) })
    }

    pub fn change(&self, change: impl FnOnce(&mut Marks)) {
        let mut marks = self.marks.write();
        change(&mut marks);
        self.doubted.store(marks.current_doubt().before.0, Ordering::Release);
        self.now.store(marks.birth().stamp.0, Ordering::Release);
    }

    /// For a request that arrived at `arrived`, and found the entry under `rules`. Purges after that
    /// are not its concern.
    pub fn verdict(&self, entry: &Pedigree, arrived: Stamp, rules: PurgeRules) -> Verdict {
        let (checked, mut verdict) = (entry.checked(), Verdict::Valid);
        if checked < arrived {
            let marks = self.marks.read();
            verdict = marks.verdict(&entry.labels, checked, rules);
            if verdict == Verdict::Valid {
                entry.checked.fetch_max(marks.birth().stamp.0, Ordering::Relaxed);
            }
        }
        match verdict {
            _ if !self.is_unproven(entry, arrived) => verdict,
            Verdict::Valid => Verdict::Unproven,
            _ => Verdict::Purged,
        }
    }

    pub fn is_unproven(&self, entry: &Pedigree, arrived: Stamp) -> bool {
        let doubted = Stamp(self.doubted.load(Ordering::Acquire));
        let earlier = || self.marks.read().current_doubt().earlier;
        entry.born.stamp < doubted.min(arrived)
            && (doubted <= arrived || entry.born.stamp < earlier())
    }

    /// Whether unproven entries may still be served while they are refreshed.
    pub fn serves_unproven(&self, now: Moment) -> bool {
        now < self.marks.read().current_doubt().until
    }

    /// Shows each label marked since the last call. `false` if the follower is purged, or has missed any.
    pub fn follow(&self, follower: &Pedigree, rules: PurgeRules, show: impl FnMut(Label)) -> bool {
        let (checked, now) = (follower.checked(), self.now());
        if self.is_unproven(follower, now) {
            return false;
        }
        if checked < now {
            let marks = self.marks.read();
            if marks.verdict(&follower.labels, checked, rules) == Verdict::Purged {
                return false;
            }
            marks.since(checked).for_each(show);
            follower.checked.fetch_max(marks.birth().stamp.0, Ordering::Release);
        }
        true
    }

    pub fn show_all(&self, show: impl FnMut(Label)) {
        self.marks.read().since(Stamp::default()).for_each(show);
    }

    pub fn was_deleted_since(&self, path: &str, entry: &Pedigree) -> bool {
        self.marks.read().is_marked_since(Label::deleted(path), entry.born.stamp)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn lose_epoch(table: &Table, next: u64) {
        table.change(|marks| {
            marks.begin_epoch(next);
            marks.doubt(marks.birth().stamp, Moment::default(), Duration::from_secs(15));
        });
    }

    #[test]
    fn an_entry_stays_unproven_for_a_request_that_waits_through_another_epoch() {
        let table = Table::new();
        let entry = Pedigree::new([].into(), table.birth());
        lose_epoch(&table, 1);
        let (arrived, fetched_for_it) = (table.now(), Pedigree::new([].into(), table.birth()));
        lose_epoch(&table, 2);

        assert_eq!(table.verdict(&entry, arrived, PurgeRules::default()), Verdict::Unproven);
        assert_eq!(table.verdict(&fetched_for_it, arrived, PurgeRules::default()), Verdict::Valid);
    }
}
